"""`[omop]`: how a study's columns come from a database in the OMOP Common Data Model 5.4.

Features and outcomes are in separate tables, and only an outcome can look past the index date.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from fedgrove_shared.limits import MAX_OMOP_VARIABLES
from fedgrove_shared.outcomes import Outcome
from fedgrove_shared.schema import Schema
from fedgrove_shared.spelling import level_codebook
from fedgrove_shared.variables import Date, Declared, duplicates

EVER = 50_000
"""More days than a life has."""
SEXES = {8532: "female", 8507: "male"}

Concept = Annotated[StrictInt, Field(ge=0, lt=2**31)]
Days = Annotated[StrictInt, Field(ge=-EVER, le=EVER)]
Domain = Literal["condition", "drug", "procedure", "visit"]

_WITHOUT_CONCEPTS = ("age", "sex", "index_date", "death")
_GIVES = {"age": "number", "measurement": "number", "sex": "category", "index_date": "date"}


class ConceptSet(Schema):
    type: str
    concepts: tuple[Concept, ...] = Field(default=(), max_length=10_000)
    """Concept ids. A record is dated by its start."""
    descendants: bool = True
    """Whether to include their descendants. A database whose `concept_ancestor` lacks one of the
    concepts is then refused."""

    @model_validator(mode="after")
    def _concepts_suit_the_type(self) -> Self:
        if bool(self.concepts) == (self.type in _WITHOUT_CONCEPTS):
            raise ValueError(f"{self.type} {'takes no' if self.concepts else 'needs'} concepts")
        return self

    def in_words(self) -> str:
        concepts = f" {', '.join(map(str, self.concepts))}" if self.concepts else ""
        return self.type + concepts + " or a descendant" * bool(concepts and self.descendants)


class IndexEvent(ConceptSet):
    type: Domain
    """The kind of record."""


class OmopFeature(ConceptSet):
    type: Literal[Domain, "measurement", "age", "sex", "index_date"]
    """A kind of record gives a `binary`: whether one starts in the window. `measurement` gives
    the latest `value_as_number` in the window, by time and then by id. `age` is completed years
    on day 0, with July for an unknown month of birth and the 1st for an unknown day. `sex` is
    `female` for concept 8532, `male` for 8507, and otherwise blank. `index_date` is day 0, as an
    input."""
    window: tuple[Days, Days] = (-EVER, 0)
    """The first and last day from the index date, both included. It cannot end after day 0."""
    unit: Concept | None = None
    """The concept of a measurement's unit. Values in other units are passed over."""

    @model_validator(mode="after")
    def _looks_only_back(self) -> Self:
        if not self.window[0] <= self.window[1] <= 0:
            raise ValueError("window must rise and end by day 0, the index date, as [-365, 0] does")
        if (self.unit is None) == (self.type == "measurement"):
            raise ValueError(
                "a measurement needs the concept of its unit, and nothing else has one"
            )
        if not self.concepts and self.window != (-EVER, 0):
            raise ValueError(f"{self.type} takes no window")
        return self

    def in_words(self) -> str:
        if not self.concepts:
            return self.type.replace("_", " ")
        first, last = self.window
        when = f"up to day {last}" if first == -EVER else f"from day {first} to day {last}"
        if self.unit is None:
            return f"any {super().in_words()}, {when}"
        return f"the latest {super().in_words()}, in unit {self.unit}, {when}"


class OmopOutcome(ConceptSet):
    type: Literal[Domain, "death"]
    """Death, or the first such record from day 1 on."""
    within: Annotated[Days, Field(ge=1)] = EVER
    """The most days of follow-up. A binary outcome needs it."""

    def in_words(self) -> str:
        when = "afterwards" if self.within == EVER else f"by day {self.within}"
        return f"{super().in_words()}, {when}"


class Omop(Schema):
    index: IndexEvent
    """A person's first such record puts them in the cohort, and its date is their day 0."""
    prior_observation: Annotated[Days, Field(ge=0)] = 0
    """The days by which the observation period that holds day 0 must have begun before it."""
    features: dict[str, OmopFeature]
    """Every feature and input that is not derived."""
    outcomes: dict[str, OmopOutcome]
    """Every outcome that is not derived. Each is binary or survival."""

    @property
    def entry_rules(self) -> tuple[str, ...]:
        """What a person in the database must meet to get a row, in the order applied."""
        rules = [f"has an index {self.index.type} record", "is under observation on its date"]
        if self.prior_observation:
            rules.append(f"has {self.prior_observation} days of observation before it")
        return (*rules, "is alive on its date")

    def problems(
        self, read: Mapping[str, Declared | Date | None], outcomes: Mapping[str, Outcome]
    ) -> Iterator[str]:
        """`read` has every column that the study reads from a table, with its type if any."""
        answers = {column for name, it in outcomes.items() for column in it.columns(name)}
        defined = list(self.features)
        for name, feature in self.features.items():
            variable, gives = read.get(name), _GIVES.get(feature.type, "binary")
            levels = level_codebook(getattr(variable, "levels", ()))
            if variable is None or name in answers:
                yield f"[omop.features] {name}: it must be a feature or an input, and not derived"
            elif variable.type != gives:
                yield f"[omop.features] {name}: {feature.type} needs the type {gives!r}"
            elif feature.type == "sex" and None in map(levels.get, SEXES.values()):
                yield f"[omop.features] {name}: sex needs the levels female and male"
        for name, event in self.outcomes.items():
            outcome = outcomes.get(name)
            columns = [*outcome.columns(name)] if outcome else [name]
            defined += columns
            if not outcome or outcome.type not in ("binary", "survival") or {*columns} - {*read}:
                yield f"[omop.outcomes] {name}: it must be a binary or survival outcome to read"
            elif outcome.type == "binary" and event.within == EVER:
                yield f"[omop.outcomes] {name}: a binary outcome needs days, such as within = 90"
        yield from (f"[omop]: it does not define {name!r}" for name in read if name not in defined)
        yield from (f"[omop]: it defines {name!r} twice" for name in duplicates(defined))
        if len(defined) > MAX_OMOP_VARIABLES:
            yield f"[omop]: {len(defined):,} columns, and the limit is {MAX_OMOP_VARIABLES}"
