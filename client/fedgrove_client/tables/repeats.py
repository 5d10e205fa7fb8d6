"""Noticing that one person has rows which the study counts as different people's. It stays here.

A row has a twin if its nearest neighbour is much nearer than its twentieth. The harm is that twins
share their outcomes more often than twentieth neighbours do. A few discrete columns that predict
the outcome well have that effect too, so then twins count only beyond those of shuffled columns.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_client.tables import spill
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats, Ints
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
"""Twins' outcomes must be this alike, in standard errors, for a warning and to stop an approval."""
CLEAR_SURPLUS = 0.5
"""Approval stops at this many more twins than chance gives, even if their outcomes differ."""


def repeat_notes(study: Study, rows: Rows) -> list[str]:
    """Give a note if a site's first rows with an outcome seem to repeat people."""
    if study.columns.group or _twins_among(rows, np.flatnonzero(rows.has_outcome)).alike <= LIKELY:
        return []
    return [
        "many rows have a near copy with the same outcome, as when a person has several "
        "visits. If so, name the column that identifies the person as `group` under "
        "[columns]. Without it, performance is overstated, and privacy is counted by row."
    ]


def evidence_of_repeats(study: Study, rows: Rows) -> list[str]:
    """Give each clear sign that some people are in more than one of the study's protected units."""
    evidence = list(rows.repeats)
    known = np.flatnonzero(rows.has_outcome)
    if group := study.columns.group:
        known = np.sort(known[np.unique(rows.split_keys[known], return_index=True)[1]])
    twins = _twins_among(rows, known)
    if twins.alike > CLEAR or twins.surplus > CLEAR_SURPLUS:
        where = f" under another {group}" if group else ""
        evidence.append(f"Many rows have a near copy{where}.")
    return evidence


class _Twins(NamedTuple):
    """This is what the neighbours of some rows show. Without enough rows, they show nothing."""

    alike: float = 0.0
    """Twins' outcomes agree more than twentieth neighbours' do, by this many standard errors."""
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
    deviations = np.sqrt((centred**2).sum(axis=0) / counts)
    standardised: Floats = centred / np.where(deviations > 0, deviations, 1)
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
