"""What a sum is, as both sides know it before any row is read."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fedgrove_shared.arrays import Floats

Scope = Literal["all", "environment", "site", "kept"]
"""There is one total; or one for each environment, and a last for the other sites; or one for each
site; or the site's own, which stays there."""


@dataclass(frozen=True)
class Statistic:
    what: str
    """This says what is summed, in words for an ethics board."""
    shape: tuple[int, ...]
    bound: float = math.inf
    """This is the L2 norm to which one person's contribution is clipped. Without one, it is sent
    only in an exact run."""
    weight: float = 1.0
    """This is its part of the round's budget, against the other statistics' weights."""
    scope: Scope = "all"
    symmetric: bool = False
    """A square matrix, of which only a triangle is sent."""
    among: Literal["labelled", "everyone"] | None = "labelled"
    """This says whom it sums over. If sites are lost, its total is scaled up to as many of those as
    the first round counted. With None it is left as it is."""

    @property
    def size(self) -> int:
        width = self.shape[0] if self.symmetric else 0
        return width * (width + 1) // 2 if self.symmetric else math.prod(self.shape)


class Total(NamedTuple):
    """This is an opened sum. No other code asks whether noise is on: it reads this variance."""

    value: Floats
    variance: float
    """This is the variance of the noise in each entry. On the diagonal of a symmetric one it is
    four times this."""
    bound: float
    """Each person was clipped to this norm. It is infinite in an exact run."""
    scale: float = 1.0
    """It was scaled up by this factor for lost sites. Its sampling variance is that many times what
    the first round's counts suggest."""
