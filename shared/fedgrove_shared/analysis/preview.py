"""What a synopsis says of one analysis before any of its rounds: its people, and a first fit."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedgrove_shared.analysis.local_fit import maximised
from fedgrove_shared.analysis.made_up import with_every_level
from fedgrove_shared.analysis.people import (
    NamedRows,
    analysed_data,
    is_analysed,
    meets_conditions,
    only_needed,
)
from fedgrove_shared.analysis.results import Headcounts
from fedgrove_shared.analysis.terms import FormulaModel, NoResultError, model_for
from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.ratios import updated_ratios
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.methods.regression.coefficients import UNSURE_ERROR
from fedgrove_shared.methods.regression.design import spans_of
from fedgrove_shared.methods.regression.equations.time_grid import MAX_CELLS
from fedgrove_shared.methods.regression.exact import ROUGH
from fedgrove_shared.methods.regression.noisy.reference import ROWS, Reference
from fedgrove_shared.methods.regression.noisy.rounds import Start
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.reporting.titles import title_in_sentence
from fedgrove_shared.stages.describe.site import class_counts, shares_of_span
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.protocol import ParsedAnalysis
from fedgrove_shared.synopsis.stored import Synopsis

DRAWN_ROWS = 30_000
JITTER = 1e-3
"""A reference row is moved by this share of each column's deviation, so that none is aliased."""


def drawn_from(synopsis: Synopsis) -> NamedRows:
    """Return made-up people. The seed is fixed, so that a resumed run asks the same questions."""
    return NamedRows(synopsis.draw(DRAWN_ROWS, np.random.default_rng(0)), np.arange(DRAWN_ROWS))


@dataclass(frozen=True)
class Preview:
    model: FormulaModel
    rows: NamedRows
    """These are made-up people whom the analysis would take. Each stands for as many real ones."""
    people: float
    eligible: float
    count_noise: float
    """This is about the standard deviation of the synopsis's error in one count."""

    @classmethod
    def of(
        cls, analysis: ParsedAnalysis, study: Study, synopsis: Synopsis, drawn: NamedRows
    ) -> "Preview":
        """Return the preview, or raise `NoResultError` if noise hides the analysis's people."""
        per_row = synopsis.people / len(drawn)
        noise = _count_noise(synopsis, analysis.formula.outcome)
        flagged = _flagged(analysis, study, drawn, max(MIN_COUNT, CLEAR * noise) / per_row)
        chosen = is_analysed(analysis, study, drawn, flagged)
        rows = only_needed(analysis, study, drawn).where(chosen)
        people = per_row * len(rows)
        if min(people, len(rows)) < max(MIN_COUNT, CLEAR * noise):
            outcome = title_in_sentence(study, analysis.formula.outcome)
            raise NoResultError(
                f"Too few people have a record of {outcome}, and all else that the analysis needs, "
                "beside the noise."
            )
        features = {name: rows.columns[name] for name in analysis.features}
        cuts = _cuts(analysis, study, rows, max(MIN_COUNT, noise) / per_row)
        model = model_for(analysis, study, features, people, flagged, cuts)
        eligible = per_row * np.count_nonzero(meets_conditions(analysis, drawn))
        return cls(model, rows, people, eligible, noise)

    def recounted(self, counted: Total) -> "Preview":
        """Return the preview, given a noisy count of its people.

        The sites may have gained or lost some since the synopsis, or one may have been dropped.
        """
        ratios, _ = updated_ratios(
            counted.value / self.people,
            np.asarray(counted.variance / self.people**2),
            (self.count_noise / self.people) ** 2,
        )
        return replace(self, people=float(ratios[0]) * self.people)

    @cached_property
    def sample(self) -> Sample:
        return self.model.sample(self.rows)

    def counts(self, analysed: float) -> Headcounts:
        """Return the counts, if so many people are analysed and they are like the made-up ones."""
        equation = self.model.equation
        has_events = equation.can_separate and not self.model.terms.cuts
        event_share = np.mean(equation.observed(self.sample).labels > 0)
        blanks = [np.isnan(self.rows.columns[name]) for name in self.model.analysis.features]
        return Headcounts(
            eligible=self.eligible,
            analysed=analysed,
            events=float(analysed * event_share) if has_events else None,
            incomplete=float(analysed * np.any(blanks, axis=0).mean()),
        )

    @property
    def description(self) -> Description:
        """Return what a regression with noise reads of the opening rounds: the outcome's margin."""
        study = self.model.study
        per_row = self.people / len(self.rows)
        classes = class_counts(analysed_data(study, self.sample)).exact().reshape(2, -1)
        numbers = {}
        if study.tasks[0].span:
            points, counts = np.unique(shares_of_span(self.sample, study), return_counts=True)
            numbers[0] = Distribution(
                points=tuple(points),
                counts=tuple(per_row * counts),
                blanks=0,
                variance=self.count_noise**2,
            )
        sizes = self.model.equation.observed(self.sample).sizes
        return Description(
            rows=self.people,
            labelled=self.people,
            environment_rows=(),
            features=(),
            classes=tuple(map(tuple, per_row * classes.T)),
            subgroups=(),
            numbers=numbers,
            noise=self.count_noise,
            class_noise=self.count_noise,
            exposures={0: float(sizes.mean())} if study.tasks[0].has_exposure else {},
        )

    def start(self) -> Start:
        return Start(self._reference(), self._first_fit()[None])

    def _reference(self) -> Reference:
        """Return about `ROWS` of the people, by leverage sampling (Ma, Mahoney and Yu, 2015).

        A row's chance is in proportion to the mean of its own leverage and everyone's, so that a
        rare level keeps many rows. Each then stands for fewer people.
        """
        model = self.model
        random = np.random.default_rng(0)
        features = {name: self.rows.columns[name] for name in model.analysis.features}
        padded, weights = with_every_level(
            model.whole_study, features, self.people, model.terms.fills
        )
        shares = weights / weights.sum()
        z = model.columns(padded)
        z = z + JITTER * spans_of(model.encoder) * random.normal(size=z.shape) / 2
        leverages = (z @ np.linalg.inv(z.T * shares @ z) * z).sum(axis=1)
        chances = (ROWS * shares * (1 + leverages / model.width) / 2).clip(max=1)
        # Systematic sampling in order of leverage takes each kind of row as often as it should.
        order = np.argsort(leverages)
        chosen = order[np.diff(np.floor(chances[order].cumsum() + 1 / 2), prepend=0) > 0]

        sizes = 2 * (random.permutation(len(chosen)) + 1 / 2) / len(chosen)
        reference = Reference(z[chosen], np.ones(len(chosen)), sizes)
        return reference.reweighted(shares[chosen] / chances[chosen])

    def _first_fit(self) -> Floats:
        """Return the coefficients of the columns, under a prior as wide as a large effect."""
        equation = self.model.equation
        moments = self.description.moments(self.model.study)
        start = equation.null_coefficients(moments.means, self.model.width)
        spans = np.r_[spans_of(self.model.encoder), np.zeros(equation.further_terms)]
        precisions = moments.dispersion[0] * (spans / (UNSURE_ERROR * moments.units[0])) ** 2
        # The prior must weigh as much against these rows as it would against the people.
        precisions *= len(self.rows) / self.people
        x = np.insert(self.sample.values, 0, 1, axis=1)
        free = np.arange(len(start)) > 0
        tolerance = ROUGH * moments.dispersion[0]
        fitted = maximised(equation, self.sample, x, start, free, precisions, tolerance=tolerance)
        return fitted[1 : 1 + self.model.width]


def _count_noise(synopsis: Synopsis, outcome: str) -> float:
    """Return the root mean square error of the synopsis's count of the outcome's commonest cell."""
    population = synopsis.population_with([outcome])
    name = next(variable.name for variable in synopsis.variables if variable.owner == outcome)
    cells = population.cells_of(name)
    commonest = np.bincount(cells, population.weights).argmax()
    return float(np.sqrt(np.mean(population.errors[cells == commonest].sum(axis=0) ** 2)))


def _flagged(
    analysis: ParsedAnalysis, study: Study, drawn: NamedRows, least: float
) -> Collection[str]:
    """Return the features whose blanks get a term: those with so many rows of each kind."""
    if analysis.declared.missing != "indicator":
        return ()
    chosen = is_analysed(analysis, study, drawn, analysis.features)
    blanks = {name: np.isnan(drawn.columns[name][chosen]) for name in analysis.features}
    return [name for name, blank in blanks.items() if min(blank.sum(), (~blank).sum()) >= least]


def _cuts(analysis: ParsedAnalysis, study: Study, rows: NamedRows, least: float) -> tuple[int, ...]:
    """Return the levels of an ordinal outcome that start a class of at least so many rows."""
    outcome = analysis.formula.outcome
    if study.outcomes[outcome].type != "ordinal":
        return ()
    least = max(least, len(rows) / MAX_CELLS)
    cuts = []
    in_class = 0
    left = len(rows)
    for level, count in enumerate(np.bincount(rows.columns[outcome].astype(np.int64))):
        if count and min(in_class, left) >= least:
            cuts.append(level)
            in_class = 0
        in_class += count
        left -= count
    if not cuts:
        words = title_in_sentence(study, outcome)
        raise NoResultError(f"Too few people differ from the rest in {words}, beside the noise.")
    return tuple(cuts)
