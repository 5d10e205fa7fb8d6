"""A fitted regression, and its coefficients on the study's own scale."""

from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.methods.regression.design import terms_of
from fedgrove_shared.methods.regression.equations import equations_of
from fedgrove_shared.methods.regression.equations.glm import TINY, Equation, likeliest_shift
from fedgrove_shared.methods.regression.messages import Step
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.wald import Wald
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.contribution import person_sums
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Array, Schema, added_key
from fedgrove_shared.stages.method import Table
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

SEPARATION_DEVIATION = 2.5
"""An effect that would otherwise be infinite has a normal prior with this standard deviation
(Gelman and others, 2008)."""
UNSURE_ERROR = 1.0
"""An effect with a larger standard error, in `Likelihood.unit`s, rests on less than one event."""
LARGEST_LOG = 700
"""The exponential of anything much larger is not a finite float."""

_Row = dict[str, str | float | None]


class Status(IntEnum):
    """This is what can be said of a term. The values are stored."""

    ESTIMATED = 0
    SEPARATED = 1
    ALIASED = 2
    TOO_NOISY = 3
    """Only release 0.2.0 gave this."""
    UNSURE = 4
    ENTANGLED = 5
    COLLINEAR = 6
    TOO_FEW = 7


NOTES = {
    Status.ESTIMATED: "",
    Status.SEPARATED: "separates the classes, so a weak prior keeps it finite",
    Status.ALIASED: "not estimable: constant, or fixed by the terms above or by the site",
    Status.TOO_NOISY: "not estimable within this privacy budget",
    Status.UNSURE: "unsure: few people inform it, beside the noise",
    Status.ENTANGLED: (
        "too few people tell it apart from other terms, so a weak prior keeps it finite"
    ),
    Status.COLLINEAR: (
        "not estimable: constant, or cannot be told apart from other terms or from the site"
    ),
    Status.TOO_FEW: f"not shown: it would rest on fewer than {MIN_COUNT} people",
}
WITHOUT_FIGURES = (Status.ALIASED, Status.TOO_NOISY, Status.COLLINEAR, Status.TOO_FEW)


class Fitted(Schema):
    """This is one equation, on the encoder's columns and with a number's range as 0 to 1."""

    estimates: Array
    """There is one for each term: the intercept, and then each column."""
    errors: Array
    correlations: Array
    """These are kept apart from the errors, whose squares can pass what a site accepts."""
    statuses: Array
    response: Array
    """This is terms × directions: how the weights that predict move with the gradient."""
    dispersion: float = 1

    def shapes(self, terms: int, directions: int) -> Shapes:
        for array in (self.estimates, self.errors, self.statuses):
            yield array, (terms,)
        yield self.correlations, (terms, terms)
        yield self.response, (terms, directions)

    @classmethod
    def of(cls, covariance: Floats, **fields: Any) -> Self:
        errors = np.sqrt(covariance.diagonal().clip(0))
        correlations = covariance / (np.outer(errors, errors) + TINY)
        return cls(errors=errors, correlations=correlations.clip(-1, 1), **fields)

    @property
    def covariance(self) -> Floats:
        covariance: Floats = self.correlations * np.outer(self.errors, self.errors)
        return covariance

    def without(self, columns: Flags, status: Status, values: Floats | float = 0) -> Self:
        """Return the fit with these columns held at their `values`, and no figure left of them."""
        if not columns.any():
            return self
        dropped = np.r_[False, columns]
        projection = np.diag(np.where(dropped, 0.0, 1.0))
        projection[0, 1:] = np.where(columns, values, 0)
        statuses = np.where(dropped, status, self.statuses)
        response = projection @ self.response
        if response.shape[1] == len(dropped):
            response[:, dropped] = 0
        return self.of(
            estimates=projection @ self.estimates,
            covariance=projection @ self.covariance @ projection.T,
            statuses=statuses,
            response=response,
            dispersion=self.dispersion,
        )


class _Estimate(NamedTuple):
    value: float
    variance: float


class Regression(Shaped):
    encoder: Encoder
    offsets: Array
    """There is one for each task."""
    weights: Array
    """These are columns × tasks, and predict. With noise they are the estimates, shrunk."""
    site_intercepts: bool
    references: dict[str, str]
    equations: tuple[Fitted, ...]
    last_step: Step | None = None
    """A run with noise keeps this, so that a site can work out each person's term again."""
    mixing: Array | None = None
    """This is equations × equations in such a run: each one's weights are this mix of them all."""
    unsure_columns: tuple[int, ...] = added_key(())
    """A prediction for someone with one of these levels says that it is unsure."""
    exact_ties: bool = added_key(False)
    """This is as in `Expand`."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        equations = len(equations_of(sizes.study))
        if len(self.equations) != equations:
            raise ValueError("the model has the wrong number of equations")
        width = self.encoder.width
        if not set(self.unsure_columns) <= set(range(width)):
            raise ValueError("the model names a column that it lacks")
        yield self.offsets, (sizes.tasks,)
        yield self.weights, (width, sizes.tasks)
        for fitted in self.equations:
            yield from fitted.shapes(1 + width, width if self.last_step else 1 + width)
        if self.last_step:
            yield from self.last_step.shapes(sizes)
        if self.mixing is not None:
            yield self.mixing, (equations, equations)

    def scorer(self) -> PairwiseScorer:
        scorer = PairwiseScorer.linear(self.encoder, self.offsets, self.weights)
        return scorer.model_copy(update={"unsure_columns": self.unsure_columns})

    def coefficient_table(self, study: Study, site: SiteData | None = None) -> Table:
        """Return each coefficient, for one unit of a number or for a level against its reference.

        An intercept is for every number at 0. Given a site, its own intercept follows.
        """
        table = Table()
        to_study = self._to_study_scale()
        unused = sorted(set(range(len(study.features))) - set(self.encoder.variables))
        for equation, fitted in zip(equations_of(study), self.equations, strict=True):
            values = to_study @ fitted.estimates
            variances = np.diag(to_study @ fitted.covariance @ to_study.T)
            for term in range(0 if equation.has_intercept else 1, len(values)):
                status = Status(fitted.statuses[term])
                shown = status not in WITHOUT_FIGURES
                estimate = _Estimate(values[term], variances[term]) if shown else None
                table.append(self._row(equation, term, estimate, NOTES[status]))
            for variable in unused:
                row = self._row(equation, 0, None, "not estimable: too few records differ")
                table.append(row | {"term": study.feature_names[variable]})
            if site and self.site_intercepts and equation.has_intercept:
                estimate, note = self._site_intercept(equation, fitted, site, to_study[0])
                row = self._row(equation, 0, estimate, note)
                table.append(row | {"term": "(this site's intercept)"})
        return table

    def model_coefficients(self, study: Study, line: Floats) -> Floats:
        """Return columns × tasks: the coefficients that predict, on the study's own scale.

        `line` is tasks × 2: a model's calibration intercepts and slopes. These differ from the
        estimates in `coefficient_table` by that slope, and in a run with noise by shrinkage too.
        """
        spans = np.array([task.line[1] for task in study.tasks])
        coefficients: Floats = self._to_study_scale()[1:, 1:] @ self.weights * line[:, 1] * spans
        return coefficients

    def _site_intercept(
        self, equation: Equation, fitted: Fitted, data: SiteData, origin: Floats
    ) -> tuple[_Estimate | None, str]:
        """Return the site's linear predictor at the terms `origin`, and a note.

        At the site's centre c its error is independent of β's, and has the variance φ ÷ Σ v or the
        sandwich's. The error in β adds to that along origin − c.
        """
        rows = data.labelled
        observed = equation.observed(rows)
        if not observed.known.any():
            return None, "not estimable: this site has no record of the outcome"
        if fitted.statuses[0] in (Status.TOO_NOISY, Status.TOO_FEW):
            return None, NOTES[Status(fitted.statuses[0])]
        likelihood = equation.likelihood
        x = terms_of(data, self.encoder)
        linear = x @ fitted.estimates
        ridge = SEPARATION_DEVIATION**-2 if equation.lacks_a_class(observed) else 0
        shift = likeliest_shift(likelihood, linear, observed, ridge)

        means = likelihood.mean(linear + shift)
        variances = observed.sizes * likelihood.variance(means)
        information = variances.sum() + ridge + TINY
        centre = variances @ x / information
        lever = np.r_[0, (origin - centre)[1:]]
        variance = fitted.dispersion / information
        least = equation.errors_at_least(np.sqrt([variance]))[0]
        if equation.uses_sandwich and not ridge:
            residuals = (observed.sizes * (observed.labels - means))[:, None]
            influences = person_sums(rows.people, residuals / information)[:, 0]
            variance = max(influences @ influences, least**2)
            if not data.study.privacy.noise:  # the same people moved β too
                moves = person_sums(rows.people, residuals * (x - centre)) @ fitted.response.T
                variance += 2 * influences @ moves @ lever
        variance += lever @ fitted.covariance @ lever
        note = "this site lacks a class, so a prior holds it" if ridge else ""
        return _Estimate(float(origin @ fitted.estimates) + shift, variance), note

    def _to_study_scale(self) -> Floats:
        """Return the matrix that takes weights on encoded columns to coefficients on values."""
        matrix = np.eye(1 + self.encoder.width)
        for term, column in enumerate(self.encoder.columns, start=1):
            matrix[0, term] = min(column.heights)
            if column.role == "linear":
                matrix[term, term] = 1 / (column.knots[1] - column.knots[0])
                matrix[0, term] -= column.knots[0] * matrix[term, term]
        return matrix

    def _row(self, equation: Equation, term: int, estimate: _Estimate | None, note: str) -> _Row:
        name = "(intercept)"
        blank = None
        reference = None
        if term:
            column = self.encoder.columns[term - 1]
            name = column.name
            blank = column.blank - min(column.heights)
            if column.role == "linear":
                blank = column.knots[0] + blank * (column.knots[1] - column.knots[0])
            else:
                reference = self.references.get(equation.study.feature_names[column.variable])

        # A number's labels run from 0 to 1, and its task's line takes them back to its own units.
        origin, span = equation.task.line
        value, variance = estimate or (0, 0)
        value = span * value + (0 if term else origin)
        error = span * np.sqrt(max(variance, 0))
        figures = {"coefficient": value, "standard_error": error}
        low = value - Z * error
        high = value + Z * error
        if equation.ratio_name:
            ratio, low, high = np.exp(np.clip([value, low, high], -LARGEST_LOG, LARGEST_LOG))
            figures[equation.ratio_name] = ratio
        figures |= {"low": low, "high": high, "p_value": Wald(value, error).p_value or 0}
        shown = {key: float(figure) if estimate else None for key, figure in figures.items()}
        words = {"blank_counts_as": blank, "note": note, "reference": reference}
        return {"task": equation.name, "term": name, **shown, **words}
