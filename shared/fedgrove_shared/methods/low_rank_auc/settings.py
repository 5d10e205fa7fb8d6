"""`[model.low-rank-auc]`."""

from typing import Literal

from pydantic import Field, PositiveInt

from fedgrove_shared.schema import Schema


class Settings(Schema):
    """The run chooses a penalty that is left out."""

    rank: PositiveInt | None = None
    """The most columns in M and N, by default the number of tasks. λ usually lowers it further."""
    low_rank: float | None = Field(None, ge=0, allow_inf_nan=False)
    """λ. The run's own choice removes those singular values of the gaps between class means that
    are below half the largest that sampling and noise would give."""
    ridge: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The penalty on each task's squared weights. The run chooses it by marginal likelihood."""
    solver: Literal["fast", "descent-ascent"] = "fast"
    """`fast` is accelerated proximal gradient in W. `descent-ascent` is the paper's proximal
    gradient descent-ascent over M, N, a, b and α, from random factors."""
