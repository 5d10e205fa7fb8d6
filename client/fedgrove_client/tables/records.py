"""From a sheet to rows, by the study and the site's mapping."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fedgrove_client.tables import spill
from fedgrove_client.tables.cells import Column, as_text, blank_rows, distinct
from fedgrove_client.tables.findings import Findings, Problem, UnreadableError, quoted
from fedgrove_client.tables.later_rows import refuse_blank_earlier_statuses
from fedgrove_client.tables.mapping import Convention, SiteMapping
from fedgrove_client.tables.parallel import in_order
from fedgrove_client.tables.parsing import keys
from fedgrove_client.tables.parsing.columns import Columns, Fault, Parsed
from fedgrove_client.tables.parsing.dates import parse_dates
from fedgrove_client.tables.parsing.derived import DerivedColumns
from fedgrove_client.tables.parsing.labels import parse_labelled_numbers
from fedgrove_client.tables.parsing.levels import MIXED_LEVELS, parse_levels
from fedgrove_client.tables.parsing.numbers import NumberRules
from fedgrove_client.tables.readers import redcap
from fedgrove_client.tables.readers.omop.follow_up import check_follow_up
from fedgrove_client.tables.rows import Rows
from fedgrove_client.tables.sheet import Headings, Sheet
from fedgrove_client.tables.units import Units
from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.spelling import (
    BLANK_WORDS,
    TRUTH_WORDS,
    Codebook,
    fold,
    fold_name,
    level_codebook,
)
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Date, Number

Need = Literal["required", "optional", "ignored"]

_CELLS_IN_HAND = 2**23
"""Columns are parsed side by side, as far as they have no more cells than this together."""
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average|summe|gesamt|totaal):?")
_MULTILINE = (
    'a quoted cell runs over several lines. That is also what two stray quotation marks (") make '
    "of the records between them. Check that no such cell holds another record, and that the count "
    "of rows is right. Then put multiline_cells = true at the top of the mapping."
)


class Records(NamedTuple):
    rows: Rows
    """Site by site, and within a site in the table's order."""
    sites: dict[str, slice]
    """Empty if the table has no site column."""
    conventions: dict[str, Convention]
    """There is one for each column that has a cell which could be read in two ways."""
    approval_problems: list[Problem]
    """These could tie one person's rows to another's, so approval refuses them. Other commands
    only warn."""


class RecordReader:
    def __init__(
        self, study: Study, mapping: SiteMapping, outcomes: Need, site: Need, for_approval: bool
    ) -> None:
        self._for_approval = for_approval
        self._study = study
        self._mapping = mapping
        self._outcomes = outcomes
        self._variables = study.variables
        sources = study.derivation.sources
        cohort = study.cohort
        self._cohort = [*cohort.only, *cohort.complete, *study.derivation.criteria_columns]
        needs: dict[str | None, Need] = {
            **dict.fromkeys([*sources(self._cohort), *study.inputs], outcomes),
            **dict.fromkeys(sources(study.outcome_columns), outcomes),
            study.columns.group: "optional" if outcomes == "ignored" else outcomes,
            study.columns.id: "optional" if outcomes == "ignored" else "required",
            **dict.fromkeys(study.feature_sources, "required"),
        }
        if site != "ignored":
            needs[study.columns.site] = site
        self._needs = {
            name: need
            for name, need in needs.items()
            if name is not None and need != "ignored" and name not in mapping.not_collected
        }
        self._site = None if site == "ignored" else study.columns.site
        self._titles = {name: mapping.columns.get(name, name).strip() for name in self._needs}
        self._headings = frozenset(map(fold_name, self._titles.values()))
        self._conventions: dict[str, Convention] = {}
        self._conflicts: dict[str, Fault] = {}
        self._reading: list[tuple[str, int]] = []
        self._inputs: dict[str, Floats] = {}

    @property
    def names(self) -> list[str]:
        """Give the study's name for each column that is looked for."""
        return [*self._needs]

    @property
    def wanted(self) -> Headings:
        required = (
            frozenset({fold_name(self._titles[name])})
            for name, need in self._needs.items()
            if need == "required"
        )
        return Headings(
            redcap.wanted_headings(self._headings, self._mapping),
            tuple(redcap.spellings_of(title, self._mapping) for title in required),
            with_identifiers=self._for_approval,
        )

    def read(self, file: str, sheet: Sheet, findings: Findings) -> Records:
        """Read a sheet's records. They mean nothing if `findings` gains a problem."""
        study = self._study
        has_complete_header = self.wanted.is_complete(sheet.header)
        columns = self._records_of(file, sheet, findings)
        rows = len(columns.sheet)
        derived = DerivedColumns(study, columns, lambda name: self._parse(columns, name))
        labelling = [] if self._outcomes == "ignored" else [*study.outcome_columns, *self._cohort]
        derived.add({*study.features, *labelling})
        labelled = any(name in columns for name in study.outcome_columns)
        columns.require(
            name
            for name, need in self._needs.items()
            if need == "required" or (labelled and self._decides_labels(name))
        )
        if not has_complete_header and not findings.problems:
            # Such a header was chosen by comparing rows, so a record could have changed the choice.
            columns.problem(
                "a heading is not spelt as in the study, the mapping or the dictionary. Remove any "
                "markup from the header, or give REDCap's raw export."
            )
        if not rows:
            raise UnreadableError("it has no records under its header.")
        names, sites = keys.site_column(columns, self._site, study)
        order = np.argsort(sites.astype(np.int16), kind="stable") if len(names) > 1 else slice(None)
        ids, groups = self._ids_and_groups(columns, order)
        outcome_columns, eligible, exclusions = self._outcomes_and_cohort(
            columns, derived, labelled
        )
        outcomes = spill.stack(
            (column[order] for column in outcome_columns), rows, len(study.outcome_columns)
        )
        values = self._features(columns, eligible, order)
        sites = sites[order]
        split_keys = keys.split_keys(values, outcomes, exclusions[order], ids, groups, sites)
        if study.columns.id and ids is not None and self._outcomes != "ignored":
            keys.check_ids(columns, study.columns.id, ids, sites, order)
        approval_problems = [*self._form_problems(file, sheet)]
        repeats: tuple[str, ...] = ()
        if self._outcomes != "ignored" and (study.columns.group or self._for_approval):
            in_table = order if isinstance(order, slice) else np.argsort(order)
            units = Units(
                columns, study.columns.group, self._mapping, split_keys[in_table], sites[in_table]
            )
            approval_problems += units.group_problems()
            if self._for_approval:
                repeats = tuple(units.signs_of_repeats())
        keyed_by_values = ids is None and groups is None
        if ids is None:
            ids = spill.gather_text([pa.array(columns.record_numbers[order])])
        for name, conflict in sorted(self._conflicts.items()):
            columns.complain(name, *conflict)
        ends = np.cumsum(np.bincount(sites)).tolist()
        spans = dict(zip(names, map(slice, [0, *ends], ends), strict=False))
        parts = values, outcomes, split_keys, exclusions[order]
        conventions = dict(sorted(self._conventions.items()))
        # A row that was dropped belongs to no site, so a pooled table's steps are no site's own.
        attrition_steps = tuple(self._reading) if len(self._reading) > 1 and len(names) <= 1 else ()
        all_rows = Rows(pd.array(ids, "str"), *parts, self._mapping, sheet.outside, attrition_steps)
        all_rows = replace(all_rows, keyed_by_values=keyed_by_values, repeats=repeats)
        if self._inputs and self._inputs.keys() == study.inputs.keys():
            inputs = (self._inputs[name][order] for name in study.inputs)
            all_rows = replace(all_rows, inputs=spill.stack(inputs, rows, len(study.inputs)))
        if study.omop and sheet.follow_up and labelled and not findings.problems:
            check_follow_up(study, study.omop, columns, all_rows, sheet.follow_up)
        return Records(all_rows, spans, conventions, approval_problems)

    def _form_problems(self, file: str, sheet: Sheet) -> Iterator[Problem]:
        """Find what only the site can vouch for: where the records start, and where each ends."""
        if sheet.multiline_rows and not self._mapping.multiline_cells:
            yield Problem(file, _MULTILINE, rows=tuple(sheet.multiline_rows))
        if (row := sheet.unsure_header_row) and row != self._mapping.header_row:
            message = (
                "this row is taken for the header, and more than a title stands above it. If it is "
                f"the header, and not a record, put header_row = {row} at the top of the mapping."
            )
            yield Problem(file, message, rows=(row,))

    def _read_input(self, columns: Columns, name: str, where: Flags) -> None:
        values = self._checked(columns, name, where)
        if self._outcomes == "required":
            self._inputs[name] = spill.stack([values], len(values), 1)[:, 0]

    def _features(self, columns: Columns, eligible: Flags, order: Ints | slice) -> Floats:
        """Parse the features a whole column at a time, since a column's cells must agree."""
        names = self._study.feature_names
        rows = len(eligible)
        threads = _CELLS_IN_HAND // rows if rows > spill.BATCH_ROWS else 1
        parsed = zip(names, in_order(partial(self._parse, columns), names, threads), strict=True)
        checked = (self._checked(columns, name, eligible, column)[order] for name, column in parsed)
        return spill.stack(checked, rows, len(names))

    def _ids_and_groups(
        self, columns: Columns, order: Ints | slice
    ) -> tuple[Column | None, Column | None]:
        roles = self._study.columns
        ids = None
        if roles.id and roles.id in columns:
            ids = keys.key_text(columns, roles.id, order)
        elif roles.id in self._needs and self._outcomes == "ignored":
            columns.warn(f"there is no column {roles.id!r}, so the ids are row numbers.")
        groups = None
        if roles.group and roles.group in columns:
            groups = keys.group_text(columns, roles.group, order, self._study, self._mapping)
        elif roles.group and self._outcomes != "ignored":
            groups = pa.repeat("", len(columns.sheet))
        return ids, groups

    def _outcomes_and_cohort(
        self, columns: Columns, derived: DerivedColumns, labelled: bool
    ) -> tuple[Iterable[Floats], Flags, Ints]:
        """Give the outcomes' columns, the rows that meet `where`, and `Rows.exclusions`."""
        study = self._study
        everyone = np.ones(len(columns.sheet), bool)
        blank = np.broadcast_to(np.nan, len(everyone))
        outcomes: Iterable[Floats] = [blank] * len(study.outcome_columns)
        rules = [] if self._outcomes == "ignored" else derived.criteria(self._mapping.not_collected)
        eligible = np.logical_and.reduce([everyone, *rules])
        derived.check_criteria(eligible)
        if labelled:
            outcomes, more = self._outcome_columns(columns, eligible)
            rules += more
        elif self._outcomes == "optional":
            columns.warn("there is no outcome column, so every row is unlabelled.")
        for name in filter(study.inputs.__contains__, study.feature_sources):
            self._read_input(columns, name, eligible)
        first_failed_rule = np.argmin([everyone, *rules], axis=0)  # 0 if none fails
        return outcomes, eligible, first_failed_rule

    def _records_of(self, file: str, sheet: Sheet, findings: Findings) -> Columns:
        """Give the study's columns, with one row for each record."""
        redcap.unify(sheet, self._headings, self._mapping)
        columns = Columns(file, sheet, self._titles, findings)
        self._reading = [("rows in the file", len(sheet))]
        if len(sheet) and sheet.columns:
            _refuse_total(columns, self._variables)
            blank = blank_rows(sheet.columns.values(), len(sheet))
            redcap.join_rows(columns, self._study, self._mapping)
            self._count_step("records, once REDCap's rows are joined", columns)
            # A record with cells only in other columns gets a prediction, but has no id or site.
            keyed = self._outcomes != "ignored" and self._study.columns.id in columns
            if len(blank) and (keyed or self._site in columns):
                columns.drop(np.flatnonzero(np.isin(columns.record_numbers, blank + 1)))
                columns.note(
                    f"{len(blank):,} rows are blank in all the study's columns, and left out."
                )
                self._count_step("records that are not blank", columns)
        return columns

    def _count_step(self, words: str, columns: Columns) -> None:
        """Record a step of the reading, if it left fewer records than the step before."""
        _, before = self._reading[-1]
        if len(columns.sheet) < before:
            self._reading.append((words, len(columns.sheet)))

    def _decides_labels(self, name: str) -> bool:
        return name in (self._study.columns.group, *self._study.derivation.sources(self._cohort))

    def _outcome_columns(
        self, columns: Columns, eligible: Flags
    ) -> tuple[Iterable[Floats], list[Flags]]:
        """Give the outcomes' columns, and the rows that meet each rule of `only` and `complete`."""
        cohort = self._study.cohort
        rules = [self._holds(columns, name, codes) for name, codes in cohort.only.items()]
        inside = np.logical_and.reduce([eligible, *rules])
        for name in self._study.inputs:
            if name not in self._study.feature_sources:
                self._read_input(columns, name, inside)
        earlier = len(columns.findings.problems)
        names = self._study.outcome_columns
        checked = (self._checked(columns, name, inside) for name in names)
        outcomes = spill.stack(checked, len(inside), len(names))
        unread = [row for problem in columns.findings.problems[earlier:] for row in problem.rows]
        rules += [self._holds(columns, name, None) for name in cohort.complete]
        inside = np.logical_and.reduce([eligible, *rules])
        consistent = np.ones(len(inside), bool)
        for name, family in self._study.outcomes.items():
            cells = outcomes[:, self._study.column_positions(name)]
            spill.release()
            for column, at_fault, complaint in family.contradictions(name, cells):
                if self._mapping.blank_invalid:
                    consistent &= ~at_fault
                    continue
                numbers = columns.row_numbers(column)[at_fault & inside]
                if rows := np.setdiff1d(numbers, unread).tolist():
                    columns.problem(f"it {complaint}.", columns.heading(column), rows)
        if not inside.any():
            columns.warn("no row is in the study's [cohort], so every row is unlabelled.")
        elif not inside.all():
            columns.note(f"{(~inside).sum():,} rows are outside [cohort], and so unlabelled.")
        if count := (inside & ~consistent).sum():
            columns.warn(f"{count:,} rows have outcomes that contradict, and are unlabelled.")
        kept = inside & consistent
        known = self._known_cells(columns, outcomes, kept)
        by_column = zip(names, spill.columns(outcomes), strict=True)
        return (np.where(known[name], cells, np.nan) for name, cells in by_column), rules

    def _known_cells(self, columns: Columns, outcomes: Floats, kept: Flags) -> dict[str, Flags]:
        """For each outcome column, give the `kept` rows in which some outcome can use its cell.

        A time without a status says nothing, nor does an exposure without a count. Left in place,
        such a cell would count its row among those with an outcome.
        """
        study = self._study
        needed: dict[str, Flags] = {}
        for name, family in study.outcomes.items():
            cells = outcomes[:, study.column_positions(name)]
            known = kept & family.is_known(cells)
            spill.release()
            if count := np.count_nonzero(kept & ~known & ~np.isnan(cells).all(axis=1)):
                parts = " or ".join(family.columns(name))
                columns.note(f"{name}: {count:,} rows lack a usable {parts}, and so this outcome.")
                is_grouped = study.columns.group in columns
                if isinstance(family, SurvivalOutcome) and family.entry and is_grouped:
                    people = distinct(columns[str(study.columns.group)]).positions
                    refuse_blank_earlier_statuses(columns, family, cells[kept], people[kept])
            for column in family.columns(name):
                needed[column] = needed.get(column, known) | known
        return needed

    def _holds(self, columns: Columns, name: str, codes: tuple[str, ...] | None) -> Flags:
        """Give the rows in which a column has one of the codes, or with None, any value."""
        if name not in columns:
            return np.zeros(len(columns.sheet), bool)
        if (variable := self._variables.get(name)) is None:
            return self._other_column_holds(columns, name, codes)
        values = self._parse(columns, name).values
        if codes is None:
            return ~np.isnan(values)
        if isinstance(variable, Number | Date):
            return np.isin(values, [float(code) for code in codes])
        return np.isin(values, np.array([*map(level_codebook(variable.levels).get, codes)], float))

    def _other_column_holds(
        self, columns: Columns, name: str, codes: tuple[str, ...] | None
    ) -> Flags:
        """Apply `_holds` to a column with no declared levels, in which no cell can be wrong."""
        own_codes = Codebook(self._mapping.codes.get(name, {}))
        missing = set(map(fold, self._missing(name)))
        accepted = set(map(_meaning, codes or ()))
        labels = columns.value_labels(name)
        texts, positions = distinct(columns[name])
        cells = [own_codes.get(text) or text for text in texts.to_pylist()]
        if any(_meaning(label) in accepted for label in labels.values()):
            by_code = np.array([_meaning(cell) in accepted for cell in cells], bool)
            cells = [labels.get(cell, cell) for cell in cells]
            by_label = np.array([_meaning(cell) in accepted for cell in cells], bool)
            named = set(map(_meaning, labels.values()))
            if not accepted <= named and (by_code & ~by_label).any():
                columns.complain(name, (by_code & ~by_label)[positions], MIXED_LEVELS)
        holds = [
            fold(cell) not in missing
            and (fold(cell) not in BLANK_WORDS if codes is None else _meaning(cell) in accepted)
            for cell in cells
        ]
        return np.array(holds, bool)[positions]

    def _checked(
        self, columns: Columns, name: str, where: Flags, parsed: Parsed | None = None
    ) -> Floats:
        """Give a variable's values. Its faults count only in the rows `where`."""
        parsed = parsed or self._parse(columns, name)
        if name not in columns:
            return parsed.values
        for at_fault, complaint in parsed.faults:
            columns.complain(name, at_fault & where, complaint)
        if parsed.warning:
            columns.warn(f"{name}: {parsed.warning}")
        if parsed.blank_words:
            columns.note(f"{name}: {parsed.blank_words:,} cells such as NA count as blank.")
        if np.isnan(parsed.values).all() and not any(rows.any() for rows, _ in parsed.faults):
            say = columns.warn if self._outcomes == "ignored" else columns.note
            say(f"{name} is blank in every row.")
        unchecked = [at_fault & ~where for at_fault, _ in parsed.faults]
        if any(rows.any() for rows in unchecked):
            return np.where(np.logical_or.reduce(unchecked), np.nan, parsed.values)
        return parsed.values

    def _missing(self, name: str) -> tuple[str, ...]:
        if name in self._study.derived:
            return ()
        return self._mapping.missing_codes(name, self._study)

    def _parse(self, columns: Columns, name: str) -> Parsed:
        if name not in columns:
            return Parsed(np.full(len(columns.sheet), np.nan), [])
        parsed = self._parse_as_declared(columns, name)
        if parsed.convention:
            self._conventions[name] = parsed.convention
        if parsed.conflict:
            self._conflicts[name] = parsed.conflict
        return _with_faults_blank(parsed) if self._mapping.blank_invalid else parsed

    def _parse_as_declared(self, columns: Columns, name: str) -> Parsed:
        variable = self._variables[name]
        mapping = self._mapping
        missing = self._missing(name)
        codes = mapping.codes.get(name)
        labels = columns.value_labels(name)
        convention = mapping.conventions.get(name)
        if isinstance(variable, Date):
            return parse_dates(columns[name], missing, mapping.date_format, convention)
        if isinstance(variable, Number):
            rules = NumberRules(
                variable.range,
                missing,
                codes,
                mapping.units.get(name),
                mapping.decimal,
                columns.sheet.decimal_commas,
                columns.sheet.semicolons,
                convention,
            )
            return parse_labelled_numbers(columns[name], rules, labels)
        return parse_levels(name, columns[name], variable.levels, missing, codes, labels)


def _with_faults_blank(parsed: Parsed) -> Parsed:
    invalid = np.logical_or.reduce([rows for rows, _ in parsed.faults])
    if not invalid.any():
        return parsed
    return parsed._replace(
        values=np.where(invalid, np.nan, parsed.values),
        faults=[],
        warning=f"{invalid.sum():,} cells that the study does not allow are taken as blank.",
    )


def _refuse_total(columns: Columns, variables: Iterable[str]) -> None:
    """Refuse a last row of totals, whose sums could lie within the study's ranges."""
    first = columns.sheet.columns.get(0)
    if first is None or columns.header[0] in map(columns.heading, variables):
        return
    (last,) = as_text(first[-1:]).to_pylist()
    if _TOTAL.fullmatch(fold(last)) and as_text(first).to_pylist().count(last) == 1:
        message = f"the last row, {quoted(last)}, is a summary and not a record. Remove it."
        columns.problem(message, rows=columns.sheet.row_numbers[-1:].tolist())


def _meaning(code: str) -> str:
    """Fold a code so that yes, true and 1 are alike. T and F may be arms or sexes, so they stay."""
    folded = fold(code)
    return folded if folded in ("t", "f") else str(TRUTH_WORDS.get(folded, folded))
