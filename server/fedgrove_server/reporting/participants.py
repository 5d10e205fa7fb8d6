"""A training run's participants, from counts that were taken to scale the model.

Those counts carry noise and need not agree. Here they are made to, which costs no budget.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.cells import Cell, shown, to_within, withheld
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.reporting.withholding import fewer_than, rounded
from fedgrove_shared.stages.evaluate.coordinator import Evaluation
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Binary, Feature, Number

QUARTILES = np.array([0.25, 0.5, 0.75])


class Count(NamedTuple):
    unrounded: float
    rounded: int
    """Up or down to tens, so that it and its fellows add up to their total."""
    noise: float = 0
    is_counted: bool = True
    """Otherwise `unrounded` is only an upper limit, and is not shown."""

    @classmethod
    def of(cls, unrounded: float, noise: float = 0) -> "Count":
        return cls(unrounded, rounded(unrounded), noise)

    @property
    def is_clear(self) -> bool:
        return self.unrounded >= max(MIN_COUNT, Z * self.noise)

    def cell(self, among: "Count | None" = None) -> Cell:
        if not self.is_counted:
            return withheld("not counted")
        if not self.is_clear:
            limit = max(
                MIN_COUNT * math.ceil((self.unrounded + Z * self.noise) / MIN_COUNT), MIN_COUNT
            )
            return fewer_than(limit)
        return counted(self.rounded, among.rounded if among and among.is_counted else 0)


def counted(count: int, among: int) -> Cell:
    """A count, with its share of `among` unless that is 0."""
    if not among:
        return shown(f"{count:,}", count)
    percent = 100 * count / among
    aside = "(<1%)" if 0 < percent < 1 else f"({percent:.0f}%)"
    return shown(f"{count:,}", count, aside, percent=percent)


class Outcome(NamedTuple):
    known: Count
    missing: Count
    events: Count | None


def apportioned(whole: Count, parts: Sequence[float] | Floats, noise: float = 0) -> list[Count]:
    """The nearest counts that add up to the whole with none negative, by largest remainders."""
    falling = np.sort(parts)[::-1]
    excess = ((falling.cumsum() - whole.unrounded) / np.arange(1, len(parts) + 1)).max()
    counts = (np.asarray(parts) - excess).clip(0).round(6)
    tens, remainders = np.divmod(counts, MIN_COUNT)
    spare = max(whole.rounded // MIN_COUNT - int(tens.sum()), 0)
    tens[np.argsort(-remainders, kind="stable")[:spare]] += 1
    return [
        Count(count, MIN_COUNT * int(ten), noise) for count, ten in zip(counts, tens, strict=True)
    ]


class Participants:
    def __init__(self, study: Study, description: Description, evaluation: Evaluation) -> None:
        self.study = study
        self._evaluation = evaluation
        self._coarsened = description if description.exact else None
        self.description = description = description.exact or description
        self.everyone = Count.of(description.rows)
        self.outcomes = dict(self._outcomes())
        """These are by measure."""
        known = max(outcome.known for outcome in self.outcomes.values())
        labelled = self._with_and_without(self.everyone, description.labelled, 0)[0]
        self.labelled = known if len(study.outcomes) == 1 else labelled

    def rows(self) -> Iterator[Row]:
        """Each characteristic, its level, its value, how far out that may be, and its blanks."""
        study = self.study
        description = self.description
        yield Row(["Everyone", "", self.everyone.cell(), None, None], total=True)
        for measure in study.measures:
            (known, missing, events) = self.outcomes[measure.name]
            noise = description.class_noise
            value: tuple[str, Cell, Cell | None]
            if events:
                value = (
                    "yes" if measure.score_key == "auc" else "seen",
                    events.cell(known),
                    _within(Z * noise),
                )
            else:
                task = study.task_positions(measure.outcome)[0]
                origin, unit = study.tasks[task].line
                unit *= study.tasks[task].span or 1
                value = _quartiles(description.numbers[task], known, noise, origin, unit)
            yield Row([measure.title, *value, missing.cell(self.everyone)], "Outcomes")
        for name, feature in study.features.items():
            position = study.feature_names.index(name)
            yield from self._predictor(feature.label or name, feature, position)

    def settings(self, plan: Plan) -> Iterator[Row]:
        """Yield each environment's name, sites, records, and records with an outcome."""
        sites = dict(plan.environments)
        sizes = np.reshape(self.description.environment_rows, (-1, 2))
        if others := tuple(site for site in plan.sites if plan.environment_of(site) is None):
            sites["(no environment)"] = others
            sizes = np.vstack(
                [sizes, (self.everyone.unrounded, self.labelled.unrounded) - sizes.sum(axis=0)]
            )
        counts = map(apportioned, (self.everyone, self.labelled), sizes.T)
        for (name, members), *of_sites in zip(sites.items(), *counts, strict=True):
            yield Row([name, ", ".join(members), *(count.cell() for count in of_sites)])
        everywhere = f"{len(plan.sites)} sites"
        yield Row(["All", everywhere, self.everyone.cell(), self.labelled.cell()], total=True)

    def _outcomes(self) -> Iterator[tuple[str, Outcome]]:
        classes = np.array(self.description.classes)
        noise = self.description.class_noise
        for name in self.study.outcomes:
            tasks = [task for task in self._evaluation.tasks if task.measure.outcome == name]
            of_outcome = classes[self.study.task_positions(name)]
            counts = [task.measure.counts(of_outcome) for task in tasks]
            is_counted = True
            if tasks[0].measure.horizons:  # its classes count time at risk, and not people
                followed, is_counted = self._followed(tasks[0])
                counts = [(followed, events) for _, events in counts]
            # An ordinal outcome's levels count the same people, and fewer reach each next one.
            size = min(float(np.mean([known for known, _ in counts])), self.description.labelled)
            known, missing = (
                count._replace(is_counted=is_counted)
                for count in self._with_and_without(self.everyone, size, noise)
            )
            most = 1.0
            for task, (people, events) in zip(tasks, counts, strict=True):
                reached = None
                if events is not None:
                    most = min(most, events / max(people, 1e-9))
                    reached = self._with_and_without(known, most * known.unrounded, noise)[0]
                yield task.measure.name, Outcome(known, missing, reached)

    def _followed(self, task: Performance) -> tuple[float, bool]:
        """Return the people with a time to an event, however short, and whether that is a count.

        The evaluation counts them. If there is no other outcome, so did the opening round, and
        with far less noise.
        """
        is_only = len(self.study.outcomes) == 1
        if self._evaluation.withheld or (is_only and self.description.class_noise):
            return self.description.labelled, is_only
        return task.records, True

    def _predictor(self, title: str, feature: Feature, position: int) -> Iterator[Row]:
        noise = self.description.noise
        distribution = self.description.features[position]
        if self._coarsened:
            # As in the model's file, since two ways of rounding can together give a count away.
            coarse = self._coarsened.features[position]
            blanks = Count.of(coarse.blanks)
            known = Count(sum(distribution.counts), self.everyone.rounded - blanks.rounded)
            counts = [*map(Count.of, coarse.counts)]
        else:
            blanks, known = self._with_and_without(self.everyone, distribution.blanks, noise)
            counts = apportioned(known, distribution.counts, noise)
        missing = blanks.cell(self.everyone)
        if isinstance(feature, Number):
            yield Row([title, *_quartiles(distribution, known, noise), missing], "Predictors")
            return
        levels = [*zip(feature.levels, counts, strict=True)]
        shown_levels = levels[1:] if isinstance(feature, Binary) else levels
        for place, (level, count) in enumerate(shown_levels):
            # The page names a variable once, and the file on every line.
            name, last = (shown("", title), None) if place else (title, missing)
            yield Row([name, level, count.cell(known), _within(Z * noise), last], "Predictors")

    @staticmethod
    def _with_and_without(whole: Count, part: float, noise: float) -> list[Count]:
        return apportioned(whole, [part, whole.unrounded - part], noise)


def _within(margin: float) -> Cell:
    """Return how far out a count may be, which rounding moves too."""
    most = MIN_COUNT + rounded(margin)
    return shown(f"±{most:,}", most)


def _quartiles(
    distribution: Distribution, known: Count, noise: float, origin: float = 0, unit: float = 1
) -> tuple[str, Cell, Cell | None]:
    """They are points of a grid, which the noise in its bands may have moved (Woodruff, 1952)."""
    statistic = "median (quartiles)"
    points = np.array(distribution.points)
    margins = (
        Z * noise * np.sqrt(len(points) * QUARTILES * (1 - QUARTILES)) / max(known.unrounded, 1)
    )
    if not known.is_clear or margins[0] >= QUARTILES[0]:
        return statistic, withheld("mostly noise" if known.is_clear else "too few"), None
    ends = distribution.quantiles(QUARTILES)
    halves = unit * np.gradient(points)[np.searchsorted(points, ends)] / 2
    moves = (
        unit
        * (
            distribution.quantiles(QUARTILES + margins)
            - distribution.quantiles(QUARTILES - margins)
        )
        / 2
    )
    ends = origin + unit * ends
    low, median, high = plain = [*map(_plainest, ends.tolist(), halves.tolist())]
    margin = float((halves + moves + np.abs(plain - ends)).max())
    aside = f"({to_within(low, margin)} to {to_within(high, margin)})"
    value = shown(to_within(median, margin), median, aside, q1=low, q3=high)
    return statistic, value, shown(f"±{to_within(margin, margin)}", margin)


def _plainest(point: float, half_band: float) -> float:
    """The number in its band that has the fewest decimals, since 1.98 most likely stands for 2."""
    candidates = (round(point, digits) for digits in range(16))
    return next(
        (candidate for candidate in candidates if abs(candidate - point) <= half_band), point
    )
