"""`[omop]`: how a study's columns come from a database in the OMOP Common Data Model 5.4.

Features and outcomes are in separate tables, and only an outcome can look past the index date.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from fedgrove_shared.limits import MAX_OMOP_VARIABLES
from fedgrove_shared.outcomes import Outcome
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.spelling import level_codebook
from fedgrove_shared.variables import Date, Declared, duplicates

EVER = 50_000
"""More days than a life has."""
DEATH_GAP = 60
"""The most days after an observation period in which a death is taken to be what ended it.

Many databases close the period at the last visit, which comes before a death at home."""
SEXES = {8532: "female", 8507: "male"}

Concept = Annotated[StrictInt, Field(ge=0, lt=2**31)]
Days = Annotated[StrictInt, Field(ge=-EVER, le=EVER)]
EventType = Literal["condition", "drug", "procedure", "visit", "observation", "cohort"]
Operator = Literal["=", "<", "<=", ">", ">="]

_OF_THE_PERSON = {"age": "number", "sex": "category", "index_date": "date", "death": "binary"}
"""What is no kind of record, with the type of variable that it gives."""
_WITH_RESULTS = ("measurement", "observation")


class RecordSet(Schema):
    type: str
    concepts: tuple[Concept, ...] = Field(default=(), max_length=10_000)
    """Standard concept ids of that domain. A record is dated by its start."""
    descendants: bool = True
    """Whether to include their descendants. A database whose `concept_ancestor` lacks one of the
    concepts is then refused."""
    source: bool = added_key(False)
    """Match concepts that are not standard, such as ICD-10's, by a record's source concept. They
    have no descendants, so list every code."""
    values: tuple[Concept, ...] = added_key((), max_length=10_000)
    """For an observation or a measurement, the concepts of the answers that count, as in
    `value_as_concept_id`, with 0 for none. Without them, an observation counts if it has no answer
    or is plainly yes, and a database with an answer that is not plainly yes or no is refused."""
    cohort: str | None = added_key(None, min_length=1)
    """For the type `cohort`, a name for an ATLAS cohort. Each site's `.omop` file gives its own id
    for that name. A record is an entry into the cohort."""

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        needs_concepts = self.type not in (*_OF_THE_PERSON, "cohort")
        if bool(self.concepts) != needs_concepts:
            raise ValueError(f"{self.type} {'takes no' if self.concepts else 'needs'} concepts")
        if (self.cohort is None) == (self.type == "cohort"):
            raise ValueError('type = "cohort" goes with a name for it, such as cohort = "stroke"')
        if self.source and not self.concepts:
            raise ValueError(f"{self.type} has no source concepts")
        if self.values and self.type not in _WITH_RESULTS:
            raise ValueError("only an observation or a measurement has values")
        return self

    @property
    def has_records(self) -> bool:
        return self.type not in _OF_THE_PERSON

    @property
    def needs_yes(self) -> bool:
        """Whether a record counts only if its answer, where it has one, is yes."""
        return self.type == "observation" and not self.values

    @property
    def with_descendants(self) -> bool:
        return bool(self.concepts) and self.descendants and not self.source

    def in_words(self) -> str:
        if self.cohort is not None:
            return f"entry into the site's cohort {self.cohort!r}"
        if not self.concepts:
            return self.type.replace("_", " ")
        kind = "source concept" if self.source else "concept"
        words = f"{self.type} record with {kind} {listed(self.concepts)}"
        if self.with_descendants:
            words += " or a descendant"
        if self.values:
            words += f" and the answer {listed(self.values)}"
        elif self.needs_yes:
            words += " that is not answered No"
        return words


class IndexEvent(RecordSet):
    type: EventType
    """The kind of record."""

    def in_words(self) -> str:
        return f"{super().in_words()}, on a day under observation"


class OmopFeature(RecordSet):
    type: Literal[EventType, "measurement", "age", "sex", "index_date"]
    """A kind of record gives a `binary`: whether one starts in the window. With `count` or `unit`
    it gives a `number`. `age` is completed years on day 0, with July for an unknown month of birth
    and the 1st for an unknown day. `sex` is `female` for concept 8532, `male` for 8507, and
    otherwise blank. `index_date` is day 0, as an input."""
    window: tuple[Days, Days] = (-EVER, 0)
    """The first and last day from the index date, both included. It cannot end after day 0."""
    unit: Concept | None = None
    """Give a measurement's or an observation's latest `value_as_number` in the window, by time and
    then by id. This is the concept of its unit, or 0 for none. Other units are passed over."""
    operators: tuple[Operator, ...] = added_key(("=",), min_length=1)
    """The operators with which a measurement's number is taken. If the latest result has another,
    as >60 does, the variable is blank. A result with no operator has `=`."""
    count: bool = added_key(False)
    """Give the number of records in the window."""

    @model_validator(mode="after")
    def _looks_only_back(self) -> Self:
        if not self.window[0] <= self.window[1] <= 0:
            raise ValueError("window must rise and end by day 0, the index date, as [-365, 0] does")
        if not self.has_records and (self.window != (-EVER, 0) or self.count):
            raise ValueError(f"{self.type} takes no window and no count")
        return self

    @model_validator(mode="after")
    def _asks_for_one_thing(self) -> Self:
        if self.unit is None:
            if self.type == "measurement" and not (self.count or self.values):
                raise ValueError(
                    "a measurement needs the concept of its unit (0 for none), values or a count"
                )
        elif self.type not in _WITH_RESULTS:
            raise ValueError("only a measurement or an observation has a unit")
        elif self.count or self.values:
            raise ValueError("a unit gives the latest number, so it takes no values and no count")
        if self.operators != ("=",) and not self.has_operators:
            raise ValueError("only a measurement with a unit has operators")
        return self

    @property
    def needs_yes(self) -> bool:
        return super().needs_yes and self.unit is None

    @property
    def has_operators(self) -> bool:
        return self.type == "measurement" and self.unit is not None

    @property
    def gives(self) -> str:
        """The type that the study must give this variable."""
        if self.count or self.unit is not None:
            return "number"
        return _OF_THE_PERSON.get(self.type, "binary")

    def in_words(self) -> str:
        records = super().in_words()
        if not self.has_records:
            return records
        first, last = self.window
        when = f"up to day {last}" if first == -EVER else f"from day {first} to day {last}"
        if self.count:
            return f"a count of every {records}, {when}"
        if self.unit is None:
            return f"any {records}, {when}"
        unit = f"in unit {self.unit}" if self.unit else "with no unit"
        words = f"the number in the latest {records}, {unit}, {when}"
        if self.has_operators:
            words += f", if its operator is {' or '.join(self.operators)}"
        return words


class OmopOutcome(RecordSet):
    type: Literal[EventType, "death"]
    """Death, or the first such record from day 1 on."""
    within: Annotated[Days, Field(ge=1)] = EVER
    """The most days of follow-up. A binary outcome needs it."""

    def in_words(self) -> str:
        until = "until follow-up ends" if self.within == EVER else f"to day {self.within}"
        if not self.has_records:
            return f"death from any cause, from day 0 {until}"
        return f"the first {super().in_words()}, from day 1 {until}"


class Omop(Schema):
    index: IndexEvent
    """A person's first such record within an observation period, and with `prior_observation`
    before it, puts them in the cohort. Its date is their day 0."""
    prior_observation: Annotated[Days, Field(ge=0)] = 0
    """The days by which the observation period that holds day 0 must have begun before it."""
    features: dict[str, OmopFeature]
    """Every feature and input that is not derived."""
    outcomes: dict[str, OmopOutcome]
    """Every outcome that is not derived. Each is binary or survival."""

    @property
    def variables(self) -> dict[str, OmopFeature | OmopOutcome]:
        return {**self.features, **self.outcomes}

    @property
    def entry_rules(self) -> tuple[str, ...]:
        """Return what a person in the database must meet to get a row, in the order applied."""
        rules = [f"has an index {self.index.type} record", "is under observation on its date"]
        if self.prior_observation:
            rules.append(f"has {self.prior_observation} days of observation before it")
        return (*rules, "is alive on its date")

    @property
    def follow_up_in_words(self) -> str:
        return (
            "Follow-up ended with the observation period that held day 0, or at a death no more "
            f"than {DEATH_GAP} days after it."
        )

    def problems(
        self, read: Mapping[str, Declared | Date | None], outcomes: Mapping[str, Outcome]
    ) -> Iterator[str]:
        """`read` has every column that the study reads from a table, with its type if any."""
        answers = {column for name, outcome in outcomes.items() for column in outcome.columns(name)}
        defined = list(self.features)
        for name, feature in self.features.items():
            variable = read.get(name)
            levels = level_codebook(getattr(variable, "levels", ()))
            if variable is None or name in answers:
                yield f"[omop.features] {name}: it must be a feature or an input, and not derived"
            elif variable.type != feature.gives:
                yield f"[omop.features] {name}: {feature.type} needs the type {feature.gives!r}"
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


def listed(concepts: Iterable[int]) -> str:
    """Write concept ids with commas between them, as prose and SQL both do."""
    return ", ".join(map(str, concepts))
