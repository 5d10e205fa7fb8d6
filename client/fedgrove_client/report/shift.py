"""Telling a site where its values are far from those of the other sites. It stays at the site."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.optimize import isotonic_regression

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.description import Description
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.precision import least_count
from fedgrove_shared.stages.describe.denoising import denoised_counts, denoised_histogram
from fedgrove_shared.stages.describe.messages import GRID_POINTS
from fedgrove_shared.stages.describe.site import histograms_of, nearest
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Feature, Number

MIN_VALUES_HERE = 10
MIN_VALUES_ELSEWHERE = 30
FAR_IN_RANK = 0.92
"""The chance that a value from here is the higher (or the lower) of it and one from elsewhere."""
FAR_IN_SHARES = 0.6
"""The share of the site's records that would have to change level to match the others."""
NEAR_IN_SHARES = 0.35
"""The same share, below which neither of those can hold. It leaves a little room for noise."""


def distribution_notes(
    study: Study, description: Description, data: SiteData, *, took_part: bool = True
) -> list[str]:
    """A sentence or two on each feature that looks as if it had another unit or other codes.

    A site that took part is first taken out of the federation's counts, so that a large site
    cannot hide its own mistake.
    """
    rows, (grids, starts, typical) = data.everyone, _side_by_side(description)
    scale = data.rows / max(len(rows), 1)
    people = scale * rows.weights.sum()
    counts = np.ravel(histograms_of(rows, rows.values.T, grids).exact())
    others = description.rows - people * took_part
    # Most features are too like everyone's for any share of the others to be far from them.
    apart = np.add.reduceat(np.abs(_shares(counts, starts) - typical), starts[:-1]) / 2
    notes: list[str] = []
    for place in np.flatnonzero(apart > NEAR_IN_SHARES * others / max(description.rows, 1)):
        name, everyone = study.feature_names[place], description.features[place]
        feature, here = study.features[name], counts[starts[place] : starts[place + 1]]
        elsewhere, variance = np.array(everyone.counts), everyone.variance
        if took_part:
            variance += scale * (scale - 1) * here.max()  # if the rows are a sample
            rest = np.array(everyone.as_opened or (*elsewhere, everyone.blanks)) - scale * here
            if isinstance(feature, Number) and not everyone.variance:
                rest[:-1] = _without_rounding(rest[:-1])
            elsewhere = _denoised(rest, variance, others, here, isinstance(feature, Number))
        if min(elsewhere.sum(), others) >= least_count(variance):
            column = rows.values[:, place]
            notes += _notes(name, feature, column, grids[place], here[:-1], elsewhere)
    return notes


def _side_by_side(description: Description) -> tuple[list[Floats], Ints, Floats]:
    """Each feature's points, where its cells start among those of `histograms_of`, and shares."""
    grids = [np.array(own.points) for own in description.features]
    starts = np.cumsum([0, *(len(grid) + 1 for grid in grids)])
    counts = np.concatenate([(*own.counts, own.blanks) for own in description.features])
    return grids, starts, _shares(counts, starts)


def _shares(counts: Floats, starts: Ints) -> Floats:
    """Among those who have a value."""
    known = counts.copy()
    known[starts[1:] - 1] = 0
    shares: Floats = known / (np.add.reduceat(known, starts[:-1]) + 1e-9).repeat(np.diff(starts))
    return shares


def _without_rounding(rest: Floats) -> Floats:
    """A coarsened histogram has moved people into nearby bands, which leaves rises and dips where
    only this site has values. They cancel in the running total, which is made to rise."""
    running = isotonic_regression(rest.cumsum()).x.clip(0)
    return np.diff(running, prepend=0)


def _denoised(rest: Floats, variance: float, total: float, here: Floats, is_number: bool) -> Floats:
    """The other sites' counts, less the blanks with which `rest` and `here` end.

    Subtracting comes before denoising, which would smooth this site's values into theirs.
    """
    denoise = denoised_histogram if is_number else denoised_counts
    found, shares = denoise(rest, variance, total)[:-1], here[:-1] / max(here.sum(), 1)
    # Denoising keeps one bell, and so can lose a minority whose values are like those here. If
    # there clearly is one, it is put back, and this site is given the benefit of the doubt.
    alike, size = shares @ rest[:-1], shares @ shares
    if 0 < Z * (doubt := (variance * size) ** 0.5) < alike:
        lost = max(alike + doubt - shares @ found, 0) / size
        found = found * max(total - lost, 0) / max(found.sum(), 1) + shares * lost
    return found


def notes_across_sites(study: Study, sites: Mapping[str, Rows]) -> list[str]:
    """The same before any run, where all sites' rows are on one machine."""
    notes = []
    for position, name in enumerate(study.feature_names if len(sites) > 1 else ()):
        feature, columns = study.features[name], [r.values[:, position] for r in sites.values()]
        everyone = np.concatenate(columns)
        known = everyone[~np.isnan(everyone)]
        if not isinstance(feature, Number):
            points = np.arange(len(feature.levels), dtype=float)
        elif len(known):
            points = np.unique(
                np.sort(known)[np.linspace(0, len(known) - 1, GRID_POINTS, dtype=int)]
            )
        else:
            continue
        counts = np.zeros((len(sites), len(points) + 1))
        homes = np.arange(len(sites)).repeat([len(column) for column in columns])
        np.add.at(counts, (homes, nearest(everyone, points)), 1)
        total = counts[:, :-1].sum(axis=0)
        for site, column, here in zip(sites, columns, counts[:, :-1], strict=True):
            own = _notes(name, feature, column, points, here, total - here)
            notes += [f"site {site!r}, {note}" for note in own]
    return notes


def _notes(
    name: str, feature: Feature, column: Floats, points: Floats, here: Floats, elsewhere: Floats
) -> Iterator[str]:
    """`here` and `elsewhere` count the values nearest to each of the points."""
    if here.sum() < MIN_VALUES_HERE or elsewhere.sum() < MIN_VALUES_ELSEWHERE:
        return
    shares, expected = here / here.sum(), elsewhere / elsewhere.sum()
    advice = "at the other sites. Unless the people really differ this much, check its"
    if isinstance(feature, Number):
        higher = shares @ (np.cumsum(expected) - expected / 2)
        if max(higher, 1 - higher) >= FAR_IN_RANK:
            ours, theirs = np.nanmedian(column), points[np.argmax(np.cumsum(expected) >= 0.5)]
            yield f"{name}: the median is {ours:g} here, and about {theirs:.4g} {advice} unit."
    elif _mismatch(shares, expected, here.sum()) >= FAR_IN_SHARES:
        level = int(np.argmax(shares - expected))
        yield (
            f"{name}: {shares[level]:.0%} are {feature.levels[level]!r} here, "
            f"and about {expected[level]:.0%} {advice} codes."
        )


def _mismatch(shares: Floats, expected: Floats, count: float) -> float:
    """Total variation, less what sampling alone would give: much, if levels outnumber rows."""
    by_chance = np.minimum(np.sqrt(expected * (1 - expected) / count) / 2, expected).sum()
    return float(np.abs(shares - expected).sum() / 2 - by_chance)
