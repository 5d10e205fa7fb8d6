"""The two requests of a regression with noise: one `Survey`, and then a few `Step`s."""

import numpy as np
from pydantic import Field

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression.equations import equations_of
from fedgrove_shared.methods.regression.equations.cox import MAX_KNOTS
from fedgrove_shared.methods.regression.equations.glm import Equation
from fedgrove_shared.methods.regression.equations.time_grid import MAX_CELLS, TimeGrid
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array, Schema, added_key
from fedgrove_shared.study.dimensions import Dimensions

GRADIENT = "observed less predicted outcomes, weighted by each column"
INFORMATION = "products of each pair of columns, weighted by the variance of the outcome"
MEAT = "products of each pair of columns, weighted by the size of the errors"

WEIGHTS = {
    "site mean": 3,
    "gram": 4,
    "baseline": 4,
    "start": 2,
    "gradient": 12,
    "information": 3,
    "site level": 1.2,
    "level": 0.25,
    "drift": 1.5,
    "tail": 3,
    "outliers": 2,
    "meat size": 1.5,
    "meat": 0.5,
    "intercept": 0.7,
}
"""These divide a round's budget. The first four are the survey's, and the others are a step's."""
TAIL_EDGES = 2.0 ** np.arange(-4, 3)
"""Bands of people's gradients begin at these multiples of the bound."""
OUTLIER_EDGE = 1 / 2
"""The last step adds up the directions of the gradients that pass this multiple of the bound."""
COUNT_SHARE = 0.4
"""A count that is sent beside a sum is scaled to this share of the sum's bound."""
WITH_COUNT = float(np.hypot(1, COUNT_SHARE))
"""The count lengthens the bound by this factor."""


class Survey(Request):
    """This asks for the columns' covariance within sites, and for the gradient at β = 0."""

    kind = "regression-survey"
    purpose = "Learn how the variables go together, to start the regression."

    encoder: Encoder
    site_intercepts: bool
    scales: Array
    """Each column is multiplied by its scale, which should give it a variance of 1."""
    site_deviations: Array
    """A site's mean of each scaled column has this prior standard deviation."""
    length: float
    """A scaled row that is longer than this weighs less."""
    site_weight: float
    """This multiplies the budget of the totals that a site keeps."""
    task_means: Array
    residual_bounds: Array
    """Each equation's residuals are sent in units of its bound."""
    is_analysis: bool = added_key(False)
    """An analysis starts from a synopsis, so it needs no gradient at β = 0. Nor does it report an
    intercept, unless that is the only one."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.scales, (self.encoder.width,)
        yield self.site_deviations, (self.encoder.width,)
        yield self.task_means, (sizes.tasks,)
        yield self.residual_bounds, (len(equations_of(sizes.study)),)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        equations = equations_of(plan.study)
        width = self.encoder.width
        statistics = {}
        if self.site_intercepts:
            statistics["site mean"] = Statistic(
                "the site's own mean of each column, on which it centres its rows",
                (width + 1,),
                WITH_COUNT * self.length,
                WEIGHTS["site mean"] * np.sqrt(self.site_weight),
                "kept",
            )
        statistics["gram"] = Statistic(
            "products of each pair of columns",
            (width, width),
            self.length**2,
            WEIGHTS["gram"],
            symmetric=True,
        )
        if not self.is_analysis:
            shape = (width, len(equations))
            bound = self.length * np.sqrt(len(equations))
            statistics["start"] = Statistic(GRADIENT, shape, bound, WEIGHTS["start"])
        for equation in equations:
            statistics |= equation.baseline_statistics(WEIGHTS["baseline"] / len(equations))
        return statistics


class Point(Schema):
    """This says where one equation's sums are taken, and their bounds, in whitened directions."""

    coefficients: Array
    grid: TimeGrid
    levels: Array
    """Each cell has this linear predictor, before the row's score and its site's correction."""
    centres: Array
    """These are knots × directions: the mean row, under the variances, less the site's mean."""
    centre_slopes: Array
    """A site's centres move by this much for each unit by which its level is higher."""
    intercept: float
    """This is a guess at the one intercept that would serve all sites."""
    unit: float
    """This is the `Likelihood.unit`, and the prior standard deviation of a site's level."""
    length: float
    """This is L. A row that is further from the centre weighs less."""
    variance_bound: float
    """This is the bound on a person's variance v."""
    residual_bound: float
    """This is c. A person's gradient is no longer than c·L."""
    mean_variances: Array
    """One person is expected to add this much to Σ w·v at each knot."""
    variance_scales: Array
    """This has a factor for each step so far, on the variances that go beside the residuals."""

    def shapes(self, directions: int, steps: int) -> Shapes:
        if not 1 <= len(self.centres) <= MAX_KNOTS or not 1 <= self.grid.cells <= MAX_CELLS + 1:
            raise ValueError("there are too few or too many cells of time")
        yield self.coefficients, (directions,)
        yield self.grid.edges, (self.grid.cells + 1,)
        yield self.levels, (self.grid.cells,)
        yield self.centres, (len(self.centres), directions)
        yield self.centre_slopes, self.centres.shape
        yield self.mean_variances, (len(self.centres),)
        yield self.variance_scales, (steps,)

    @property
    def gradient_bound(self) -> float:
        return self.length * self.residual_bound

    @property
    def tents(self) -> Floats:
        return tents_of(self.grid.cells, len(self.centres))


def tents_of(cells: int, knots: int) -> Floats:
    """Return cells × knots: each cell's shares in the two evenly spaced knots about it."""
    places = np.linspace(0, knots - 1, cells)
    tents: Floats = (1 - np.abs(places[:, None] - np.arange(knots))).clip(0)
    return tents


class Step(Request):
    """This asks for each equation's gradient and information at its `Point`."""

    kind = "regression-step"
    purpose = "Improve the coefficients of the regression, and measure their precision."

    survey: Survey
    basis: Array
    """This is columns × directions. It whitens a row."""
    points: tuple[Point, ...]
    number: int = Field(ge=0)
    """Steps are counted from 0."""
    last: bool

    def shapes(self, sizes: Dimensions) -> Shapes:
        width = self.survey.encoder.width
        yield from self.survey.shapes(sizes)
        yield self.basis, (width, width)
        for _, point in zip(equations_of(sizes.study), self.points, strict=True):
            yield from point.shapes(width, self.number + 1)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        return {
            f"{key}: {equation.name}": statistic
            for equation, point in zip(equations_of(plan.study), self.points, strict=True)
            for key, statistic in self._statistics_of(equation, point).items()
        }

    def measures_intercept(self, equation: Equation) -> bool:
        has_others = self.survey.site_intercepts or equation.further_terms > 0
        return self.last and equation.has_intercept and not (self.survey.is_analysis and has_others)

    def _statistics_of(self, equation: Equation, point: Point) -> dict[str, Statistic]:
        knots, width = point.centres.shape
        level_bound = WITH_COUNT * point.residual_bound
        residuals = "observed less predicted outcomes"
        statistics = {
            "gradient": Statistic(GRADIENT, (width,), point.gradient_bound, WEIGHTS["gradient"]),
            "information": Statistic(
                INFORMATION,
                (width, width),
                point.variance_bound * point.length**2,
                WEIGHTS["information"],
                symmetric=True,
            ),
        }
        # The more that levels and centres can change over time, the more there is to measure.
        statistics["level"] = Statistic(
            residuals, (2, point.grid.cells), level_bound, WEIGHTS["level"] * knots
        )
        statistics["drift"] = Statistic(
            "each column, weighted by the variance of the outcome",
            (knots, width),
            point.variance_bound * point.length,
            WEIGHTS["drift"] * equation.expected_drift * knots,
        )
        if self.survey.site_intercepts:
            statistics[f"site level {self.number}"] = Statistic(
                f"{residuals}, with which the site corrects its own intercept",
                (2, knots),
                level_bound,
                WEIGHTS["site level"] * self.survey.site_weight * np.sqrt(knots),
                "kept",
            )
        if not equation.has_bounded_residuals and not self.last:
            what = "people in each band of error"
            weight = WEIGHTS["tail"] / (1 + 2 * self.number)  # the first step has least budget
            statistics["tail"] = Statistic(what, (len(TAIL_EDGES),), 1, weight)
        if not equation.has_bounded_residuals and self.last:
            what = "each column, over the people with the largest errors"
            statistics["outliers"] = Statistic(what, (width,), 1, WEIGHTS["outliers"])
        if measures_meat(equation) and self.last:
            # A person's gradient enters these in units of its bound, which may be minute.
            what = "each person's squared errors, weighted by the columns"
            statistics["meat size"] = Statistic(what, (1,), 1, WEIGHTS["meat size"])
            statistics["meat"] = Statistic(MEAT, (width, width), 1, WEIGHTS["meat"], symmetric=True)
        if self.measures_intercept(equation):
            what = f"{residuals}, under one intercept for all sites"
            statistics["intercept"] = Statistic(what, (2, 1), level_bound, WEIGHTS["intercept"])
        return statistics


def measures_meat(equation: Equation) -> bool:
    """Say whether the gradient's sampling variance is measured, since the model does not fix it."""
    return equation.is_clustered or not equation.has_bounded_residuals
