"""Telling a site where its values are far from those of the other sites. It stays at the site."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy

from fedgrove_client.report.outcome_notes import EventCounts, event_notes
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.amounts import with_unit
from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.follow_up import NO_ONE
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.precision import least_count
from fedgrove_shared.stages.describe.denoising import denoised_counts, denoised_histogram
from fedgrove_shared.stages.describe.messages import GRID_POINTS
from fedgrove_shared.stages.describe.site import nearest
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Declared, Number

MIN_VALUES_ELSEWHERE = 30
FAR_IN_RANK = 0.92
"""A number is far if its value here is the higher, or the lower, in this share of pairs."""
FAR_IN_SHARES = 0.6
"""Levels are far if this share of the site's records would have to change to match the others."""
NEAR_IN_SHARES = 0.35
"""Below this same share neither of those can hold. It leaves a little room for noise."""
ADVICE = "at the other sites. Unless the people really differ this much, check its"


class SiteAndOthers(NamedTuple):
    """One variable, as the values that are nearest to each of some points."""

    points: Floats
    here: Floats
    elsewhere: Floats
    noisy_elsewhere: Floats
    noise: float = 0.0
    """This is the variance in each of the noisy counts."""


def distribution_notes(
    study: Study, description: Description, data: SiteData, *, took_part: bool = True
) -> list[str]:
    """Return a note on each variable that looks as if it had another unit or other codes.

    A site that took part is first taken out of the federation's counts, so that a large site
    cannot hide its own mistake.
    """
    notes: list[str] = []
    rows = data.everyone
    sampled = Sampled(rows.weights, data.rows / max(len(rows), 1), took_part)
    for name, column, everyone in zip(
        study.feature_names, rows.values.T, description.features, strict=True
    ):
        feature = study.features[name]
        if counts := sampled.beside(column, everyone, description.rows, feature):
            notes += _far_notes(name, feature, column, counts)

    rows = data.labelled
    sampled = Sampled(rows.weights, data.labelled_rows / max(len(rows), 1), took_part)
    for position, shares in description.numbers.items():
        task = study.tasks[position]
        origin, unit = task.line
        points = origin + unit * (task.span or 1) * np.array(shares.points)
        column = rows.outcomes[:, study.column_positions(task.outcome)[0]]
        outcome = study.outcome_columns[task.outcome]
        as_opened = (*shares.as_opened[:-1], 0) if shares.as_opened else ()
        update = {"points": tuple(points), "blanks": 0, "as_opened": as_opened}
        everyone = shares.model_copy(update=update)
        known = ~np.isnan(column)
        of_known = sampled._replace(weights=rows.weights[known])
        if counts := of_known.beside(column[known], everyone, description.known[position], outcome):
            notes += _far_notes(task.outcome, outcome, column, counts, is_outcome=True)

    here = EventCounts.of(data).times(sampled.scale)
    elsewhere = EventCounts(np.array(description.classes), description.labelled)
    if took_part:
        elsewhere = EventCounts(elsewhere.classes - here.classes, elsewhere.people - here.people)
    return [*notes, *event_notes(study, here, elsewhere, description.class_noise**2)]


class Sampled(NamedTuple):
    """The rows at hand, which at a very large site stand for `scale` times as many."""

    weights: Floats
    scale: float
    took_part: bool

    def beside(
        self, column: Floats, everyone: Distribution, people: float, variable: Declared
    ) -> SiteAndOthers | None:
        """Return this site's counts beside the others', unless those are too few or too alike."""
        points = np.array(everyone.points)
        here = np.bincount(nearest(column, points), self.weights, len(points) + 1).astype(float)
        others = people - self.scale * here.sum() if self.took_part else people
        shares = here[:-1] / max(here[:-1].sum(), 1)
        # Most variables are too like everyone's for any share of the others to be far from them.
        apart = np.abs(shares - everyone.shares).sum() / 2
        if shares.max() < 1 and apart <= NEAR_IN_SHARES * others / max(people, 1):
            return None
        elsewhere = np.array(everyone.counts)
        noisy = np.array(everyone.as_opened or (*everyone.counts, everyone.blanks))
        variance = everyone.variance
        if self.took_part:
            variance += self.scale * (self.scale - 1) * here.max()  # if the rows are a sample
            noisy -= self.scale * here
            is_number = isinstance(variable, Number)
            if is_number and not everyone.variance:
                noisy[:-1] = _without_rounding(noisy[:-1])
            elsewhere = _denoised(noisy, variance, others, here, is_number)
        if min(elsewhere.sum(), others) < least_count(variance):
            return None
        return SiteAndOthers(points, here[:-1], elsewhere, noisy[:-1], variance)


def _without_rounding(rest: Floats) -> Floats:
    """A coarsened histogram has moved people into nearby bands, which leaves rises and dips where
    only this site has values. They cancel in the running total, which is made to rise."""
    running = scipy.optimize.isotonic_regression(rest.cumsum()).x.clip(0)
    return np.diff(running, prepend=0)


def _denoised(rest: Floats, variance: float, total: float, here: Floats, is_number: bool) -> Floats:
    """Return the other sites' counts, less the blanks with which `rest` and `here` end.

    Subtracting comes before denoising, which would smooth this site's values into theirs.
    """
    denoise = denoised_histogram if is_number else denoised_counts
    counts = denoise(rest, variance, total)[:-1]
    shares = here[:-1] / max(here.sum(), 1)
    # Denoising keeps one bell, and so can lose a minority whose values are like those here. If
    # there clearly is one, it is put back, and a small site is given the benefit of the doubt.
    alike = shares @ rest[:-1]
    squares = shares @ shares
    error = (variance * squares) ** 0.5
    if here.sum() < total and 0 < Z * error < alike:
        lost = max(alike + error - shares @ counts, 0) / squares
        counts = counts * max(total - lost, 0) / max(counts.sum(), 1) + shares * lost
    return counts


def notes_across_sites(study: Study, sites: Mapping[str, Rows]) -> list[str]:
    """Return the same notes before any run, where all sites' rows are on one machine.

    No site counts for more than the median one, so that a large site's mistake is not the norm.
    """
    if len(sites) < 2:
        return []
    notes: dict[str, list[str]] = {site: [] for site in sites}
    outcome_columns = list(study.outcome_columns)
    for name, variable in (*study.features.items(), *_amount_columns(study)):
        is_outcome = name in outcome_columns
        columns = [
            rows.outcomes[:, outcome_columns.index(name)]
            if is_outcome
            else rows.values[:, study.feature_names.index(name)]
            for rows in sites.values()
        ]
        if not len(points := _points(variable, np.concatenate(columns))):
            continue
        places = (nearest(column, points) for column in columns)
        counts = np.array([np.bincount(at, None, len(points) + 1)[:-1] for at in places], float)
        others = _of_the_others(counts, counts.sum(axis=1))
        for site, column, here, elsewhere in zip(sites, columns, counts, others, strict=True):
            histograms = SiteAndOthers(points, here, elsewhere, elsewhere)
            notes[site] += _far_notes(name, variable, column, histograms, is_outcome=is_outcome)

    events = [EventCounts.of(rows.for_methods(study, None)) for rows in sites.values()]
    people = np.array([here.people for here in events])
    classes = _of_the_others(np.array([here.classes for here in events]), people)
    for site, here, *elsewhere in zip(
        sites, events, classes, _of_the_others(people, people), strict=True
    ):
        notes[site] += event_notes(study, here, EventCounts(*elsewhere), 0)
    return [f"site {site!r}, {note}" for site, of_site in notes.items() for note in of_site]


def _amount_columns(study: Study) -> Iterator[tuple[str, Declared]]:
    """Yield the columns of each number and count, with any exposure."""
    for task in study.tasks:
        if task.span:
            yield from study.outcomes[task.outcome].columns(task.outcome).items()


def _points(variable: Declared, values: Floats) -> Floats:
    if not isinstance(variable, Number):
        return np.arange(len(variable.levels), dtype=float)
    known = values[~np.isnan(values)]
    if not len(known):
        return known
    return np.unique(np.quantile(known, np.linspace(0, 1, GRID_POINTS), method="lower"))


def _of_the_others(counts: Floats, sizes: Floats) -> Floats:
    """Return, for each site along the first axis, the sum of all the other sites' counts."""
    most = max(float(np.median(sizes)), MIN_VALUES_ELSEWHERE)
    weighted = (counts.T * most / sizes.clip(most)).T
    others: Floats = weighted.sum(axis=0) - weighted
    return others


def _far_notes(
    name: str,
    variable: Declared,
    column: Floats,
    counts: SiteAndOthers,
    *,
    is_outcome: bool = False,
) -> Iterator[str]:
    people = counts.here.sum()
    if people < MIN_COUNT or counts.elsewhere.sum() < MIN_VALUES_ELSEWHERE:
        return
    title = variable.label or name
    shares = counts.here / people
    expected = counts.elsewhere / counts.elsewhere.sum()
    if not isinstance(variable, Number):
        if _mismatch(shares, expected, people) >= FAR_IN_SHARES:
            level = int(np.argmax(shares - expected))
            yield (
                f"{title}: {shares[level]:.0%} are {variable.level_words[level]!r} here, "
                f"and about {expected[level]:.0%} {ADVICE} codes."
            )
        return
    median = np.nanmedian(column)
    higher = shares @ (np.cumsum(expected) - expected / 2)
    differing = 1 - shares @ expected
    if max(higher, 1 - higher) >= FAR_IN_RANK and not _has_peers(counts, is_higher=higher > 0.5):
        theirs = counts.points[np.argmax(np.cumsum(expected) >= 0.5)]
        here = with_unit(f"{median:g}", variable.unit)
        elsewhere = with_unit(f"{theirs:.4g}", variable.unit)
        yield f"{title}: the median is {here} here, and about {elsewhere} {ADVICE} unit."
    elif is_outcome and not np.nan_to_num(column).any() and people * differing >= MIN_COUNT:
        yield f"{title}: it is always 0 here, but not in about {differing:.0%} {ADVICE} records."


def _has_peers(counts: SiteAndOthers, *, is_higher: bool) -> bool:
    """Say whether some other sites' values are like those here, however many are not.

    Those then have twice as many in this site's far half as in its next quarter. A mere tail of
    the others has fewer there.
    """
    order = slice(None, None, -1 if is_higher else 1)
    here = counts.here[order] / counts.here.sum()
    before = here.cumsum() - here
    in_half, in_three_quarters = (
        ((share - before) / here.clip(NO_ONE)).clip(0, 1) * (here > 0) for share in (1 / 2, 3 / 4)
    )
    far = in_half @ counts.noisy_elsewhere[order]
    near = in_three_quarters @ counts.noisy_elsewhere[order] - far
    matched = in_half * here  # these weights show such values best through the noise
    is_clear = matched @ counts.noisy_elsewhere[order] > Z * np.sqrt(
        counts.noise * matched @ matched
    )
    return bool(is_clear and far >= max(MIN_COUNT, near))


def _mismatch(shares: Floats, expected: Floats, count: float) -> float:
    """Return the total variation, less what sampling alone would give, as with many levels."""
    by_chance = np.minimum(np.sqrt(expected * (1 - expected) / count) / 2, expected).sum()
    return float(np.abs(shares - expected).sum() / 2 - by_chance)
