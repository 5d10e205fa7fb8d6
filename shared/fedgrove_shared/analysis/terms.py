"""The columns on which an analysis is fitted. All that fixes them is public, and is in `Terms`.

The formula gives a row the columns x. The regression is fitted on z = (x − c)·T, and so its
coefficients θ are β = T·θ on the formula's own. T scales each number, and takes from a spline's
column, or an interaction with a number, the part that its lower terms explain. Those columns would
otherwise be nearly collinear, which costs digits with exact sums, and precision with noise.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedgrove_shared.analysis.made_up import with_every_level
from fedgrove_shared.analysis.people import (
    Columns,
    NamedRows,
    cut_down,
    is_analysed,
    only_needed,
    outcome_sample,
)
from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.estimation.splines import quantile_knots
from fedgrove_shared.features.encoder import Column, Encoder
from fedgrove_shared.features.formula_design import Coefficient, FormulaDesign
from fedgrove_shared.methods.regression.equations import equations_of
from fedgrove_shared.methods.regression.equations.glm import Equation
from fedgrove_shared.privacy.knots import Rising
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.protocol import ParsedAnalysis
from fedgrove_shared.variables import Number

KNOT_DIGITS = 3
"""Knots are rounded to so many digits of their own span, so that a report can print them whole."""
ROUNDING = 1e-11
"""A column that keeps only this share of its deviation is taken to be fixed by its lower terms."""


class NoResultError(Exception):
    """An analysis cannot be given a result. The message says why, and the others go on."""


class Terms(Schema):
    knots: dict[str, Rising]
    """These are the knots of each number that has a spline."""
    fills: dict[str, float]
    """These are as in `FormulaDesign`."""
    cuts: tuple[int, ...]
    """These are as in `cut_down`."""
    centres: Array
    """This is c."""
    mixing: Array
    """This is T, which is upper triangular."""


class StudyScale(NamedTuple):
    """The terms that are reported are `matrix`·θ + `offsets`."""

    terms: list[str]
    """These are any intercepts, and then the design's coefficients."""
    matrix: Floats
    offsets: Floats


@dataclass(frozen=True)
class FormulaModel:
    """This is an analysis with its terms."""

    analysis: ParsedAnalysis
    whole_study: Study
    terms: Terms

    @cached_property
    def study(self) -> Study:
        """Return the study, cut down to the analysis's outcome."""
        if list(self.terms.cuts) != sorted({cut for cut in self.terms.cuts if cut > 0}):
            raise ValueError("an outcome's levels must rise")
        return cut_down(self.whole_study, self.analysis.formula.outcome, self.terms.cuts)

    @cached_property
    def equation(self) -> Equation:
        return equations_of(self.study)[0]

    @cached_property
    def design(self) -> FormulaDesign:
        return design_of(self.analysis, self.whole_study, self.terms.knots, self.terms.fills)

    @property
    def width(self) -> int:
        return len(self.design.coefficients)

    def shapes(self) -> Shapes:
        for name, degrees in self.analysis.formula.splines.items():
            knots = self.terms.knots[name]
            if not len(knots) == len(set(knots)) == degrees + 1:
                raise ValueError("a spline has the wrong number of knots")
        if self.terms.fills and self.analysis.declared.missing != "indicator":
            raise ValueError("the analysis has no terms for blanks")
        yield self.terms.centres, (self.width,)
        yield self.terms.mixing, (self.width, self.width)

    def analysed(self, rows: NamedRows) -> NamedRows:
        """Return those of these rows that the analysis takes, as they are without imputation."""
        chosen = is_analysed(self.analysis, self.whole_study, rows, self.terms.fills)
        return only_needed(self.analysis, self.whole_study, rows).where(chosen)

    def columns(self, variables: Columns) -> Floats:
        """Return rows × `width` of z. Only elementwise arithmetic touches the rows."""
        x = self.design.matrix(variables).T
        x -= self.terms.centres[:, None]
        for position in reversed(range(self.width)):
            factors = self.terms.mixing[:, position]
            x[position] *= factors[position]
            for lower in np.flatnonzero(factors[:position]):
                x[position] += factors[lower] * x[lower]
        return x.T

    def sample(self, rows: NamedRows) -> Sample:
        """Return the rows as a regression sees them, with z for their values."""
        outcome = self.analysis.formula.outcome
        sample = outcome_sample(self.whole_study, outcome, rows, self.columns(rows.columns))
        if not self.terms.cuts:
            return sample
        return replace(sample, labels=sample.labels[:, np.array(self.terms.cuts) - 1])

    @cached_property
    def encoder(self) -> Encoder:
        """Return what a regression needs to know of the columns. It encodes nothing here."""
        pairs = zip(self.design.coefficients, self.terms.centres, strict=True)
        return Encoder(columns=tuple(_column(place, *pair) for place, pair in enumerate(pairs)))

    def to_study_scale(self, *, with_intercepts: bool) -> StudyScale:
        """Return how the terms that are reported come from θ.

        θ has an intercept, the columns' coefficients and any further thresholds. A reported
        intercept is for every number at 0 and every category at its reference.
        """
        further = self.equation.further_terms
        slopes = np.pad(self.terms.mixing, ((0, 0), (1, further)))
        names = [coefficient.name for coefficient in self.design.coefficients]
        origin, span = self.equation.task.line
        if not with_intercepts:
            return StudyScale(names, span * slopes, np.zeros(self.width))
        intercepts = np.tile(-self.terms.centres @ slopes, (1 + further, 1))
        intercepts[:, 0] = 1
        intercepts[1:, 1 + self.width :] = np.eye(further)
        titles = [f"(intercept) {task.name}" for task in self.study.tasks]
        offsets = np.r_[np.full(1 + further, origin), np.zeros(self.width)]
        names = (titles if self.terms.cuts else ["(intercept)"]) + names
        return StudyScale(names, span * np.vstack([intercepts, slopes]), offsets)


def model_for(
    analysis: ParsedAnalysis,
    study: Study,
    features: Columns,
    people: float,
    flagged: Collection[str],
    cuts: tuple[int, ...],
) -> FormulaModel:
    """Return the terms that suit some made-up rows, which stand for so many people.

    Each of the `flagged` features gets a column for its blanks.
    """
    splines = analysis.formula.splines
    knots = {name: _knots(name, features[name], degrees) for name, degrees in splines.items()}
    padded, weights = with_every_level(study, features, people, flagged)
    fills = {
        name: float(np.nanmean(padded[name])) if isinstance(study.features[name], Number) else 0.0
        for name in flagged
    }
    design = design_of(analysis, study, knots, fills)
    x = design.matrix(padded)
    centres = np.average(x, axis=0, weights=weights)
    rooted = (x - centres) * np.sqrt(weights / weights.sum())[:, None]
    mixing = _mixing(design.coefficients, rooted, np.abs(centres))
    terms = Terms(knots=knots, fills=fills, cuts=cuts, centres=centres, mixing=mixing)
    return FormulaModel(analysis, study, terms)


def design_of(
    analysis: ParsedAnalysis,
    study: Study,
    knots: dict[str, tuple[float, ...]],
    fills: dict[str, float],
) -> FormulaDesign:
    """Return the formula's own columns. Their names do not need the knots."""
    features = {name: study.features[name] for name in analysis.features}
    levels = {name: one.levels for name, one in features.items() if not isinstance(one, Number)}
    factors = (factor for term in analysis.formula.terms for factor in term if factor.is_spline)
    by_factor = {factor: np.array(knots.get(factor.name, ())) for factor in factors}
    return FormulaDesign(analysis.formula, levels, by_factor, {}, fills)


def _knots(name: str, values: Floats, degrees: int) -> tuple[float, ...]:
    known = values[~np.isnan(values)]
    knots = quantile_knots(known, np.ones(len(known)), degrees) if len(known) else known
    if len(knots) <= degrees:
        raise NoResultError(
            f"{name} takes too few distinct values for a spline with {degrees} degrees of freedom. "
            "Give it fewer, or leave it as a straight line. If its range is far wider than its "
            "values, narrow that."
        )
    # A knot is rounded by under a twentieth of the least gap, so no two can meet.
    places = max(KNOT_DIGITS - np.ceil(np.log10(np.ptp(knots))), 1 - np.log10(np.diff(knots).min()))
    return tuple(round(knot, int(np.ceil(places))) for knot in knots.tolist())


def _mixing(coefficients: tuple[Coefficient, ...], rooted: Floats, sizes: Floats) -> Floats:
    """Return T, given centred rows that are each scaled by the root of their share of the people.

    An indicator is left as it is. Any other column is given a standard deviation of a half, so that
    two ordinary people differ by about 1 in it too (Gelman and others, 2008).
    """
    names = [{factor.name for factor in coefficient.term} for coefficient in coefficients]
    lengths = np.linalg.norm(rooted, axis=0)
    lengths = np.where(lengths > ROUNDING * sizes, lengths, np.maximum(sizes, 1))
    standardised = rooted / lengths
    mixing = np.eye(len(coefficients))
    for position, coefficient in enumerate(coefficients):
        if coefficient.is_indicator:
            continue
        lower = [place for place in range(position) if names[place] <= names[position]]
        slopes = np.linalg.lstsq(standardised[:, lower], standardised[:, position])[0]
        deviation = np.linalg.norm(standardised[:, position] - standardised[:, lower] @ slopes)
        if deviation > ROUNDING:
            mixing[lower, position] = -slopes / lengths[lower] / (2 * deviation)
        else:
            deviation = np.float64(1)
        mixing[position, position] = 1 / lengths[position] / (2 * deviation)
    return mixing


def _column(place: int, coefficient: Coefficient, share: float) -> Column:
    named = {"name": coefficient.name, "variable": place, "knots": (0.0, 1.0)}
    if not coefficient.is_indicator:
        return Column(**named, role="linear", heights=(0, 1), blank=0, spread=1 / 2)
    return Column(
        **named,
        role="missing" if coefficient.blanks else "level",
        heights=(-share, 1 - share),
        blank=-share,
        spread=np.sqrt(share * (1 - share)),
    )
