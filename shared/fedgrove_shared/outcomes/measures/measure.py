"""A measure is one row of a report: what to sum over people, and how to read those sums."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.tally import Scored, Tally
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate

MAX_KNOTS = 65
MAX_NOISE = 0.2
"""In a count, as a share of it. Beyond that, figures that rest on it would be mostly noise."""
CALIBRATION_GROUPS = 10

Signal = TypeVar("Signal", float, Floats)
Headlines = dict[str, dict[str, Estimate | None]]


class Frame(NamedTuple):
    """The values that both the summing and the reading of one outcome's sums rest on."""

    middle: Floats
    spread: Floats
    """Of the linear predictor of each of its tasks, roughly."""
    nuisance: Floats
    knots: int
    """How finely the noise lets people be divided, up to `MAX_KNOTS`."""
    hides_small_counts: bool = False
    """Whether the sums are exact, and will be read by others than those who hold the records."""


class CalibrationPoint(NamedTuple):
    predicted: float
    observed: Estimate


@dataclass(frozen=True, kw_only=True)
class Performance(ABC):
    """A figure that would rest on too few people, or be mostly noise, is withheld as None."""

    measure: "Measure"
    records: float
    events: float | None = None
    score: Estimate | None = None
    """The one that `Measure.score_name` names."""
    slope: Estimate | None = None
    """Of calibration. For a risk it takes a fit, so it is found only where it is asked for."""
    by_subgroup: tuple[Estimate | None, ...] = field(default=())
    """Scores, in the order of `declared_subgroups`."""
    by_environment: tuple[Estimate | None, ...] = field(default=())

    @abstractmethod
    def headlines(self) -> Headlines:
        """Its entries under `performance` in `run.json`."""


@dataclass(frozen=True)
class Measure(ABC):
    name: str
    outcome: str
    title: str

    template: ClassVar[str]
    """Among the shared templates: the one that shows its `Performance`."""
    score_name: ClassVar[str]
    score_key: ClassVar[str]
    """The score's key in `Performance.headlines`."""
    accuracy_key: ClassVar[str] = "brier"
    """The same for the figure that judges the predictions' values, and not just their order."""
    chance: ClassVar[float] = 0.5
    """The score of a model that knows nothing."""
    what: ClassVar[str]
    """What it sums, in words for an ethics board."""

    def counts(self, classes: Floats) -> tuple[float, float | None]:
        """People with the outcome known, and any events, from its tasks' `Description.classes`."""
        return classes[0].sum(), None

    @abstractmethod
    def size(self, knots: int) -> int: ...

    @abstractmethod
    def tally(self, rows: Scored, frame: Frame) -> Tally: ...

    @abstractmethod
    def score(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        """`noise` is the variance in each sum."""

    @abstractmethod
    def performance(self, sums: Floats, noise: float, frame: Frame) -> Performance: ...

    @abstractmethod
    def slope(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        """Of calibration, for sums that are enough for a score."""

    @abstractmethod
    def pairs(self, values: Floats) -> Floats:
        """2 × sets × rows of 0 or 1: in each set, those to rank lower and those to rank higher."""

    @abstractmethod
    def ranking(self, linear: Floats, nuisance: Floats) -> Floats:
        """For each row, the number by which the model ranks it."""


def least_count(noise: float) -> float:
    """The fewest people to show a figure for, if their count has noise of this variance."""
    return max(MIN_COUNT, float(noise**0.5) / MAX_NOISE)


def merged(bands: Floats, is_enough: Callable[[Floats], bool]) -> list[Floats]:
    """Sums of neighbouring rows of `bands`, each of which is enough."""
    groups, pending = [], np.zeros(bands.shape[1:])
    for band in bands:
        pending = pending + band
        if is_enough(pending):
            groups.append(pending)
            pending = np.zeros(bands.shape[1:])
    return [*groups[:-1], groups[-1] + pending] if groups else []


def mutual_training(signal: Signal) -> Signal:
    """A factor on a held-out score's variance, given the square of its z-score against chance.

    People train each other's models. That doubles the variance for a model that has learnt only
    noise, and matters less once its signal outgrows its ten or so free weights.
    """
    return 1 + 1 / (1 + signal / 10)
