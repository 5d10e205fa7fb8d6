"""A study's features as yes-or-no indicators, which predictive values and δ are defined on."""

from collections.abc import Collection

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.features.encoder import Column, Encoder
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Binary, Number

BAND_STARTS = [0.25, 0.5, 0.75]


def design_indicators(
    study: Study, description: Description, left_out: Collection[int], *, absences: bool = False
) -> Encoder:
    """Return a column for each binary feature, level of a category, and band of a number.

    With `absences`, a binary feature also has a column for "no". Columns are centred, so an
    indicator is on where its column is positive. A blank or a rare level is 0 in every column,
    which is an average person's value.
    """
    columns: list[Column] = []
    for variable, name in enumerate(study.feature_names):
        feature = study.features[name]
        distribution = description.features[variable]
        if variable in left_out:
            continue
        if isinstance(feature, Number):
            knots, at_knots, counts, labels = _bands(distribution)
        else:
            knots = np.array(distribution.points)
            counts = np.array(distribution.counts)
            at_knots = np.arange(len(knots))
            labels = [f"= {level}" for level in feature.levels]
        common = np.flatnonzero(counts >= description.min_count)
        if len(common) < 2:
            continue
        for part in common[1:] if isinstance(feature, Binary) and not absences else common:
            share = counts[part] / counts[common].sum()
            heights = (np.where(at_knots == part, 1, 0) - share) * np.isin(at_knots, common)
            columns.append(
                Column(
                    name=f"{name} {labels[part]}",
                    variable=variable,
                    role="level",
                    knots=tuple(knots),
                    heights=tuple(heights),
                    blank=0.0,
                    spread=np.sqrt(share * (1 - share)),
                )
            )
    return Encoder(columns=tuple(columns))


def shares_on(indicators: Encoder) -> Floats:
    """Return how often each indicator is on over the federation."""
    return -np.array([min(column.heights) for column in indicators.columns])


def _bands(distribution: Distribution) -> tuple[Floats, Ints, Floats, list[str]]:
    """Return knots either side of each cut, each knot's band, and each band's count and name."""
    points = np.array(distribution.points)
    counts = np.array(distribution.counts)
    midpoints = (points[:-1] + points[1:]) / 2
    if not len(midpoints):
        return points, np.zeros(1, np.int64), counts, [""]
    below = np.cumsum(distribution.shares)[:-1]
    cuts = np.unique(midpoints[np.abs(below[:, None] - BAND_STARTS).argmin(axis=0)])
    knots = np.column_stack([cuts, cuts + 1e-6 * np.diff(points).min()]).ravel()
    labels = [*(f"up to {cut:g}" for cut in cuts), f"over {cuts[-1]:g}"]
    totals = np.bincount(np.searchsorted(cuts, points), counts).astype(float)
    return knots, (np.arange(len(knots)) + 1) // 2, totals, labels
