"""Whom Table 1 describes when a person's rows are spans of their follow-up."""

from dataclasses import replace

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.life_table import EVENT
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.privacy.contribution import Contribution, column_sums
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.study.definition import Study


def described(data: SiteData) -> Sample:
    """Everyone, with one row for each person if the study has delayed entry.

    That row has the features and the entry with which the person began, and the outcomes with which
    their follow-up ended, at their first event if they had one. Overlapping rows cannot all be one
    person's, so such a group keeps its rows, as does one with no outcome. With several outcomes
    that have an entry, the first decides.
    """
    rows, study = data.everyone, data.study
    delayed = _with_entry(study)
    if not delayed or not study.columns.group:
        return rows
    name, family = next(iter(delayed.items()))
    spells = family.spells(rows.outcomes[:, study.column_positions(name)])
    weights = spells.weights(rows.people)
    counted = weights > 0
    overlapping = np.bincount(rows.people, counted & (weights < 1)) > 0
    followed = np.bincount(rows.people, counted) > 0
    joined = (followed & ~overlapping)[rows.people]

    order = np.lexsort((spells.time, counted, rows.people))
    last_rows = order[np.diff(rows.people[order], append=-1) != 0]
    outcomes = np.where(joined[:, None], rows.outcomes[last_rows[rows.people]], rows.outcomes)
    entries = [study.column_positions(name)[-1] for name in delayed]
    outcomes[:, entries] = rows.outcomes[:, entries]
    whole = replace(rows, outcomes=outcomes, labels=study.labels(outcomes))
    return whole.where(~joined | spells.earliest(rows.people))


def class_counts(rows: Sample, study: Study) -> Contribution:
    """People without and with each task's label, among those `described`.

    Under delayed entry an interval has time at risk and no count of people. So the outcome's first
    task counts them all, by whether the event was seen by the last horizon.
    """
    rows = rows.where(rows.has_outcome)
    labels = rows.labels.clip(0, 1)  # of a count, only the sum of the two classes is used
    for name in _with_entry(study):
        tasks = study.task_positions(name)
        labels[:, tasks] = np.nan
        labels[:, tasks[0]] = stratifier(name, rows, study)
    classes = np.nan_to_num(np.stack([1 - labels, labels], axis=1))
    return column_sums(rows.people, classes * rows.weights[:, None, None])


def stratifier(name: str, rows: Sample, study: Study) -> Floats:
    """Return a variable's value, or for survival whether the event was seen by the last horizon."""
    if name not in study.outcomes:
        return rows.values[:, study.feature_names.index(name)]
    outcome = study.outcomes[name]
    values = rows.outcomes[:, study.column_positions(name)]
    if not isinstance(outcome, SurvivalOutcome):
        return values[:, 0]
    time, status = outcome.follow_up(values)
    return np.where(np.isnan(time), np.nan, (status == EVENT) & (time <= outcome.horizons[-1]))


def _with_entry(study: Study) -> dict[str, SurvivalOutcome]:
    return {
        name: outcome
        for name, outcome in study.outcomes.items()
        if isinstance(outcome, SurvivalOutcome) and outcome.has_entry
    }
