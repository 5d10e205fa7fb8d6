"""`[model.transformer]`."""

from typing import Any, Literal, cast

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from fedgrove_shared.methods import settings_of
from fedgrove_shared.methods.transformer.layout import Sizes
from fedgrove_shared.study.definition import Study

PAPER = {
    "width": 256,
    "layers": 2,
    "heads": 4,
    "feed_forward": 512,
    "learning_rate": 0.001,
    "local_rate": 0.001,
    "l2": 0.01,
    "patience": 5,
}
"""Where the paper's settings differ from the defaults."""


class Settings(Sizes):
    preset: Literal["small", "paper"] = "small"
    """Fills in the settings that are left out. The defaults are those of `small`."""
    rank: PositiveInt | None = None
    """The rank of the head, at most `width`. By default, the number of tasks."""
    learning_rate: float = Field(0.02, gt=0, le=1)
    """The rate of the coordinator's Adam step, once a round."""
    local_rate: float = Field(0.02, gt=0, le=1)
    """The rate of each plain gradient step at a site."""
    batch_size: PositiveInt = 64
    """Rows in each step at a site."""
    local_epochs: int = Field(1, ge=1, le=100)
    """Passes over a site's rows in a round."""
    l2: float = Field(0.005, ge=0, le=100)
    """The penalty on squared weights."""
    low_rank: float = Field(0.01, ge=0, le=100)
    """λ, the low-rank penalty on the head."""
    max_rounds: int = Field(200, ge=2)
    """A run that reaches it is reported as not converged."""
    patience: PositiveInt = 10
    """Training stops when the held-out fold's loss has not fallen for so many rounds."""
    seed: NonNegativeInt = 0
    """Fixes the first weights."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        return (
            PAPER | given if isinstance(given, dict) and given.get("preset") == "paper" else given
        )

    @property
    def sizes(self) -> Sizes:
        return Sizes(**self.model_dump(include=set(Sizes.model_fields)))


def settings_in(study: Study) -> Settings:
    return cast(Settings, settings_of(study, "transformer"))
