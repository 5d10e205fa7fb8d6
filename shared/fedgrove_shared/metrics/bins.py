"""Where people are counted: at some knots along their scores, and for survival in cells of time.

A person is split between the two knots on either side of their score (linear binning; Wand, 1994).
Exact sums have so many knots that the counts stand for the people themselves. With noise there are
few, evenly spaced in the place Φ(z) of the standardised score z. The counts are then the inner
products of the places' density with tent functions, and give its least-squares projection on them.
Even a few knots keep the mean place, which is nearly all that an AUC or a C needs.
"""

import math
from functools import cache
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator
from scipy.special import ndtr

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.metrics.utility import THRESHOLD_SCORES
from fedgrove_shared.privacy.knots import Knots, Rising
from fedgrove_shared.schema import Schema

FEWEST_KNOTS = 4
MAX_FINE_KNOTS = 8193
MAX_SMOOTH_KNOTS = 33
MAX_EDGES = 1000
DEVIATES = np.linspace(-5, 5, 201)
"""A smoothed density is read at these standardised scores."""
NORMAL_SHARES = np.exp(-(DEVIATES**2) / 2) / np.exp(-(DEVIATES**2) / 2).sum()

Positive = Annotated[FiniteFloat, Field(gt=0)]


class BinShares(NamedTuple):
    """Both arrays are rows × 2: each row's two knots, and its share in each."""

    knots: Ints
    shares: Floats


class Bins(Schema):
    """All that the summing and the reading of one measure must agree on."""

    kind: Literal["fine", "smooth", "thresholds"]
    """With "thresholds", a person counts wholly at the highest threshold that their risk reaches.
    Splitting would blur a threshold, beside which many people may share a risk."""
    knots: int = Field(ge=FEWEST_KNOTS, le=MAX_FINE_KNOTS)
    middle: FiniteFloat = 0.0
    deviation: Positive = 1.0
    """These are roughly the scores' mean and standard deviation."""
    is_exact: bool
    edges: Rising = Field((0.0, 1.0), min_length=2, max_length=MAX_EDGES)
    """For survival, these bound the cells of time."""
    error_limit: Positive = 1.0
    """With noise, the error in a number or a count is held within this."""
    exposure: Positive = 1.0
    """For a count, this is roughly the mean exposure."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.kind == "smooth" and self.knots > MAX_SMOOTH_KNOTS:
            raise ValueError("there are too many knots to smooth")
        if self.kind == "thresholds" and self.knots != len(THRESHOLD_SCORES) + 1:
            raise ValueError("there must be a knot for each threshold, and one below them")
        if any(start >= end for start, end in pairwise(self.edges)):
            raise ValueError("each cell of time must have a length")
        return self

    def at_thresholds(self) -> "Bins":
        return self.model_copy(update={"kind": "thresholds", "knots": len(THRESHOLD_SCORES) + 1})

    @property
    def scores(self) -> Floats:
        """Return the scores of the rows that stand for the counts."""
        if self.kind == "thresholds":
            return np.concatenate([2 * THRESHOLD_SCORES[:1], THRESHOLD_SCORES])
        deviates = DEVIATES if self.kind == "smooth" else _fine_deviates(self.knots)
        return self.middle + self._unit * deviates

    @property
    def _unit(self) -> float:
        """More knots are spread over a wider bell, so that they reach into a long tail."""
        widening = math.sqrt(self.knots / FEWEST_KNOTS) if self.kind == "smooth" else 1
        return self.deviation * widening

    def split(self, scores: Floats) -> BinShares:
        """A score beyond the knots counts at the last of them."""
        if self.kind == "thresholds":
            below = Knots(THRESHOLD_SCORES).locate(scores, "right")
            return BinShares(np.column_stack([below, below]), np.full((len(scores), 2), 0.5))
        standardised = np.nan_to_num((scores - self.middle) / self._unit)
        if self.kind == "smooth":
            position = ndtr(standardised) * (self.knots - 1)
        else:
            deviates = Knots(_fine_deviates(self.knots))
            position = deviates.interpolate(standardised, np.arange(self.knots, dtype=float))
        below = np.minimum(position.astype(np.int64), self.knots - 2)
        upper_share = position - below
        shares = np.column_stack([1 - upper_share, upper_share])
        return BinShares(np.column_stack([below, below + 1]), shares)

    def to_rows(self, counts: Floats) -> Floats:
        """Turn … × knots of counts into … × `scores` of weights."""
        return counts @ _projection(self.knots) if self.kind == "smooth" else counts

    def to_knots(self, values: Floats) -> Floats:
        """Return what a count at each knot adds to a total of these values, one for each score."""
        return values @ _projection(self.knots).T if self.kind == "smooth" else values


def round_steps(size: float) -> Floats:
    """Return 1, 2, 5 and 10 times the greatest power of ten that is not above this size."""
    steps: Floats = np.array([1, 2, 5, 10]) * 10.0 ** math.floor(math.log10(size))
    return steps


def round_edges(start: float, horizons: tuple[float, ...], cells: float) -> tuple[float, ...]:
    """Return edges that include the horizons, and cut the time up to them into about so many cells.

    The others are multiples of 1, 2 or 5 times a power of ten, so whole years lie on them.
    """
    ends = [start, *(horizon for horizon in horizons if horizon > start)]
    edges = set(ends)
    for low, high in pairwise(ends):
        width = (high - low) / max(cells / (len(ends) - 1), 1)
        steps = round_steps(width)
        step = steps[np.abs(np.log(steps / width)).argmin()]
        multiples = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
        rounded = (float(f"{multiple:.12g}") for multiple in multiples)
        edges |= {edge for edge in rounded if low + step / 2 < edge < high - step / 2}
    return tuple(sorted(edges))


@cache
def _fine_deviates(knots: int) -> Floats:
    """They are closest in the middle, and reach √knots standard deviations on either side."""
    deviates: Floats = np.sinh(np.linspace(-1, 1, knots) * math.asinh(math.sqrt(knots)))
    return deviates


@cache
def _projection(knots: int) -> Floats:
    """Return (T·W·Tᵀ)⁻¹·T·W, for the tents T (knots × `DEVIATES`) and the normal shares W."""
    positions = ndtr(DEVIATES) * (knots - 1)
    tents = (1 - np.abs(positions - np.arange(knots)[:, None])).clip(0)
    weighted = tents * NORMAL_SHARES
    return np.linalg.solve(weighted @ tents.T, weighted).astype(np.float64)
