"""A fitted regression, and its coefficients on the study's own scale."""

from enum import IntEnum
from typing import Any, Self

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression.design import terms_of
from fedgrove_shared.methods.regression.equations import Equation, equations_of
from fedgrove_shared.methods.regression.messages import Step
from fedgrove_shared.methods.regression.profile import lacks_a_class, own_shift
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.outcomes.number import NumberOutcome
from fedgrove_shared.privacy.contribution import person_sums
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.method import Table
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

SEPARATION_SPREAD = 2.5
"""Of the normal prior on an effect that would otherwise be infinite (Gelman and others, 2008)."""

_Row = dict[str, str | float | None]


class Status(IntEnum):
    ESTIMATED = 0
    SEPARATED = 1
    ALIASED = 2
    TOO_NOISY = 3
    NEARLY_SEPARATED = 4


NOTES = {
    Status.ESTIMATED: "",
    Status.SEPARATED: "separates the classes, so a weak prior keeps it finite",
    Status.ALIASED: "not estimable: constant, or fixed by the terms above or by the site",
    Status.TOO_NOISY: "not estimable within this privacy budget",
    Status.NEARLY_SEPARATED: (
        "separates the classes, as far as the noise shows, so the true effect may be far larger"
    ),
}


class Fitted(Schema):
    """One equation, on the encoder's columns and with a number's range as 0 to 1."""

    estimates: Array
    """For each term: the intercept, and then each column."""
    errors: Array
    correlations: Array
    """Kept apart from the errors, whose squares can pass what a site accepts in a request."""
    statuses: Array
    response: Array
    """Terms × directions: how the weights that predict move with the gradient."""
    dispersion: float = 1

    def shapes(self, terms: int, directions: int) -> Shapes:
        for array in (self.estimates, self.errors, self.statuses):
            yield array, (terms,)
        yield self.correlations, (terms, terms)
        yield self.response, (terms, directions)

    @classmethod
    def of(cls, covariance: Floats, **fields: Any) -> Self:
        errors = np.sqrt(covariance.diagonal().clip(0))
        correlations = covariance / np.outer(errors, errors).clip(1e-300)
        return cls(errors=errors, correlations=correlations.clip(-1, 1), **fields)

    def without(self, terms: Flags) -> Self:
        parts = {"estimates": self.estimates, "errors": self.errors, "response": self.response}
        return self.model_copy(update={name: (own.T * ~terms).T for name, own in parts.items()})

    @property
    def covariance(self) -> Floats:
        covariance: Floats = self.correlations * np.outer(self.errors, self.errors)
        return covariance


class Regression(Shaped):
    encoder: Encoder
    offsets: Array
    """Tasks."""
    weights: Array
    """Columns × tasks. These predict. With noise, they are the estimates after shrinking."""
    site_intercepts: bool
    references: dict[str, str]
    equations: tuple[Fitted, ...]
    step: Step | None = None
    """The last one, in a run with noise."""
    mixing: Array | None = None
    """Equations × equations, in such a run: each one's weights are this mix of them all."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        equations = len(equations_of(sizes.study))
        if len(self.equations) != equations:
            raise ValueError("the model has the wrong number of equations")
        terms = 1 + self.encoder.width
        directions = self.step.basis.shape[-1] if self.step else terms
        yield self.offsets, (sizes.tasks,)
        yield self.weights, (self.encoder.width, sizes.tasks)
        for fitted in self.equations:
            yield from fitted.shapes(terms, directions)
        if self.step:
            yield from self.step.shapes(sizes)
        if self.mixing is not None:
            yield self.mixing, (equations, equations)

    def scorer(self) -> PairwiseScorer:
        return PairwiseScorer.linear(self.encoder, self.offsets, self.weights)

    def coefficient_table(self, study: Study, site: SiteData | None = None) -> Table:
        """For one unit of a number, or for a level against its reference.

        An intercept is for every number at 0. Given a site, its own intercept follows.
        """
        table, to_study = Table(), self._to_study_scale()
        for equation, fitted in zip(equations_of(study), self.equations, strict=True):
            values = to_study @ fitted.estimates
            variances = np.diag(to_study @ fitted.covariance @ to_study.T)
            for term in range(equation.is_cox, len(values)):
                status = Status(fitted.statuses[term])
                known = status not in (Status.ALIASED, Status.TOO_NOISY)
                estimate = (values[term], variances[term]) if known else None
                table.append(self._row(study, equation, term, estimate, NOTES[status]))
            for variable in sorted(set(range(len(study.features))) - set(self.encoder.variables)):
                row = self._row(study, equation, 0, None, "not estimable: too few records differ")
                table.append(row | {"term": study.feature_names[variable]})
            if site and self.site_intercepts and not equation.is_cox:
                estimate, note = self._site_intercept(equation, fitted, site, to_study[0])
                row = self._row(study, equation, 0, estimate, note)
                table.append(row | {"term": "(this site's intercept)"})
        return table

    def _site_intercept(
        self, equation: Equation, fitted: Fitted, data: SiteData, origin: Floats
    ) -> tuple[tuple[float, float] | None, str]:
        rows, likelihood, x = data.labelled, equation.likelihood, terms_of(data, self.encoder)
        seen = equation.observed(rows, data.study)
        if not seen.known.any():
            return None, "not estimable: this site has no record of the outcome"
        if fitted.statuses[0] == Status.TOO_NOISY:
            return None, NOTES[Status.TOO_NOISY]
        ridge, linear = lacks_a_class(equation, seen) / SEPARATION_SPREAD**2, x @ fitted.estimates
        shift = own_shift(likelihood, linear[seen.known], seen.labels[seen.known], ridge)
        mean = likelihood.mean(linear + shift)
        variances = likelihood.variance(mean) * seen.known
        information = variances.sum() + ridge + 1e-30
        centre = variances @ x / information
        lever, own = np.r_[0, (origin - centre)[1:]], fitted.dispersion / information
        if data.study.columns.group and not ridge:
            errors = ((seen.labels - mean) * seen.known)[:, None]
            sums = person_sums(rows.people, errors / information)[:, 0]
            own = sums @ sums
            if not self.step:
                moves = person_sums(rows.people, errors * (x - centre)) @ fitted.response.T
                own += 2 * sums @ moves @ lever
        estimate = float(origin @ fitted.estimates + shift), own + lever @ fitted.covariance @ lever
        return estimate, "this site lacks a class, so a prior holds it" if ridge else ""

    def _to_study_scale(self) -> Floats:
        """The matrix that takes weights on encoded columns to coefficients on study values."""
        matrix = np.eye(1 + self.encoder.width)
        for term, column in enumerate(self.encoder.columns, start=1):
            matrix[0, term] = min(column.heights)
            if column.role == "linear":
                matrix[term, term] = 1 / (column.knots[1] - column.knots[0])
                matrix[0, term] -= column.knots[0] * matrix[term, term]
        return matrix

    def _row(
        self,
        study: Study,
        equation: Equation,
        term: int,
        estimate: tuple[float, float] | None,
        note: str,
    ) -> _Row:
        """From a value and its variance."""
        name, blank, reference = "(intercept)", None, None
        if term:
            column = self.encoder.columns[term - 1]
            name, blank = column.name, column.blank - min(column.heights)
            if column.role == "linear":
                blank = column.knots[0] + blank * (column.knots[1] - column.knots[0])
            else:
                reference = self.references.get(study.feature_names[column.variable])
        value, variance = estimate or (0, 0)
        error, outcome = max(variance, 0) ** 0.5, study.outcomes[equation.outcome]
        if isinstance(outcome, NumberOutcome):
            low, high = outcome.range
            value, error = value * (high - low) + low * (term == 0), error * (high - low)
        ends = value + Z * error * np.array([-1, 1])
        figures = {"coefficient": value, "standard_error": error}
        if not equation.is_linear:
            ratio, *ends = np.exp(np.r_[value, ends].clip(-700, 700))
            figures["hazard_ratio" if equation.is_cox else "odds_ratio"] = ratio
        figures |= {"low": ends[0], "high": ends[1]}
        shown = {key: float(figure) if estimate else None for key, figure in figures.items()}
        words = {"blank_counts_as": blank, "note": note, "reference": reference}
        return {"task": equation.name, "term": name, **shown, **words}
