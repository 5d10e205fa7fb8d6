"""Noticing that one person has rows which the study counts as different people's. It stays here.

A row has a twin if its nearest neighbour is much nearer than its twentieth. The harm is that twins
share their outcomes more often than twentieth neighbours do. A few discrete columns that predict
the outcome well have that effect too, so then twins count only beyond those of shuffled columns.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgrove_client.tables import spill
from fedgrove_client.tables.cells import Column, distinct
from fedgrove_client.tables.findings import quoted
from fedgrove_client.tables.headings import names_a_person, words_of
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.readers import redcap
from fedgrove_client.tables.readers.formats import OMOP_SUFFIX, read_sheet
from fedgrove_client.tables.records import RecordReader
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.spelling import BLANK_WORDS, fold_name
from fedgrove_shared.study.definition import Study

SEARCHED_ROWS = 5_000
MAX_PROBES = 400
FAR_RANK = 20
"""People with more rows than this go unnoticed."""
NEARNESS = (0.05, 0.2, 0.5)
"""A twin's distance, over that of the twentieth neighbour. Each is tried."""
MIN_SHARE = 0.25
LIKELY = 3.0
CLEAR = 5.0
"""In standard errors: how alike twins' outcomes must be for a warning, and to stop an approval."""
CLEAR_SURPLUS = 0.5
"""With so many more twins than chance gives, approval stops even if their outcomes differ."""
FLAG_VALUES = 2
"""A column with so few values is a yes or no, such as whether someone is a participant."""


def repeat_notes(study: Study, rows: Rows) -> list[str]:
    """Give a note if a site's first rows with an outcome seem to repeat people."""
    if study.columns.group or _twins_among(rows, np.flatnonzero(rows.has_outcome)).alike <= LIKELY:
        return []
    return [
        "many rows have a near copy with the same outcome, as when a person has several "
        "visits. If so, name the column that identifies the person as `group` under "
        "[columns]. Without it, performance is overstated, and privacy is counted by row."
    ]


def evidence_of_repeats(table: Path, study: Study, rows: Rows) -> list[str]:
    """Give each clear sign that some people are in more than one of the study's protected units."""
    evidence = list(_shared_identifiers(table, study, rows.mapping or SiteMapping()))
    known = np.flatnonzero(rows.has_outcome)
    if group := study.columns.group:
        known = np.sort(known[np.unique(rows.split_keys[known], return_index=True)[1]])
    twins = _twins_among(rows, known)
    if twins.alike > CLEAR or twins.surplus > CLEAR_SURPLUS:
        where = f" under another {group}" if group else ""
        evidence.append(f"Many rows have a near copy{where}.")
    return evidence


def _shared_identifiers(table: Path, study: Study, mapping: SiteMapping) -> Iterator[str]:
    """Describe each column, in the study or not, that names a person who is in several units."""
    if table.suffix.lower() == OMOP_SUFFIX:  # its query gives each person one row
        return
    read = RecordReader(study, mapping, "required", "ignored").wanted
    roles = (study.columns.id, study.columns.group)
    keys = [
        fold_name(mapping.columns.get(name, name))
        for name in roles
        if name and name not in mapping.not_collected
    ]
    sheet = read_sheet(table, read, mapping)
    suspects = {fold_name(heading) for heading in sheet.header if _is_identifier(heading)}
    is_joined = redcap.is_joined_by_first_column(sheet.header, mapping.dictionary)
    if is_joined:
        suspects.add(fold_name(sheet.header[0]))
    if not suspects <= read.names:
        sheet = read_sheet(table, read | suspects, mapping)
    headings = [*sheet.header]
    places = [place for place in sheet.columns if fold_name(headings[place]) in suspects]
    redcap.unify(sheet, frozenset(keys), mapping)
    columns = {fold_name(sheet.header[place]): place for place in sheet.columns}
    units = np.arange(len(sheet))
    for key in filter(columns.__contains__, keys):  # a group overrides the id
        numbers = _numbered(sheet.columns[columns[key]])
        units = np.where(numbers >= 0, units.max() + 1 + numbers, units)
    for place in places:
        people = _numbered(sheet.columns[place])
        pairs = np.unique(np.column_stack([people, units])[people >= 0], axis=0)
        counts = np.unique(pairs[:, 0], return_counts=True)[1]
        is_flag = len(counts) <= FLAG_VALUES and not (is_joined and place == 0)
        if not is_flag and (counts > 1).any():
            unit = f"value of {study.columns.group}" if study.columns.group else "record"
            yield (
                f"The column {quoted(headings[place])} has {(counts > 1).sum():,} values that "
                f"come with more than one {unit}, and at most with {counts.max():,}."
            )


def _is_identifier(heading: str) -> bool:
    """Tell whether a heading may name a person. An `id` that only numbers rows never repeats."""
    return names_a_person(heading) or words_of(heading) in ("id", "record id")


def _numbered(column: Column) -> Ints:
    """Give a number for each distinct cell, and −1 for a blank."""
    texts, positions = distinct(column)
    blank = np.asarray(pc.is_in(pc.utf8_lower(texts), pa.array(BLANK_WORDS)))
    return np.where(blank, -1, distinct(texts).positions.astype(np.int64))[positions]


class _Twins(NamedTuple):
    """What the neighbours of some rows show. Without enough rows, they show nothing."""

    alike: float = 0.0
    """In standard errors: how much more twins' outcomes agree than twentieth neighbours' do."""
    surplus: float = 0.0
    """The share of rows with a very near twin, less that share when each column is shuffled."""


def _twins_among(rows: Rows, places: Ints) -> _Twins:
    """Look for twins among the first of the rows at these places."""
    known = places[:SEARCHED_ROWS]
    if len(known) < 3 * FAR_RANK:
        return _Twins()
    random = np.random.default_rng(0)
    values, outcomes = (
        _standardised(spill.take(block, known)) for block in (rows.values, rows.outcomes)
    )
    probes = random.permutation(len(known))[:MAX_PROBES]
    neighbours, ratios = _neighbours(values, probes)
    if (ratios < max(NEARNESS)).mean() < MIN_SHARE:
        return _Twins()
    _, by_chance = _neighbours(random.permuted(values, axis=0), probes)
    near, far = (((outcomes[probes] - outcomes[others]) ** 2).sum(axis=1) for others in neighbours)
    predictable = far.mean() < 0.75 * 2 * outcomes.var(axis=0).sum()  # against any two rows
    alike = 0.0
    for nearness in NEARNESS:
        twins = ratios < nearness
        share = twins.mean()
        if predictable:
            share -= (by_chance < nearness).mean()
        gains = (far - near)[twins]
        if share >= MIN_SHARE and gains.sum() > far[twins].sum() / 2:
            alike = max(alike, gains.sum() / np.linalg.norm(gains))
    nearest = min(NEARNESS)
    return _Twins(alike, (ratios < nearest).mean() - (by_chance < nearest).mean())


def _standardised(block: Floats) -> Floats:
    """Give each column a mean of 0 and a variance of 1. A blank becomes the mean."""
    known = ~np.isnan(block)
    counts = np.maximum(known.sum(axis=0), 1)
    centred = np.where(known, block - np.where(known, block, 0).sum(axis=0) / counts, 0)
    spreads = np.sqrt((centred**2).sum(axis=0) / counts)
    standardised: Floats = centred / np.where(spreads > 0, spreads, 1)
    return standardised


def _neighbours(values: Floats, probes: Ints) -> tuple[tuple[Ints, Ints], Floats]:
    """Give each probe's nearest and twentieth neighbours, and the ratio of their distances."""
    lengths = (values**2).sum(axis=1)
    positions = np.arange(len(probes))
    squares = (lengths - 2 * values[probes] @ values.T + lengths[probes, None]).round(8)
    squares[positions, probes] = np.inf
    near = squares.argmin(axis=1)
    far = squares.argpartition(FAR_RANK, axis=1)[:, FAR_RANK]
    return (near, far), np.sqrt(
        (squares[positions, near] + 1e-8) / (squares[positions, far] + 1e-8)
    )
