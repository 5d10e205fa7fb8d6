"""Noticing start-stop rows whose status is the person's, and not the row's. It stays at the site.

Rows that follow an event are right if it recurs. More often, the person's final status has been
copied to each of their rows, which moves the event to the end of the first. Or it is on their last
row alone, which loses the time before that. Either biases hazard ratios.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgrove_client.tables.parsing.columns import Columns
from fedgrove_client.tables.rows import Rows
from fedgrove_client.tables.start_stop import SLIPS
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.life_table import CENSORED
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study

_WHAT_METHODS_DO = (
    "`cox` with `noise = false` uses every row, and counts each event as a new one. `cox` with "
    "noise and `joint` take the first event, and leave out the rows after it."
)


def later_row_warnings(place: str, study: Study, sites: Sequence[Rows]) -> Iterator[str]:
    """Warn of each outcome with `entry` in which some rows begin after their person's event."""
    if study.columns.group is None:
        return
    for name, outcome in study.outcomes.items():
        if not isinstance(outcome, SurvivalOutcome) or outcome.entry is None:
            continue
        later = 0
        flagged_again = 0
        for rows in sites:
            spells = outcome.spells(rows.outcomes[:, study.column_positions(name)])
            statuses = _later_statuses(spells, rows)
            later += len(statuses)
            flagged_again += int(np.count_nonzero(statuses != CENSORED))
        if not later:
            continue
        if flagged_again > (1 - SLIPS) * later:
            advice = (
                "It looks as if a person's final status is repeated on all their rows, which makes "
                "every method's hazard ratios and risks wrong. Unless the event did recur, record "
                "it only on the row in which it happened."
            )
        else:
            advice = "That is right if the event can recur. If it cannot, correct those rows."
        yield (
            f"{place}: in {name}, {later:,} rows follow an event of the same "
            f"{study.columns.group!r}, and {flagged_again:,} of them record an event again. "
            f"{advice} {_WHAT_METHODS_DO}"
        )


def refuse_blank_earlier_statuses(
    columns: Columns, outcome: SurvivalOutcome, cells: Floats, people: NDArray[Any]
) -> None:
    """Refuse a table in which many rows have both times and no status, though a later row has."""
    spells = outcome.spells(cells)
    last_entry = np.full(people.max(initial=-1) + 1, -np.inf)
    np.maximum.at(last_entry, people[spells.known], spells.entry[spells.known])
    time = cells[:, 0]
    entry = cells[:, -1]
    earlier = ~spells.known & (entry < time) & (time <= last_entry[people])
    if earlier.sum() > SLIPS * len(cells):
        columns.problem(
            f"{earlier.sum():,} rows have no {outcome.event}, though a later row of the same "
            "person has. To leave them out would lose only time without the event, and bias every "
            "result. Give them the code for censored."
        )


def _later_statuses(spells: Spells, rows: Rows) -> Ints:
    """Give the status of each row that a fit to first events leaves out."""
    ever_ended = np.isin(rows.split_keys, rows.split_keys[spells.status != CENSORED])
    chosen = ever_ended & spells.known
    spells = Spells(spells.entry[chosen], spells.time[chosen], spells.status[chosen])
    people = np.unique(rows.split_keys[chosen], return_inverse=True)[1]
    statuses: Ints = spells.status[spells.weights(people) == 0]
    return statuses
