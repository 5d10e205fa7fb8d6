"""Early stopping."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

LEAST_GAIN = 1e-4

State = TypeVar("State")


@dataclass
class EarlyStopping(Generic[State]):
    """Keeps the state with the least validation loss."""

    patience: int
    best: State = field(init=False)
    best_step: int = 0
    losses: list[float] = field(default_factory=list)

    def record(self, loss: float, state: State) -> None:
        self.losses.append(loss)
        if len(self.losses) == 1 or loss < self.losses[self.best_step - 1] - LEAST_GAIN:
            self.best, self.best_step = state, len(self.losses)

    @property
    def stalled(self) -> bool:
        return len(self.losses) - self.best_step >= self.patience
