"""The kinds of variable that a study declares."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    model_validator,
)

from fedgrove_shared.limits import MAX_LEVELS
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.spelling import level_codebook, suggestion


def _code_as_text(code: object) -> object:
    if isinstance(code, bool):
        return str(code).lower()
    if isinstance(code, float) and code.is_integer():
        return str(int(code))
    return str(code) if isinstance(code, int | float) else code


def _usable_levels(levels: tuple[str, ...]) -> tuple[str, ...]:
    if len(levels) < 2:
        raise ValueError("list at least two")
    if len(levels) > MAX_LEVELS:
        raise ValueError(f"{len(levels):,} levels, and the limit is {MAX_LEVELS:,}")
    if not all(map(str.strip, levels)):
        raise ValueError("a level cannot be blank, since a blank cell is a missing value")
    if repeated := duplicates(map(str.strip, levels)):
        raise ValueError(f"duplicate level {', '.join(map(repr, repeated))}")
    return levels


WORDING_KEYS = frozenset({"label", "labels", "unit", "good", "competing_label", "exposure_unit"})
"""These keys change what reports say, and never what is read or computed."""

CodeText = Annotated[str, BeforeValidator(_code_as_text)]
Levels = Annotated[tuple[CodeText, ...], AfterValidator(_usable_levels)]


class Variable(Schema):
    missing: tuple[CodeText, ...] = ()
    """Codes that mean no value."""
    label: str | None = None
    """A name for reports."""

    @model_validator(mode="after")
    def _no_level_is_missing(self) -> Self:
        if not self.missing:
            return self
        levels = level_codebook(getattr(self, "levels", ()))
        if both := [code for code in self.missing if code in levels]:
            raise ValueError(f"{both[0]!r} is both a level and a missing code")
        return self


class Number(Variable):
    """A measurement or a score."""

    type: Literal["number"]
    range: tuple[FiniteFloat, FiniteFloat]
    """The lowest and highest plausible values. A value outside is refused, not clipped."""
    unit: str | None = added_key(None)
    """Such as "years". Reports show it; nothing is converted."""

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError("range must run from the lowest plausible value to the highest")
        return self


class Levelled(Variable):
    """A variable whose value is one of its `levels`."""

    labels: dict[CodeText, str] = added_key({})
    """Words for reports, by level, such as `{ F = "alert", D = "drowsy" }`. A level with none is
    shown as it is. Tables and data files still hold the levels."""

    if TYPE_CHECKING:

        @property
        def levels(self) -> tuple[str, ...]: ...

    def __hash__(self) -> int:
        """Pydantic's own would fail on `labels`, which is a dictionary."""
        return hash((self.label, self.levels, self.level_words))

    @property
    def level_words(self) -> tuple[str, ...]:
        """Return what a report calls each of the levels."""
        return tuple(self.labels.get(level, level) for level in self.levels)

    @property
    def levels_with_words(self) -> tuple[str, ...]:
        """Return each level as "F (alert)", for someone who must write it in a table."""
        return tuple(
            level if words == level else f"{level} ({words})"
            for level, words in zip(self.levels, self.level_words, strict=True)
        )

    @model_validator(mode="after")
    def _labels_name_levels(self) -> Self:
        for level, words in self.labels.items():
            if level not in self.levels:
                hint = suggestion(level, self.levels)
                raise ValueError(f"labels: {level!r} is not one of its levels{hint}")
            if not words.strip():
                raise ValueError(f"labels: the label of {level!r} is blank")
        if repeated := duplicates(map(str.strip, self.level_words)):
            raise ValueError(f"labels: two levels would both be called {repeated[0]!r}")
        return self


class Binary(Levelled):
    """A yes or no."""

    type: Literal["binary"]

    @property
    def levels(self) -> tuple[str, ...]:
        return ("no", "yes")


class Category(Levelled):
    """One of several levels that have no order."""

    type: Literal["category"]
    levels: Levels
    """Two or more, as text or numbers."""


class Ordinal(Levelled):
    """One of several levels that have an order."""

    type: Literal["ordinal"]
    levels: Levels
    """Two or more, from lowest to highest."""


class Date(Variable):
    """A day. A time after it is dropped."""

    type: Literal["date"]


Input = Annotated[Number | Binary | Category | Ordinal | Date, Field(discriminator="type")]
Feature = Annotated[Number | Binary | Category, Field(discriminator="type")]
Declared = Number | Binary | Category | Ordinal
"""This says what one column of a table may hold."""


def duplicates(items: Iterable[str]) -> list[str]:
    return [item for item, count in Counter(items).items() if count > 1]
