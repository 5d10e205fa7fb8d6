"""The study file's `[model.joint]` table."""

from typing import Any

from pydantic import PositiveInt, model_validator

from fedgrove_shared.schema import Schema

RETIRED = ("penalties", "tolerance", "max_rounds")
"""Studies that release 0.1.0 stored hold these keys. The run now chooses them."""


class Settings(Schema):
    population: bool = True
    """The subgroups of `[population]` may have nodes of their own."""
    environments: bool = True
    """The environments may have nodes of their own."""
    low_rank: bool = True
    """Tasks share their weights. With `false`, N is diagonal."""
    interactions: bool = True
    """Products of two variables may be added."""
    rank: PositiveInt | None = None
    """The shared model may use at most this many task factors."""

    @model_validator(mode="before")
    @classmethod
    def _without_retired_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if key not in RETIRED}
