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
"""This stands for the theorem's "≈ 1"."""
USUAL_DIFFERENCE = 0.05
"""A subgroup's prevalence usually differs from everyone's by about this much."""

REASONS = (
    ("shared", f"fewer than {MIN_COUNT} labels here"),
    ("local", f"prevalence is at least {PREVALENCE_GAP} above that of all sites"),
    ("shared", "δ is not known both here and for all sites"),
    ("local", "δ is below that of all sites"),
    ("shared", "δ is no lower than that of all sites"),
)
IS_LOCAL = np.array([served_by == "local" for served_by, _ in REASONS])


def verdicts(here: CellProfile, everywhere: CellProfile) -> Ints:
    """Return the position of the first of `REASONS` that holds, as tasks × cells."""
    conditions = [
        here.labelled < MIN_COUNT,
        here.prevalence(1) - everywhere.prevalence(MIN_COUNT) >= PREVALENCE_GAP,
        ~(np.minimum(here.delta, everywhere.delta) >= 0),
        here.delta < everywhere.delta - 1e-6,
    ]
    return np.select(conditions, range(len(conditions)), len(conditions))


def borrowed_labels(everywhere: CellProfile) -> Floats:
    """Return k, as tasks × cells: the task's prevalence counts as k labels in each cell's.

    A cell with no labels on record has the task's own, whatever any one person's label is.
    """
    noise = (everywhere.noise / USUAL_DIFFERENCE) ** 2
    borrowed = MIN_COUNT + noise / everywhere.labelled.clip(1)
    return np.where(everywhere.labelled > 0, borrowed, MAX_ROWS)


def expected_prevalence(everywhere: CellProfile, overall: Floats) -> Floats:
    """Return (positives + k·overall) ÷ (labelled + k), with k from `borrowed_labels`."""
    borrowed = borrowed_labels(everywhere)
    return (everywhere.positives + borrowed * overall[:, None]) / (everywhere.labelled + borrowed)


def subgroup_table(profiles: SubgroupProfiles | None, data: SiteData) -> Table:
    """Return a row for each yes-or-no task and each subgroup here, if there are attributes."""
    if profiles is None or not profiles.cells.attributes:
        return []
    here = profiles.at_site(data.labelled)
    everywhere = profiles.everywhere
    rows = np.bincount(profiles.cells.of(data.everyone.values), minlength=profiles.cells.count)
    reasons = verdicts(here, everywhere)
    figures = {
        "delta_here": here.delta,
        "delta_all_sites": everywhere.delta,
        "prevalence_here": here.prevalence(1),
        "prevalence_all_sites": _shown_prevalence(everywhere),
    }
    order = _labelling_order(rows, here, everywhere, reasons)
    names = profiles.cells.names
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
        if task.likelihood == BERNOULLI
        for cell in np.flatnonzero(rows)
    ]


def _shown_prevalence(everywhere: CellProfile) -> Floats:
    """Return the prevalence, or NaN where exact sums hold only a stand-in for a small class."""
    prevalence = everywhere.prevalence(MIN_COUNT)
    if not everywhere.noise:
        negatives = everywhere.labelled - everywhere.positives
        prevalence[is_small(negatives) | is_small(everywhere.positives)] = np.nan
    return prevalence


def _labelling_order(rows: Ints, here: CellProfile, everywhere: CellProfile, reasons: Ints) -> Ints:
    """Rank the subgroups by how much one more label cuts the squared error of their prevalence.

    For N people of whom n are labelled, the summed error falls by N·p(1 − p) ÷ (n·(n + 1)).
    The other sites count as `MIN_COUNT` labels for a subgroup that they serve. A subgroup with
    nobody left to label gets 0.
    """
    positives = (here.positives + everywhere.positives).sum(axis=1)
    labelled = (here.labelled + everywhere.labelled).sum(axis=1)
    shared = expected_prevalence(everywhere, (positives + 0.5) / (labelled + 1))
    risk = (here.positives + MIN_COUNT * shared) / (here.labelled + MIN_COUNT)
    labels = here.labelled + np.where(IS_LOCAL[reasons], 0, MIN_COUNT)
    gain = np.where(rows > here.labelled, rows * risk * (1 - risk) / (labels * (labels + 1)), 0)
    ranks = np.argsort(np.argsort(-gain, axis=1, kind="stable"), axis=1) + 1
    return np.where(gain > 0, ranks, 0)


def _figure(value: float) -> float | None:
    return round(float(value), 4) if value >= 0 else None
