"""The requests of the regressions. Weights are on the terms: an intercept, and then each column.

An exact run asks for `Expand` until Newton's method stops. A run with noise asks for the `Moments`
and a few `Step`s.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field, FiniteFloat

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression.drift import polynomials
from fedgrove_shared.methods.regression.equations import equations_of
from fedgrove_shared.privacy.knots import require_rising
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array, Schema, added_key
from fedgrove_shared.study.dimensions import Dimensions

GRADIENT = "observed less predicted outcomes, weighted by each column"
CURVATURE = "products of each pair of columns, weighted by the variance of the outcome"
MEAT = "products of each pair of columns, weighted by the size of the errors"

COARSE, FINE = 2.0**-20, 2.0**-64
TIME_BANDS = 2.0 ** np.arange(-10, 7)
"""Their upper ends, as multiples of the last horizon."""
ENTRY_BANDS = (
    2.0 ** np.r_[-10:-4:2, -4, -3:-1:0.5, -1:-0.25:0.25, -0.25:0.25:0.125, 0.25, 0.5, 1:7:2]
)
"""The same under delayed entry, where all follow-up may lie near the last horizon."""
AT_RISK_BOUND = 4.0
"""On a person's shares of those bands. Follow-up from 0 to the last horizon is just within it."""
MAX_SITE_KNOTS = 8
DRIFT_BOUND = 1.5
"""On a person's term of `drift`'s G, as a multiple of the bound on their gradient."""
COUNT_SHARE = 0.4
"""A count that is sent beside a sum gets this share of the sum's bound."""
SITE_SPREAD = 0.5
"""How far a site's mean of a column may well lie from all sites', in standard deviations."""


def in_two_words(sums: Floats) -> Floats:
    """The exact grid is too coarse for a column that fills little of its range."""
    coarse = np.rint(sums / COARSE) * COARSE
    return np.stack([coarse, (sums - coarse) * (COARSE / FINE)])


def from_two_words(words: Floats) -> Floats:
    sums: Floats = words[0] + words[1] * (FINE / COARSE)
    return sums


class Summary(NamedTuple):
    """The single numbers of an answer to `Expand`, for one equation or for each."""

    log_likelihood: Any
    squared_errors: Any
    scores: Any
    squared_scores: Any
    rows: Any
    people: Any
    sites: Any


class Expand(Request):
    kind = "newton"
    purpose = "Improve the coefficients of the regression."

    encoder: Encoder
    site_intercepts: bool
    weights: Array
    """Equations × terms."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.weights, (len(equations_of(sizes.study)), 1 + self.encoder.width)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        equations, terms = len(equations_of(plan.study)), 1 + self.encoder.width
        triangle = terms * (terms + 1) // 2
        summary = "the log-likelihood, squared errors and scores, and numbers of records"
        sizes = {
            "totals": (summary, len(Summary._fields)),
            "gradient": (GRADIENT, terms),
            "tilt": ("each column, weighted by the variance of the outcome", terms),
            "curvature": (CURVATURE, triangle),
        } | ({"meat": (MEAT, triangle)} if plan.study.columns.group else {})
        return {
            name: Statistic(what, (2, equations, size), among=None)
            for name, (what, size) in sizes.items()
        }


class Moments(Request):
    kind = "regression-moments"
    purpose = "Learn how the variables go together, to start the regression."

    encoder: Encoder
    site_intercepts: bool
    scales: Array
    """For each term. With site intercepts, the first is 0."""
    length: float
    """A scaled row that is longer weighs less."""
    site_weight: float
    """Multiplies the budget of the totals that a site keeps. Small sites need more."""
    label_lines: Array
    """2 × equations: an outcome enters as (label − `[0]`) ÷ `[1]`."""
    prevalence: tuple[FiniteFloat, ...] = added_key(())
    """Under delayed entry, each task's mean label. An outcome then enters by its tasks' errors."""

    @property
    def numbers(self) -> list[int]:
        """Their positions among the terms."""
        columns = enumerate(self.encoder.columns, start=1)
        return [term for term, column in columns if column.role == "linear"]

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.scales, (1 + self.encoder.width,)
        yield self.label_lines, (2, len(equations_of(sizes.study)))
        if any(equation.has_entry for equation in equations_of(sizes.study)):
            yield np.array(self.prevalence), (sizes.tasks,)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        equations, terms = equations_of(plan.study), 1 + self.encoder.width
        statistics = {}
        if self.site_intercepts:
            what = "the site's own mean of each column, on which it centres its rows"
            bound = self.length * float(np.hypot(1, COUNT_SHARE))
            statistics["site mean"] = Statistic(
                what, (terms,), bound, 3 * self.site_weight**0.5, "kept"
            )
        what, bound = "products of each pair of columns", self.length**2
        statistics["gram"] = Statistic(what, (terms, terms), bound, 3, symmetric=True)
        what, bound = "outcomes, weighted by each column", 2 * self.length * len(equations) ** 0.5
        statistics["cross"] = Statistic(what, (terms, len(equations)), bound, 2)
        if numbers := len(self.numbers):
            what = "how far each number lies from its mean"
            statistics["deviations"] = Statistic(what, (numbers,), (numbers + 3) ** 0.5, 1.5)
        for equation in (equation for equation in equations if equation.has_entry):
            bands, weight = (len(ENTRY_BANDS),), 3 / len(equations)
            what = "people with the event, in bands of time"
            statistics[f"events: {equation.name}"] = Statistic(what, bands, 1, weight)
            what = "time at risk, in bands of time"
            statistics[f"at risk: {equation.name}"] = Statistic(what, bands, AT_RISK_BOUND, weight)
        if any(equation.is_cox and not equation.has_entry for equation in equations):
            what = "people whose follow-up ended with and without the event, in bands of time"
            shape = len(equations), 2, len(TIME_BANDS) + 1
            statistics["times"] = Statistic(what, shape, len(equations) ** 0.5, 1.5)
        return statistics


class Point(Schema):
    """Where one equation's sums are taken."""

    weights: Array
    edges: Annotated[Array, AfterValidator(require_rising)]
    """Of the cells of time. Without a time there are none, and one cell."""
    levels: Array
    """For each cell, the linear predictor before the weights and the site's own shift."""
    unit: float
    """How far a site's level may well lie from those."""
    spread: float
    """Of the score within a site."""
    lean: Array
    """The mean whitened row of those whose score is one `spread` above their site's."""
    reach: float
    """The largest error of one row."""
    cap: float
    """The largest variance of one row. A row whose model gives it more weighs less."""
    offsets: Array | None = Field(default=None, exclude_if=lambda offsets: offsets is None)
    """Under delayed entry, cells × directions: what `drift` adds to the cells' centres."""
    site_knots: int = added_key(0, ge=0, le=MAX_SITE_KNOTS)
    """Under delayed entry, a site corrects its levels at only so many points in time. Its cells are
    narrow, and a site's events in each would be lost in the noise."""

    @property
    def tents(self) -> Floats:
        """Cells × `site_knots`: each cell's share in each knot."""
        places = np.linspace(0, self.site_knots - 1, len(self.levels))
        tents: Floats = (1 - np.abs(places[:, None] - np.arange(self.site_knots))).clip(0)
        return tents

    def shapes(self, terms: int, directions: int, *, timed: bool) -> Shapes:
        cells = len(self.levels) if timed else 1
        yield self.weights, (terms,)
        yield self.edges, (cells + 1 if timed else 0,)
        yield self.levels, (cells,)
        yield self.lean, (directions,)
        if self.offsets is not None:
            yield self.offsets, (cells, directions)

    @property
    def cell_bound(self) -> float:
        """On a row's errors and variances, cell by cell. Spread over time, each is small."""
        return (1 if len(self.edges) else self.reach) * float(np.hypot(1, COUNT_SHARE))

    @property
    def variance_factor(self) -> float:
        """The factor on those variances."""
        return 1 if len(self.edges) else COUNT_SHARE * self.reach / self.cap


class Step(Request):
    kind = "regression-step"
    purpose = "Improve the coefficients of the regression, and measure their precision."

    moments: Moments
    basis: Array
    """Terms × directions. It whitens a row."""
    length: float
    """A whitened row that is longer weighs less."""
    points: tuple[Point, ...]
    scarcity: float
    """Multiplies the budget of the curvature, which few people for each term leave in doubt."""
    number: int
    """Among the steps, from 0."""
    last: bool

    def shapes(self, sizes: Dimensions) -> Shapes:
        terms = 1 + self.moments.encoder.width
        directions = self.basis.shape[-1]
        yield from self.moments.shapes(sizes)
        yield self.basis, (terms, directions)
        for equation, point in zip(equations_of(sizes.study), self.points, strict=True):
            yield from point.shapes(terms, directions, timed=equation.is_cox)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        width, statistics = self.basis.shape[1], dict[str, Statistic]()
        for equation, point in zip(equations_of(plan.study), self.points, strict=True):
            bound, cells = self.length * point.reach, (2, len(point.levels))
            variance, errors = point.cap * self.length**2, point.cell_bound
            own = {
                "gradient": Statistic(GRADIENT, (width,), bound, 12),
                "curvature": Statistic(
                    CURVATURE, (width, width), variance, 2 * self.scarcity, symmetric=True
                ),
            }
            if equation.has_entry:
                what = "each column, weighted by the expected events and by their time"
                shape = polynomials(len(point.levels)).shape[1], width
                own["drift"] = Statistic(what, shape, DRIFT_BOUND * bound, 1 if self.last else 3)
            if equation.is_linear:
                own["errors"] = Statistic("squared errors", (1,), 1, 0.5)
            if plan.study.columns.group and self.last:
                own["spread"] = Statistic(
                    "each person's squared errors, by the columns", (1,), 1, 0.5
                )
            if self.moments.site_intercepts:
                what = "observed less predicted outcomes"
                # Under delayed entry, an error in the shared levels meets one in the centres.
                weight = 3 if equation.has_entry and not self.last else 0.5
                own["level"] = Statistic(what, cells, errors, weight)
                what += ", with which the site corrects its own intercept"
                weight = (2.4 if equation.is_cox else 1.2) * self.moments.site_weight
                if point.site_knots:  # a knot gathers much of a person's time
                    cells = 2, point.site_knots
                    errors *= point.reach
                own[f"shift {self.number}"] = Statistic(what, cells, errors, weight, "kept")
            if self.last:
                # A person's whole gradient is sent in units of its bound, which may be minute.
                largest = 1 if plan.study.columns.group else variance
                own["meat"] = Statistic(MEAT, (width, width), largest, 0.7, symmetric=True)
            statistics |= {f"{name}: {equation.name}": one for name, one in own.items()}
        return statistics
