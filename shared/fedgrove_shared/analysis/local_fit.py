"""The maximum of an equation's likelihood on rows that are all at hand."""

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.newton import Expansion, newton
from fedgrove_shared.methods.regression.equations.glm import Equation
from fedgrove_shared.methods.regression.exact import TOLERANCE
from fedgrove_shared.stages.site_data import Sample


def maximised(
    equation: Equation,
    rows: Sample,
    x: Floats,
    start: Floats,
    free: Flags,
    precisions: Floats,
    *,
    exact_ties: bool = False,
    tolerance: float = TOLERANCE,
) -> Floats:
    """Return the coefficients, of which only the `free` move. The intercept is profiled out.

    Each of those has a normal prior about its start, with one of these `precisions`.
    """

    def coefficients_at(moves: Floats) -> Floats:
        coefficients = start.copy()
        coefficients[free] += moves
        return coefficients

    def expand(moves: Floats) -> Expansion:
        coefficients = coefficients_at(moves)
        if not equation.is_possible(coefficients):
            return Expansion(np.asarray(-np.inf), moves, np.diag(precisions))
        profile = equation.profile(
            rows, x, coefficients, site_intercept=True, exact_ties=exact_ties
        )
        return Expansion(
            np.asarray(profile.log_likelihood - precisions @ moves**2 / 2),
            profile.gradients.sum(axis=0)[free] - precisions * moves,
            profile.information[np.ix_(free, free)] + np.diag(precisions),
        )

    solution = newton(expand, np.zeros(free.sum()), what="A regression", tolerance=tolerance)
    return coefficients_at(solution.point)
