"""A yes-or-no outcome: one task, under the logit link."""

from collections.abc import Sequence

from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.algebra import Algebra, Value
from fedgrove_shared.outcomes.family import Family, Task
from fedgrove_shared.variables import Binary, Declared


class BinaryOutcome(Binary, Family):
    def columns(self, name: str) -> dict[str, Declared]:
        return {name: self}

    def tasks(self, name: str) -> tuple[Task, ...]:
        return (Task(name, name, 1, self.label or name),)

    def task_labels(self, values: Floats) -> Floats:
        return values

    def prediction_columns(self, name: str) -> tuple[str, ...]:
        return (name,)

    @property
    def summary(self) -> str:
        return "yes or no"

    def formula(
        self, algebra: Algebra[Value], linear: Sequence[Value], nuisance: Floats
    ) -> list[Value]:
        return [algebra.expit(linear[0])]
