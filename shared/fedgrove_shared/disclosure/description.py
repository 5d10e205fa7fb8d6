"""The opening rounds' exact counts, coarsened before any method sees them.

A method centres its columns and sets its priors from these counts, and a share that is written to
full precision gives back its numerator and its denominator. So the counts are rounded first, and
all that is made from them is safe with them. Every count is rounded, and not only the small ones,
since a site could take its own counts from an exact total.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description, Distribution, declared_subgroups
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.small_counts import SLACK, STAND_IN, is_small, parts_to_tens, to_tens
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

SOME = 0.5
"""It stands for a small count that must not be taken for none."""
MAX_RUNS = 100_000
"""One number's histogram has at most this many runs of neighbouring values."""
STAND_IN_BANDS = 65
"""A histogram that stands in for a few people's values has so many bands."""


def coarsened(exact: Description, study: Study) -> Description:
    """Return the description that a method fits with.

    A count is under `MIN_COUNT` only if it truly is.
    """
    features = []
    for name, distribution in zip(study.feature_names, exact.features, strict=True):
        feature = study.features[name]
        if isinstance(feature, Number):
            features.append(_histogram(distribution, feature.range))
        else:
            features.append(_levels(distribution))
    numbers = {task: _histogram(labels, (0, 1)) for task, labels in exact.numbers.items()}
    classes = np.array([_with_stand_ins(np.array(pair)) for pair in exact.classes])
    for task, labels in numbers.items():
        known = _rounded(np.sum(exact.classes[task]))
        classes[task] = known * np.array([1 - labels.mean, labels.mean])
    return Description(
        rows=_rounded(exact.rows).item(),
        labelled=_rounded(exact.labelled).item(),
        environment_rows=_pairs(_rounded(np.array(exact.environment_rows))),
        features=tuple(features),
        classes=_pairs(classes),
        subgroups=_pairs(_subgroups(exact, features, study)),
        numbers=numbers,
        flow=tuple(to_tens(np.array(exact.flow))),
        exposures=_exposures(exact),
        exact=exact,
    )


def for_delivery(description: Description) -> Description:
    """Return a coarsened description without its stand-ins, which could be taken for counts."""
    classes = np.array(description.classes)
    are_counts = ~np.isin(np.arange(len(classes)), list(description.numbers))
    classes[is_small(classes) & are_counts[:, None]] = SOME
    return description.model_copy(
        update={
            "rows": _marked(description.rows).item(),
            "labelled": _marked(description.labelled).item(),
            "environment_rows": _pairs(_marked(np.array(description.environment_rows))),
            "features": tuple(map(_marked_counts, description.features)),
            "classes": _pairs(classes),
            "subgroups": _pairs(_marked(np.array(description.subgroups))),
            "numbers": {task: _marked_counts(bands) for task, bands in description.numbers.items()},
            "exact": None,
        }
    )


def _levels(exact: Distribution) -> Distribution:
    """Rare levels share their total evenly, rounded down, as a model may give them one term."""
    counts = np.array(exact.counts)
    rounded = parts_to_tens(np.append(counts, exact.blanks))
    rare = is_small(counts)
    if rare.any():
        together = MIN_COUNT * (counts[rare].sum() // MIN_COUNT)
        rounded[:-1][rare] = together / rare.sum()
    return Distribution(points=exact.points, counts=tuple(rounded[:-1]), blanks=rounded[-1])


def _histogram(exact: Distribution, declared_range: tuple[float, float]) -> Distribution:
    """Microaggregate a histogram: each run of ten or so neighbouring values moves to its mean.

    The outermost nine at each end are first moved in to the tenth. So no band tells of a few people
    in a tail, and the quantiles barely move.
    """
    points = np.array(exact.points)
    counts = np.array(exact.counts)
    known, blanks = parts_to_tens(np.array([counts.sum(), exact.blanks]))
    if not known:  # even the bands were chosen to suit these few values
        points = np.linspace(*declared_range, STAND_IN_BANDS)
        even = np.full(len(points), STAND_IN / len(points) if counts.any() else 0)
        return Distribution(points=tuple(points), counts=tuple(even), blanks=blanks)
    if is_small(counts.sum() - counts.max()):
        return _nearly_constant(points[counts.argmax()], known, blanks, declared_range)

    # The mean of the outermost run would tell how many people lie beyond their neighbours.
    depth = min(MIN_COUNT - 1, counts.sum() / 2 - 1) + SLACK
    inner_ends = points[np.searchsorted(counts.cumsum(), [depth, counts.sum() - depth])]
    values = points.clip(*inner_ends)
    is_rare = is_small(counts)
    common = points[counts >= MIN_COUNT]
    if is_small(counts[is_rare].sum()) and len(common):
        # So would the means of the runs about a rare value that lies between common ones.
        values[is_rare] = common[np.abs(points[is_rare, None] - common).argmin(axis=1)]

    # `known` may have been rounded up, so one run fewer leaves ten in each. A spread takes two.
    runs = int(np.clip(known // MIN_COUNT - 1, 2, MAX_RUNS))
    ends = np.linspace(0, counts.sum(), runs + 1)
    sums = np.interp(ends, np.r_[0, counts.cumsum()], np.r_[0, (counts * values).cumsum()])
    means = np.diff(sums) / np.diff(ends)
    bands = np.searchsorted(points[:-1] / 2 + points[1:] / 2, means)
    rounded = np.bincount(bands, minlength=len(points)) * known / runs
    if bands[0] == bands[-1] and np.count_nonzero(counts) > 1:  # it must not pass for a constant
        neighbours = np.abs(np.arange(len(points)) - bands[0]) == 1
        rounded[neighbours] = SOME
    return Distribution(points=exact.points, counts=tuple(rounded), blanks=blanks)


def _nearly_constant(
    common_value: float, known: float, blanks: float, declared_range: tuple[float, float]
) -> Distribution:
    """Return the stand-in for a histogram in which all but a few people share one value.

    Its mean would give their number, and its bands their values. So `STAND_IN` people are spread
    evenly over fixed bands.
    """
    points = np.linspace(*declared_range, STAND_IN_BANDS)
    common_band = np.abs(points - common_value).argmin()
    points[common_band] = common_value
    counts = np.full(len(points), STAND_IN / len(points))
    counts[common_band] = known
    return Distribution(points=tuple(points), counts=tuple(counts), blanks=blanks)


def _exposures(exact: Description) -> dict[int, float]:
    """Return the mean exposures. Of a few people's, only the nearest power of ten is kept."""
    exposures = dict(exact.exposures)
    for task, mean in exact.exposures.items():
        if is_small(exact.known[task]):
            exposures[task] = 10.0 ** round(np.log10(mean))
    return exposures


def _subgroups(exact: Description, features: list[Distribution], study: Study) -> Floats:
    """Count from the coarsened features, since rounding one count in two ways can give it away."""
    people = [features[group.variable].count_in(group) for group in declared_subgroups(study)]
    labelled_share = _rounded(exact.labelled) / _rounded(exact.rows)
    sizes = to_tens(np.outer(np.array(people), np.array([1, labelled_share]))).clip(MIN_COUNT)
    true_sizes = np.reshape(exact.subgroups, (-1, 2))
    return np.where(true_sizes < MIN_COUNT, _rounded(true_sizes), sizes)


def _rounded(counts: Floats | float) -> Floats:
    return np.where(is_small(counts), STAND_IN, to_tens(counts))


def _with_stand_ins(parts: Floats) -> Floats:
    return np.where(is_small(parts), STAND_IN, parts_to_tens(parts))


def _marked(counts: Floats | float) -> Floats:
    return np.where(is_small(counts), np.minimum(counts, SOME), counts)


def _marked_counts(distribution: Distribution) -> Distribution:
    counts = tuple(_marked(np.array(distribution.counts)).tolist())
    return distribution.model_copy(update={"counts": counts})


def _pairs(counts: Floats) -> tuple[tuple[float, float], ...]:
    return tuple((first, second) for first, second in counts.reshape(-1, 2).tolist())
