"""A site's mapping: how its own table differs from what the study describes."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, FiniteFloat, field_validator, model_validator

from fedgrove_shared.records import Record
from fedgrove_shared.study import CodeText
from fedgrove_shared.toml_file import load_toml

MAPPING_SUFFIX = ".mapping.toml"


class Conversion(Record):
    """A change of unit, given by two values in the site's unit and the same two in the study's."""

    site: tuple[FiniteFloat, FiniteFloat]
    study: tuple[FiniteFloat, FiniteFloat]

    @model_validator(mode="after")
    def _values_differ(self) -> Self:
        if self.site[0] == self.site[1] or self.study[0] == self.study[1]:
            raise ValueError("give two different values in each unit")
        return self


class SiteMapping(Record):
    """Every table here is keyed by the study's name for a column."""

    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    not_collected: tuple[str, ...] = ()
    columns: dict[str, str] = Field(default_factory=dict)
    codes: dict[str, dict[str, CodeText]] = Field(default_factory=dict)
    """Each of the site's codes, with the study's level for it."""
    missing: dict[str, tuple[CodeText, ...]] = Field(default_factory=dict)
    units: dict[str, Conversion] = Field(default_factory=dict)

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding {encoding!r}; a usual one is cp1252") from None
        return encoding


def load_mapping(path: Path) -> SiteMapping:
    return load_toml(path, SiteMapping)


def mapping_beside(table: Path) -> SiteMapping:
    """For `ward.csv`, the mapping in `ward.mapping.toml`, or an empty one if there is none."""
    path = table.parent / (table.stem + MAPPING_SUFFIX)
    return load_mapping(path) if path.exists() else SiteMapping()
