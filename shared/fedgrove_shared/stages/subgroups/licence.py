"""Theorem 1 of the population-aware hierarchy's paper, and the table that explains it to a site.

A subgroup at a site is served by local parameters if its δ is below that of all sites, or if its
prevalence exceeds theirs by nearly 1. Otherwise it is licensed to use the population nodes.
"""

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.likelihoods import BERNOULLI
from fedgrove_shared.features.description import MIN_COUNT
from fedgrove_shared.limits import MAX_ROWS
from fedgrove_shared.small_counts import is_small
from fedgrove_shared.stages.method import Table
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.subgroups.profiles import CellProfile, SubgroupProfiles

SUBGROUPS_FILE = "subgroups.csv"
PREVALENCE_GAP = 0.8
"""The theorem's "≈ 1"."""
USUAL_DIFFERENCE = 0.05
"""Between a subgroup's prevalence and everyone's."""

REASONS = (
    ("shared", f"fewer than {MIN_COUNT} labels here"),
    ("local", f"prevalence is at least {PREVALENCE_GAP} above that of all sites"),
    ("shared", "δ is not known both here and for all sites"),
    ("local", "δ is below that of all sites"),
    ("shared", "δ is no lower than that of all sites"),
)
IS_LOCAL = np.array([served_by == "local" for served_by, _ in REASONS])


def verdicts(here: CellProfile, everywhere: CellProfile) -> Ints:
    """Tasks × cells: the first of `REASONS` that holds."""
    conditions = [
        here.labelled < MIN_COUNT,
        here.prevalence(1) - everywhere.prevalence(MIN_COUNT) >= PREVALENCE_GAP,
        ~(np.minimum(here.delta, everywhere.delta) >= 0),
        here.delta < everywhere.delta - 1e-6,
    ]
    return np.select(conditions, range(len(conditions)), len(conditions))


def borrowed_labels(everywhere: CellProfile) -> Floats:
    """Tasks × cells: how many labels' worth a cell's prevalence is drawn towards the task's own.

    A cell with no labels on record has the task's own, whatever any one person's label is.
    """
    noise = (everywhere.noise / USUAL_DIFFERENCE) ** 2
    borrowed = MIN_COUNT + noise / everywhere.labelled.clip(1)
    return np.where(everywhere.labelled > 0, borrowed, MAX_ROWS)


def expected_prevalence(everywhere: CellProfile, overall: Floats) -> Floats:
    borrowed = borrowed_labels(everywhere)
    return (everywhere.positives + borrowed * overall[:, None]) / (everywhere.labelled + borrowed)


def subgroup_table(profiles: SubgroupProfiles | None, data: SiteData) -> Table:
    """A row for each yes-or-no task and each subgroup here. Empty with no attributes."""
    if profiles is None or not profiles.cells.attributes:
        return []
    here, everywhere = profiles.at_site(data.labelled), profiles.everywhere
    rows = np.bincount(profiles.cells.of(data.everyone.values), minlength=profiles.cells.count)
    reasons = verdicts(here, everywhere)
    figures = {
        "delta_here": here.delta,
        "delta_all_sites": everywhere.delta,
        "prevalence_here": here.prevalence(1),
        "prevalence_all_sites": _shown_prevalence(everywhere),
    }
    order, names = _labelling_order(rows, here, everywhere, reasons), profiles.cells.names
    return [
        {
            "task": task.name,
            "subgroup": names[cell],
            "rows": int(rows[cell]),
            "labelled": int(here.labelled[position, cell]),
            "served_by": REASONS[reasons[position, cell]][0],
            "why": REASONS[reasons[position, cell]][1],
            **{name: _figure(values[position, cell]) for name, values in figures.items()},
            "label_next": int(order[position, cell]) or None,
        }
        for position, task in enumerate(data.study.tasks)
        if task.likelihood is BERNOULLI
        for cell in np.flatnonzero(rows)
    ]


def _shown_prevalence(everywhere: CellProfile) -> Floats:
    """With exact sums, a small class has only a stand-in."""
    prevalence = everywhere.prevalence(MIN_COUNT)
    if not everywhere.noise:
        negatives = everywhere.labelled - everywhere.positives
        prevalence[is_small(negatives) | is_small(everywhere.positives)] = np.nan
    return prevalence


def _labelling_order(rows: Ints, here: CellProfile, everywhere: CellProfile, reasons: Ints) -> Ints:
    """1 where one more label most cuts the squared error of prevalence, summed over people.

    The other sites count as `MIN_COUNT` labels for a subgroup that they serve. A subgroup with
    nobody left to label gets 0.
    """
    both = (here.positives + everywhere.positives, here.labelled + everywhere.labelled)
    shared = expected_prevalence(everywhere, (both[0].sum(1) + 0.5) / (both[1].sum(1) + 1))
    risk = (here.positives + MIN_COUNT * shared) / (here.labelled + MIN_COUNT)
    labels = here.labelled + MIN_COUNT * ~IS_LOCAL[reasons]
    gain = rows * risk * (1 - risk) / (labels * (labels + 1)) * (rows > here.labelled)
    ranks = np.argsort(np.argsort(-gain, axis=1, kind="stable"), axis=1) + 1
    return np.where(gain > 0, ranks, 0)


def _figure(value: float) -> float | None:
    return round(float(value), 4) if value >= 0 else None
