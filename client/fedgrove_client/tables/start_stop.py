"""Noticing start-stop rows under a survival outcome that has no `entry`. It stays at the site.

In start-stop form, each of a person's rows covers the interval (start, stop] of their follow-up
(Therneau and Grambsch, 2000, section 3.7). Without `entry` every row is at risk from time 0, so
early time is counted more than once, and hazard ratios are biased.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import pdtr

from fedgrove_client.tables.findings import Findings, Problem
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.life_table import CENSORED
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study

SEARCHED_ROWS = 20_000
"""The first rows of each site, up to this many in all."""
SLIPS = 0.1
"""The share of rows that may break a pattern, as in any real table."""
CHANCE = 1e-6
"""A pattern is clear evidence if rows that each start at 0 would show it less often than this."""


class _FollowUp(NamedTuple):
    """The rows whose outcome is known, in the table's order."""

    times: Floats
    ended: Flags
    """This is set if the row ends in an event of any kind."""
    features: Floats
    groups: Ints | None
    """Numbered from 0, and never shared between sites."""


def find_start_stop(place: str, study: Study, sites: Sequence[Rows], findings: Findings) -> None:
    """Refuse start-stop rows on clear evidence, and warn if it has another explanation.

    A site that has chosen `blank_invalid` is only warned, so that its rows cannot make it refuse.
    """
    never_refuses = any(rows.mapping and rows.mapping.blank_invalid for rows in sites)
    for name, outcome in study.outcomes.items():
        if not sites or not isinstance(outcome, SurvivalOutcome) or outcome.entry is not None:
            continue
        rows = _follow_up(study, name, outcome, sites)
        if len(rows.times) < MIN_COUNT:
            continue
        remedy = (
            f"Name the column at which each row starts as `entry` in [outcomes] {name}, and the "
            "person's column as `group` under [columns], or give one row for each person. As it "
            "is, every row would count from time 0, which biases hazard ratios and risks."
        )
        if evidence := next(_clear_evidence(study, outcome.time, rows), None):
            problem = Problem(place, f"these are start-stop rows, since {evidence}. {remedy}")
            if never_refuses:
                findings.warnings.append(str(problem))
            else:
                findings.problems.append(problem)
        elif rows.groups is not None and _rise_within_groups(rows.times, rows.groups):
            findings.warnings.append(
                f"{place}: {outcome.time} rises through each group's rows, as in start-stop rows. "
                f"If that is what they are: {remedy}"
            )


def continues_earlier_rows(starts: Floats, times: Floats, people: Ints | None) -> bool:
    """Tell whether nearly every start after 0 is the time at which the previous row ended.

    That is the person's previous row in time, or with no `people`, the row above.
    """
    order = np.arange(len(times)) if people is None else np.lexsort((times, people))
    starts = starts[order]
    times = times[order]
    late = starts[1:] > 0
    continues = late & (starts[1:] == times[:-1]) & (starts[1:] < times[1:])
    enough = max(MIN_COUNT, (1 - SLIPS) * np.count_nonzero(late))
    return bool(np.count_nonzero(continues) >= enough)


def _clear_evidence(study: Study, time: str, rows: _FollowUp) -> Iterator[str]:
    for feature, values in zip(study.feature_names, rows.features.T, strict=True):
        if continues_earlier_rows(values, rows.times, rows.groups):
            yield f"the feature {feature!r} holds the {time} of the person's previous row"
    only_last = f"have rising values of {time}, and only the last has an event"
    if rows.groups is not None:
        if _only_last_rows_end(rows, rows.groups):
            yield f"a group's rows {only_last}"
        return
    # With no group, a person's rows may still lie together, and share a feature such as age.
    for feature, values in zip(study.feature_names, rows.features.T, strict=True):
        runs = np.cumsum(np.r_[False, values[1:] != values[:-1]])
        if _only_last_rows_end(rows, runs):
            yield f"neighbouring rows with the same {feature!r} {only_last}"


def _only_last_rows_end(rows: _FollowUp, people: Ints) -> bool:
    """Tell whether far fewer events than by chance have a row of their person's that is as long.

    If a person's k rows were unrelated, an event at time t would have such a row with probability
    1 − F(t)^(k − 1), where F(t) is the share of all rows that end before t. The count of those
    events is compared with a Poisson variable whose mean is the sum of these probabilities.
    """
    longest = np.full(people.max() + 1, -np.inf)
    np.maximum.at(longest, people, rows.times)
    is_longest = rows.times == longest[people]
    is_last = is_longest & (np.bincount(people, is_longest)[people] == 1)
    observed = np.count_nonzero(rows.ended & ~is_last)

    share_before = np.searchsorted(np.sort(rows.times), rows.times[rows.ended]) / len(rows.times)
    other_rows = np.bincount(people)[people[rows.ended]] - 1
    expected = np.sum(1 - share_before**other_rows)
    return bool(observed <= SLIPS * expected and pdtr(observed, expected) < CHANCE)


def _rise_within_groups(times: Floats, groups: Ints) -> bool:
    """Tell whether times rise through each group, as with recurrent events or sorted households."""
    together = groups[1:] == groups[:-1]
    rises = np.diff(times) > 0
    is_sorted_by_time = np.mean(np.diff(times) >= 0) > 1 - SLIPS
    by_chance = 0.5 ** np.count_nonzero(together)
    return bool(by_chance < CHANCE and rises[together].mean() > 1 - SLIPS and not is_sorted_by_time)


def _follow_up(
    study: Study, name: str, outcome: SurvivalOutcome, sites: Sequence[Rows]
) -> _FollowUp:
    samples = [rows.take(slice(SEARCHED_ROWS // len(sites))) for rows in sites]
    outcomes = np.vstack([rows.outcomes for rows in samples])
    times, status = outcome.follow_up(outcomes[:, study.column_positions(name)])
    known = ~np.isnan(times) & np.concatenate([rows.in_cohort(study) for rows in samples])
    features = np.vstack([rows.values for rows in samples])
    groups = None
    if study.columns.group is not None:
        keys = [rows.split_keys + np.uint64(site) for site, rows in enumerate(samples)]
        groups = np.unique(np.concatenate(keys)[known], return_inverse=True)[1]
    return _FollowUp(times[known], status[known] != CENSORED, features[known], groups)
