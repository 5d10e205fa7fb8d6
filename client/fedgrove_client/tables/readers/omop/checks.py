"""Whether an OMOP database can answer a study's definitions.

SQL finds no record both when a person has none and when the definition could never match one. Only
the first may be read as "no", so each way to the second is refused here, with its remedy.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import sqlalchemy

from fedgrove_client.tables.findings import UnreadableError, quoted, some
from fedgrove_client.tables.readers.omop.tables import (
    NO,
    OPTIONAL_COLUMNS,
    YES,
    Cdm,
    Table,
    concept_or_zero,
    has_number,
)
from fedgrove_shared.study.omop import RecordSet, listed

_NOT_OBSERVATIONS = ("Condition", "Device", "Drug", "Measurement", "Procedure", "Specimen")
"""The domains that have a table of their own. Every other one's records are observations."""
_EXAMPLES = 5


class CdmChecks:
    """Each `require` raises an `UnreadableError` that gives the cause and the remedy."""

    def __init__(self, connection: sqlalchemy.Connection, cdm: Cdm) -> None:
        self._connection = connection
        # Many variables share a table, which may be too large to go through for each of them.
        self._columns = cache(self._columns_of)
        self._first_row = cache(self._first_row_of)
        absent = frozenset(
            (kind, column)
            for kind, columns in OPTIONAL_COLUMNS.items()
            for column in columns
            if column not in self._columns(cdm.table(kind))
        )
        self.cdm = replace(cdm, absent=absent)
        """The database, with the optional columns that it lacks."""

    def require_people(self, index: RecordSet) -> None:
        """Require what every study reads: index records, people, periods and deaths."""
        cdm = self.cdm
        self.require_rows(cdm.table("person"))
        self._require_distinct_people()
        self.require_rows(cdm.table("observation_period"))
        self._require_table(cdm.table("death"))
        try:
            self.require_records(index)
        except UnreadableError as error:
            raise UnreadableError(f"[omop] index: {error}") from None
        records = cdm.records(index.type)
        indexed = f"SELECT r.{records.person} FROM {records.table} r WHERE {cdm.has_concept(index)}"
        for table, column in (
            ("observation_period", "observation_period_start_date"),
            ("observation_period", "observation_period_end_date"),
            ("death", "death_date"),
        ):
            self._require_dates(cdm.table(table), column, f"r.person_id IN ({indexed})")

    def _require_distinct_people(self) -> None:
        """Refuse two people whose ids are one number, since SQLite gives its records to both."""
        if self.cdm.backend != "sqlite":
            return
        table = self.cdm.table("person")
        number = "CAST(person_id AS NUMERIC)"
        if ids := self._first_row(
            f"SELECT MIN(person_id), MAX(person_id) FROM {table} WHERE {number} = person_id "
            f"GROUP BY {number} HAVING COUNT(DISTINCT person_id) > 1"
        ):
            spellings = " and ".join(quoted(str(person)) for person in ids)
            raise UnreadableError(
                f"{table} has the person_ids {spellings}, "
                "which are the same number. Give each person a whole number of their own."
            )

    def require_rows(self, table: Table) -> None:
        self._require_table(table)
        if not self._holds(table, "1 = 1"):
            raise UnreadableError(f"the table {table} is empty. Load its records.")

    def require_records(self, wanted: RecordSet) -> None:
        """Require that a person who has such a record would be found to have it."""
        records = self.cdm.records(wanted.type)
        has_concept = self.cdm.has_concept(wanted)
        self.require_rows(records.table)
        if wanted.cohort is not None:
            if not self._holds(records.table, has_concept):
                raise UnreadableError(
                    f"{records.table} has no one in cohort {self.cdm.cohort_ids[wanted.cohort]}, "
                    f"which stands for {wanted.cohort!r}. Generate it in ATLAS, or correct its id."
                )
        elif wanted.source:
            if not self._holds(records.table, has_concept):
                raise UnreadableError(
                    f"no record in {records.table} has the source concept {some(wanted.concepts)}. "
                    "This site may use other codes, so give the study standard concepts."
                )
        else:
            self._require_standard_concepts(wanted)
        if wanted.values and not self._holds(records.table, self.cdm.matches(wanted)):
            raise UnreadableError(
                f"no such record in {records.table} has {some(wanted.values)} as its "
                "value_as_concept_id. Add this site's concept for it to the study's values."
            )
        if wanted.needs_yes:
            self._require_plain_answers(wanted)
        self._require_dates(records.table, records.date, has_concept)

    def uncoded_answers(self, wanted: RecordSet) -> list[str]:
        """Give some answers with no concept that `values` passes over, unless they are a no."""
        cdm = self.cdm
        text = cdm.answer_text(wanted.type)
        uncoded = f"{cdm.answer_concept(wanted.type)} = 0"
        harmless = cdm.answers(wanted.type, NO.concepts, ("", *NO.words))
        condition = f"{uncoded} AND NOT {harmless} AND NOT ({cdm.matches(wanted)})"
        return [*map(quoted, self._examples(wanted, text, condition))]

    def _require_plain_answers(self, wanted: RecordSet) -> None:
        cdm = self.cdm
        plain = cdm.answers(wanted.type, YES.concepts + NO.concepts, ("", *YES.words, *NO.words))
        concept = cdm.answer_concept(wanted.type)
        if concepts := self._examples(wanted, concept, f"{concept} <> 0 AND NOT {plain}"):
            entries = self._vocabulary_entries(concepts)
            names = [_named(entries.get(number, {"concept_id": number})) for number in concepts]
            remedy = "List the concepts of the answers that count as the study's values."
        elif texts := self._examples(wanted, cdm.answer_text(wanted.type), f"NOT {plain}"):
            names = [*map(quoted, texts)]
            remedy = (
                "Give them a value_as_concept_id, and list those that count as the study's values, "
                "or list 0 there if they all count. To read a number, give its unit."
            )
        else:
            return
        raise UnreadableError(
            f"such records have answers that are not plainly yes or no, as {some(names)}. {remedy}"
        )

    def _examples(self, wanted: RecordSet, cell: str, condition: str) -> list[Any]:
        """Give a few distinct values of a cell, among such records that meet a condition."""
        table = self.cdm.records(wanted.type).table
        rows = self._run(
            f"SELECT DISTINCT {cell} FROM {table} r "
            f"WHERE {self.cdm.has_concept(wanted)} AND {condition} ORDER BY 1 LIMIT {_EXAMPLES}"
        )
        return [*rows.scalars()]

    def units_of(self, wanted: RecordSet) -> list[int]:
        """Give the units in which such records have a number, with 0 for none."""
        unit = concept_or_zero("r.unit_concept_id")
        table = self.cdm.records(wanted.type).table
        condition = f"{self.cdm.has_concept(wanted)} AND {has_number()}"
        return sorted(
            self._run(f"SELECT DISTINCT {unit} FROM {table} r WHERE {condition}").scalars()
        )

    def _require_standard_concepts(self, wanted: RecordSet) -> None:
        entries = self._vocabulary_entries(wanted.concepts)
        for concept, entry in entries.items():
            if entry["standard_concept"] not in ("S", "C"):
                raise UnreadableError(
                    f"{_named(entry)} is not a standard concept here, and records are filed under "
                    "standard ones. Give the study the concept that it maps to, or source = true."
                )
            if entry["standard_concept"] == "C" and not wanted.with_descendants:
                raise UnreadableError(
                    f"{_named(entry)} only classifies other concepts, so no record has it. "
                    "Give the study descendants = true."
                )
            if not _is_filed_as(entry["domain_id"], wanted.type):
                self._require_descendant_in_domain(concept, entry, wanted)
        if wanted.with_descendants:
            self._require_ancestry(wanted.concepts)
        table = self.cdm.records(wanted.type).table
        for concept in wanted.concepts:
            alone = wanted.model_copy(update={"concepts": (concept,)})
            if concept not in entries and not self._holds(table, self.cdm.has_concept(alone)):
                raise UnreadableError(
                    f"concept {concept} is neither in {self.cdm.vocabulary('concept')} nor in any "
                    f"record of {table}. Correct the id, load the vocabulary, or give "
                    "vocabulary_schema."
                )

    def _vocabulary_entries(self, concepts: Sequence[int]) -> dict[int, dict[str, Any]]:
        table = self.cdm.vocabulary("concept")
        if not self._columns(table):
            return {}
        rows = self._run(f"SELECT * FROM {table} WHERE concept_id IN ({listed(concepts)})")
        entries = ({name.lower(): cell for name, cell in row.items()} for row in rows.mappings())
        return {int(entry["concept_id"]): entry for entry in entries}

    def _require_descendant_in_domain(
        self, concept: int, entry: dict[str, Any], wanted: RecordSet
    ) -> None:
        """A broad concept of one domain may have descendants in another."""
        if wanted.with_descendants:
            self._require_ancestry([concept])
            domains = self._run(
                f"SELECT DISTINCT d.domain_id FROM {self.cdm.vocabulary('concept_ancestor')} a "
                f"JOIN {self.cdm.vocabulary('concept')} d "
                "ON d.concept_id = a.descendant_concept_id "
                f"WHERE a.ancestor_concept_id = {concept}"
            )
            if any(_is_filed_as(domain, wanted.type) for domain in domains.scalars().all()):
                return
        raise UnreadableError(
            f"{_named(entry)} is in the domain {quoted(str(entry['domain_id']))}, so no "
            f"{wanted.type} record has it. Correct the study's type, or the id."
        )

    def _require_ancestry(self, concepts: Sequence[int]) -> None:
        table = self.cdm.vocabulary("concept_ancestor")
        lacking = set(concepts)
        if self._columns(table):
            ancestors = self._run(
                f"SELECT DISTINCT ancestor_concept_id FROM {table} "
                f"WHERE ancestor_concept_id IN ({listed(concepts)})"
            )
            lacking -= set(map(int, ancestors.scalars()))
        if lacking:
            raise UnreadableError(
                f"{table} lacks {some(sorted(lacking))}, so their descendants would be missed. "
                "Correct the id, load the vocabulary, or give vocabulary_schema."
            )

    def _require_dates(self, table: Table, column: str, among: str) -> None:
        """Require that each date can be read, or its record would fall in no window."""
        cell = f"r.{column}"
        remedy = "Store each as a date, or as text such as 2024-01-31."
        if self.cdm.backend == "sqlite":
            unreadable = f"{self.cdm.date(cell)} IS NULL"
            remedy = "Store each as text such as 2024-01-31, or as Unix seconds."
        elif isinstance(self._columns(table).get(column), sqlalchemy.Date | sqlalchemy.DateTime):
            unreadable = f"{cell} IS NULL"
        else:
            unreadable = rf"COALESCE(CAST({cell} AS TEXT), '') !~ '^\d{{4}}-\d\d-\d\d'"
        query = f"SELECT {cell} FROM {table} r WHERE {unreadable}"
        if self._first_row(query) and (row := self._first_row(f"{query} AND {among}")):
            example = "a blank" if row[0] in (None, "") else quoted(str(row[0]))
            raise UnreadableError(f"{column} in {table} has {example} in place of a date. {remedy}")

    def _require_table(self, table: Table) -> None:
        if not self._columns(table):
            key = "results_schema" if table == self.cdm.cohort_table else "schema"
            raise UnreadableError(
                f"there is no table {table}. Create it, or correct {key} in the .omop file."
            )

    def _holds(self, table: Table, condition: str) -> bool:
        return self._first_row(f"SELECT 1 FROM {table} r WHERE {condition}") is not None

    def _first_row_of(self, query: str) -> sqlalchemy.Row[Any] | None:
        return self._run(f"{query} LIMIT 1").first()

    def _columns_of(self, table: Table) -> dict[str, Any]:
        """Give each column's type. A table that does not exist has none."""
        try:
            columns = sqlalchemy.inspect(self._connection).get_columns(table.name, table.schema)
        except sqlalchemy.exc.NoSuchTableError:
            return {}
        return {column["name"].lower(): column["type"] for column in columns}

    def _run(self, query: str) -> sqlalchemy.CursorResult[Any]:
        return self._connection.exec_driver_sql(query, execution_options={"no_parameters": True})


def _is_filed_as(domain: str, kind: str) -> bool:
    """Tell whether the CDM keeps a domain's concepts in the table for this kind of record."""
    if kind == "observation":
        return domain not in _NOT_OBSERVATIONS
    return domain == kind.capitalize()


def _named(entry: dict[str, Any]) -> str:
    name = entry.get("concept_name")
    return f"concept {int(entry['concept_id'])}" + (f" ({quoted(name)})" if name else "")
