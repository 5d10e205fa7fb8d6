"""Each arm's curve, at the times at which it can be shown."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import isotonic_regression

from fedgrove_server.explore.curves import Curve
from fedgrove_server.explore.inference import curve_intervals
from fedgrove_server.explore.support import ENOUGH, Standing
from fedgrove_shared.analysis.life_tables import LifeTable
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.methods.regression.equations.cox import INSTANT
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting import titles
from fedgrove_shared.small_counts import nearest_tens, well_spaced
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.protocol import ParsedAnalysis


def arm_curves(
    analysis: ParsedAnalysis, study: Study, tables: Sequence[LifeTable], people: float
) -> list[Curve]:
    """Return the curves of so many people.

    Under delayed entry all start together, so that they can be compared.
    """
    name = analysis.formula.outcome
    outcome = study.outcomes[name]
    if not isinstance(outcome, SurvivalOutcome) or not tables:
        return []
    followed = [table.exposed >= ENOUGH + CLEAR * table.exposed_variance**0.5 for table in tables]
    starts = [int(cells.argmax()) for cells in followed]
    first = max(starts, default=0) if outcome.has_entry else 0
    effect = str(analysis.declared.effect)
    numbers = _at_risk(tables, people, outcome)
    curves = []
    for arm, table, cells, counts in zip(analysis.arms, tables, followed, numbers, strict=True):
        last = first + int(np.r_[cells[first:], False].argmin())
        times = at_risk = np.zeros(0)
        risks = np.zeros((0, 3))
        standing = Standing.NOT_FOLLOWED
        if last > first:
            shown = _shown(table, first, last, outcome.horizons)
            standing = Standing.SOUND if shown[1:].any() else Standing.TOO_FEW
        if standing.is_shown:
            times = table.edges[first : last + 1][shown]
            at_risk = counts[first : last + 1][shown]
            risks = _risks(table, first, last)[shown]
        group = f"{effect} = {arm}"
        words = f"{titles.title_of(study, effect)}: {titles.level_title(study, effect, arm)}"
        curves.append(Curve(name, "", group, standing, times, at_risk, risks, "", words))
    return curves


def _at_risk(tables: Sequence[LifeTable], people: float, outcome: SurvivalOutcome) -> Floats:
    """Return arms × edges of the numbers at risk, as they are shown.

    Noise could make them rise though no one enters late, or add up to more than all the people.
    The nearest falling numbers are then given, scaled down to that total.
    """
    counts = np.array([table.at_risk for table in tables])
    if not tables[0].event_variance:
        return nearest_tens(counts.clip(0))
    if not outcome.has_entry:
        counts = np.array([isotonic_regression(arm, increasing=False).x for arm in counts])
    counts = counts.clip(0)
    most = counts.sum(axis=0).max()
    whole: Floats = np.floor(counts * people / most if most > people else counts)
    return whole


def _shown(table: LifeTable, first: int, last: int, horizons: Sequence[float]) -> Flags:
    """With exact sums no two points may differ by 1 to 9 events. Later horizons come first."""
    edges = table.edges[first : last + 1]
    if table.event_variance:
        return np.asarray(edges != INSTANT)
    events = table.events[:, first:last]
    running = np.r_[0, events[0].cumsum()]
    running[edges == INSTANT] = 0

    # Where next to no one is censored, a risk is a count of events, and Table 1 has the total.
    outlasting = table.exposed[last - 1] - events[:, -1].sum()
    is_a_count = abs(table.exposed[first] - events.sum() - outlasting) < MIN_COUNT
    known = np.array([[0], [table.all_events * is_a_count]])
    at_horizons = np.flatnonzero(np.isin(edges, horizons))
    shown: Flags = well_spaced(running[:, None], known, at_horizons[::-1]) & (edges != INSTANT)
    shown[0] = True
    return shown


def _risks(table: LifeTable, first: int, last: int) -> Floats:
    """Return times × 3. If noise makes a risk fall with time, the nearest rising one is given."""
    risks, variances = table.incidence(first, last)
    if table.event_variance:
        risks[1:] = isotonic_regression(risks[1:]).x.clip(0, 1)
    exposed = table.exposed[first:last]
    return curve_intervals(risks, np.sqrt(variances), np.r_[exposed[0], exposed])
