"""A training run's participants, from counts that were taken to scale the model.

Those counts carry noise and need not agree. Here they are made to, which costs no budget.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.cells import Cell, shown, withheld
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.reporting.withholding import fewer_than, rounded
from fedgrove_shared.stages.evaluate.coordinator import Evaluation
from fedgrove_shared.study.definition import Study


class Count(NamedTuple):
    unrounded: float
    rounded: int
    """It goes up or down to the `step`, so that it and its fellows add up to their total."""
    noise: float = 0
    is_counted: bool = True
    """Otherwise `unrounded` is only an upper limit, and is not shown."""
    step: int = MIN_COUNT
    total: float = math.inf
    """It is a part of so many, as they are shown."""

    @classmethod
    def of(cls, unrounded: float, noise: float = 0) -> "Count":
        return cls(unrounded, rounded(unrounded), noise)

    @classmethod
    def whole(cls, unrounded: float) -> "Count":
        """Return a count that its noise protects, so that it needs no rounding to tens."""
        return cls(unrounded, round(unrounded), step=1)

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
            if self.noise and limit > self.total:
                return withheld("mostly noise")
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


def apportioned(
    whole: Count, parts: Sequence[float] | Floats, noise: float = 0, most: Floats | float = np.inf
) -> list[Count]:
    """Return the nearest counts that add up to the whole, with each between 0 and its `most`.

    They are the parts less a common excess, and clipped. Their sum is linear in that excess between
    the values at which a part meets a limit. They are then rounded by largest remainders.
    """
    parts = np.asarray(parts, float)
    total = max(whole.unrounded, 0)
    most = np.minimum(most, total)
    corners = np.unique(np.r_[parts, parts - most])[::-1]
    sums = (parts - corners[:, None]).clip(0, most).sum(axis=1)
    counts = (parts - np.interp(total, sums, corners)).clip(0, most).round(6)
    steps, remainders = np.divmod(counts, whole.step)
    spare = max(whole.rounded // whole.step - int(steps.sum()), 0)
    steps[np.argsort(-remainders, kind="stable")[:spare]] += 1
    return [
        Count(count, whole.step * int(rounded_steps), noise, step=whole.step, total=whole.rounded)
        for count, rounded_steps in zip(counts, steps, strict=True)
    ]


class Participants:
    def __init__(self, study: Study, description: Description, evaluation: Evaluation) -> None:
        self.study = study
        self._evaluation = evaluation
        self.shown = description
        """With exact sums this is coarsened, and `description` has the counts themselves."""
        self.description = description = description.exact or description
        self.everyone = (Count.whole if description.noise else Count.of)(description.rows)
        self.outcomes = dict(self._outcomes())
        """These are by measure."""
        known = max(outcome.known for outcome in self.outcomes.values())
        labelled = self._with_and_without(self.everyone, description.labelled, 0)[0]
        self.labelled = known if len(study.outcomes) == 1 else labelled

    def settings(self, plan: Plan) -> Iterator[Row]:
        """Yield each environment's name, sites, records, and records with an outcome."""
        sites = dict(plan.environments)
        sizes = np.reshape(self.description.environment_rows, (-1, 2))
        if others := tuple(site for site in plan.sites if plan.environment_of(site) is None):
            sites["(no environment)"] = others
            sizes = np.vstack(
                [sizes, (self.everyone.unrounded, self.labelled.unrounded) - sizes.sum(axis=0)]
            )
        records = apportioned(self.everyone, sizes[:, 0])
        most = np.array([count.rounded for count in records], float)
        labelled = apportioned(self.labelled, sizes[:, 1], most=most)
        for (name, members), *of_sites in zip(sites.items(), records, labelled, strict=True):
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

    @staticmethod
    def _with_and_without(whole: Count, part: float, noise: float) -> list[Count]:
        return apportioned(whole, [part, whole.unrounded - part], noise)
