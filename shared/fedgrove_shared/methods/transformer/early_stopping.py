"""Stopping once the validation loss has not fallen for so many steps."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

MIN_GAIN = 1e-4

State = TypeVar("State")


@dataclass
class EarlyStopping(Generic[State]):
    patience: int
    since_best: list[State] = field(default_factory=list)
    """The state with the least validation loss, then each later one."""
    best_step: int = 0
    losses: list[float] = field(default_factory=list)

    def record(self, loss: float, state: State) -> None:
        self.losses.append(loss)
        if len(self.losses) == 1 or loss < self.losses[self.best_step - 1] - MIN_GAIN:
            self.since_best, self.best_step = [], len(self.losses)
        self.since_best.append(state)

    @property
    def stalled(self) -> bool:
        return len(self.losses) - self.best_step >= self.patience
