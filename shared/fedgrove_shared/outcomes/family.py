"""What a type of outcome provides. Methods see only its tasks and their likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints, Shapes
from fedgrove_shared.estimation.likelihoods import BERNOULLI, Likelihood
from fedgrove_shared.estimation.tally import LabelTotals, Scale, Scored, Tally
from fedgrove_shared.metrics.measures.classification import Classification
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.outcomes.algebra import ARRAYS, Algebra, Value
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.schema import added_key
from fedgrove_shared.variables import Declared, Variable

LOG_ODDS = "log-odds"


class Task(NamedTuple):
    """One column of a model's scores, such as "is the grade at least 2?"."""

    name: str
    outcome: str
    level: int
    """This is its place among its outcome's tasks, from 1."""
    title: str
    """This names the task in the study's own words."""
    likelihood: Likelihood = BERNOULLI
    series: int = 0
    """An outcome's tasks are expected to share their predictors only within a series."""
    unit: str = LOG_ODDS
    line: tuple[float, float] = (0, 1)
    """Explanations are in `unit`: `line[0] + line[1]` times the linear predictor."""
    span: float | None = None
    """This is None for a yes or no. Any other label, times its size, lies between 0 and this, and
    the opening rounds count it in bands."""
    has_exposure: bool = False
    """A label's size is then in a unit of the study's own, which the opening rounds measure."""


class Contradiction(NamedTuple):
    """Cells that are valid alone, and not beside the rest of their row."""

    column: str
    rows: Flags
    message: str


class PooledSums(NamedTuple):
    """The sums that an outcome adds to the calibration round."""

    what: str
    """These words tell an ethics board what they are."""
    size: int
    weight: float = 1
    """This multiplies their budget."""


class Family(Variable, ABC):
    """An entry under `[outcomes]`. Where a method takes `name`, that is the entry's key."""

    good: bool = added_key(False)
    """Whether it is something to hope for, such as recovery, or for levels and numbers whether
    higher is better. Reports then speak of a chance, and not of a risk."""

    likelihood: ClassVar[Likelihood] = BERNOULLI

    @property
    def risk_word(self) -> str:
        """Return what a report calls the outcome's probability."""
        return "chance" if self.good else "risk"

    @abstractmethod
    def columns(self, name: str) -> dict[str, Declared]:
        """Return the columns of a table that the outcome is read from."""

    def contradictions(self, name: str, values: Floats) -> Iterator[Contradiction]:
        """Yield the rows whose cells disagree, among rows × `columns`."""
        return iter(())

    def is_known(self, values: Floats) -> Flags:
        """Return the rows that have this outcome, among rows × `columns`."""
        is_filled = ~np.isnan(values).any(axis=1)
        return np.asarray(is_filled & (self.label_sizes(values) > 0).any(axis=1))

    @abstractmethod
    def tasks(self, name: str) -> tuple[Task, ...]: ...

    @abstractmethod
    def task_labels(self, values: Floats) -> Floats:
        """Turn rows × `columns` into rows × `tasks`, with NaN where a label is not known."""

    @property
    def has_entry(self) -> bool:
        """Say whether a person's rows are spans of their follow-up, and so add up.

        Otherwise they repeat one another, and share a weight of 1.
        """
        return False

    def weights(self, values: Floats, people: Ints) -> Floats:
        """Return how much each row counts, given its person."""
        return 1 / np.bincount(people)[people]

    def label_sizes(self, values: Floats) -> Floats:
        """Return the trials or the exposure behind each label, as rows × `tasks` or rows × 1."""
        return np.ones((len(values), 1))

    def label_weights(self, values: Floats, people: Ints, shared: Floats) -> Floats:
        """Return how much each label counts, as rows × `tasks` or rows × 1.

        `shared` divides each person's weight among their rows.
        """
        return shared[:, None] * self.label_sizes(values)

    @abstractmethod
    def prediction_columns(self, name: str) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def summary(self) -> str:
        """Say what the outcome is and how it is modelled, by the names of its columns."""

    def measures(self, name: str) -> tuple[Measure, ...]:
        """Say how it is judged. By default each task is a yes or no, whose risk is the sum of the
        last prediction columns: one for the last task, two for the one before, and so on."""
        tasks = self.tasks(name)
        columns = tuple(range(len(self.prediction_columns(name))))[-len(tasks) :]
        return tuple(
            Classification(task.name, name, task.title, columns[place:], self, task.level)
            for place, task in enumerate(tasks)
        )

    def residual_squares(self, name: str) -> int:
        """Return how many of one person's residuals, each within ±1, can be large at once."""
        return len(self.tasks(name))

    @property
    def pooled_sums(self) -> PooledSums | None:
        """Declare the sums, if any, that its predictions need besides the calibration line."""
        return None

    def pooled_tally(self, rows: Scored, scale: Scale) -> Tally:
        """Return what each row adds to the `pooled_sums`."""
        return Tally(np.zeros((len(rows.values), 0), np.int64), np.zeros((len(rows.values), 0)))

    def smoothed_means(self, events: LabelTotals, tally: Total) -> Floats:
        """Return the mean labels to calibrate to, where its tasks can borrow from one another."""
        return events.means

    def pooled(self, sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
        """Return what all sites' `pooled_tally` shows, given the noise's variance in each sum.

        The same round moved each task's linear predictor, on average by `shift`.
        """
        return sums

    def restricted(self, pooled: Floats, observed: Flags) -> Floats:
        """Return `pooled`, so changed that no prediction rests on a task that was not observed."""
        return pooled

    def pooled_shapes(self, pooled: Floats) -> Shapes:
        """Yield the shape that `pooled` must have, when it comes from a coordinator."""
        yield pooled, (0,)

    def nuisance_shapes(self, nuisance: Floats) -> Shapes:
        """Yield the shape that `nuisance` must have, when it comes from a coordinator."""
        yield nuisance, (0,)

    def nuisance(self, means: Floats, pooled: Floats, at_site: Scored | None = None) -> Floats:
        """Return what `predictions` needs besides the linear predictor.

        It comes from each task's mean label, from `pooled`, and at a site from its own rows too.
        """
        return np.zeros(0)

    def curve(
        self, linear: Floats, nuisance: Floats, times: Sequence[float]
    ) -> dict[float, Floats]:
        """For an outcome that unfolds in time, each row's risk by each of `times`, or by each step
        of its whole curve if none is given."""
        return {}

    def cautions(self, values: Floats) -> Iterator[str]:
        """Yield a sentence on each prediction that a site with these rows cannot inform."""
        return iter(())

    def why_blank(self, nuisance: Floats) -> str:
        """Return a sentence on why some of its prediction columns are blank, if any are."""
        return ""

    def printing_scale(self, nuisance: Floats) -> float:
        """Return a typical change in a task's `unit`, which sets the decimals of its weights."""
        return 1.0

    @abstractmethod
    def formula(
        self, algebra: Algebra[Value], linear: Sequence[Value], nuisance: Floats
    ) -> list[Value]:
        """Return each of `prediction_columns`, from each task's calibrated linear predictor.

        Prediction, export and the printed model all call this, each with its own `algebra`.
        """

    def predictions(self, linear: Floats, nuisance: Floats) -> Floats:
        """Return rows × `prediction_columns`, from rows × `tasks` of the linear predictor."""
        return np.column_stack(self.formula(ARRAYS, list(linear.T), nuisance))
