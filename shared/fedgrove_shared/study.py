"""The study file: which columns a study uses, and what they may hold."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    model_validator,
)

from fedgrove_shared.limits import MAX_FEATURES, MAX_LEVELS, MAX_SITES, MAX_TASKS
from fedgrove_shared.records import Record
from fedgrove_shared.spelling import is_number, level_codebook, suggestion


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
    if repeated := _repeated(map(str.strip, levels)):
        raise ValueError(f"duplicate level {', '.join(map(repr, repeated))}")
    return levels


CodeText = Annotated[str, BeforeValidator(_code_as_text)]
Levels = Annotated[tuple[CodeText, ...], AfterValidator(_usable_levels)]


class Variable(Record):
    missing: tuple[CodeText, ...] = ()
    label: str | None = None

    @model_validator(mode="after")
    def _no_level_is_missing(self) -> Self:
        levels = level_codebook(getattr(self, "levels", ()))
        if both := [code for code in self.missing if code in levels]:
            raise ValueError(f"{both[0]!r} is both a level and a missing code")
        return self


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
    def _parts_agree(self) -> Self:
        checks = (_clashes, _unusable_population, _unusable_cohort, _shared_sites, _excesses)
        if problems := [problem for check in checks for problem in check(self)]:
            raise ValueError("\n".join(problems))
        return self


def _repeated(items: Iterable[str]) -> list[str]:
    return [item for item, count in Counter(items).items() if count > 1]


def _clashes(study: Study) -> Iterator[str]:
    for name in (*study.features, *study.outcomes):
        if not name or name != name.strip():
            yield f"{name!r} cannot name a column: it is blank, or has a space at one end"
    for name in study.outcomes:
        if name in study.features:
            yield f"[outcomes] {name}: it is also under [features], which gives the answer away"
    for role, column in study.columns:
        if column in study.outcomes or (column in study.features and role != "group"):
            table = "outcomes" if column in study.outcomes else "features"
            yield f"[columns] {role}: {column!r} is also under [{table}]"
        elif role != "site" and column is not None and column == study.columns.site:
            yield f"[columns] {role}: {column!r} is also the site column"
    for column in _repeated(["id", *study.prediction_columns]):
        yield f"[outcomes]: predictions would have two columns named {column!r}. Rename an outcome"


def _unusable_population(study: Study) -> Iterator[str]:
    for name, attribute in study.population.items():
        place, column, cuts = f"[population] {name}", attribute.column, attribute.cuts
        feature = study.features.get(column)
        if feature is None:
            hint = suggestion(column, study.features)
            yield f"{place}: {column!r} is not under [features]{hint}"
        elif not isinstance(feature, Number):
            if cuts:
                yield f"{place}: {column!r} is not a number, so it takes no cuts"
        elif not cuts:
            yield f"{place}: {column!r} is a number, so it needs cuts, such as cuts = [16, 65]"
        elif any(low >= high for low, high in pairwise(cuts)):
            yield f"{place}: cuts must rise"
        elif cuts[0] < feature.range[0] or cuts[-1] > feature.range[1]:
            yield f"{place}: cuts must lie within the range of {column!r}"


def _unusable_cohort(study: Study) -> Iterator[str]:
    for name, codes in study.cohort.only.items():
        variable = study.features.get(name) or study.outcomes.get(name)
        if not codes:
            yield f"[cohort] only.{name}: list at least one code"
        for code in codes if variable else ():
            if isinstance(variable, Number):
                if not is_number(code):
                    yield f"[cohort] only.{name}: {code!r} is not a number"
            elif variable and level_codebook(variable.levels).get(code) is None:
                yield f"[cohort] only.{name}: {code!r} is not one of its levels"


def _shared_sites(study: Study) -> Iterator[str]:
    first: dict[str, str] = {}
    for environment, sites in study.environments.items():
        for site in sites:
            if first.setdefault(site, environment) != environment:
                yield f"[environments] {environment}: {site!r} is also in {first[site]!r}"


def _excesses(study: Study) -> Iterator[str]:
    for table, count, limit, what in (
        ("features", len(study.features), MAX_FEATURES, "features"),
        ("outcomes", len(study.tasks), MAX_TASKS, "yes-or-no tasks"),
        ("environments", sum(map(len, study.environments.values())), MAX_SITES, "sites"),
    ):
        if count > limit:
            yield f"[{table}]: {count:,} {what}, and the limit is {limit:,}"
