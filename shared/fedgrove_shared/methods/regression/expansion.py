"""The one request of a regression with exact sums, and a site's answer to it.

Coefficients are on the *terms*: an intercept, each column, and any of the equation's
`further_terms`.
"""

from typing import Any, NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression.design import terms_of
from fedgrove_shared.methods.regression.equations import equations_of
from fedgrove_shared.methods.regression.equations.glm import Equation
from fedgrove_shared.methods.regression.messages import GRADIENT, INFORMATION, MEAT
from fedgrove_shared.privacy.contribution import Unbounded, person_sums
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.study.dimensions import Dimensions

COARSE = 2.0**-20
FINE = 2.0**-64
"""The exact grid is too coarse for a column that fills little of its range. So each sum is sent as
two words: its multiple of `COARSE`, and the rest magnified by `COARSE` ÷ `FINE`."""


class Summary(NamedTuple):
    """The single numbers of an answer, for one equation or for each."""

    log_likelihood: Any
    squared_residuals: Any
    scores: Any
    squared_scores: Any
    rows: Any
    people: Any
    sites: Any
    excess_ties: Any


class Expand(Request):
    """This asks for each equation's log-likelihood, gradient and information."""

    kind = "newton"
    purpose = "Improve the coefficients of the regression."

    encoder: Encoder
    site_intercepts: bool
    coefficients: Array
    """These are equations × terms."""
    square_units: Array
    """Each equation's squared residuals are sent in its unit, so that large counts cannot overflow,
    and a number that fills little of its range keeps its digits."""
    exact_ties: bool = False
    """If so, Cox's likelihood takes tied events in every order, and otherwise by Efron's rule."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        equations = equations_of(sizes.study)
        yield self.coefficients, (len(equations), self._terms(equations))
        yield self.square_units, (len(equations),)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        equations = equations_of(plan.study)
        terms = self._terms(equations)
        triangle = terms * (terms + 1) // 2
        summary = "the log-likelihood, squared errors and scores, and numbers of records and ties"
        sizes = {
            "summary": (summary, len(Summary._fields)),
            "members": ("people with each level", self.encoder.width),
            "gradient": (GRADIENT, terms),
            "intercept row": ("each column, weighted by the variance of the outcome", terms),
            "information": (INFORMATION, triangle),
        }
        if any(equation.uses_sandwich for equation in equations):
            sizes["meat"] = (MEAT, triangle)
        return {
            name: Statistic(what, (2, len(equations), size), among=None)
            for name, (what, size) in sizes.items()
        }

    def _terms(self, equations: list[Equation]) -> int:
        return 1 + self.encoder.width + equations[0].further_terms


def answer_expand(request: Expand, data: SiteData) -> Contributions:
    x = terms_of(data, request.encoder)
    equations = equations_of(data.study)
    with_meat = any(equation.uses_sandwich for equation in equations)
    answers = [
        _sums(request, equation, place, data.labelled, x, with_meat=with_meat)
        for place, equation in enumerate(equations)
    ]
    for name in answers[0]:
        yield name, in_two_words(np.array([answer[name] for answer in answers]))


def in_two_words(sums: Floats) -> Unbounded:
    coarse = np.rint(sums / COARSE) * COARSE
    return Unbounded(np.stack([coarse, (sums - coarse) * (COARSE / FINE)]))


def from_two_words(words: Floats) -> Floats:
    sums: Floats = words[0] + words[1] * (FINE / COARSE)
    return sums


def _sums(
    request: Expand,
    equation: Equation,
    place: int,
    rows: Sample,
    x: Floats,
    *,
    with_meat: bool,
) -> dict[str, Floats]:
    """Return one equation's sums. Of a symmetric matrix, only the upper triangle is sent."""
    coefficients = request.coefficients[place]
    square_unit = request.square_units[place]
    observed = equation.observed(rows)
    profile = equation.profile(
        rows, x, coefficients, site_intercept=request.site_intercepts, exact_ties=request.exact_ties
    )
    gradient = profile.gradients.sum(axis=0)

    # The intercept that is reported is the one that fits all sites together, so its own row of the
    # gradient and of the information are taken without the site's intercept.
    intercept_row = np.zeros(len(coefficients))
    linear = x @ coefficients[: x.shape[1]]
    if equation.has_intercept and request.site_intercepts:
        means = equation.likelihood.mean(equation.tamed(linear, observed))
        gradient[0] = observed.sizes @ (observed.labels - means)
        intercept_row[: x.shape[1]] = (observed.sizes * equation.likelihood.variance(means)) @ x

    scores = linear[observed.known] - coefficients[0]
    residuals = profile.gradients[:, 0]
    summary = Summary(
        log_likelihood=profile.log_likelihood,
        squared_residuals=residuals @ residuals / square_unit,
        scores=scores.sum(),
        squared_scores=scores @ scores,
        rows=len(scores),
        people=np.count_nonzero(np.bincount(rows.people[observed.known])),
        sites=observed.known.any(),
        excess_ties=equation.excess_ties(rows),
    )
    upper = np.triu_indices(len(coefficients))
    sums = {
        "summary": np.array(summary),
        "members": _members(request.encoder, rows, x[:, 1:], observed.known),
        "gradient": gradient,
        "intercept row": intercept_row,
        "information": profile.information[upper],
    }
    if with_meat:
        gradients = person_sums(rows.people, profile.gradients)
        sums["meat"] = (gradients.T @ gradients)[upper] / square_unit
    return sums


def _members(encoder: Encoder, rows: Sample, columns: Floats, known: Flags) -> Floats:
    """Return how many people have each indicator at its top, and 0 for each number."""
    members = np.zeros(encoder.width)
    for place, column in enumerate(encoder.columns):
        if column.role != "linear":
            at_the_top = known & (columns[:, place] > max(*column.heights, column.blank) - COARSE)
            members[place] = np.count_nonzero(np.bincount(rows.people[at_the_top]))
    return members
