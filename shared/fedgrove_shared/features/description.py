"""What the opening rounds tell the coordinator about the federation's people."""

import sys
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pydantic import Field

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.shrinkage import CLEAR, ROUNDING
from fedgrove_shared.features.encoder import Subgroup
from fedgrove_shared.limits import MIN_COUNT as MIN_COUNT
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number


def declared_subgroups(study: Study) -> tuple[Subgroup, ...]:
    subgroups = []
    for name, attribute in sorted(study.population.items()):
        feature = study.features[attribute.column]
        if isinstance(feature, Number):
            cuts = attribute.cuts
            edges = [-sys.float_info.max, *cuts, sys.float_info.max]
            between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
            names = [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]
        else:
            edges = list(range(len(feature.levels) + 1))
            names = list(feature.levels)
        variable = study.feature_names.index(attribute.column)
        subgroups += [
            Subgroup(attribute=name, name=label, variable=variable, low=low, high=high)
            for label, (low, high) in zip(names, pairwise(edges), strict=True)
        ]
    return tuple(subgroups)


class Distribution(Schema):
    """Noisy counts of one feature at each of its levels, or nearest to each of some numbers."""

    points: tuple[float, ...]
    counts: tuple[float, ...]
    blanks: float
    as_opened: tuple[float, ...] = added_key(())
    """With noise, these are the counts and then the blanks before denoising. A site subtracts its
    own."""
    variance: float = added_key(0.0)
    """This is the variance of the noise in each of those."""

    @property
    def shares(self) -> Floats:
        """Return each point's share of the rows that have a value."""
        counts = np.array(self.counts) + 1e-9
        shares: Floats = counts / counts.sum()
        return shares

    @property
    def mean(self) -> float:
        return float(self.shares @ self.points)

    @property
    def deviation(self) -> float:
        return float(np.sqrt(self.shares @ (np.array(self.points) - self.mean) ** 2))

    @property
    def kurtosis(self) -> float:
        """Return the fourth central moment over the square of the second. A constant has 1."""
        squares = (np.array(self.points) - self.mean) ** 2 + ROUNDING
        return float(self.shares @ squares**2 / (self.shares @ squares) ** 2)

    def count_in(self, subgroup: Subgroup) -> float:
        points = np.array(self.points)
        inside = (points >= subgroup.low) & (points < subgroup.high)
        return float(inside @ np.array(self.counts))

    def quantiles(self, levels: Floats | list[float]) -> Floats:
        places = np.searchsorted(np.cumsum(self.shares), levels)
        return np.array(self.points)[np.minimum(places, len(self.points) - 1)]

    def extremes(self, people_beyond: float) -> Floats:
        """Return the least and greatest values, once so many people are left out at each end."""
        share = min((people_beyond + 1e-3) / max(sum(self.counts), 1), 0.5)
        return self.quantiles([share, 1 - share])

    @property
    def is_constant(self) -> bool:
        """Say whether those who lack the commonest value are too few to tell from noise."""
        return sum(self.counts) - max(self.counts) <= self.hidden

    @property
    def hidden(self) -> float:
        """Return how many people the noise could hide."""
        return float(CLEAR * np.sqrt(self.variance))

    @property
    def varying(self) -> "Distribution":
        """Return the same distribution, with its commonest value made only as common as the next.

        A dose that is nearly always zero then has the quantiles of the doses that were given.
        """
        if self.is_constant:
            return self
        runner_up = sorted(self.counts)[-2]
        return self.model_copy(update={"counts": tuple(np.minimum(self.counts, runner_up))})


class TaskMoments(NamedTuple):
    """This is what is known of the labels before any fit. Each array has a value for each task.

    A label y is the mean of m trials or units of exposure, as in `estimation.likelihoods`.
    """

    known: Floats
    """So many people have a label."""
    means: Floats
    """This is ȳ = Σ m·y ÷ Σ m: a prevalence, a mean or a rate."""
    sizes: Floats
    """This is the mean of m over the people who are `known`."""
    variances: Floats
    """This is the variance of one person's residual, m·(y − ȳ). Where m varies it is
    that of m·y, which is somewhat more."""
    kurtoses: Floats
    """This is the kurtosis of m·y. For a yes or no with the mean p, it is 1 ÷ (p(1 − p)) − 3."""
    dispersion: Floats
    """This is the likelihood's φ, taken about ȳ."""
    units: Floats
    """These are the `Likelihood.unit`s of the linear predictor."""


class Description(Schema):
    """Noisy counts over all sites. None is negative. With a `group`, they count people.

    With exact sums they are coarsened instead, by `disclosure.description`.
    """

    rows: float
    """This counts everyone. With a `group` it counts people, and not their rows."""
    labelled: float
    """This counts those of them who have any outcome."""
    environment_rows: tuple[tuple[float, float], ...]
    """All rows and labelled rows, in the order of `Plan.environments`."""
    features: tuple[Distribution, ...]
    """These are in the order of `Study.feature_names`."""
    classes: tuple[tuple[float, float], ...]
    """These are the sums of m·(1 − y) and of m·y in each task: its negatives and positives."""
    subgroups: tuple[tuple[float, float], ...]
    """All rows and labelled rows, in the order of `declared_subgroups`."""

    numbers: dict[int, Distribution] = Field(default_factory=dict)
    """Each task with a `span` has a histogram of m·y ÷ span, under its position."""
    noise: float = 0.0
    """The standard deviation of the noise in one count of `features`."""
    class_noise: float = 0.0
    """This is the standard deviation of the noise in one count of `classes`."""
    people_noise: float = Field(default=0.0, exclude=True)
    """This is the standard deviation of the noise in `rows`. It is never written or sent."""
    flow: tuple[float, ...] = added_key(())
    """People who are left, and then those left out by each of `Study.cohort_rules`."""
    exposures: dict[int, float] = added_key({})
    """The mean exposure of each task that has one, by its position."""
    exact: "Description | None" = Field(default=None, exclude=True, repr=False)
    """The counts from which these were coarsened. They are never written or sent."""

    @property
    def min_count(self) -> float:
        """Below this, a level or subgroup is too small to tell from none: it is suppressed."""
        return max(MIN_COUNT, 1.5 * self.noise)

    @property
    def prevalence(self) -> Floats:
        """Return the share of positives in each yes-or-no task, with half a person in each class.

        Code that takes every type of outcome wants `moments` instead.
        """
        positives = np.array(self.classes)[:, 1]
        smoothed: Floats = (positives + 0.5) / (np.sum(self.classes, axis=1) + 1)
        return smoothed

    @property
    def known(self) -> Floats:
        """Return how many people have a label for each task."""
        counts: Floats = np.array(self.classes).sum(axis=1).clip(1)
        return counts

    @property
    def observed(self) -> Flags:
        """Say of each task whether enough people have a label to be told from none."""
        return self.known >= max(MIN_COUNT, CLEAR * self.class_noise)

    def moments(self, study: Study) -> TaskMoments:
        """Return each task's mean, variance and kurtosis before any model is fitted."""
        means = self.prevalence
        variances = means * (1 - means)
        kurtoses = 1 / variances - 3
        sizes = np.array([self.exposures.get(position, 1.0) for position in range(len(means))])
        for position, shares in self.numbers.items():
            span = study.tasks[position].span or 1
            # The added person is average. Midway along a wide range they would be an outlier.
            negatives, positives = self.classes[position]
            mean_share = (positives + shares.mean) / (negatives + positives + 1)
            means[position] = span * mean_share / sizes[position]
            variances[position] = span**2 * (shares.deviation**2 + ROUNDING)
            kurtoses[position] = shares.kurtosis
        likelihood = study.likelihood
        dispersion = likelihood.dispersion(variances / (sizes * likelihood.variance(means)))
        units = likelihood.unit(dispersion)
        return TaskMoments(self.known, means, sizes, variances, kurtoses, dispersion, units)

    def residual_bounds(self, study: Study, noise: float) -> Floats:
        """Return, for each task, where to clip a person's residual m·(y − μ) in a noisy sum.

        `noise` is the standard deviation of that sum's noise for a bound of 1. A yes or no needs
        no clipping. For any other label, raising the bound pays for as long as more people than
        that lie beyond it (Amin and others, 2019). The bound is twice as far out as the histogram
        puts them, because its own noise hides a thin tail, and no interval allows for what is cut.
        """
        bounds = np.ones(len(self.classes))
        for position, shares in self.numbers.items():
            span = study.tasks[position].span or 1
            seen = np.abs(shares.extremes(noise) - shares.mean).max()
            bounds[position] = span * np.clip(2 * max(seen, shares.deviation), 1e-6, 1)
        return bounds

    def unfitted(self, study: Study) -> tuple[str, ...]:
        """Return the tasks with too few people in a class to tell from none."""
        least = max(self.class_noise, 0.5)
        counted = enumerate(zip(study.tasks, self.classes, strict=True))
        return tuple(
            task.name
            for position, (task, classes) in counted
            if (sum(classes) if position in self.numbers else min(classes)) < least
            and not self._precedes_entry(study, position)
        )

    def _precedes_entry(self, study: Study, position: int) -> bool:
        """Say whether the task's interval ends before people enter, and so adds to no risk."""
        task = study.tasks[position]
        series = [
            place
            for place in study.task_positions(task.outcome)
            if study.tasks[place].series == task.series
        ]
        entered = [
            place for place in series if self.classes[place][0] > max(3 * self.class_noise, 0.5)
        ]
        return study.outcomes[task.outcome].has_entry and position < min(entered, default=0)
