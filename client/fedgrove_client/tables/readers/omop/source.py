"""A table that is a site's OMOP database, named in a small `.omop` file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import Field

from fedgrove_client.tables.findings import UnreadableError, some
from fedgrove_client.tables.mapping import DatabaseUrl
from fedgrove_client.tables.readers.database import backend_of, connected, fetch
from fedgrove_client.tables.readers.omop.checks import CdmChecks
from fedgrove_client.tables.readers.omop.query import DeathsUntil, OmopQuery
from fedgrove_client.tables.readers.omop.tables import DIALECTS, Cdm, Table
from fedgrove_client.tables.sheet import Headings, OmopFollowUp, Sheet
from fedgrove_shared.arrays import Floats
from fedgrove_shared.files.toml_file import load_toml
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.schema import Schema
from fedgrove_shared.spelling import fold_name
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.omop import Concept

_IF_NOT_COLLECTED = "If this site lacks it, list it under not_collected in the mapping."


class OmopSource(Schema):
    database: DatabaseUrl
    """The URL of a PostgreSQL or SQLite database. In SQLite, a date is text such as 2024-01-31,
    or Unix seconds."""
    cdm_schema: str | None = Field(default=None, alias="schema", min_length=1)
    """The schema of the OMOP tables, with its letter case. SQLite needs none."""
    vocabulary_schema: str | None = Field(default=None, min_length=1)
    """The schema of `concept` and `concept_ancestor`, if that is another."""
    results_schema: str | None = Field(default=None, min_length=1)
    """The schema in which ATLAS generates cohorts, if that is another."""
    cohort_table: str = Field(default="cohort", min_length=1)
    """The table that holds them."""
    cohorts: dict[str, Concept] = Field(default_factory=dict)
    """By the study's name for a cohort, this gives its `cohort_definition_id` at this site."""
    deaths_until: DeathsUntil = None
    """The date to which `death` is complete, even for people who are no longer under observation.
    A death outcome follows everyone until then. With `"observation"`, it follows no one for longer
    than other outcomes do. Without either, every recorded death counts."""

    def query(self, study: Study) -> OmopQuery:
        backend = backend_of(self.database)
        if study.omop is None:
            raise UnreadableError("the study has no [omop] table to define its variables.")
        if backend not in DIALECTS:
            raise UnreadableError(f"OMOP is read from {' and '.join(DIALECTS)}, not {backend}.")
        cohort_table = Table(self.results_schema or self.cdm_schema, self.cohort_table)
        cdm = Cdm(backend, self.cdm_schema, self.vocabulary_schema, cohort_table, self.cohorts)
        return OmopQuery(study, study.omop, cdm, self.deaths_until)


def read_omop(path: Path, study: Study, wanted: Headings) -> Sheet:
    """Read the `wanted` columns. One that the database cannot give has the table refused.

    So for any table that is accepted, no record has had a say in which query was run.
    """
    source = load_toml(path, OmopSource)
    query = source.query(study)
    unread = frozenset(
        name
        for name in query.omop.variables
        if not any(fold_name(column) in wanted for column in _columns_of(name, study))
    )
    query = replace(query, left_blank=unread)
    with connected(source.database, path.parent) as connection:
        checks = CdmChecks(connection, query.cdm)
        checks.require_people(query.omop.index)
        faults = _faults_by_variable(checks, query)
        query = replace(query, cdm=checks.cdm, left_blank=unread.union(faults))
        sheet = _study_sheet(fetch(connection, query.sql, None), query)
        sheet.faults += [
            (f"{fault} {_IF_NOT_COLLECTED}", sheet.header.index(column), [])
            for column, fault in dict(_faults_by_column(checks, query, faults)).items()
            if fold_name(column) in wanted
        ]
        sheet.warnings += _about_units(checks, query, sheet)
        sheet.warnings += _about_uncoded_answers(checks, query)
        sheet.warnings += _about_no_deaths(checks, query)
    return sheet


def _columns_of(variable: str, study: Study) -> list[str]:
    outcome = study.outcomes.get(variable)
    return [*outcome.columns(variable)] if outcome else [variable]


def _faults_by_variable(checks: CdmChecks, query: OmopQuery) -> dict[str, str]:
    faults = {}
    for name, variable in query.omop.variables.items():
        try:
            if variable.has_records and name not in query.left_blank:
                checks.require_records(variable)
        except UnreadableError as error:
            faults[name] = str(error)
    return faults


def _faults_by_column(
    checks: CdmChecks, query: OmopQuery, faults: dict[str, str]
) -> Iterator[tuple[str, str]]:
    for name, fault in faults.items():
        yield from ((column, fault) for column in _columns_of(name, query.study))
    try:
        checks.require_rows(query.cdm.table("death"))
    except UnreadableError as error:
        for name, event in query.omop.outcomes.items():
            outcome = query.study.outcomes[name]
            if not event.has_records:
                yield from ((column, str(error)) for column in outcome.columns(name))
            elif isinstance(outcome, SurvivalOutcome) and outcome.competing:
                yield outcome.competing, str(error)


def _study_sheet(result: Sheet, query: OmopQuery) -> Sheet:
    """Part the study's columns from those that say how they came about."""
    if not len(result):
        raise UnreadableError(
            f"no one in it meets these rules: {'; '.join(query.omop.entry_rules)}. Check the "
            "study's index and prior_observation, and the dates in observation_period."
        )
    # Columns go by position, since PostgreSQL cuts long names short.
    cells = iter(result.columns.values())

    def next_numbers(names: Iterable[str]) -> dict[str, Floats]:
        return {name: np.asarray(next(cells).cast(pa.float64()), float) for name in names}

    header = list(query.columns)
    columns = {position: next(cells) for position in range(len(header))}
    people_left = [int(counts[0]) for counts in next_numbers(query.people_left).values()]
    follow_up = OmopFollowUp(**next_numbers(query.follow_up))
    warnings = [
        f"{name}: {blank.sum():,.0f} people's latest result has another operator than "
        f"{' or '.join(query.omop.features[name].operators)}, so it is blank. To take such numbers "
        "as they stand, list their operators in the study."
        for name, blank in next_numbers(query.other_operators).items()
        if blank.any()
    ]
    return Sheet(
        header,
        columns,
        result.row_numbers,
        warnings=warnings,
        outside=tuple(before - after for before, after in pairwise([*people_left, len(result)])),
        person_ids=next(cells),
        follow_up=follow_up,
        deaths_stated=query.deaths_until is not None,
    )


def _about_no_deaths(checks: CdmChecks, query: OmopQuery) -> Iterator[str]:
    """Warn of an empty death table, since death ends the follow-up of every outcome."""
    try:
        checks.require_rows(query.cdm.table("death"))
    except UnreadableError as error:
        yield f"{error} Until then, anyone who died is taken as alive to the end of observation."


def _about_uncoded_answers(checks: CdmChecks, query: OmopQuery) -> Iterator[str]:
    """Warn of answers with no concept. They are no fault, since the study says which count."""
    for name, wanted in {"[omop] index": query.omop.index, **query.omop.variables}.items():
        if not wanted.values or name in query.left_blank:
            continue
        if answers := checks.uncoded_answers(wanted):
            yield (
                f"{name}: some answers have no concept, and so do not count, as {some(answers)}. "
                "If any should, give those records a value_as_concept_id."
            )


def _about_units(checks: CdmChecks, query: OmopQuery, sheet: Sheet) -> Iterator[str]:
    """Warn of a unit that no result has. That is no fault, since a study may read two units."""
    for name, feature in query.omop.features.items():
        cells = sheet.columns[sheet.header.index(name)]
        if feature.unit is None or name in query.left_blank or cells.null_count < len(cells):
            continue
        units = checks.units_of(feature)
        if units and feature.unit not in units:
            yield (
                f"{name}: no result is in unit {feature.unit}. This database has them in "
                f"{some(units)}, where 0 stands for no unit."
            )
