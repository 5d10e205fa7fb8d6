"""Where an OMOP database keeps each kind of record, and the SQL that reads its cells.

The names are those of the OMOP CDM 5.4's field-level specification. In every fragment of SQL, `r`
is a record, and `c` is a row with a person's `index_date`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fedgrove_client.tables.findings import UnreadableError
from fedgrove_shared.spelling import BLANK_WORDS
from fedgrove_shared.study.omop import RecordSet, listed


class Answer(NamedTuple):
    """The ways in which a record plainly says yes, or plainly says no.

    Neither list can be whole, so an answer in neither is refused, and is never taken as yes.
    """

    concepts: tuple[int, ...]
    """These are from SNOMED and from LOINC."""
    words: tuple[str, ...]
    """These serve for a record whose answer has no concept."""


YES = Answer(
    (4188539, 45877994, 4181412, 45879438, 9191, 45884084, 4126681, 45877985),
    ("yes", "y", "true", "present", "positive", "detected"),
)
NO = Answer(
    (4188540, 45878245, 4132135, 45884086, 9189, 45878583, 9190),
    ("no", "n", "false", "absent", "negative", "not detected"),
)


class Dialect(NamedTuple):
    date: str
    """A cell as a date."""
    days_from_index: str
    """This gives a date's days from the index date."""
    index_yyyymmdd: str


DIALECTS = {
    # SQLite has no type for dates. OHDSI's tools write Unix seconds, and others ISO text or Julian
    # days. Any other cell, such as 20240131 or a count of days since 1970, gives NULL.
    "sqlite": Dialect(
        date=(
            "CASE WHEN {0} GLOB '????-??-??*' THEN DATE(SUBSTR({0}, 1, 10))"
            " WHEN TYPEOF({0}) = 'text' THEN NULL"
            " WHEN ABS({0}) >= 1e8 OR {0} % 86400 = 0 THEN DATE({0}, 'unixepoch')"
            " WHEN {0} BETWEEN 2.3e6 AND 2.6e6 THEN DATE({0}) END"
        ),
        days_from_index="CAST(JULIANDAY({}) - JULIANDAY(c.index_date) AS INTEGER)",
        index_yyyymmdd="CAST(STRFTIME('%Y%m%d', c.index_date) AS INTEGER)",
    ),
    "postgresql": Dialect(
        date="CAST({0} AS DATE)",
        days_from_index="{} - c.index_date",
        index_yyyymmdd="CAST(TO_CHAR(c.index_date, 'YYYYMMDD') AS INTEGER)",
    ),
}
RECORD_TABLES = {
    "condition": ("condition_occurrence", "condition_start_date"),
    "drug": ("drug_exposure", "drug_exposure_start_date"),
    "procedure": ("procedure_occurrence", "procedure_date"),
    "visit": ("visit_occurrence", "visit_start_date"),
    "measurement": ("measurement", "measurement_date"),
    "observation": ("observation", "observation_date"),
}
_UNCODED_ANSWERS = {
    "measurement": ("value_source_value", "value_as_number"),
    "observation": ("value_as_string", "value_source_value", "value_as_number"),
}
"""Where a record may have an answer that has no concept."""
OPTIONAL_COLUMNS = {
    "measurement": (
        "measurement_datetime",
        "operator_concept_id",
        *_UNCODED_ANSWERS["measurement"],
    ),
    "observation": (
        "observation_datetime",
        "value_as_concept_id",
        *_UNCODED_ANSWERS["observation"],
    ),
}
"""The CDM lets these be NULL throughout, so an extract may leave them out."""
_NULL_WORDS = sorted(BLANK_WORDS - {"n/a"})
"""A table that was loaded from text files has these for NULL. N/A is somebody's answer."""


class Table(NamedTuple):
    schema: str | None
    name: str

    def __str__(self) -> str:
        """Give the table's name as SQL writes it."""
        prefix = "" if self.schema is None else f"{identifier(self.schema)}."
        return prefix + identifier(self.name)


class RecordTable(NamedTuple):
    table: Table
    date: str
    """The column that dates a record."""
    person: str = "person_id"


@dataclass(frozen=True)
class Cdm:
    """One site's database, as far as its `.omop` file and its tables' columns describe it."""

    backend: str
    schema: str | None
    vocabulary_schema: str | None
    cohort_table: Table
    cohort_ids: Mapping[str, int]
    absent: frozenset[tuple[str, str]] = field(default_factory=frozenset)
    """These are the `OPTIONAL_COLUMNS` that it lacks, each after its kind of record."""

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.backend]

    def table(self, name: str) -> Table:
        return Table(self.schema, name)

    def vocabulary(self, name: str) -> Table:
        return Table(self.vocabulary_schema or self.schema, name)

    def records(self, kind: str) -> RecordTable:
        if kind == "cohort":
            return RecordTable(self.cohort_table, "cohort_start_date", "subject_id")
        name, date = RECORD_TABLES[kind]
        return RecordTable(self.table(name), date)

    def date(self, column: str) -> str:
        return self.dialect.date.format(column)

    def day(self, column: str) -> str:
        """Give the SQL for a cell's date, in days from the index date."""
        return self.dialect.days_from_index.format(self.date(column))

    def optional(self, kind: str, column: str) -> str:
        return "NULL" if (kind, column) in self.absent else f"r.{column}"

    def matches(self, wanted: RecordSet) -> str:
        """Give the condition that a record is one of those wanted."""
        condition = self.has_concept(wanted)
        if wanted.values:
            meant = [answer for answer in (YES, NO) if set(answer.concepts) & set(wanted.values)]
            words = [word for answer in meant for word in answer.words]
            condition += f" AND {self.answers(wanted.type, wanted.values, words)}"
            if 0 in wanted.values and NO not in meant:
                condition += f" AND NOT {self.answers(wanted.type, NO.concepts, NO.words)}"
        elif wanted.needs_yes:
            condition += f" AND {self.answers(wanted.type, YES.concepts, ('', *YES.words))}"
        return condition

    def answers(self, kind: str, concepts: Iterable[int], words: Sequence[str]) -> str:
        """Give the condition that an answer is among some concepts, or without one, some words."""
        concept = self.answer_concept(kind)
        condition = f"{concept} IN ({listed(concepts)})"
        if words:
            condition += f"\n    OR {concept} = 0 AND {self.answer_text(kind)} IN ({_texts(words)})"
        return f"({condition})"

    def answer_concept(self, kind: str) -> str:
        return concept_or_zero(self.optional(kind, "value_as_concept_id"))

    def answer_text(self, kind: str) -> str:
        """Give the SQL for a record's answer as text in lower case, or empty if it has none."""
        cells = (self.optional(kind, column) for column in _UNCODED_ANSWERS[kind])
        texts = (f"LOWER(TRIM(CAST({cell} AS TEXT)))" for cell in cells)
        cases = (
            f"\n      WHEN {text} NOT IN ({_texts(_NULL_WORDS)}) THEN {text}" for text in texts
        )
        return f"CASE{''.join(cases)}\n      ELSE '' END"

    def has_concept(self, wanted: RecordSet) -> str:
        """Give the condition that a record has a wanted concept, whatever its answer."""
        if wanted.cohort is not None:
            return f"r.cohort_definition_id = {self._cohort_id(wanted.cohort)}"
        column = f"r.{wanted.type}_concept_id"
        concepts = listed(wanted.concepts)
        if wanted.source:
            # Some sites put their own concepts in the column that is meant for standard ones.
            source_column = f"r.{wanted.type}_source_concept_id"
            return f"({source_column} IN ({concepts}) OR {column} IN ({concepts}))"
        if not wanted.with_descendants:
            return f"{column} IN ({concepts})"
        themselves = ", ".join(f"({concept})" for concept in wanted.concepts)
        return (
            f"{column} IN (\n"
            f"    SELECT descendant_concept_id FROM {self.vocabulary('concept_ancestor')}"
            f" WHERE ancestor_concept_id IN ({concepts})\n"
            f"    UNION VALUES {themselves})"
        )

    def _cohort_id(self, name: str) -> int:
        if name not in self.cohort_ids:
            raise UnreadableError(
                f"the .omop file has no id for the cohort {name!r}. Generate that cohort in ATLAS, "
                "and give its id here under [cohorts]."
            )
        return self.cohort_ids[name]


def concept_or_zero(column: str) -> str:
    """Give the SQL for a concept, with 0 for NULL and blank text, which also mean none."""
    return f"COALESCE(CAST({column} AS INTEGER), 0)"


def has_number() -> str:
    """Give the condition that a record has a number, and neither NULL nor blank text."""
    return f"LOWER(TRIM(CAST(r.value_as_number AS TEXT))) NOT IN ({_texts(sorted(BLANK_WORDS))})"


def _texts(words: Iterable[str]) -> str:
    """Write words of fedgrove's own, and never a study's, as a list in SQL."""
    return ", ".join(f"'{word}'" for word in words)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
