"""What `check` says about rows that are valid, and yet would mislead a run."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedgrove_client.report.shift import notes_across_sites
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.repeats import SEARCHED_ROWS, repeat_notes
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

SAMPLE_ROWS = 20_000
FINEST_SHARE = 1 / 2000
NEAR_IN_SPANS = 3
"""A run's histogram is finer near zero and near the range's low end, so it finds values there."""


def advice(study: Study, sites: Mapping[str, Rows]) -> list[str]:
    """Return the notes, from a sample of a large table's rows, and for repeats, of its sites."""
    if not sites:
        return []
    random = np.random.default_rng(0)
    most = max(SAMPLE_ROWS // len(sites), 100)
    samples = {
        site: rows.take(random.choice(len(rows), most, replace=False)) if len(rows) > most else rows
        for site, rows in sites.items()
    }
    searched = list(sites)[
        :: 1 + sum(min(len(rows), SEARCHED_ROWS) for rows in sites.values()) // SAMPLE_ROWS
    ]
    repeats = {site: notes for site in searched if (notes := repeat_notes(study, sites[site]))}
    where = f"at {some([*map(quoted, repeats)], 3)}, " if len(sites) > 1 else ""
    return [
        *(where + note for note in next(iter(repeats.values()), [])),
        *_wide_ranges(study, samples),
        *notes_across_sites(study, samples),
    ]


def _wide_ranges(study: Study, sites: Mapping[str, Rows]) -> Iterator[str]:
    cells = np.vstack([np.hstack([rows.values, rows.outcomes]) for rows in sites.values()])
    for name, column in zip((*study.feature_names, *study.outcome_columns), cells.T, strict=True):
        variable = study.features.get(name) or study.outcomes.get(name)
        if isinstance(variable, Number) and not np.isnan(column).all():
            (low, high) = variable.range
            (start, end) = np.nanquantile(column, [0.05, 0.95])
            apart = min(start - low, max(start, -end)) > NEAR_IN_SPANS * (end - start)
            if apart and 0 < end - start < FINEST_SHARE * (high - low):
                yield (
                    f"{name}: the range {low:g} to {high:g} is too wide to resolve, since nine in "
                    f"ten values lie from {start:.6g} to {end:.6g}. Narrow it to what is plausible."
                )
