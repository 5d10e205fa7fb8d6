"""Each site's effect, and how much those differ."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from fedgrove_server.analyse.standings import standings_of
from fedgrove_server.explore.account import DIFFERENCE
from fedgrove_server.explore.inference import Line
from fedgrove_shared.analysis.results import SiteEffect
from fedgrove_shared.metrics.meta_analysis import MIN_STUDIES, random_effects
from fedgrove_shared.study.protocol import ParsedAnalysis


def site_lines(
    analysis: ParsedAnalysis, ratio: str | None, effects: Sequence[SiteEffect]
) -> list[Line]:
    """Return the rows of `site_effects.csv`."""
    lines = []
    for site, arm, estimate, status in effects:
        (standing,) = standings_of([status])
        interval = [None] * 3
        if estimate and standing.is_shown:
            interval = (estimate.ratios if ratio else estimate.interval).tolist()
        figures = dict(zip(("value", "low", "high"), interval, strict=True))
        lines.append(
            _heading(analysis, ratio, arm) | {"site": site, **figures, "note": standing.note}
        )
    return lines


def heterogeneity_lines(
    analysis: ParsedAnalysis, ratio: str | None, effects: Sequence[SiteEffect]
) -> list[Line]:
    """Return the rows of `heterogeneity.csv`: a random-effects meta-analysis for each later arm.

    τ² is on the scale of the coefficient. Cochran's Q tests whether it is 0.
    """
    lines = []
    for arm in sorted({effect.arm for effect in effects}):
        estimates = [one.estimate for one in effects if one.arm == arm and one.estimate]
        values = np.array([estimate.value for estimate in estimates if estimate.error])
        variances = np.array([estimate.error**2 for estimate in estimates if estimate.error])
        keys = ("value", "low", "high", "prediction_low", "prediction_high")
        figures: Line = dict.fromkeys((*keys, "tau_squared", "q", "p_value"))
        note = f"not estimable: fewer than {MIN_STUDIES} sites have an estimate"
        if len(values) >= MIN_STUDIES:
            pooled = random_effects(values, variances)
            margins = np.array([pooled.margin, pooled.prediction_margin])
            ends = pooled.mean + np.r_[0, np.outer(margins, [-1, 1]).ravel()]
            q = float(((values - np.average(values, weights=1 / variances)) ** 2 / variances).sum())
            figures |= dict(zip(keys, (np.exp(ends) if ratio else ends).tolist(), strict=True))
            figures |= {"tau_squared": pooled.between, "q": q}
            figures["p_value"] = float(chdtrc(len(values) - 1, q))
            note = ""
        lines.append(
            _heading(analysis, ratio, arm) | {"sites": len(values), **figures, "note": note}
        )
    return lines


def _heading(analysis: ParsedAnalysis, ratio: str | None, arm: int) -> Line:
    return {
        "analysis": analysis.name,
        "measure": ratio or DIFFERENCE,
        "level": analysis.arms[arm],
        "reference": analysis.arms[0],
    }
