"""Reading a site's table, or the tables of many sites.

A table is either read whole or refused with a `TableError` that lists all its problems.
"""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fedgrove_client.tables import spill
from fedgrove_client.tables.findings import (
    Findings,
    Problem,
    TableError,
    UnreadableError,
    quoted,
    some,
)
from fedgrove_client.tables.horizons import check_horizons
from fedgrove_client.tables.later_rows import later_row_warnings
from fedgrove_client.tables.mapping import (
    MAPPING_SUFFIX,
    SiteMapping,
    mapping_beside,
    mapping_path,
    misfits,
    table_name,
)
from fedgrove_client.tables.parsing import keys
from fedgrove_client.tables.readers import redcap
from fedgrove_client.tables.readers.formats import OMOP_SUFFIX, files_in, read_sheet, tables_in
from fedgrove_client.tables.readers.typed import frame_sheet
from fedgrove_client.tables.records import Need, RecordReader, Records
from fedgrove_client.tables.rows import Rows
from fedgrove_client.tables.start_stop import find_start_stop
from fedgrove_shared.errors import UserError
from fedgrove_shared.spelling import fold_name
from fedgrove_shared.study.definition import Study

__all__ = [
    "TableError",
    "inspect",
    "read_for_approval",
    "read_patients",
    "read_rows",
    "read_sites",
]

FRAME_NAME = "the DataFrame"
MIN_TO_JUDGE_LINKS = 10
"""Rows with an outcome. Fewer can lack a feature by chance."""

_log = logging.getLogger("fedgrove")


def read_rows(
    source: Path | pd.DataFrame,
    study: Study,
    mapping: SiteMapping | None = None,
    *,
    outcomes: Need = "required",
    one_site: bool = False,
) -> Rows:
    """Read one site's rows. With no `mapping`, any that is beside the table applies.

    With `outcomes="ignored"`, as for predicting, the table needs only the features. With
    "optional", an outcome that has no column is blank. `one_site` refuses a table whose site
    column names several.
    """
    return _one_table(source, study, mapping, outcomes, one_site).rows


def read_for_approval(table: Path, study: Study, mapping: SiteMapping) -> Rows:
    """Read one site's rows, and fix in their mapping each decimal mark and date order used."""
    records = _one_table(table, study, mapping, "required", one_site=True, for_approval=True)
    conventions = mapping.conventions | records.conventions
    return replace(records.rows, mapping=mapping.model_copy(update={"conventions": conventions}))


def _one_table(
    source: Path | pd.DataFrame,
    study: Study,
    mapping: SiteMapping | None,
    outcomes: Need,
    one_site: bool,
    for_approval: bool = False,
) -> Records:
    findings = Findings()
    site_column: Need = "optional" if one_site else "ignored"
    records = _records(source, study, mapping, outcomes, site_column, findings, for_approval)
    if records and len(names := records.sites) > 1:
        message = (
            f"it holds {len(names)} sites ({some([*map(quoted, names)], 3)}). Give this site's "
            "rows alone, or if the column means something else, list it as not collected."
        )
        findings.problems.append(Problem(_name(source), message, study.columns.site))
    if records and for_approval:
        findings.problems += records.approval_problems
    if records and not findings.problems:
        _find_unlinked(_name(source), study, records.rows, findings)
        find_start_stop(_name(source), study, [records.rows], findings)
        findings.warnings += later_row_warnings(_name(source), study, [records.rows])
    if records is None or findings.problems:
        raise TableError(findings.problems)
    _show_warnings(findings)
    return records


def read_patients(
    source: Path | pd.DataFrame,
    study: Study,
    mapping: SiteMapping | None,
    remembered: SiteMapping | None,
) -> Rows:
    """Read rows to predict for, by the remembered mapping unless another is given or beside."""
    # A model may come from elsewhere, and must not choose the host that is sent a password.
    # Nor may a patient's impossible value pass as a blank.
    unsafe = {"database": None, "blank_invalid": False}
    remembered = remembered and remembered.model_copy(update=unsafe)
    beside = isinstance(source, Path) and mapping_path(source).exists()
    if mapping is not None or beside or remembered is None or remembered == SiteMapping():
        return read_rows(source, study, mapping, outcomes="ignored")
    try:
        return read_rows(source, study, remembered, outcomes="ignored")
    except TableError as refusal:
        # Only a table that is not the site's usual export has the study's name for every column.
        headings = set(map(fold_name, remembered.columns.values()))
        renamed = remembered.columns.keys() & set(study.feature_sources)
        with suppress(TableError):
            if any(fold_name(name) not in headings for name in renamed):
                rows = read_rows(source, study, outcomes="ignored")
                _log.warning(
                    f"{_name(source)} has the study's own headings, so no mapping is used."
                )
                return rows
        origin = (
            "it was read by the mapping that the model was fitted with. Give another if need be."
        )
        raise TableError([*refusal.problems, Problem(_name(source), origin)]) from None


def read_sites(
    source: Path | pd.DataFrame, study: Study, mapping: SiteMapping | None = None
) -> dict[str, Rows]:
    """Read each site's rows, from a table with a site column or a folder of tables."""
    findings = Findings()
    sites = _sites(source, study, mapping, "required", findings)
    if findings.problems:
        raise TableError(findings.problems)
    _show_warnings(findings)
    return sites


def inspect(
    path: Path, study: Study, mapping: SiteMapping | None = None
) -> tuple[dict[str, Rows], Findings]:
    """Read one site's table, a pooled table or a folder, and return its problems with its rows."""
    findings = Findings()
    sites = _sites(path, study, mapping, "optional", findings)
    return ({} if findings.problems else sites), findings


def _sites(
    source: Path | pd.DataFrame,
    study: Study,
    mapping: SiteMapping | None,
    site_column: Need,
    findings: Findings,
) -> dict[str, Rows]:
    name = _name(source)
    if isinstance(source, Path) and source.is_dir():
        tables = _tables_in(source, study, findings)
        read = {
            site: _records(table, study, mapping, "required", "ignored", findings)
            for site, table in tables.items()
        }
        sites = {site: records.rows for site, records in read.items() if records}
    elif study.columns.site is None and site_column == "required":
        raise UserError(
            f"The study does not say which column of {name} holds the site. Add "
            'site = "..." under [columns], or give a folder with one table for each site.'
        )
    else:
        records = _records(source, study, mapping, "required", site_column, findings)
        if records is None or findings.problems:
            return {}
        spans = records.sites or {table_name(Path(name)): slice(None)}
        sites = {site: records.rows.take(span) for site, span in spans.items()}
    if len(sites) > 1 and not findings.problems:
        findings.warnings += [
            f"{name}: {warning}" for warning in keys.about_environments([*sites], study)
        ]
    for site, rows in {} if findings.problems else sites.items():
        _find_unlinked(f"{name}, site {site!r}" if len(sites) > 1 else name, study, rows, findings)
    if not findings.problems:
        find_start_stop(name, study, [*sites.values()], findings)
        findings.warnings += later_row_warnings(name, study, [*sites.values()])
    if not findings.problems:
        is_whole_study = len(sites) > 1 or site_column == "required"
        check_horizons(name, study, [*sites.values()], findings, is_whole_study=is_whole_study)
    return sites


def _find_unlinked(place: str, study: Study, rows: Rows, findings: Findings) -> None:
    """Report features that lie on other rows than the outcomes, as in a long layout."""
    if (labelled := rows.labelled) < MIN_TO_JUDGE_LINKS:
        return
    first = spill.take(rows.values, np.flatnonzero(rows.has_outcome)[:MIN_TO_JUDGE_LINKS])
    unseen = {}
    for feature in np.flatnonzero(np.isnan(first).all(axis=0)):
        filled = ~np.isnan(rows.values[:, feature])
        spill.release()
        if not filled[rows.has_outcome].any():
            unseen[study.feature_names[feature]] = filled.sum()
    hopeless = len(unseen) == len(study.features)
    enough = 0 if hopeless else max((len(rows) - labelled) / 2, MIN_TO_JUDGE_LINKS)
    if apart := [name for name, count in unseen.items() if count > enough]:
        message = (
            f"no row with an outcome has {some(apart, 5)}, though other rows do. If a person's "
            "features and outcomes are on different rows, put them on one."
        )
        if hopeless and not (rows.mapping and rows.mapping.blank_invalid):
            findings.problems.append(Problem(place, message))
        else:
            findings.warnings.append(f"{place}: {message}")


def _tables_in(folder: Path, study: Study, findings: Findings) -> dict[str, Path]:
    def problem(message: str) -> None:
        findings.problems.append(Problem(str(folder), message))

    files = files_in(folder)
    tables = tables_in(folder)
    try:
        keys.refuse_too_many_sites(len(tables))
    except UnreadableError as error:
        problem(str(error))
        return {}
    queried = any(table.suffix.lower() in (".sql", OMOP_SUFFIX) for table in tables)
    databases = (".db", ".sqlite", ".sqlite3") if queried else ()
    mappings = {mapping_path(table).name for table in tables}
    for path in files:
        if path.name.lower().endswith(MAPPING_SUFFIX) and path.name not in mappings:
            problem(f"{path.name} is the mapping of no table here.")
        elif path not in tables and path.suffix not in (".toml", *databases):
            findings.warnings.append(f"{path} is not a table, and is left out.")
    if not tables:
        problem("there is no table in this folder.")
    sites: dict[str, Path] = {}
    seen: dict[str, Path] = {}
    names = keys.site_names([table_name(table).strip() for table in tables], study)
    for site, table in zip(names, tables, strict=True):
        if (earlier := seen.setdefault(keys.site_key(site), table)) != table:
            problem(f"{earlier.name} and {table.name} name the same site. Keep one.")
        sites[site] = table
    return dict(sorted(sites.items()))


def _records(
    source: Path | pd.DataFrame,
    study: Study,
    mapping: SiteMapping | None,
    outcomes: Need,
    site_column: Need,
    findings: Findings,
    for_approval: bool = False,
) -> Records | None:
    name = _name(source)
    if mapping is None:
        mapping = mapping_beside(source) if isinstance(source, Path) else SiteMapping()
    if problems := misfits(mapping, study):
        findings.problems += [Problem(f"the mapping of {name}", line) for line in problems]
        return None
    reader = RecordReader(study, mapping, outcomes, site_column, for_approval)
    try:
        if isinstance(source, Path) and source.suffix.lower() == OMOP_SUFFIX:
            from fedgrove_client.tables.readers.omop.source import read_omop

            sheet = read_omop(source, study, reader.wanted)
        elif isinstance(source, Path):
            read = partial(read_sheet, source, mapping=mapping)
            sheet = redcap.read_export(read, reader.wanted, study, mapping)
        else:
            sheet = redcap.read_export(partial(frame_sheet, source), reader.wanted, study, mapping)
        records = reader.read(name, sheet, findings)
    except UnreadableError as error:
        findings.problems.append(Problem(name, str(error), rows=error.rows))
        return None
    if outcomes != "ignored":
        findings.warnings += [
            f"{problem} Until then, `site approve` refuses the table."
            for problem in records.approval_problems
        ]
    return records


def _name(source: Path | pd.DataFrame) -> str:
    return str(source) if isinstance(source, Path) else FRAME_NAME


def _show_warnings(findings: Findings) -> None:
    for warning in findings.warnings:
        _log.warning(warning)
