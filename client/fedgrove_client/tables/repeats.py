"""Noticing that a study without a `group` has several rows for one person. It stays at the site.

A row has a twin if its nearest neighbour is much nearer than its twentieth. The harm is that twins
share their outcomes more often than twentieth neighbours do. A few discrete columns that predict
the outcome well have that effect too, so then twins count only beyond those of shuffled columns.
"""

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


def repeat_notes(study: Study, rows: Rows) -> list[str]:
    """A sentence, or none. It looks at one site's first rows with an outcome."""
    known = np.flatnonzero(rows.has_outcome)[:SEARCHED_ROWS]
    if study.columns.group or len(known) < 3 * FAR_RANK:
        return []
    random = np.random.default_rng(0)
    values, outcomes = (_standardised(spill.take(it, known)) for it in (rows.values, rows.outcomes))
    probes = random.permutation(len(known))[:MAX_PROBES]
    neighbours, ratios = _neighbours(values, probes)
    if (ratios < max(NEARNESS)).mean() < MIN_SHARE:
        return []
    _, by_chance = _neighbours(random.permuted(values, axis=0), probes)
    near, far = (((outcomes[probes] - outcomes[it]) ** 2).sum(axis=1) for it in neighbours)
    predictable = far.mean() < 0.75 * 2 * outcomes.var(axis=0).sum()  # against any two rows
    for nearness in NEARNESS:
        twins = ratios < nearness
        share = twins.mean() - (by_chance < nearness).mean() * predictable
        gains = (far - near)[twins]
        alike = gains.sum() > max(far[twins].sum() / 2, 3 * np.linalg.norm(gains))
        if share >= MIN_SHARE and alike:
            return [
                "many rows have a near copy with the same outcome, as when a person has several "
                "visits. If so, name the column that identifies the person as `group` under "
                "[columns]. Without it, performance is overstated, and privacy is counted by row."
            ]
    return []


def _standardised(block: Floats) -> Floats:
    """A blank becomes the column's mean."""
    known = ~np.isnan(block)
    counts = np.maximum(known.sum(axis=0), 1)
    centred = np.where(known, block - np.where(known, block, 0).sum(axis=0) / counts, 0)
    spreads = np.sqrt((centred**2).sum(axis=0) / counts)
    standardised: Floats = centred / np.where(spreads > 0, spreads, 1)
    return standardised


def _neighbours(values: Floats, probes: Ints) -> tuple[tuple[Ints, Ints], Floats]:
    """Each probe's nearest and twentieth neighbours, and the ratio of their distances."""
    lengths, own = (values**2).sum(axis=1), np.arange(len(probes))
    squares = (lengths - 2 * values[probes] @ values.T + lengths[probes, None]).round(8)
    squares[own, probes] = np.inf
    near, far = squares.argmin(axis=1), squares.argpartition(FAR_RANK, axis=1)[:, FAR_RANK]
    return (near, far), np.sqrt((squares[own, near] + 1e-8) / (squares[own, far] + 1e-8))
