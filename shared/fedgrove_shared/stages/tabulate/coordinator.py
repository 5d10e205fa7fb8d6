"""Table 1 from exact sums, as the coordinator asks and reads them."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.measures.classification import Classification
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.measures.survival import Survival
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.small_counts import SLACK, to_tens
from fedgrove_shared.stages.describe.grids import split_histograms
from fedgrove_shared.stages.tabulate.exact import ExactTable
from fedgrove_shared.stages.tabulate.hiding import Split
from fedgrove_shared.stages.tabulate.messages import MAX_BANDS, Tabulate, Window, locating_grids
from fedgrove_shared.synopsis.grids import cell_edges
from fedgrove_shared.synopsis.table import (
    EVERYONE,
    OTHER_SITES,
    Table1,
    outcome_heading,
    outcome_strata,
    tabulated,
)
from fedgrove_shared.variables import Number

FEWEST_BANDS = 12
WORDS = 2**21
"""Bands are as fine as a reply of about so many sums allows."""

Sizes = dict[str, tuple[float, float | None]]
"""For each measure, by name, this has the people with the outcome known, and any events."""


def request_for(located: Total | None, plan: Plan, by: Sequence[str] | None = None) -> Tabulate:
    """Return the second round's sums, given where the first found each number.

    The table is split `by` these features with levels, or else by the outcomes.
    """
    study = plan.study
    grids = locating_grids(study)
    histograms = split_histograms(located, [*grids.values()]) if located else []
    counts = {name: histogram[:-1] for name, histogram in zip(grids, histograms, strict=True)}
    windows = {name: _window(grid, counts[name]) for name, grid in grids.items()}
    cuts: dict[str, tuple[float, ...]] = {}
    splitting = {name: study.features[name] for name in by} if by else study.outcomes
    for name, outcome in splitting.items():
        if name in study.synopsis.omit:
            continue
        if isinstance(outcome, Number):
            cuts[name] = (_middle_cut(grids[name], counts[name]),)
        else:
            cuts[name] = tuple(map(float, range(1, len(getattr(outcome, "levels", (0, 1))))))
    columns = 1 + plan.blocks("environment") + len(plan.sites) * study.report.by_site
    columns += sum(len(starts) + 1 for starts in cuts.values())
    bands = np.clip(WORDS // (2 * columns * max(len(windows), 1)), FEWEST_BANDS, MAX_BANDS)
    return Tabulate(windows=windows, bands=int(bands), cuts=cuts)


def _window(grid: Floats, counts: Floats) -> Window:
    occupied = np.flatnonzero(counts > SLACK)
    start, end = cell_edges(grid)[[occupied[0], occupied[-1] + 1] if len(occupied) else [0, -1]]
    return Window(start=start, end=end) if start < end else Window(start=grid[0], end=grid[-1])


def _middle_cut(grid: Floats, counts: Floats) -> float:
    """Return a round number near the median, or just over it if that is the least value."""
    if counts.sum() < MIN_COUNT:  # a column's heading would show their value
        return float(grid[0] / 2 + grid[-1] / 2)
    middle = np.searchsorted(counts.cumsum(), counts.sum() / 2)
    median = float(f"{grid[middle]:.3g}")
    return median if counts[:middle].sum() > SLACK else float(np.nextafter(median, np.inf))


def counted_table(
    totals: Totals, request: Tabulate, plan: Plan, people: float, absent: tuple[str, ...]
) -> tuple[Table1, Sizes]:
    """Each outcome gains a last column, never printed, of the rows in which it is not known."""
    study = plan.study
    sums = [totals["all"].value]
    places: dict[str, dict[str, int]] = {}
    splits = {}
    implied = []
    for heading, names, total in _groups(totals, request, plan):
        start = len(sums)
        places[heading] = {name: place for place, name in enumerate(names, start)}
        sums += list(total.value[: len(names)])
        if heading not in ("environment", "site"):
            implied.append(len(sums))
            sums.append(sums[0] - total.value.sum(axis=0))
        splits[heading] = Split(0, list(range(start, len(sums))))
    all_splits = [*splits.values(), *_sites_in_environments(places, plan)]
    is_implied = np.isin(range(len(sums)), implied)
    table = ExactTable(np.array(sums), all_splits, is_implied, request, study, people)

    groups = {
        heading: {
            name: table.columns[place]
            for name, place in columns.items()
            if heading != "site" or name not in absent
        }
        for heading, columns in places.items()
    }
    small = {
        (heading, name): table.small[place]
        for heading, columns in places.items()
        for name, place in columns.items()
    }
    small[EVERYONE] = table.small[0]
    measures = [measure for measure in study.measures if measure.outcome in request.cuts]
    if study.columns.group:  # the table counts rows, and these count people
        sizes = {measure.name: _rounded_size(totals, plan, measure) for measure in measures}
    else:
        sizes = {measure.name: _size_in(table, splits, measure) for measure in measures}
    return Table1("counted", "records", tabulated(study), table.columns[0], groups, small), sizes


def _sites_in_environments(places: dict[str, dict[str, int]], plan: Plan) -> Iterator[Split]:
    if "site" not in places:
        return
    for block, whole in enumerate(places.get("environment", {}).values()):
        inside = [site for site in plan.sites if plan.block_of(site, "environment") == block]
        yield Split(whole, [places["site"][site] for site in inside])


def _rounded_size(totals: Totals, plan: Plan, measure: Measure) -> tuple[float, float | None]:
    classes = totals["classes"].value.T.clip(0)
    known, events = measure.counts(classes[plan.study.task_positions(measure.outcome)])
    return float(to_tens(known)), events and float(to_tens(events))


def _size_in(
    table: ExactTable, splits: dict[str, Split], measure: Measure
) -> tuple[float, float | None]:
    """Return an entry of `Sizes`, from no more than the table shows."""
    if isinstance(measure, Survival):
        unseen, events, _ = table.headcounts(splits[outcome_heading(measure.outcome)])
        return unseen + events, events
    levels = table.levels(measure.outcome)
    reached = levels[measure.level :].sum() if isinstance(measure, Classification) else None
    return levels.sum(), reached


def _groups(
    totals: Totals, request: Tabulate, plan: Plan
) -> Iterator[tuple[str, list[str], Total]]:
    """Each heading, the names of its columns, and their sums."""
    study, others = plan.study, any(plan.environment_of(site) is None for site in plan.sites)
    named = {
        "environments": ("environment", [*plan.environments, *[OTHER_SITES] * others]),
        "sites": ("site", [*plan.sites]),
    }
    for name, cuts in request.cuts.items():
        if name in study.outcomes:
            named[f"by {name}"] = (outcome_heading(name), outcome_strata(study, name, cuts[0]))
        else:
            levels = getattr(study.features[name], "levels", ())
            named[f"by {name}"] = (name, [f"{name}={level}" for level in levels])
    for key, (heading, names) in named.items():
        if total := totals.get(key):
            yield heading, names, total
