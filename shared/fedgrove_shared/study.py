"""The study file: which columns a study uses, and what they may hold."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, ConfigDict, Field, FiniteFloat, model_validator

from fedgrove_shared.records import Record


def _code_as_text(code: object) -> object:
    if isinstance(code, bool):
        return str(code).lower()
    if isinstance(code, float) and code.is_integer():
        return str(int(code))
    return str(code) if isinstance(code, int | float) else code


CodeText = Annotated[str, BeforeValidator(_code_as_text)]
Levels = Annotated[tuple[CodeText, ...], Field(min_length=2)]


class Variable(Record):
    missing: tuple[CodeText, ...] = ()
    label: str | None = None


class Number(Variable):
    type: Literal["number"]
    range: tuple[FiniteFloat, FiniteFloat]

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError("range must run from the lowest plausible value to the highest")
        return self


class Binary(Variable):
    type: Literal["binary"]

    @property
    def levels(self) -> tuple[str, ...]:
        return ("no", "yes")


class Category(Variable):
    type: Literal["category"]
    levels: Levels


class Ordinal(Variable):
    type: Literal["ordinal"]
    levels: Levels


Feature = Annotated[Number | Binary | Category, Field(discriminator="type")]
Outcome = Annotated[Binary | Ordinal, Field(discriminator="type")]


class Columns(Record):
    id: str | None = None
    site: str | None = None
    group: str | None = None


class Attribute(Record):
    """A way to divide the population: by a feature's levels, or by bands that each cut starts."""

    column: str
    cuts: tuple[FiniteFloat, ...] = ()


class Cohort(Record):
    """Whose outcomes count. Every other row is treated as unlabelled."""

    only: dict[str, tuple[CodeText, ...]] = Field(default_factory=dict)
    complete: tuple[str, ...] = ()


class ModelChoice(Record):
    """The method, and a table of settings under the name of any method."""

    model_config = ConfigDict(extra="allow")
    method: str = "joint"

    def settings_for(self, method: str) -> Any:
        return (self.model_extra or {}).get(method, {})


class Privacy(Record):
    noise: bool = True


class Task(NamedTuple):
    """A yes-or-no question: is the outcome at this position among its levels, or higher?"""

    name: str
    outcome: str
    level: int


class Study(Record):
    name: str = Field(min_length=1)
    columns: Columns = Columns()
    environments: dict[str, tuple[CodeText, ...]] = Field(default_factory=dict)
    features: dict[str, Feature] = Field(min_length=1)
    population: dict[str, Attribute] = Field(default_factory=dict)
    outcomes: dict[str, Outcome] = Field(min_length=1)
    cohort: Cohort = Cohort()
    model: ModelChoice = ModelChoice()
    privacy: Privacy = Privacy()

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The order of features in every array. Sorted, so the file's order changes nothing."""
        return tuple(sorted(self.features))

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(
            Task(name if isinstance(outcome, Binary) else f"{name}>={level}", name, position)
            for name, outcome in self.outcomes.items()
            for position, level in enumerate(outcome.levels)
            if position > 0
        )

    @cached_property
    def prediction_columns(self) -> tuple[str, ...]:
        return tuple(
            name if isinstance(outcome, Binary) else f"{name}_{level}"
            for name, outcome in self.outcomes.items()
            for level in (outcome.levels[1:] if isinstance(outcome, Binary) else outcome.levels)
        )

    def with_method(self, method: str, **settings: Any) -> "Study":
        """This study under another method, or with some of a method's settings changed."""
        model = self.model.model_dump()
        model |= {"method": method, method: {**self.model.settings_for(method), **settings}}
        return self.model_copy(update={"model": ModelChoice(**model)})

    @model_validator(mode="after")
    def _population_is_usable(self) -> Self:
        for name, attribute in self.population.items():
            feature = self.features.get(attribute.column)
            if feature is None:
                raise ValueError(f"population.{name}: {attribute.column!r} is not under [features]")
            if isinstance(feature, Number) != bool(attribute.cuts):
                raise ValueError(f"population.{name}: give cuts for a number column, and no other")
            if any(low >= high for low, high in pairwise(attribute.cuts)):
                raise ValueError(f"population.{name}: cuts must rise")
        return self
