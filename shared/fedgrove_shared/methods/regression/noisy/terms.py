"""A site's part of the estimating equation with noise, in which each person's term is bounded:

    U(β) = Σ w·(z − c)·r = 0.

The sum is over rows and cells of time. z is the row, less its site's noisy mean, and whitened. c is
the public centre, and r is the residual at the site's own level. The weight

    w = u ÷ max(1, |z − c| ÷ L)

holds the term within its bound, where u is from `Equation.cell_terms`. It depends on the row's
features and never on its outcome, so the equation stays unbiased. This is Mallows's estimator
(Carroll and Pederson, 1993).

A site takes its mean and its level from separate noisy totals that it keeps. U is unbiased if
either the centre or the level is right, so their errors enter only as a product.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import moments
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.estimation.ratios import updated_ratios
from fedgrove_shared.methods.regression.equations import equations_of
from fedgrove_shared.methods.regression.equations.glm import (
    MAX_LINK_STEP,
    TINY,
    CellTerms,
    Equation,
)
from fedgrove_shared.methods.regression.messages import (
    COUNT_SHARE,
    OUTLIER_EDGE,
    TAIL_EDGES,
    Point,
    Step,
    Survey,
    measures_meat,
)
from fedgrove_shared.privacy.contribution import (
    Cells,
    Outer,
    clip_factors,
    column_sums,
    person_sums,
)
from fedgrove_shared.privacy.knots import Knots
from fedgrove_shared.privacy.rowwise import row_dots, row_sums, rowwise
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions

VARIANCE_ERROR = 0.5
"""This is the prior variance of the relative error in a sum of variances that was implied."""
LEVEL_CORRELATION = 0.7
"""In the prior, the errors in a log hazard at the start and the end have this correlation."""


def answer_survey(request: Survey, data: SiteData) -> Contributions:
    rows = data.labelled
    equations = equations_of(data.study)
    by_equation = np.column_stack([equation.row_shares(rows) for equation in equations])
    shares = row_sums(by_equation) / len(equations)
    x = data.design(request.encoder)
    if request.site_intercepts:
        scaled = x * request.scales
        weights = shares / stretches(row_dots(scaled, scaled), request.length)
        with_count = np.insert(scaled, 0, COUNT_SHARE * request.length, axis=1)
        yield "site mean", Outer(rows.people, weights[:, None], with_count)

    scaled = (x - site_mean(request, data)) * request.scales
    weighted = scaled / stretches(row_dots(scaled, scaled), request.length)[:, None] ** 2
    yield "gram", Outer(rows.people, weighted * shares[:, None], scaled)

    if not request.is_analysis:
        by_task = np.nan_to_num(rows.labels - request.task_means) * rows.label_weights(data.study)
        residuals = np.column_stack([row_sums(by_task[:, list(each.tasks)]) for each in equations])
        yield "start", Outer(rows.people, weighted, residuals / request.residual_bounds)
    for equation in equations:
        yield from equation.baseline_sums(rows)


def answer_step(request: Step, data: SiteData) -> Contributions:
    people = data.labelled.people
    rows = whitened_rows(request, data)
    for equation, point in zip(equations_of(data.study), request.points, strict=True):
        name = equation.name
        if f"gradient: {name}" in data.summed:
            continue
        site = SiteEquation(request, equation, point, data, rows)
        kept = f"site level {request.number}: {name}"
        if request.survey.site_intercepts and kept not in data.summed:
            before = site.cell_terms(corrections=request.number)
            by_knot = CellTerms(*(rowwise(part, point.tents) for part in before))
            yield kept, column_sums(people, side_by_side(by_knot, point))

        terms = site.cell_terms(corrections=request.number + 1)
        gradients = person_sums(people, site.times_centred(terms.residuals))
        persons = np.arange(len(gradients))
        yield f"gradient: {name}", column_sums(persons, gradients)
        slopes = site.times_centred(terms.variances)
        yield f"information: {name}", Outer(people, slopes, site.from_middle)
        yield f"level: {name}", column_sums(people, side_by_side(terms, point))
        drift = [site.times_centred(terms.variances * tent) for tent in point.tents.T]
        yield f"drift: {name}", column_sums(people, np.stack(drift, axis=1))

        scaled = gradients / point.gradient_bound
        squares = row_dots(scaled, scaled)[:, None]
        if not equation.has_bounded_residuals and not request.last:
            bands = Knots(TAIL_EDGES**2).locate(squares) - 1
            amounts = np.where(bands >= 0, 1.0, 0.0)
            yield f"tail: {name}", Cells(persons, bands.clip(0), amounts, len(TAIL_EDGES))
        if not equation.has_bounded_residuals and request.last:
            lengths = np.sqrt(squares)
            directions = np.where(lengths > OUTLIER_EDGE, scaled / lengths.clip(OUTLIER_EDGE), 0)
            yield f"outliers: {name}", column_sums(persons, directions)
        if measures_meat(equation) and request.last:
            yield f"meat size: {name}", column_sums(persons, squares)
            yield f"meat: {name}", Outer(persons, scaled, scaled)
        if request.measures_intercept(equation):
            pooled = site.under_one_intercept()
            yield f"intercept: {name}", column_sums(people, side_by_side(pooled, point))


def stretches(squared_lengths: Floats, length: float) -> Floats:
    """Return max(1, |z| ÷ L) for each row."""
    ratios: Floats = np.sqrt(np.maximum(squared_lengths, length**2)) / length
    return ratios


def site_people(survey: Survey, data: SiteData) -> float:
    """Return the site's noisy count of its people, which is no less than its noise."""
    kept = data.kept.get("site mean")
    if kept is None:
        return 0
    return float(max(kept.value[0], np.sqrt(kept.variance) / 2) / (COUNT_SHARE * survey.length))


def site_mean(survey: Survey, data: SiteData) -> Floats:
    """Return the site's mean of each column, from the total that it kept, or 0 if it has none."""
    kept = data.kept.get("site mean")
    if kept is None or not survey.site_intercepts:
        return np.zeros(survey.encoder.width)
    people = site_people(survey, data)
    deviations = survey.site_deviations / moments.SITE_SPREAD
    return moments.site_mean(kept.value[1:], people, kept.variance, deviations) / survey.scales


class WhitenedRows(NamedTuple):
    """All of a step's equations share these."""

    mean: Floats
    """This is the site's mean of each column."""
    centred: Floats
    """These are rows × columns, less that mean."""
    whitened: Floats
    """These are the same rows as z, which is rows × directions."""


def whitened_rows(step: Step, data: SiteData) -> WhitenedRows:
    mean = site_mean(step.survey, data)
    centred = data.design(step.survey.encoder) - mean
    return WhitenedRows(mean, centred, rowwise(centred, step.basis))


class SiteEquation:
    """This gives one equation's terms at one site, in one step."""

    def __init__(
        self, step: Step, equation: Equation, point: Point, data: SiteData, rows: WhitenedRows
    ) -> None:
        self._step = step
        self._equation = equation
        self._point = point
        self._data = data
        self._rows = rows
        z = rows.whitened
        self._scores = rowwise(z, point.coefficients[:, None])
        # The centres never see this step's correction, whose noise would then enter U squared.
        shift = self._level_shifts(step.number).mean()
        self._centres = point.centres + shift * point.centre_slopes
        # Between knots the centre moves in a straight line, so a row is furthest from it at one.
        squares = row_dots(z, z)[:, None] - 2 * rowwise(z, self._centres.T)
        squares += (self._centres**2).sum(axis=1)
        self._stretches = stretches(squares.max(axis=1), point.length)

    @property
    def from_middle(self) -> Floats:
        """Return each row less the mean of the site's centres."""
        rows: Floats = self._rows.whitened - self._centres.mean(axis=0)
        return rows

    def linear_predictors(self, corrections: int) -> Floats:
        """Return rows × cells of η, after the site's corrections of its level in so many steps."""
        point = self._point
        linear: Floats = self._scores + point.levels + point.tents @ self._level_shifts(corrections)
        return linear

    def cell_terms(self, corrections: int) -> CellTerms:
        """Return w·r and w·v at those linear predictors."""
        point = self._point
        linear = self.linear_predictors(corrections)
        limits = point.variance_bound / self._stretches
        terms = self._equation.cell_terms(self._data.labelled, point.grid, linear, limits)
        return CellTerms(*(part / self._stretches[:, None] for part in terms))

    def times_centred(self, amounts: Floats) -> Floats:
        """Return Σ amount·(z − c) over the cells, as rows × directions, for rows × cells."""
        centres = self._point.tents @ self._centres
        return row_sums(amounts)[:, None] * self._rows.whitened - rowwise(amounts, centres)

    def clipped_gradients(self, terms: CellTerms) -> Floats:
        """Return each row's part of U, as the gate scaled it."""
        people = self._data.labelled.people
        gradients = self.times_centred(terms.residuals)
        by_person = person_sums(people, gradients)
        lengths = np.sqrt(row_dots(by_person, by_person))
        clipped: Floats = (
            gradients * clip_factors(lengths, self._point.gradient_bound)[people, None]
        )
        return clipped

    def under_one_intercept(self) -> CellTerms:
        """Return u·r and u·v, with the rows not centred and the site's level not corrected."""
        point = self._point
        mean_score = self._rows.mean @ self._step.basis @ point.coefficients
        linear = self._scores + mean_score + point.intercept
        limits = np.full(len(linear), point.variance_bound)
        return self._equation.cell_terms(self._data.labelled, point.grid, linear, limits)

    def _level_shifts(self, corrections: int) -> Floats:
        """Return how far the site's level lies above the public one at each knot.

        A site that was dropped from the run has kept fewer totals than were asked for.
        """
        point = self._point
        likelihood = self._equation.likelihood
        typical = np.full(len(point.centres), point.levels.mean())
        at_knots = typical
        expected = site_people(self._step.survey, self._data) * point.mean_variances
        for number in range(corrections if self._step.survey.site_intercepts else 0):
            kept = self._data.kept.get(f"site level {number}: {self._equation.name}")
            if kept is not None:
                variances = summed_variances(kept, point.variance_scales[number], expected)
                at_knots = LevelErrors.of(kept, variances, point.unit).corrected(
                    likelihood, at_knots
                )
        shifts: Floats = at_knots - typical
        return shifts


def summed_variances(total: Total, variance_scale: float, expected: Floats) -> Floats:
    """Return Σ w·v at each point in time, from a total of residuals and variances.

    It will be divided by, and may be mostly noise. So it is drawn towards the value `expected`.
    """
    scaled = variance_scale * expected + TINY**0.25
    ratios, _ = updated_ratios(total.value[1] / scaled, total.variance / scaled**2, VARIANCE_ERROR)
    variances: Floats = ratios * scaled / variance_scale
    return variances


class LevelErrors(NamedTuple):
    """This is the posterior of δ, by which some levels over time are too low."""

    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, total: Total, variances: Floats, deviation: float) -> "LevelErrors":
        """Return it, given a total whose residuals add up to V·δ + noise at each point in time.

        V is `variances`. δ has a normal prior with this standard deviation, and changes smoothly.
        """
        times = np.linspace(0, 1, len(variances))
        prior = deviation**2 * LEVEL_CORRELATION ** np.abs(times - times[:, None])
        with_total = variances[:, None] * prior
        of_total = with_total * variances + total.variance * np.eye(len(times))
        gain = np.linalg.solve(of_total, with_total).T
        return cls(gain @ total.value[0], prior - gain @ with_total)

    def corrected(self, likelihood: Likelihood, levels: Floats) -> Floats:
        """Return the levels at which the residuals would add up to 0.

        δ is applied to the mean and not to the linear predictor, since the residuals are nearly
        linear in the mean however far that moves. A mean cannot be known to be smaller than its
        own relative error, which limits the step.
        """
        errors = self.covariance.diagonal().clip(TINY)
        longest = np.minimum(np.log1p(1 / errors) / 2, MAX_LINK_STEP)
        means = likelihood.mean(levels)
        moved = means + self.mean * likelihood.variance(means)
        lowest = likelihood.mean(levels - longest)
        highest = likelihood.mean(levels + longest)
        return likelihood.link(moved.clip(lowest, highest))


def side_by_side(terms: CellTerms, point: Point) -> Floats:
    """Return rows × 2 × points in time: the residuals, and the variances on the same scale."""
    return np.stack([terms.residuals, terms.variances * point.variance_scales[-1]], axis=1)
