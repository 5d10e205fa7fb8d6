"""A survival outcome's rows, and the span of time over which enough people are followed."""

from typing import NamedTuple

import numpy as np

from fedgrove_server.explore.support import ENOUGH
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.weighted_survival import people_at_risk
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.cohort import Cohort


class FollowUp(NamedTuple):
    times: Floats
    at_risk: Floats
    """So many people are at risk at each time."""


def outcome_values(cohort: Cohort, study: Study, name: str) -> Floats:
    """Return rows × the outcome's columns."""
    return np.column_stack(
        [cohort.columns[column] for column in study.outcomes[name].columns(name)]
    )


def refuse_start_stop(study: Study, name: str) -> None:
    if study.outcomes[name].has_entry and study.columns.group:
        raise UserError(
            f"{name} has `entry` in a study with a `group`, so a person's features may change from "
            "row to row, and a synopsis keeps only their first. For hazard ratios and curves, run "
            "an analysis with `fedgrove analyse`."
        )


def followed(outcome: SurvivalOutcome, spells: Spells, cohort: Cohort) -> FollowUp:
    """Return the times of a public grid from when enough people are at risk, while they stay so.

    Risks are counted from the first. It is 0, unless people enter later. Their number must stand
    clear of its own error, since a synopsis leaves some at risk after all have truly left.
    """
    edges = outcome.edges
    is_horizon = np.isclose(edges[:, None], outcome.horizons, atol=0).any(axis=1)
    grid = np.union1d(edges[~is_horizon], outcome.horizons)
    at_risk = people_at_risk(spells, cohort.weights, grid)
    errors = np.sqrt(np.mean(people_at_risk(spells, cohort.errors, grid) ** 2, axis=1))
    enough = at_risk - Z * errors >= ENOUGH
    has_begun = np.logical_or.accumulate(enough)
    has_ended = np.logical_or.accumulate(has_begun & ~enough)
    is_followed = has_begun & ~has_ended
    return FollowUp(grid[is_followed], at_risk[is_followed])
