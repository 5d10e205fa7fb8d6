"""Each arm's life table on a coarse public grid, and its cumulative incidence."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.analysis.people import NamedRows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import life_table
from fedgrove_shared.methods.regression.equations.cox import INSTANT
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.privacy.contribution import Outer
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.protocol import ParsedAnalysis

NOISY_CELLS = 3
"""With noise each of the outcome's intervals has so many cells, since every cell adds noise."""
NOISY_HORIZONS = 12
WEIGHTS = {"events": 3, "exposed": 1}
"""These are beside the weights of a regression's step."""


class LifeTable(NamedTuple):
    """This is one arm. Each count is of people, and may carry noise."""

    edges: Floats
    events: Floats
    """This is causes × cells."""
    exposed: Floats
    """This is each cell's number at risk. Someone censored in it counts for the share followed."""
    at_risk: Floats
    """This is the number at risk at each edge."""
    event_variance: float
    exposed_variance: float
    """These two are the variances of the noise in one count."""
    all_events: float
    """With exact sums this counts those after the grid too, as Table 1 does. Otherwise it is 0."""

    def incidence(self, first: int, last: int) -> tuple[Floats, Floats]:
        """Return the risk F since the edge `first` at each edge up to `last`, and its variance.

        With n at risk in cell j, let h_c be the share that has the cause c, and g their sum. F(t)
        is Σ S₋·h₁ (Aalen and Johansen, 1978), and its slope in h_c is

            a_c = [c = 1]·S₋ − (F(t) − F_j) ÷ (1 − g).

        Each cell's shares are multinomial, so it adds (Σ a²·h − (Σ a·h)²) ÷ n to the variance. With
        one cause that is Greenwood's formula. The noise in the counts is added by the delta method.
        """
        exposed = self.exposed[first:last]
        hazards = self.events[:, first:last] / exposed
        risks = life_table.incidence(hazards)[0]
        staying = 1 - hazards.sum(axis=0)
        surviving = np.r_[1, np.cumprod(staying)[:-1]]

        # Each of these is … × times × cells.
        later = (risks[:, None] - risks) / staying.clip(np.finfo(float).eps)
        slopes = np.repeat(-later[None], len(hazards), axis=0)
        slopes[0] += surviving
        slopes *= np.tri(len(risks))
        shares = hazards.clip(0, 1)[:, None]
        mean_slopes = (slopes * shares).sum(axis=0)
        sampling = ((slopes**2 * shares).sum(axis=0) - mean_slopes**2).clip(0) / exposed
        noise = self.event_variance * (slopes**2).sum(axis=0)
        noise += self.exposed_variance * mean_slopes**2
        return np.r_[0, risks], np.r_[0, (sampling + noise / exposed**2).sum(axis=1)]


def life_table_statistics(analysis: ParsedAnalysis, study: Study) -> dict[str, Statistic]:
    family = study.outcomes[analysis.formula.outcome]
    if not isinstance(family, SurvivalOutcome) or analysis.declared.effect is None:
        return {}
    arms = len(analysis.arms)
    cells = len(_edges(family, study)) - 1
    events = "people with an event in each arm and band of time"
    exposed = "people at risk in each arm and band of time"
    statistics = {
        "events": Statistic(events, (arms, len(family.causes) * cells), 1, WEIGHTS["events"]),
        "exposed": Statistic(exposed, (arms, cells), cells**0.5, WEIGHTS["exposed"]),
    }
    if not study.privacy.noise:
        statistics["at risk"] = Statistic(exposed, (arms, cells + 1))
        statistics["all events"] = Statistic("people with the event in each arm", (arms, 1))
    return statistics


def life_table_sums(analysis: ParsedAnalysis, study: Study, rows: NamedRows) -> Contributions:
    """Yield the sums. A row whose arm is blank is in none."""
    if not life_table_statistics(analysis, study):
        return
    family = study.outcomes[analysis.formula.outcome]
    assert isinstance(family, SurvivalOutcome)
    edges = _edges(family, study)
    values = rows.outcome_values(study, analysis.formula.outcome)
    spells = family.spells(values)
    if not family.has_entry:
        spells = spells._replace(time=np.maximum(spells.time, INSTANT))
    in_arm = rows.columns[str(analysis.declared.effect)][:, None] == np.arange(len(analysis.arms))
    weights = in_arm * family.weights(values, rows.people)[:, None]

    causes = range(life_table.EVENT, life_table.EVENT + len(family.causes))
    events = np.hstack([spells.events(edges, cause) for cause in causes])
    yield "events", Outer(rows.people, weights, events.astype(float))
    # Whoever has an event on the grid was at risk to the end of its cell.
    within = spells._replace(status=np.where(spells.time > edges[-1], 0, spells.status))
    yield "exposed", Outer(rows.people, weights, within.exposed(edges).shares(edges))
    if not study.privacy.noise:
        at_risk = (spells.entry[:, None] <= edges) & (edges <= spells.time[:, None])
        # Where one of a person's rows stops and the next starts, they count only in the first.
        stops = (spells.time[:, None] == edges) & in_arm.any(axis=1, keepdims=True)
        has_stop = np.zeros((rows.people.max(initial=0) + 1, len(edges)), bool)
        np.logical_or.at(has_stop, rows.people, stops)
        at_risk &= stops | ~has_stop[rows.people]
        yield "at risk", Outer(rows.people, weights, at_risk.astype(float))
        has_event = spells.status[:, None] == life_table.EVENT
        yield "all events", Outer(rows.people, weights, has_event.astype(float))


def life_tables_of(analysis: ParsedAnalysis, study: Study, totals: Totals) -> list[LifeTable]:
    family = study.outcomes[analysis.formula.outcome]
    if not isinstance(family, SurvivalOutcome) or "events" not in totals:
        return []
    edges = _edges(family, study)
    tables = []
    for arm in range(len(analysis.arms)):
        events = totals["events"].value[arm].reshape(len(family.causes), -1)
        exposed = totals["exposed"].value[arm]
        if "at risk" in totals:
            at_risk = totals["at risk"].value[arm]
        else:  # at an edge are those who outlast the cell before it, and those who begin the next
            outlasting = exposed - events.sum(axis=0)
            at_risk = (np.r_[exposed[0], outlasting] + np.r_[exposed, outlasting[-1]]) / 2
        variances = totals["events"].variance, totals["exposed"].variance
        all_events = totals["all events"].value[arm, 0] if "all events" in totals else 0
        tables.append(LifeTable(edges, events, exposed, at_risk, *variances, all_events))
    return tables


def _edges(family: SurvivalOutcome, study: Study) -> Floats:
    """Return the grid. The horizons lie on it, and the events at time 0 have a cell of their own.

    Times are often whole numbers, and those censored at one were at risk for its events. So each
    edge is whole, or else each whole number is an edge.
    """
    edges = family.edges
    horizons = family.horizons
    if study.privacy.noise:
        edges = life_table.grid(family.ends, NOISY_CELLS)
        horizons = life_table.evenly_chosen(horizons, NOISY_HORIZONS)
    last = horizons[-1]
    parts = np.ceil((len(edges) - 1) / last)
    wholes = np.arange(np.floor(last) + 1 if parts > 1 else 0)
    edges = np.union1d(np.rint(edges * parts) / parts, wholes)
    is_horizon = np.isclose(edges[:, None], horizons, atol=0).any(axis=1)
    instant = [] if family.has_entry else [INSTANT]
    return np.unique(np.r_[edges[~is_horizon & (edges < last)], horizons, instant])
