"""The study file's `[model.joint]` table."""

import logging
from functools import cache
from typing import Any

from pydantic import PositiveInt, model_validator

from fedgrove_shared.schema import Schema

RETIRED = ("penalties", "tolerance", "max_rounds")


class Settings(Schema):
    population: bool = True
    """Whether the subgroups of `[population]` may have nodes of their own."""
    environments: bool = True
    """Whether the environments may have nodes of their own."""
    low_rank: bool = True
    """Whether tasks share weights. With `false`, N is diagonal."""
    interactions: bool = True
    """Whether products of two variables may be added."""
    rank: PositiveInt | None = None
    """The most task factors that the shared model may use."""

    @model_validator(mode="before")
    @classmethod
    def _without_retired_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        for key in fields.keys() & RETIRED:
            _notice(key)
        return {key: value for key, value in fields.items() if key not in RETIRED}


@cache
def _notice(key: str) -> None:
    logging.getLogger("fedgrove").warning(
        "[model.joint] %s is ignored, since the run now chooses it. You can delete it.", key
    )
