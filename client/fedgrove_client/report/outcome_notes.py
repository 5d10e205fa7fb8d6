"""Telling a site where its outcomes look wrongly recorded. It stays at the site."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.precision import least_count
from fedgrove_shared.privacy.contribution import person_sums
from fedgrove_shared.stages.describe.site import class_counts
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.study.definition import Study

FAR_IN_RATE = 5
"""A rate of events is far if it is so many times the other sites', or as small a part of it. Weeks
for days would make it 7."""


class EventCounts(NamedTuple):
    classes: Floats
    """This is tasks × 2, as in `Description.classes`."""
    people: float

    @classmethod
    def of(cls, data: SiteData) -> "EventCounts":
        classes = class_counts(data).exact().reshape(2, -1).T
        return cls(classes, float(data.labelled.weights.sum()))

    def times(self, factor: float) -> "EventCounts":
        return EventCounts(factor * self.classes, factor * self.people)


def event_notes(
    study: Study, here: EventCounts, elsewhere: EventCounts, noise: float
) -> Iterator[str]:
    """Yield a note on each outcome that has no events here, or has them far too soon or too late.

    `noise` is the variance in each of the other sites' counts.
    """
    for name, family in study.outcomes.items():
        tasks = study.task_positions(name)
        if study.tasks[tasks[0]].span:
            continue
        title = family.label or name
        is_timed = bool(family.measures(name)[0].horizons)
        lengths = np.diff(getattr(family, "ends", [1]), prepend=0)
        spared, events = here.classes[tasks[: len(lengths)]].T
        spared_elsewhere, events_elsewhere = elsewhere.classes[tasks[: len(lengths)]].T
        if min(events_elsewhere.sum(), elsewhere.people) < least_count(noise * len(lengths)):
            continue
        odds = events_elsewhere.clip(0) / spared_elsewhere.clip(least_count(noise))
        seen = events.sum()
        for_time_at_risk = spared @ odds
        for_people = here.people * events_elsewhere.sum() / elsewhere.people
        expected = min(for_time_at_risk, for_people)
        follow_up = spared @ lengths / max(here.people, 1)
        follow_up_elsewhere = spared_elsewhere @ lengths / elsewhere.people
        # Each test has a second part, which a site fails if it is another that is odd.
        is_too_late = is_timed and expected >= max(FAR_IN_RATE * seen, MIN_COUNT)
        is_too_soon = (
            is_timed
            and seen >= max(FAR_IN_RATE * for_time_at_risk, 2 / 3 * for_people, MIN_COUNT)
            and follow_up <= follow_up_elsewhere / 2
        )
        if not seen and expected >= MIN_COUNT:
            yield (
                f"{title}: no one here has it, where about {expected:.0f} would at the other "
                "sites' rate. Check that it was recorded, and how it is coded."
            )
        elif is_too_soon or is_too_late:
            yield (
                f"{title}: {seen:.0f} people have it here, where about {for_time_at_risk:.0f} "
                "would in the same time at the other sites. Unless the people really differ this "
                "much, check the unit of time."
            )


def reversal_notes(linear: Floats, rows: Sample, study: Study) -> list[str]:
    """Return a note on each task whose labels here run against the scores, far beyond chance.

    The scores must not be those with each person left out. Under a model that has learnt next to
    nothing, those do run against the labels.
    """
    known = ~np.isnan(linear + rows.labels)
    sizes = known * rows.label_weights(study)
    scores, labels = (
        np.nan_to_num(values - np.nansum(sizes * values, axis=0) / sizes.sum(axis=0).clip(1e-300))
        for values in (linear, rows.labels)
    )
    terms = person_sums(rows.people, sizes * scores * labels)
    is_reversed = terms.sum(axis=0) < -CLEAR * np.sqrt((terms**2).sum(axis=0))
    return [
        f"{task.title}: here it is higher in those whom the other sites' model ranks lower. Check "
        "that its codes are not the wrong way round."
        for task in compress(study.tasks, is_reversed)
    ]
