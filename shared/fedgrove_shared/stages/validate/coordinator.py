"""A validation, as it is asked and read: of many sites, or of one table where it lies."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.disclosure.performance import coarse
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.metrics.bins import MAX_FINE_KNOTS
from fedgrove_shared.metrics.measures.measure import Outlook
from fedgrove_shared.metrics.performance import Headlines, Performance, Setting
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import Federation, Request, Totals
from fedgrove_shared.small_counts import evened
from fedgrove_shared.stages.describe.denoising import denoised_histogram
from fedgrove_shared.stages.describe.flow import flow_of
from fedgrove_shared.stages.describe.grids import split_histograms
from fedgrove_shared.stages.evaluate.layout import Binner, amounts_of, outcome_scales
from fedgrove_shared.stages.evaluate.messages import questions_of
from fedgrove_shared.stages.evaluate.performance import (
    performances,
    read_tables,
    samples_from_rows,
    samples_from_sums,
)
from fedgrove_shared.stages.evaluate.site import Predictions
from fedgrove_shared.stages.validate import comparison
from fedgrove_shared.stages.validate.comparison import Paired, ScoreComparison
from fedgrove_shared.stages.validate.frozen_model import UnderValidation
from fedgrove_shared.stages.validate.messages import (
    Ranking,
    SurveyScores,
    Validate,
    error_grids,
    score_grids,
)
from fedgrove_shared.stages.validate.site import published_scores
from fedgrove_shared.study.definition import Study

SURVEY_PART = 0.15
FOR_BANDS = 0.4
"""Each set of counts gets about this part of the budget in the second round."""
NEIGHBOURING_BANDS = 0.3 ** np.abs(np.arange(-6, 7))
"""Beside each band in which the other score was seen, this much room is left for unseen values."""


class Validation(NamedTuple):
    tasks: tuple[Performance, ...]
    """These are in the order of `Study.measures`."""
    comparisons: dict[str, ScoreComparison | None]
    """These are by question."""
    flow: tuple[float, ...]

    @property
    def headlines(self) -> Headlines:
        return {name: figures for task in self.tasks for name, figures in task.headlines().items()}

    @property
    def questions(self) -> list[Performance]:
        return [question for task in self.tasks for question in task.questions]


def run(
    model: UnderValidation, trained: Study, description: Description, federation: Federation
) -> Validation:
    """`description` is that of the people on whom the model was trained, under `trained`."""
    plan = federation.plan
    counts = Statistic("", (), len(plan.study.measures) ** 0.5)
    noise = plan.mechanism.variance(counts, FOR_BANDS) ** 0.5
    return from_sums(
        federation.ask,
        model,
        Setting(hides_small_counts=not plan.epsilon, site_funnel=True),
        outcome_scales(description, trained, noise),
        noise,
        sites=len(plan.sites) if plan.study.report.by_site else 0,
    )


def from_rows(
    model: UnderValidation, predictions: Predictions, flow: tuple[float, ...]
) -> Validation:
    study = model.study
    comparisons = {}
    for question in questions_of(study) if model.against else ():
        rows = predictions.of(question)
        middle = float(rows.weights @ rows.scores / (rows.weights.sum() or 1))
        paired = Paired.of(question, rows, middle, published_scores(model, predictions.rows))
        comparisons[question.name] = comparison.from_rows(question.as_question, paired)
    tasks = performances(samples_from_rows(predictions), study, Setting())
    return Validation(tasks, comparisons, flow)


def from_sums(
    ask: Callable[[Request, float], Totals],
    model: UnderValidation,
    setting: Setting,
    scales: Mapping[str, Floats],
    noise: float = 0,
    sites: int = 0,
) -> Validation:
    """`scales` are as from `outcome_scales`, for whichever outcomes they are known."""
    study = model.study
    survey = SurveyScores(exact=not noise)
    surveyed = ask(survey, SURVEY_PART)
    classes = surveyed["classes"].value.reshape(2, -1).T
    outlooks = _outlooks(model, surveyed, scales, setting, noise)
    binner = Binner(study, outlooks, classes, noise, MAX_FINE_KNOTS)
    ranking = None
    if model.against:
        grid = survey.score_grid(study, model.against)
        places = _places(surveyed["score"], setting)
        ranking = Ranking(scores=tuple(grid), places=places, bins=binner.bins(questions_of(study)))
    request = Validate(
        layout=binner.layout(sites, with_decisions=True),
        row_weight=_row_weight(surveyed["rows"]) if survey.exact else None,
        ranking=ranking,
    )
    totals = ask(request, 1)
    tasks = performances(samples_from_sums(totals, request.layout, study), study, setting)
    return Validation(tasks, _comparisons(totals, request, study, setting), flow_of(surveyed))


def _outlooks(
    model: UnderValidation,
    surveyed: Totals,
    scales: Mapping[str, Floats],
    setting: Setting,
    noise: float,
) -> dict[str, Outlook]:
    study = model.study
    total = surveyed["predictions"]
    grids = score_grids(model)
    people = max(total.value.sum() / len(grids), 1)
    limits = _error_limits(study, surveyed, setting, noise)
    outlooks = {}
    for question, grid, counts in zip(
        questions_of(study), grids, split_histograms(total, grids), strict=True
    ):
        bands = denoised_histogram(counts, total.variance, people)[:-1]
        scores = Distribution(points=tuple(grid), counts=tuple(bands), blanks=0)
        if total.variance:  # a few people far out may be noise, and would swamp the deviation
            held = grid.clip(*scores.extremes(2 * CLEAR * total.variance**0.5))
            scores = scores.model_copy(update={"points": tuple(held)})
        half_band = (grid[1] - grid[0]) / 2
        in_training, exposure = scales.get(question.outcome, (0, 1))
        outlooks[question.name] = Outlook(
            # In full, an exact mean would give away the number of people that it is over.
            middle=half_band * round(scores.mean / half_band, 1) if half_band else grid[0],
            deviation=float(f"{max(scores.deviation, half_band) or 1:.2g}"),
            nuisance=model.nuisance[question.outcome],
            error_limit=max(limits.get(question.name, 0), in_training) or 1,
            exposure=exposure,
        )
    return outlooks


def _error_limits(
    study: Study, surveyed: Totals, setting: Setting, noise: float
) -> dict[str, float]:
    """Return a limit for each number and count, which follows the tail of its errors here."""
    limits: dict[str, float] = {}
    if not (grids := error_grids(study)):
        return limits
    total = surveyed["errors"]
    for measure, grid, counts in zip(
        amounts_of(study), grids, split_histograms(total, grids), strict=True
    ):
        seen = _seen(counts[:-1], total.variance, setting, CLEAR + 1)
        if seen.any():
            deviation = np.sqrt(np.average(grid**2, weights=seen))
            limit = measure.error_limit(
                grid[np.flatnonzero(seen)[-1]], deviation, seen.sum(), noise
            )
            limits[measure.name] = float(f"{limit:.2g}")
    return limits


def _seen(counts: Floats, noise: float, setting: Setting, deviations: float = CLEAR) -> Floats:
    """Return the counts that stand out from the noise, and that the sites may be told of."""
    counts = evened(counts) if setting.hides_small_counts else counts
    return np.where(counts > deviations * noise**0.5, counts, 0)


def _places(total: Total, setting: Setting) -> tuple[float, ...]:
    """Return each band's place among everyone's scores. Any rising map will do."""
    seen = _seen(total.value[:-1], total.variance, setting)
    room = np.convolve(seen, NEIGHBOURING_BANDS, "same") + 1e-6
    return tuple((room.cumsum() - room / 2) / room.sum())


def _row_weight(total: Total) -> float:
    """Return people ÷ rows, to few enough digits that it gives neither away."""
    rows, people = total.value.ravel()
    return float(f"{people / rows:.2g}") if rows else 1.0


def _comparisons(
    totals: Totals, request: Validate, study: Study, setting: Setting
) -> dict[str, ScoreComparison | None]:
    comparisons: dict[str, ScoreComparison | None] = {}
    if not request.ranking:
        return comparisons
    tables = request.ranking.tables(study)
    (by_model,) = read_tables(totals["model"], tables, request.layout)
    (by_other,) = read_tables(totals["other"], tables, request.layout)
    gaps = totals["gaps"]
    for name, sums in zip(by_model, gaps.value.reshape(len(tables), 2, -1), strict=True):
        compared = comparison.from_sums(by_model[name], by_other[name], sums, gaps.variance)
        if compared and setting.hides_small_counts:
            people = by_model[name].people.value
            figures = ("model", "other", "difference")
            rounded = {key: coarse(getattr(compared, key), people) for key in figures}
            compared = compared.model_copy(update=rounded)
        comparisons[name] = compared
    return comparisons
