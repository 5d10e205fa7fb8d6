"""The two opening rounds: coarse counts, then finer ones where each number's values lie."""

import numpy as np

from fedgrove_shared.description import (
    Census,
    CensusCounts,
    Description,
    Distribution,
    Histograms,
    census_grids,
)
from fedgrove_shared.messages import Federation, releases
from fedgrove_shared.records import Floats
from fedgrove_shared.study import Number

FINE_POINTS = 48
NOISE_FLOOR = 3.0
"""In standard deviations of the noise. A band with fewer records may well have none."""


def describe(federation: Federation) -> Description:
    study = federation.plan.study
    noise = releases(CensusCounts)["values"].variance ** 0.5 * study.privacy.noise
    census = federation.ask(Census())
    grids = census_grids(study)
    counts = _by_feature(census.values, grids)

    fine = [np.zeros(0) for _ in grids]
    for variable, name in enumerate(study.feature_names):
        if isinstance(study.features[name], Number):
            whole = census.fractions[variable] <= NOISE_FLOOR * noise + 0.5
            fine[variable] = _finer(grids[variable], counts[variable], NOISE_FLOOR * noise, whole)
    if any(map(len, fine)):
        histograms = federation.ask(Histograms(grids=tuple(map(tuple, fine))))
        for variable, finer_counts in enumerate(_by_feature(histograms.values, fine)):
            if len(finer_counts):
                grids[variable], counts[variable] = fine[variable], finer_counts

    rows, labelled = census.rows.clip(0)
    return Description(
        rows=rows,
        labelled=labelled,
        environment_rows=census.environment_rows.clip(0).tolist(),
        features=tuple(
            Distribution(points=tuple(grid), counts=tuple(own.clip(0)), blanks=max(blanks, 0))
            for grid, own, blanks in zip(grids, counts, census.blanks, strict=True)
        ),
        classes=census.classes.clip(0).tolist(),
        subgroups=census.subgroups.clip(0).tolist(),
    )


def _by_feature(counts: Floats, grids: list[Floats]) -> list[Floats]:
    return np.split(counts, np.cumsum([len(grid) for grid in grids])[:-1])


def _finer(grid: Floats, counts: Floats, floor: float, whole: bool) -> Floats:
    """Points at the quantiles of the coarse counts, taking each band as evenly filled."""
    believed = np.where(counts > floor, counts, 0)
    if not believed.any():
        believed = np.maximum(counts, 0) + 1e-9
    levels = np.sin(np.linspace(0.02, np.pi / 2 - 0.02, FINE_POINTS)) ** 2 * believed.sum()
    below = np.cumsum(believed) - believed
    band = np.searchsorted(below + believed, levels)
    points = grid[band] + (grid[1] - grid[0]) * ((levels - below[band]) / believed[band] - 0.5)
    finer: Floats = np.unique((np.rint(points) if whole else points).clip(grid[0], grid[-1]))
    return finer
