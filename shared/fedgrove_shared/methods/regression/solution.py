"""What the coordinator's two solvers are given, and what they return."""

from typing import NamedTuple

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression.coefficients import Fitted
from fedgrove_shared.methods.regression.equations.glm import Equation
from fedgrove_shared.methods.regression.messages import Step


class RegressionProblem(NamedTuple):
    """Some equations that share their columns."""

    equations: list[Equation]
    description: Description
    encoder: Encoder
    site_intercepts: bool
    ridge: Floats
    """This has a λ for each column: the log-likelihood loses λ·β² ÷ 2."""
    always_efron: bool = False
    """If so, an exact fit of Cox's model keeps Efron's rule however many events are tied."""


class RegressionSolution(NamedTuple):
    fitted: list[Fitted]
    weights: Floats
    """These are equations × columns: the coefficients that predict."""
    score_means: Floats
    score_deviations: Floats
    """These two have a value for each equation."""
    converged: bool
    decrements: list[float]
    """Each round's is the squared length of its longest Newton step, in standard errors."""
    last_step: Step | None = None
    mixing: Floats | None = None
    exact_ties: bool = False
    """These three are as in `Regression`."""
