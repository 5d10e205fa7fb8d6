"""The opening rounds: coarse counts, then finer ones if a number fills little of its range."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.disclosure.description import coarsened
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.features.description import (
    Description,
    Distribution,
    declared_subgroups,
)
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.describe.denoising import denoised_counts, denoised_histogram
from fedgrove_shared.stages.describe.exposures import mean_exposures
from fedgrove_shared.stages.describe.flow import flow_of
from fedgrove_shared.stages.describe.grids import split_histograms
from fedgrove_shared.stages.describe.messages import (
    GRID_POINTS,
    CountMarginals,
    Histograms,
    marginal_grids,
    number_tasks,
)
from fedgrove_shared.variables import Number

PART, FINER_PART = 0.08, 0.03
"""Of the budget."""
CROWDED_BANDS = (4, 2)
"""A number with nine tenths of its values in so few bands is counted again, and then once more."""
MAGNITUDES = 1e-6
"""The finest band about zero, or about a range's low end, as a share of the widest."""


NO_OUTCOMES = (
    "No record has an outcome, so there is nothing to learn from. Mend the outcome columns or "
    "[cohort] for a new run."
)


def run(federation: Federation) -> Description:
    description = describe(federation)
    if description.labelled < 0.5:  # a noisy count is never so low, and proves nothing
        raise UserError(NO_OUTCOMES)
    plan = federation.plan
    return description if plan.epsilon else coarsened(description, plan.study)


def describe(federation: Federation, part: float = PART, finer: float = FINER_PART) -> Description:
    study, totals = federation.plan.study, federation.ask(CountMarginals(), part)
    grids, features, classes = marginal_grids(study), len(study.features), totals["classes"]
    is_number = [isinstance(study.features[name], Number) for name in study.feature_names]
    is_number += [True] * (len(grids) - features)
    # Every histogram counts the people too, and a short one does so with little noise.
    counted, heads = split_histograms(totals["values"], grids[:features]), totals["people"]
    variances = np.array(
        [heads.variance, *(len(own) * totals["values"].variance for own in counted)]
    )
    sums = [heads.value[0], *(own.sum() for own in counted)]
    people = max(float(np.average(sums, weights=1 / (variances + ROUNDING))), 1)
    counts = denoised_counts(classes.value, classes.variance)
    labelled = min(max(float(heads.value[1]), np.median(counts.sum(axis=0))), people)

    def distributions(
        total: Total, asked: dict[int, Floats], size: float
    ) -> dict[int, Distribution]:
        found = {}
        for (place, grid), counts in zip(
            asked.items(), split_histograms(total, [*asked.values()]), strict=True
        ):
            denoise = denoised_histogram if is_number[place] else denoised_counts
            *kept, blanks = denoise(counts, total.variance, size)
            found[place] = Distribution(
                points=tuple(grid),
                counts=tuple(kept),
                blanks=blanks,
                as_opened=tuple(counts) if total.variance else (),
                variance=total.variance,
            )
        return found

    found = distributions(totals["values"], dict(enumerate(grids[:features])), people)
    if "numbers" in totals:
        asked = dict(enumerate(grids[features:], start=features))
        found |= distributions(totals["numbers"], asked, labelled)
    coarse = dict(found)
    crowded = {place: found[place] for place in found if is_number[place]}
    for bands in CROWDED_BANDS:
        grids_again = {place: _finer_grid(own, bands) for place, own in crowded.items()}
        if not (asked := {place: grid for place, grid in grids_again.items() if len(grid)}):
            break
        request = Histograms(grids={place: tuple(grid) for place, grid in asked.items()})
        crowded = distributions(federation.ask(request, finer)["values"], asked, people)
        found |= crowded

    for place, task in enumerate(number_tasks(study), features):
        found[place] = _unless_lost_in_noise(found[place], coarse[place])
        # On a generous range, a number's mean is clearer in its histogram than in its sum.
        known, own = max(counts[:, task].sum(), 1), found[place]
        trust = classes.variance / (classes.variance + (known * own.deviation / 10) ** 2 + ROUNDING)
        counts[:, task] += trust * (known * np.array([1 - own.mean, own.mean]) - counts[:, task])

    inside = [found[group.variable].count_in(group) for group in declared_subgroups(study)]
    environments = totals["environments"].value[:-1].clip(0) if "environments" in totals else ()
    return Description(
        rows=people,
        labelled=labelled,
        environment_rows=tuple(map(tuple, environments)),
        features=tuple(found[place] for place in range(features)),
        classes=tuple(map(tuple, counts.T)),
        subgroups=tuple((count, count * labelled / people) for count in inside),
        numbers={task: found[place] for place, task in enumerate(number_tasks(study), features)},
        noise=totals["values"].variance ** 0.5,
        class_noise=classes.variance**0.5,
        people_noise=float(np.sum(1 / variances) ** -0.5) if heads.variance else 0.0,
        flow=flow_of(totals),
        exposures=mean_exposures(totals, study, counts.sum(axis=0)),
    )


def _unless_lost_in_noise(fine: Distribution, coarse: Distribution) -> Distribution:
    """Return an outcome's fine histogram, unless noise hides all but its commonest value.

    It would then pass for a constant, and every later bound would clip the others away. So as many
    people as the noise could hide are put in the next coarse band.
    """
    if not fine.is_constant:
        return fine
    distances = np.abs(np.arange(len(coarse.counts)) - np.argmax(coarse.counts))
    counts = np.where(distances == 0, max(coarse.counts), 0.0)
    counts[distances == 1] = fine.hidden / np.count_nonzero(distances == 1)
    return coarse.model_copy(update={"counts": tuple(counts)})


def _finer_grid(distribution: Distribution, bands: int) -> Floats:
    """Return finer points where the values crowd, and the same ones wherever else people were seen.

    It is empty if the values are spread well enough, or if finer bands would show no more.
    """
    grid = np.array(distribution.points)
    first, last = np.searchsorted(grid, distribution.quantiles([0.05, 0.95]))
    if last - first >= bands or not sum(distribution.counts):
        return grid[:0]
    beyond = last - first + 0.5
    low, high = np.interp([first - beyond, last + beyond], np.arange(len(grid)), grid)
    if high - low < MAGNITUDES * np.ptp(grid) * 10:
        return grid[:0]
    if not (low == grid[0] or low <= 0 <= high) or distribution.shares.max() < 0.8:
        crowded = np.linspace(low, high, GRID_POINTS)
    else:
        # Values in the band that holds zero, or the lowest band, may be of any order of magnitude.
        origin = 0 if low <= 0 <= high else low
        sides = [side for side in (low - origin, high - origin) if side]
        sizes = np.geomspace(MAGNITUDES, 1, GRID_POINTS // len(sides))
        crowded = origin + np.r_[0, np.outer(sides, sizes).ravel()]
    # A variable that is nearly always zero says all that it has to say in its tail.
    least, greatest = distribution.extremes(distribution.variance**0.5)
    tails = grid[(least <= grid) & (grid < low) | (high < grid) & (grid <= greatest)]
    return np.unique(np.r_[crowded, tails])
