"""An analysis's results in sentences, for the report and for the terminal."""

import math
from collections.abc import Iterator

from fedgrove_server.analyse.findings import Finding
from fedgrove_server.explore import statements, vocabulary
from fedgrove_server.explore.figures import p_words
from fedgrove_server.explore.inference import Line
from fedgrove_shared.amounts import with_unit
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.reporting.cells import alike, figures


def headline(finding: Finding) -> str:
    if finding.fit is None:
        return f"No result. {finding.result.problem}"
    return statements.headline(finding.account)


def results(finding: Finding, unit: str) -> Iterator[str]:
    """Yield a paper's paragraph of results. `unit` is what its counts are of."""
    yield _people(finding, unit)
    yield from statements.results(finding.account)
    yield from _last_horizon(finding)
    for pooled in finding.heterogeneity:
        if pooled["value"] is not None:
            yield _between_sites(finding, pooled)
            yield from prediction_caveat(pooled, is_ratio=finding.account.own_measure.is_ratio)


def _people(finding: Finding, unit: str) -> str:
    counts = finding.counts
    sentence = f"The analysis included about {counts.analysed:,.0f}"
    margin = finding.count_margin
    if margin:
        sentence += f" (±{margin:,})"
    if counts.eligible is not None and (margin or counts.eligible > counts.analysed):
        sentence += f" of {'about' if margin else 'the'} {counts.eligible:,.0f} eligible"
    sentence += f" {unit}"
    if counts.events is not None:
        # A count from 1 to 9 is rounded to 0, so that does not mean none.
        some = f"about {counts.events:,.0f}" if counts.events else "few"
        sentence += f", {some} of them with an event"
    if finding.imputations > 1:
        some = f"about {counts.incomplete:,.0f}" if counts.incomplete else "a few"
        sentence += f". Missing values were imputed for {some}"
    if margin and counts.eligible is not None and counts.analysed + margin >= counts.eligible:
        sentence += ". The noise hides whether any were left out for a missing value"
    return f"{sentence}."


def _last_horizon(finding: Finding) -> Iterator[str]:
    """Yield each arm's risk by the last horizon at which all have one, if there is any."""
    if not finding.curves:
        return
    curves = finding.curve_set
    by_arm = [{line["time"]: line for line in curve.lines()} for curve in finding.curves]
    shared = [time for time in curves.outcome.horizons if all(time in lines for lines in by_arm)]
    if not shared or shared[-1] == finding.curves[0].times[0]:
        return
    effect = str(finding.analysis.declared.effect)
    parts = []
    for arm, lines in zip(finding.analysis.arms, by_arm, strict=True):
        whom = vocabulary.level_phrase(finding.study, effect, arm)
        parts.append((curves.figure(lines[shared[-1]]), whom))
    period = curves.period(finding.curves[0], shared[-1])
    yield f"The unadjusted {curves.subject} {period} {statements.series(parts)}."


def _between_sites(finding: Finding, pooled: Line) -> str:
    """Return how much one contrast differs between the sites, and what a new site may expect."""
    measure = finding.account.own_measure
    effect = str(finding.analysis.declared.effect)
    arms = vocabulary.level_phrase(
        finding.study, effect, str(pooled["level"]), str(pooled["reference"])
    )
    keys = ("value", "prediction_low", "prediction_high", "tau_squared", "p_value")
    mean, least, most, variance, p_value = (float(pooled[key] or 0) for key in keys)
    _, low, high = alike(mean, least, most, is_ratio=measure.is_ratio)
    scale = " on the log scale" if measure.is_ratio else ""
    scale += f" ({measure.unit})²" if measure.unit else ""
    return (
        f"Across {pooled['sites']} sites, the test for heterogeneity in the {measure.name} {arms} "
        f"gave {p_words(p_value)}, with τ² = {figures(variance)}{scale}. The 95% prediction "
        f"interval for a new site was {low} to {with_unit(high, measure.unit)}."
    )


def prediction_caveat(pooled: Line, *, is_ratio: bool) -> Iterator[str]:
    """Yield a warning if the prediction interval's width says little of how the sites differ.

    With the mean's margin m, a known τ² would give it the margin √(m² + Z²·τ²). The rest comes from
    the doubt about τ², which is great among few sites, above all if one of them is very small.
    """
    ends = [float(pooled[key] or 0) for key in ("value", "high", "prediction_high")]
    mean, high, prediction_high = map(math.log, ends) if is_ratio else ends
    if_known = math.hypot(high - mean, Z * math.sqrt(float(pooled["tau_squared"] or 0)))
    if prediction_high - mean > 2 * if_known:
        yield (
            f"That interval is uninformative: most of its width is there because {pooled['sites']} "
            "sites of these sizes measure τ² so roughly, and not because they were seen to differ."
        )
    elif prediction_high == high:
        yield (
            "That is only the confidence interval of the sites' mean, since they agreed closely. "
            f"With {pooled['sites']} sites they may have done so by chance."
        )
