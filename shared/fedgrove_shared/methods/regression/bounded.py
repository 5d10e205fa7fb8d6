"""A site's estimating equation in a run with noise. Each row's term has a bound of its own.

    Σ w·(z − c)·(y − μ) = 0

z is the whitened row and c the site's centre. The weight w depends on the row's features and never
on its outcome, so the equation stays unbiased (Mallows's estimator: Carroll and Pederson, 1993).
The site's intercept and its centre come from separate noisy totals that it keeps. The equation is
unbiased if either is right, so their errors enter only as a product.

A time to an event has a term for each cell of a public grid, in which the hazard is constant.
Under delayed entry a person's rows add up to their terms, however their follow-up was cut.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.life_table import EVENT
from fedgrove_shared.estimation.quadrature import NODE_WEIGHTS, NODES
from fedgrove_shared.methods.regression.design import terms_of
from fedgrove_shared.methods.regression.equations import Equation
from fedgrove_shared.methods.regression.messages import (
    COUNT_SHARE,
    SITE_SPREAD,
    Moments,
    Point,
    Step,
)
from fedgrove_shared.privacy.knots import Knots
from fedgrove_shared.privacy.rowwise import row_dots, row_sums, rowwise
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.stages.site_data import SiteData

SHAPE_SPREAD = 0.6
"""How far a site's log hazard may well wander from all sites', over the whole follow-up."""
MAX_SHIFT = 2.0
"""Of a site's level in one step, on the scale of the link."""


class Terms(NamedTuple):
    """With the rows' weights in them."""

    rows: Floats
    """Rows × directions, whitened."""
    drifts: Floats
    """Cells × directions: how far each cell's centre lies from the site's mean."""
    errors: Floats
    """Rows × cells, as are the variances."""
    variances: Floats
    weights: Floats
    on_a_line: bool = True
    """Whether the drifts lie on one line."""

    @property
    def gradients(self) -> Floats:
        return self.summed(self.errors)

    def summed(self, amounts: Floats) -> Floats:
        """Over the cells, for each row: the amount times the centred row."""
        summed: Floats = row_sums(amounts)[:, None] * self.rows - rowwise(amounts, self.drifts)
        return summed

    def roots(self) -> Floats:
        """Rows × parts × directions, whose outer products add up to the curvature.

        If the cells' centres lie on one line, their mean and variance stand for them all.
        """
        if not self.on_a_line:
            return np.sqrt(self.variances)[..., None] * (self.rows[:, None] - self.drifts)
        total = row_sums(self.variances)[:, None].clip(1e-300)
        mean: Floats = self.summed(self.variances) / np.sqrt(total)
        if len(self.drifts) == 1:
            return np.expand_dims(mean, 1)
        line = np.linalg.svd(self.drifts, full_matrices=False).Vh[0]
        along = self.drifts @ line
        first, second = rowwise(self.variances, np.column_stack([along, along**2])).T
        spread = second - first**2 / total[:, 0]
        return np.stack([mean, np.outer(np.sqrt(spread.clip(0)), line)], axis=1)

    def by_cell(self, point: Point) -> Floats:
        """Rows × 2 × cells: the errors, and the variances on the same scale."""
        return np.stack([self.errors, self.variances * point.variance_factor], axis=1)

    def for_site(self, point: Point) -> Floats:
        """Those from which a site corrects its own levels: `by_cell`, or the same by knot."""
        if not point.site_knots:
            return self.by_cell(point)
        return np.stack([rowwise(part, point.tents) for part in (self.errors, self.variances)], 1)


def mallows(squared_lengths: Floats, length: float) -> Floats:
    """Weights that hold a row to this length, and its outer product to the square."""
    weights: Floats = length**2 / np.maximum(squared_lengths, length**2)
    return weights


def site_mean(moments: Moments, data: SiteData) -> Floats:
    """Of each term, shrunk towards all sites', which is 0."""
    if not moments.site_intercepts:
        return np.zeros(len(moments.scales))
    kept = data.kept["site mean"]
    people = max(kept.value[0] / (COUNT_SHARE * moments.length), 0)
    scaled = kept.value[1:] * people / (people**2 + kept.variance / SITE_SPREAD**2)
    return np.append(0.0, scaled / moments.scales[1:])


def corrected(equation: Equation, point: Point, levels: Floats, total: Total) -> Floats:
    """The levels at which this total of `Terms.by_cell` would show no error, as far as it tells."""
    likelihood, variance_factor = equation.likelihood, point.variance_factor
    errors, variances = total.value
    variances = np.hypot(variances.clip(0), total.variance**0.5) / variance_factor
    places = np.linspace(0, 1, len(levels))
    prior = point.unit**2 * np.exp(-(SHAPE_SPREAD**2) * np.abs(places - places[:, None]))
    spread = variances[:, None] * prior * variances + total.variance * np.eye(len(levels))
    step: Floats = prior @ (variances * np.linalg.solve(spread, errors))
    if equation.is_linear:
        return levels + step
    # The step is taken in the mean, where it is nearly exact however long.
    levels = levels.clip(-20, 20)
    mean = likelihood.mean(levels)
    limits = (likelihood.mean(levels + side) for side in (-MAX_SHIFT, MAX_SHIFT))
    return likelihood.link(np.clip(mean + step * likelihood.variance(mean), *limits))


def tilted(equation: Equation, point: Point, levels: Floats) -> tuple[Floats, Floats]:
    """Each cell's mean of a standard normal score under the variances, and its variance there.

    Events come first to those at high risk, so the mean falls over time. It costs no budget.
    """
    mean = equation.likelihood.mean(levels + NODES[:, None] * point.spread)
    variances = equation.likelihood.variance(mean)
    weights = _capped(variances, point.cap)
    if equation.is_cox:
        variances = -np.diff(np.exp(-mean.cumsum(axis=1)), axis=1, prepend=1)
    weights *= variances * NODE_WEIGHTS[:, None]
    weights /= weights.sum(axis=0).clip(1e-100)
    means = NODES @ weights
    return means, NODES**2 @ weights - means**2


class CentredRows(NamedTuple):
    """What all of a step's equations share."""

    mean: Floats
    centred: Floats
    """Rows × terms, less that mean."""
    whitened: Floats


def centred_rows(step: Step, data: SiteData) -> CentredRows:
    mean = site_mean(step.moments, data)
    centred = terms_of(data, step.moments.encoder) - mean
    return CentredRows(mean, centred, rowwise(centred, step.basis))


class SiteEquation:
    def __init__(
        self, step: Step, equation: Equation, point: Point, data: SiteData, rows: CentredRows
    ) -> None:
        self._step, self._equation, self._point, self._data = step, equation, point, data
        mean, x, self._rows = rows
        self._scores = rowwise(x, point.weights[:, None])[:, 0]
        self._pooled = self._scores + mean @ point.weights
        if step.moments.site_intercepts:
            self._scores -= point.weights[0]
        seen = equation.observed(data.labelled, data.study)
        self._weights = data.labelled.weights * seen.known
        self._labels, self._exposures = seen.labels[:, None], np.ones((len(x), 1))
        if equation.has_entry:
            self._spells = equation.spells(data.labelled, data.study)
            self._weights = self._spells.weights(data.labelled.people)
            self._labels = self._spells.events(point.edges, EVENT + equation.cause).astype(float)
            self._exposures = self._spells.shares(point.edges)
        elif equation.is_cox:
            cell = Knots(point.edges[1:]).locate(seen.times)[:, None]
            self._labels = self._labels * (cell == np.arange(len(point.levels)))
            lived = (seen.times[:, None] - point.edges[:-1]) / np.diff(point.edges)
            lived[seen.times == 0, 0] = 0.5  # as tied events are, on average, under Efron's rule
            self._exposures = lived.clip(0, 1)

    def terms(self, *, latest: bool = True) -> Terms:
        """After the corrections of the site's intercept in the earlier steps, and in this one.

        The centres never see this step's, whose noise would then bias the product of the errors.
        """
        equation, point, levels = self._equation, self._point, self._point.levels
        drifts = np.zeros((len(levels), len(point.lean)))
        if self._step.moments.site_intercepts:
            for number in range(self._step.number):
                levels = self._corrected(levels, number)
            drifts = np.outer(tilted(equation, point, levels)[0], point.lean)
            if point.offsets is not None:
                drifts += point.offsets
            if latest:
                levels = self._corrected(levels, self._step.number)
        rows, length = self._rows, self._step.length
        squares = (
            row_dots(rows, rows)[:, None] - 2 * rowwise(rows, drifts.T) + (drifts**2).sum(axis=1)
        )
        errors, variances = self._errors(self._scores[:, None] + levels)
        weights = self._weights[:, None] * mallows(squares, length)
        # A short row may have more variance, since its terms stay within the bounds.
        spent = variances * np.sqrt(squares.clip(0) / length**2).clip(max=1)
        if equation.has_entry:
            followed = self._followed(spent * self._weights[:, None] * self._exposures)
            variances *= self._exposures * followed
            errors = self._labels * (followed == 1) - variances
            return Terms(rows, drifts, weights * errors, weights * variances, weights, False)
        weights *= _capped(spent, point.cap)
        variances *= self._exposures
        if equation.is_linear:  # as in Huber's estimator
            variances *= np.abs(errors) < point.reach
            errors = errors.clip(-point.reach, point.reach)
        return Terms(rows, drifts, weights * errors, weights * variances, weights)

    def pooled(self) -> Terms:
        """Under one intercept for all sites."""
        point, weights = self._point, self._weights[:, None]
        errors, variances = self._errors(self._pooled[:, None] + point.levels)
        return Terms(self._rows, np.zeros(0), weights * errors, weights * variances, weights)

    def _followed(self, spent: Floats) -> Floats:
        """Rows × cells: the share of the time at risk that comes before the person's cap is spent.

        That moment is known beforehand from the rows so far, so ending follow-up there biases
        nothing. An event counts only if all of its cell's time does.
        """
        by_earlier_rows = self._spells.sum_before(row_sums(spent), self._data.labelled.people)
        return _capped(spent, self._point.cap - by_earlier_rows[:, None])

    def _corrected(self, levels: Floats, number: int) -> Floats:
        total = self._data.kept[f"shift {number}: {self._equation.name}"]
        if knots := self._point.site_knots:
            shifts = corrected(self._equation, self._point, np.zeros(knots), total)
            return levels + self._point.tents @ shifts
        return corrected(self._equation, self._point, levels, total)

    def _errors(self, linear: Floats) -> tuple[Floats, Floats]:
        mean = self._equation.likelihood.mean(linear)
        variances = self._equation.likelihood.variance(mean).copy()
        return self._labels - mean * self._exposures, variances


def _capped(variances: Floats, cap: Floats | float) -> Floats:
    """Weights that hold a row's variances to this sum. In time, follow-up ends once it is spent."""
    left = cap - (variances.cumsum(axis=1) - variances)
    weights: Floats = (left / variances.clip(1e-100)).clip(0, 1)
    return weights
