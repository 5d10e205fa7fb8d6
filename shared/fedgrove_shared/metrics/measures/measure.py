"""A measure is one row of a report: how an outcome becomes a sample, and which figures judge it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.tally import Scored, Tally
from fedgrove_shared.metrics.bins import MAX_SMOOTH_KNOTS, Bins
from fedgrove_shared.metrics.calibration import CALIBRATION_GROUPS, OBSERVED_EXPECTED
from fedgrove_shared.metrics.discrimination import RocPoint, rank_concordance
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.follow_up import NO_ONE
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.linearised import Counts, People, Ratio
from fedgrove_shared.metrics.samples import Points, Sample
from fedgrove_shared.metrics.utility import Decision


class Predicts(Protocol):
    """Every outcome provides this."""

    def predictions(self, linear: Floats, nuisance: Floats) -> Floats: ...


class Predicted(NamedTuple):
    """Some rows of one outcome under a model. A row that cannot be judged has a weight of 0."""

    values: Floats
    """These are rows × the outcome's columns."""
    linear: Floats
    """These are rows × the outcome's tasks."""
    scores: Floats
    weights: Floats
    people: Ints
    folds: Ints
    """If each fold has a model of its own, rows are compared only within a fold."""
    nuisance: Floats

    def where(self, chosen: Flags) -> "Predicted":
        *by_row, nuisance = self
        return Predicted._make([*(array[chosen] for array in by_row), nuisance])

    @property
    def judged(self) -> "Predicted":
        return self if self.weights.all() else self.where(self.weights > 0)

    @property
    def design(self) -> People:
        return People(self.weights, self.people)


class Outlook(NamedTuple):
    """This much is roughly known of a measure's rows before they are summed. See `Bins`."""

    middle: float
    deviation: float
    nuisance: Floats
    error_limit: float = 1.0
    exposure: float = 1.0


class Bar(NamedTuple):
    low: float
    high: float
    share: float


class Curve(NamedTuple):
    """The risk of having had the event by each time."""

    times: tuple[float, ...]
    risks: tuple[Estimate, ...]
    events: tuple[float, ...]
    people: float
    """These last two are the counts behind it, which are never written."""


class Plots(NamedTuple):
    """The curves of a performance, besides that of calibration. A measure fills in its own."""

    roc: tuple[RocPoint, ...] = ()
    decisions: tuple[Decision, ...] = ()
    residuals: tuple[Bar, ...] = ()
    incidence: Curve | None = None
    incidence_by_risk: tuple[Curve, ...] = ()
    """These run from the lowest predicted risk to the highest."""
    start: float = 0.0
    """Risks are counted from this time."""


@dataclass(frozen=True)
class Measure(ABC):
    name: str
    outcome: str
    title: str
    columns: tuple[int, ...]
    """The prediction is the sum of these, among the outcome's prediction columns."""

    figures: ClassVar[tuple[Figure, ...]]
    """The first is its score, which subgroups and sites are given too."""
    observed: ClassVar[Figure]
    """This is the outcome's mean, for all the people or for a group."""
    in_the_large: ClassVar[Figure] = OBSERVED_EXPECTED
    """This says whether predictions are too high or too low on the whole."""
    accuracy: ClassVar[Figure]
    """This judges the predictions' values, and not just their order."""
    template: ClassVar[str]
    """This names the shared template that shows its `Performance`."""
    what: ClassVar[str]
    """These words tell an ethics board what it sums."""
    is_risk: ClassVar[bool] = True
    is_yes_or_no: ClassVar[bool] = True
    """Each row then answers a question, which gives an AUC and a net benefit."""
    most_groups: ClassVar[int] = CALIBRATION_GROUPS
    """Its calibration curve has at most so many points."""

    @property
    def score(self) -> Figure:
        return self.figures[0]

    @property
    def score_key(self) -> str:
        return self.score.key

    @property
    def score_name(self) -> str:
        return self.score.name

    @property
    def unit(self) -> str:
        """Return the words that follow one of its predictions."""
        return ""

    @property
    def noise_factor(self) -> float:
        """Return the noise in its events at one knot, as a multiple of that in one sum."""
        return 1.0

    @property
    def horizons(self) -> tuple["Measure", ...]:
        """Return, for a time to an event, the measure of the risk by each horizon."""
        return ()

    @property
    def questions(self) -> tuple["Measure", ...]:
        """Return a measure for each prediction that it covers."""
        return self.horizons or (self,)

    @property
    def earlier(self) -> tuple["Measure", ...]:
        """Return those of its `horizons` that need sums of their own."""
        return ()

    def counts(self, classes: Floats) -> tuple[float, float | None]:
        """Return people with the outcome known, and any events, from `Description.classes`."""
        return classes[0].sum(), None

    @abstractmethod
    def scores(self, linear: Floats, nuisance: Floats) -> Floats:
        """Return each row's prediction on the scale of the link, by which rows are ranked."""

    @abstractmethod
    def score_range(self, nuisance: Floats) -> tuple[float, float]:
        """Return limits that hold nearly all of a model's scores, whoever it is applied to."""

    def is_known(self, values: Floats) -> Flags:
        return ~np.isnan(values[:, 0])

    def predicted(self, rows: Scored, nuisance: Floats, folds: Ints | None = None) -> Predicted:
        scores = self.scores(rows.linear, nuisance)
        is_judged = self.is_known(rows.values) & ~np.isnan(scores)
        return Predicted(
            values=rows.values,
            linear=rows.linear,
            scores=np.where(is_judged, scores, 0),
            weights=rows.weights * is_judged,
            people=rows.persons,
            folds=np.zeros(len(scores), np.int64) if folds is None else folds,
            nuisance=nuisance,
        )

    def bins(self, outlook: Outlook, knots: int, *, is_exact: bool) -> Bins:
        """Return bins with about so many knots, or as many as this measure can use."""
        return Bins(
            kind="fine" if is_exact else "smooth",
            knots=knots if is_exact else min(knots, MAX_SMOOTH_KNOTS),
            middle=outlook.middle,
            deviation=outlook.deviation,
            is_exact=is_exact,
            error_limit=outlook.error_limit,
            exposure=outlook.exposure,
        )

    @abstractmethod
    def size(self, bins: Bins) -> int:
        """Return how many sums a `tally` has."""

    @abstractmethod
    def tally(self, rows: Predicted, bins: Bins) -> Tally: ...

    @abstractmethod
    def from_rows(self, rows: Predicted) -> Sample: ...

    @abstractmethod
    def from_sums(self, sums: Floats, noise: float, bins: Bins, nuisance: Floats) -> Sample:
        """Return the sample that a total of `tally` stands for, with this variance in each sum."""

    def answers(self, values: Floats) -> Flags:
        """Return rows × 2, for a yes or no: whether each is known to be a no, and whether a yes."""
        raise NotImplementedError

    @property
    def as_question(self) -> "Measure":
        """Return the yes-or-no question on which it is compared with another score."""
        return self

    def answered(self, rows: Predicted, middle: float) -> Predicted:
        """Return the same rows for `as_question`, given the mean score."""
        return rows

    def concordance(self, sample: Sample) -> Ratio:
        """Return the share of pairs that are in the right order, in a sample `from_rows`."""
        return rank_concordance(sample.points)

    def error_scale(self, sample: Sample, predicted: float) -> float:
        """Return the size beside which an error in the mean prediction is large or small."""
        return min(predicted, 1 - predicted)

    def at_horizon(
        self, horizon: "Measure", whole: Sample, separate: Sample | None
    ) -> tuple[Sample, Sample]:
        """Return the samples that judge one of its `horizons`: in detail, and on the whole.

        `separate` is the horizon's own, if it is among the `earlier`.
        """
        return whole, whole

    def plots(self, sample: Sample, groups: Sequence[Points]) -> Plots:
        return Plots()


def as_rows(
    sums: Floats, noise: float, bins: Bins, mixing: Floats, possible: Flags | bool = True
) -> tuple[Counts, tuple[Ints, ...]]:
    """Return a row for each cell of kinds × … × knots of sums, and each row's index on every axis.

    `mixing` is kinds × kinds, and turns the sums into counts of people. The last index is into
    `Bins.scores`. Cells that are not `possible` hold only noise, and empty cells change no figure,
    so both are left out.
    """
    weights = bins.to_rows(np.tensordot(mixing, sums, 1))
    kept = np.broadcast_to(possible & (np.abs(weights) > NO_ONE).any(axis=0), weights.shape)

    def by_sum(influence: Floats) -> Floats:
        by_weight = np.zeros(weights.shape)
        by_weight[kept] = influence
        return np.tensordot(mixing.T, bins.to_knots(by_weight), 1)

    return Counts(weights[kept], noise, by_sum), np.nonzero(kept)


def joined(*parts: tuple[Tally, int]) -> Tally:
    """Return the tallies side by side, given each with its size."""
    starts = np.cumsum([0, *(size for _, size in parts[:-1])])
    cells = [tally.cells + start for (tally, _), start in zip(parts, starts, strict=True)]
    return Tally(np.hstack(cells), np.hstack([tally.amounts for tally, _ in parts]))


def dense(amounts: Floats) -> tuple[Tally, int]:
    """Return, for `joined`, the tally to which each row adds a whole row of these amounts."""
    size = amounts.shape[1]
    return Tally(np.broadcast_to(np.arange(size), amounts.shape), amounts), size


def at_knots(tally: Tally, size: int, rows: Predicted, bins: Bins) -> tuple[Tally, int]:
    """Return, for `joined`, a tally of `size` sums repeated for each knot, as size × knots."""
    knots, shares = bins.split(rows.scores)
    cells = tally.cells[:, :, None] * bins.knots + knots[:, None]
    amounts = tally.amounts[:, :, None] * (shares * rows.weights[:, None])[:, None]
    shape = len(cells), 2 * tally.cells.shape[1]
    return Tally(cells.reshape(shape), amounts.reshape(shape)), size * bins.knots
