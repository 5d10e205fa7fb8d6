"""A `describe` run, as the coordinator asks and reads it."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fedgrove_shared.arrays import Floats
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.measures.classification import Classification
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.measures.survival import Survival
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Federation, Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.small_counts import to_tens
from fedgrove_shared.stages.describe.denoising import denoised_counts
from fedgrove_shared.stages.describe.flow import flow_of
from fedgrove_shared.stages.describe.grids import split_histograms
from fedgrove_shared.stages.tabulate.column import Column, Line, column_of
from fedgrove_shared.stages.tabulate.exact import ExactTable
from fedgrove_shared.stages.tabulate.hiding import Split
from fedgrove_shared.stages.tabulate.messages import MAX_BANDS, LocateNumbers, Tabulate, Window
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

EVERYONE = ("", "all")
LOCATING_PART = 0.2
NOISY_BANDS, NOISY_OUTCOMES = 12, 3
"""With noise, each further band, or outcome to tabulate by, makes every figure rougher."""
EXACT_WORDS = 2**21
"""Exact bands are as fine as a reply of about so many sums allows."""
SURE = 2.5
"""In standard deviations of the noise: a tail that holds more people than this is real."""
TAIL_REACH = 4.0
"""In standard deviations of a normal number: how far its window reaches from the median."""


class Table1(NamedTuple):
    overall: Column
    groups: dict[str, dict[str, Column]]
    """Under a heading such as "site", each column by its name."""
    sizes: list[tuple[float, float | None]]
    """For each of `Study.measures`: the people with the outcome known, and any events."""
    flow: tuple[float, ...]
    small: Mapping[tuple[str, str], Collection[Line]]
    """With exact sums, by a column's heading and name: its hidden counts that are marked as small.
    Everyone's are under `EVERYONE`."""


def run(federation: Federation) -> Table1:
    plan, study, exact = federation.plan, federation.plan.study, not federation.plan.epsilon
    locate, windows, cuts = LocateNumbers(exact=exact), {}, {}
    medians: dict[str, float] = {}
    people = 0.0
    if grids := locate.grids(study):
        total = federation.ask(locate, LOCATING_PART)["values"]
        counted = split_histograms(total, [*grids.values()])
        people = counted[0].sum()
        for (name, grid), counts in zip(grids.items(), counted, strict=True):
            windows[name], medians[name] = window_of(grid, counts[:-1], total.variance)
            if exact and counts[:-1].sum() < MIN_COUNT:  # a column's heading would show their value
                medians[name] = grid[0] / 2 + grid[-1] / 2
    for name, outcome in [*study.outcomes.items()][: None if exact else NOISY_OUTCOMES]:
        levels = range(1, len(getattr(outcome, "levels", (0, 1))))
        cuts[name] = (medians[name],) if isinstance(outcome, Number) else tuple(map(float, levels))
    columns = 1 + plan.blocks("environment") + len(plan.sites) * study.report.by_site
    columns += sum(len(own) + 1 for own in cuts.values())
    bands = np.clip(EXACT_WORDS // (2 * columns * max(len(windows), 1)), NOISY_BANDS, MAX_BANDS)
    request = Tabulate(
        windows=windows, bands=int(bands) if exact else NOISY_BANDS, exact=exact, cuts=cuts
    )
    totals = federation.ask(request, 1)
    return _exact_table(totals, request, plan, people) if exact else _table(totals, request, plan)


def window_of(grid: Floats, counts: Floats, noise: float) -> tuple[Window, float]:
    """Also a round number near the median.

    The bands span the values that can be seen. The window reaches further, the more people the
    noise may hide beyond them.
    """
    edges = np.r_[grid[0], grid[:-1] / 2 + grid[1:] / 2, grid[-1]]
    unseen = SURE * np.sqrt(noise * np.arange(1, len(grid) + 1)) + 1e-6
    tails = np.array([counts, counts[::-1]]).cumsum(axis=1)
    # Noise far out may pass for people, but seldom goes on doing so.
    ahead, behind = ((tails < unseen) * np.arange(1, len(grid) + 1)).max(axis=1)
    first, last = ahead, len(grid) - behind
    if first >= last or edges[first] >= edges[last] or counts.sum() < SURE * unseen[-1]:
        whole = Window(low=grid[0], start=grid[0], end=grid[-1], high=grid[-1])
        return whole, whole.centre
    inside = counts[first:last].clip(0).cumsum()
    median = float(grid[first + np.searchsorted(inside, inside[-1] / 2)])
    hidden = unseen[[ahead, behind]] / counts.sum()
    stretch = np.maximum(TAIL_REACH / -ndtri(hidden), 2) if noise else 1
    ends = edges[[first, last]]
    low, high = (ends + (stretch - 1) * (ends - median)).clip(grid[0], grid[-1])
    return Window(low=low, start=ends[0], end=ends[1], high=high), float(f"{median:.3g}")


def _table(totals: Totals, request: Tabulate, plan: Plan) -> Table1:
    """With noise, which hides nothing."""
    study = plan.study
    groups = {
        heading: {
            name: column_of(sums, total.variance, request, study)
            for name, sums in zip(names, total.value, strict=False)
        }
        for heading, names, total in _groups(totals, request, plan)
    }
    overall = column_of(totals["all"].value, totals["all"].variance, request, study)
    return Table1(overall, groups, _sizes(totals, study), flow_of(totals), {})


def _exact_table(totals: Totals, request: Tabulate, plan: Plan, people: float) -> Table1:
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
        heading: {name: table.columns[place] for name, place in columns.items()}
        for heading, columns in places.items()
    }
    small = {
        (heading, name): table.small[place]
        for heading, columns in places.items()
        for name, place in columns.items()
    }
    if study.columns.group:  # the table counts rows, and these count people
        sizes = [
            (float(to_tens(known)), events and float(to_tens(events)))
            for known, events in _sizes(totals, study)
        ]
    else:
        sizes = [_size_in(table, splits, measure) for measure in study.measures]
    small[EVERYONE] = table.small[0]
    return Table1(table.columns[0], groups, sizes, flow_of(totals), small)


def _sites_in_environments(places: dict[str, dict[str, int]], plan: Plan) -> Iterator[Split]:
    if "site" not in places:
        return
    for block, whole in enumerate(places.get("environment", {}).values()):
        inside = [site for site in plan.sites if plan.block_of(site, "environment") == block]
        yield Split(whole, [places["site"][site] for site in inside])


def _sizes(totals: Totals, study: Study) -> list[tuple[float, float | None]]:
    classes = denoised_counts(totals["classes"].value, totals["classes"].variance).T
    return [
        measure.counts(classes[study.task_positions(measure.outcome)]) for measure in study.measures
    ]


def _size_in(
    table: ExactTable, splits: dict[str, Split], measure: Measure
) -> tuple[float, float | None]:
    """An entry of `Table1.sizes`, from no more than the table shows."""
    if isinstance(measure, Survival):
        unseen, events, _ = table.headcounts(splits[outcome_heading(measure.outcome)])
        return unseen + events, events
    levels = table.levels(measure.outcome)
    reached = levels[measure.level :].sum() if isinstance(measure, Classification) else None
    return levels.sum(), reached


def outcome_heading(name: str) -> str:
    return f"the outcome {name}"


def _groups(
    totals: Totals, request: Tabulate, plan: Plan
) -> Iterator[tuple[str, list[str], Total]]:
    """Each heading, the names of its columns, and their sums."""
    study, others = plan.study, any(plan.environment_of(site) is None for site in plan.sites)
    named = {
        "environments": ("environment", [*plan.environments, *["(other sites)"] * others]),
        "sites": ("site", [*plan.sites]),
    }
    for name, cuts in request.cuts.items():
        named[f"by {name}"] = (outcome_heading(name), _strata(name, cuts, study))
    for key, (heading, names) in named.items():
        if total := totals.get(key):
            yield heading, names, total


def _strata(name: str, cuts: tuple[float, ...], study: Study) -> list[str]:
    outcome = study.outcomes[name]
    if isinstance(outcome, Number):
        return [f"{name}<{cuts[0]:g}", f"{name}>={cuts[0]:g}"]
    if isinstance(outcome, SurvivalOutcome):
        return [f"{name} by {outcome.horizons[-1]:g}={seen}" for seen in ("not seen", "yes")]
    return [f"{name}={level}" for level in outcome.levels]
