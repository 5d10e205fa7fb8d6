"""Cox's model, stratified by site: the hazard at site s is λₛ(t)·exp(xᵀβ).

A row is at risk on (entry, time], and follow-up from the start is the case entry = 0. Any other
cause ends follow-up, as censoring does (Prentice and others, 1978).

With exact sums the fit is to the partial likelihood. That is no sum over people, so with noise the
hazard is constant within each cell of a `TimeGrid`. The likelihood is then Poisson's, with a term
for each row and cell, whose label is the event and whose size is the time at risk.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.special import exprel

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.life_table import CENSORED, EVENT
from fedgrove_shared.estimation.likelihoods import BERNOULLI, POISSON
from fedgrove_shared.estimation.quadrature import NODE_WEIGHTS, NODES, intercept_for
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.features.description import Description
from fedgrove_shared.methods.regression.equations import time_grid
from fedgrove_shared.methods.regression.equations.efron import RiskSets, efron_profile
from fedgrove_shared.methods.regression.equations.exact_ties import exact_profile
from fedgrove_shared.methods.regression.equations.glm import (
    TINY,
    CellTerms,
    Equation,
    NullModel,
    Observed,
    Profile,
)
from fedgrove_shared.methods.regression.equations.time_grid import BAND_ENDS, CellTotals, TimeGrid
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.privacy.contribution import Cells, column_sums, person_sums
from fedgrove_shared.privacy.rowwise import row_sums
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.stages.method import BUDGET_PART
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.stages.stage import Contributions

INSTANT = 1e-100
"""Follow-up that ends at time 0 lasts this long, so that it has a risk set."""
MOST_EVENTS = 0.95
"""The made-up people's hazard would be infinite if more than this share had the event."""
MAX_KNOTS = 6
HEAVY_TIES = 0.03
"""Efron's rule serves while the mean event is tied with under this share of those at risk. Its bias
grows as the square of that share, and is about a tenth of an effect where the share is 0.35."""


@dataclass(frozen=True)
class Cox(Equation):
    """Its tasks are the chances of the event in each interval, among those who begin it."""

    cause: int = EVENT

    likelihood = POISSON
    ratio_name = "hazard_ratio"
    has_intercept = False
    has_bounded_residuals = True
    expected_drift = 0.2
    """Censoring may depend on the features, which the made-up people do not allow for."""

    @property
    def family(self) -> SurvivalOutcome:
        return cast(SurvivalOutcome, self.study.outcomes[self.outcome])

    @property
    def score_family(self) -> str:
        """Return its own name, since competing causes need not share their risk factors."""
        return self.name

    def spells(self, rows: Sample) -> Spells:
        values = self.outcome_columns(rows)
        time, status = self.family.follow_up(values)
        known = ~np.isnan(time)
        entry = 0 if self.family.entry is None else values[:, -1]
        return Spells(
            entry=np.where(known, entry, 0.0),
            time=np.where(known, np.maximum(time, INSTANT), 0),
            status=np.where(known, status, CENSORED),
        )

    def observed(self, rows: Sample) -> Observed:
        spells = self.spells(rows)
        return Observed((spells.status == self.cause).astype(float), spells.known.astype(float))

    def score_moments(self, task_means: Floats, deviation: float) -> Floats:
        """Return those of each interval in turn, as the people at high risk leave.

        With a chance p of the event, the log-odds rise −log(1 − p) ÷ p times as fast as the score.
        """
        scores = NODES * deviation
        shares = NODE_WEIGHTS
        moments = []
        for chance in task_means[list(self.tasks)]:
            shares = shares / shares.sum()
            mean = shares @ scores
            deviation = np.sqrt(shares @ (scores - mean) ** 2)
            slope = -np.log1p(-chance) / chance
            moments.append((mean, deviation, slope))
            level = intercept_for(BERNOULLI, np.array([chance]), np.array([slope * deviation]))
            shares = shares * BERNOULLI.mean(-level - slope * (scores - mean))
        return np.array(moments).T

    # With exact sums

    def profile(
        self,
        rows: Sample,
        x: Floats,
        coefficients: Floats,
        *,
        site_intercept: bool,
        exact_ties: bool,
    ) -> Profile:
        spells = self.spells(rows)
        events = spells.status == self.cause
        if not events.any():
            return Profile.empty(x)
        rule = exact_profile if exact_ties else efron_profile
        return rule(x - x[spells.known].mean(axis=0), spells, events, coefficients)

    def excess_ties(self, rows: Sample) -> float:
        """Return Σ (q − `HEAVY_TIES`) over the events that someone outlasts.

        q is the share of the others at risk whose event is at the same time. So the sum over all
        sites is positive if the mean of q passes `HEAVY_TIES`.
        """
        spells = self.spells(rows)
        sets = RiskSets.of(spells, spells.status == self.cause)
        at_risk = sets.totals(spells.known[:, None].astype(float))[:, 0]
        shares = (sets.ties - 1) / (at_risk - 1).clip(1)
        return float(sets.ties @ np.where(at_risk > sets.ties, shares - HEAVY_TIES, 0))

    def sandwich_factor(self, people: float, rows: float, freedom: float) -> float:
        """Return 1, since the sandwich of Lin and Wei (1989) customarily has no factor."""
        return 1.0

    # With noise

    def row_shares(self, rows: Sample) -> Floats:
        """Return each row's share of its person's time, so that cutting a row changes nothing."""
        spells = self.spells(rows)
        lengths = (spells.time - spells.entry).clip(INSTANT, 1 / INSTANT)
        shares: Floats = lengths / person_sums(rows.people, lengths)[rows.people]
        return shares

    def baseline_statistics(self, weight: float) -> dict[str, Statistic]:
        bands = len(BAND_ENDS)
        ticks = len(time_grid.candidate_ticks(self.family.horizons[-1]))
        sums = {
            "events": ("people with the event, in bands of time", bands, 1),
            "at risk": ("time at risk, in bands of time", bands, np.sqrt(bands)),
            "ticks": ("people with the event, by how its time is rounded", ticks + 1, 1),
        }
        return {
            f"{key}: {self.name}": Statistic(what, (size,), float(bound), weight / len(sums))
            for key, (what, size, bound) in sums.items()
        }

    def baseline_sums(self, rows: Sample) -> Contributions:
        spells = self.spells(rows)
        weights = spells.weights(rows.people)[:, None]
        horizon = self.family.horizons[-1]
        edges = np.r_[0, BAND_ENDS] * horizon
        events = weights * spells.events(edges, self.cause)
        yield f"events: {self.name}", column_sums(rows.people, events)
        yield f"at risk: {self.name}", column_sums(rows.people, weights * spells.shares(edges))

        ticks = time_grid.candidate_ticks(horizon)
        choices = time_grid.coarsest_ticks(spells.time, ticks)[:, None]
        votes = weights * ((spells.status == self.cause) & (spells.time > INSTANT))[:, None]
        yield f"ticks: {self.name}", Cells(rows.people, choices, votes, len(ticks) + 1)

    def baseline(self, description: Description, totals: Totals) -> NullModel:
        """Return a baseline whose label is whether a person has the event at all."""
        horizon = self.family.horizons[-1]
        tick = time_grid.tick_of(totals[f"ticks: {self.name}"], horizon)
        timeline, events = time_grid.timeline_of(
            totals[f"events: {self.name}"], totals[f"at risk: {self.name}"], tick, horizon
        )
        people = max(description.labelled, 1)
        by_the_horizon = sum(description.classes[task][1] for task in self.tasks)
        share = (min(max(events, by_the_horizon), people) + 1 / 2) / (people + 1)
        knots = min(
            int(np.clip(np.sqrt(time_grid.cells_for(events)), 2, MAX_KNOTS)), timeline.grid.cells
        )
        return NullModel(people, min(share, MOST_EVENTS), 1, timeline, knots)

    def cell_terms(self, rows: Sample, grid: TimeGrid, linear: Floats, limits: Floats) -> CellTerms:
        """Return the terms of each row, until its person's cumulative hazard reaches the limit.

        That moment is known beforehand, so ending follow-up there biases nothing. Nothing after a
        person's first event counts.
        """
        spells = self.spells(rows)
        weights = spells.weights(rows.people)[:, None]
        from_the_start = spells.entry == 0
        edges = np.where(grid.edges == 0, INSTANT, grid.edges) if grid.edges[0] < 0 else grid.edges
        on_grid = spells._replace(entry=np.where(from_the_start, edges[0], spells.entry))
        events = on_grid.events(edges, self.cause)

        cell_hazards = self.likelihood.mean(linear)
        hazards = cell_hazards * on_grid.shares(edges)
        by_earlier_rows = spells.sum_before(row_sums(weights * hazards) / limits, rows.people)
        allowed = limits * (1 - np.where(from_the_start, 0, by_earlier_rows))
        left = allowed[:, None] - (hazards.cumsum(axis=1) - hazards)

        # If follow-up ends within the tick of an event, the event counts for the share followed.
        in_tick = np.minimum(cell_hazards * grid.tick / np.diff(edges), hazards)
        counted = np.where(events, 1 - (hazards - left) / (in_tick + TINY), 0).clip(0, 1)
        variances = np.minimum(hazards, left.clip(0)) - counted * _hazard_after_event(in_tick)
        return CellTerms(weights * (counted - variances), weights * variances)

    def residual_bound(self, variance: float, earlier_variance: float, earlier: float) -> float:
        """Return the most that an event, less a cumulative hazard, can come to."""
        return max(variance, 1)

    # For the made-up people of `noisy.surrogate`

    @property
    def sizes_vary(self) -> bool:
        return True

    def expected_outcomes(self, totals: Floats) -> Floats:
        """Return 1 − exp(−H), the chance of the event by a cumulative hazard of H."""
        chances: Floats = -np.expm1(-totals)
        return chances

    def over_time(
        self, timeline: CellTotals, level: float, scores: Floats, shares: Floats
    ) -> tuple[Floats, Floats]:
        """Return them as the people at high risk leave first.

        In each cell the level is such that those who are left have the timeline's hazard.
        """
        risks = np.exp(scores - scores.max())
        levels = []
        informations = []
        for whole, seen in zip(timeline.hazards, timeline.hazards_seen, strict=True):
            baseline = seen / (shares @ risks + TINY)
            leaving = shares * -np.expm1(-baseline * risks)
            # Those at high risk leave within the cell too, so the rest need a higher hazard.
            baseline *= -np.expm1(-seen) / (leaving.sum() + TINY)
            levels.append(np.log(baseline * whole / seen) - scores.max())
            informations.append(leaving)
            shares = shares * np.exp(-baseline * risks) + TINY
            shares /= shares.sum()
        return np.array(levels), np.array(informations)

    def expected_weights(self, variances: Floats, limits: Floats) -> tuple[Floats, Floats]:
        """Return the mean share of its whole cumulative hazard for which a row is followed."""
        weights = self.expected_outcomes(np.minimum(variances, limits)) / (variances + TINY)
        return weights, weights


class DelayedEntryCox(Cox):
    """The same equation, for an outcome with `entry`, whose tasks are themselves log hazards."""

    expected_drift = 0.5
    """People also join over time, and their features may change."""
    budget_part = BUDGET_PART
    """Calibration must also find the time from which risks are counted."""
    slope_prior_scale = 0.2
    """The tasks are Cox's own model, so their slope on its score is hardly in doubt."""

    def score_moments(self, task_means: Floats, deviation: float) -> Floats:
        return Equation.score_moments(self, task_means, deviation)


def _hazard_after_event(hazards: Floats) -> Floats:
    """Return how much of a tick's hazard h is expected to come after an event in that tick.

    It is h − 1 + h ÷ (eʰ − 1), which is about h ÷ 2. Leaving it out of the time at risk gives the
    score of the complementary log-log model for grouped times (Prentice and Gloeckler, 1978).
    """
    after: Floats = hazards - 1 + 1 / exprel(hazards)
    return after
