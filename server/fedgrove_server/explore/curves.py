"""The risk of a survival outcome over time, in each group of people."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedgrove_server.explore.follow_up import followed, outcome_values, refuse_start_stop
from fedgrove_server.explore.grouping import Grouping, groups_of
from fedgrove_server.explore.inference import Line, curve_intervals
from fedgrove_server.explore.support import Scope, Standing
from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.life_table import CENSORED
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.weighted_survival import aalen_johansen
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.small_counts import nearest_tens
from fedgrove_shared.synopsis.cohort import Cohort


@dataclass(frozen=True)
class Curve:
    """Risks are for someone free of any event at the first time. One not shown has no times."""

    outcome: str
    subgroup: str
    group: str
    standing: Standing
    times: Floats
    at_risk: Floats
    risks: Floats
    """This is times × 3: the risk, and the ends of its 95% interval."""
    subgroup_words: str
    group_words: str
    """A reader is told these for `subgroup` and `group`, which hold names and codes."""

    def lines(self) -> Iterator[Line]:
        """Yield the rows of `curves.csv`. A curve that is not shown keeps one, with its note."""
        heading: Line = {"task": self.outcome, "subgroup": self.subgroup, "group": self.group}
        keys = ("time", "at_risk", "risk", "low", "high")
        points = np.column_stack([self.times, self.at_risk, self.risks]).tolist()
        for point in points or [[None] * len(keys)]:
            yield heading | dict(zip(keys, point, strict=True)) | {"note": self.standing.note}


def curves(
    cohort: Cohort, scope: Scope, name: str, groups: Grouping | None, within: Grouping | None = None
) -> list[Curve]:
    """Return Aalen and Johansen's curve for each group, within each subgroup."""
    outcome = scope.study.outcomes[name]
    assert isinstance(outcome, SurvivalOutcome)
    refuse_start_stop(scope.study, name)
    known = outcome.is_known(outcome_values(cohort, scope.study, name)) & (cohort.weights > 0)
    drawn = []
    for subgroup in groups_of(within, cohort, scope):
        for group in groups_of(groups, cohort, scope):
            rows = known & subgroup.rows & group.rows
            standing = max(subgroup.standing, group.standing, scope.standing(cohort, rows))
            members = cohort.where(rows)
            spells = outcome.spells(outcome_values(members, scope.study, name))
            times, at_risk = followed(outcome, spells, members)
            if len(times) < 2:
                standing = max(standing, Standing.NOT_FOLLOWED)
            if standing.is_shown:
                risks = _risks(members, spells, times, at_risk)
                at_risk = nearest_tens(at_risk) if scope.is_exact else at_risk.round()
            else:
                times = at_risk = np.zeros(0)
                risks = np.zeros((0, 3))
            titles = (name, subgroup.title, group.title)
            words = (subgroup.words, group.words)
            drawn.append(Curve(*titles, standing, times, at_risk, risks, *words))
    return drawn


def _risks(cohort: Cohort, spells: Spells, times: Floats, at_risk: Floats) -> Floats:
    """Return times × 3 of the risk since the first of them, with its interval."""
    since_start = spells._replace(status=np.where(spells.time > times[0], spells.status, CENSORED))
    risks, influence = aalen_johansen(since_start, cohort.weights, times)
    errors = np.sqrt(cohort.covariance(influence).diagonal())
    return curve_intervals(risks, errors, at_risk)
