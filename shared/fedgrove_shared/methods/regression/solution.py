"""What the coordinator's two solvers are given, and what they return."""

from typing import NamedTuple

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description, TaskMoments
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression.coefficients import Fitted
from fedgrove_shared.methods.regression.equations import Equation
from fedgrove_shared.methods.regression.messages import Step
from fedgrove_shared.stages.method import Allowance


class Problem(NamedTuple):
    equations: list[Equation]
    description: Description
    moments: TaskMoments
    encoder: Encoder
    site_intercepts: bool
    ridge: Floats
    """For each term: the log-likelihood loses ½·ridge·weight²."""
    allowance: Allowance

    @property
    def has_entry(self) -> bool:
        return any(equation.has_entry for equation in self.equations)


class Solution(NamedTuple):
    fitted: list[Fitted]
    weights: Floats
    """Equations × columns: those that predict."""
    means: Floats
    """Of each equation's score, as is the next."""
    spreads: Floats
    converged: bool
    decrements: list[float]
    step: Step | None = None
    mixing: Floats | None = None
    """Both as in `Regression`."""
