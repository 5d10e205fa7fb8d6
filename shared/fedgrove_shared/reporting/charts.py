"""The figures that show a model's performance and its fitting."""

from collections.abc import Sequence

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.measures.classification import Thresholds
from fedgrove_shared.outcomes.measures.errors import Bar
from fedgrove_shared.outcomes.measures.follow_up import Curve, Horizon
from fedgrove_shared.outcomes.measures.measure import CalibrationPoint
from fedgrove_shared.reporting.drawing import Chart, Drawing, Range, dot, percent, plain, rule, text


def roc(thresholds: Thresholds) -> Drawing:
    chart = Chart((0, 1), (0, 1))
    xs = np.r_[1, thresholds.false_positive_rate, 0]
    ys = np.r_[1, thresholds.sensitivity, 0]
    chart.line(np.r_[xs, 1], np.r_[ys, 0], "area")
    chart.line([0, 1], [0, 1], "guide")
    chart.line(xs, ys, "curve")
    chart.dots(xs[1:-1], ys[1:-1], 2)
    return chart.draw("1 − specificity", "Sensitivity", percent, percent)


def calibration(points: Sequence[CalibrationPoint]) -> Drawing:
    top = min(1.05 * max(max(point.predicted, point.observed.high) for point in points), 1)
    return _against_diagonal(points, (0, top)).draw("Predicted risk", "Observed", percent, percent)


def means(points: Sequence[CalibrationPoint]) -> Drawing:
    ends = np.array([(own.predicted, own.observed.low, own.observed.high) for own in points])
    margin = 0.05 * (np.ptp(ends) or 1)
    chart = _against_diagonal(points, (ends.min() - margin, ends.max() + margin))
    return chart.draw("Predicted", "Observed mean", plain, plain)


def residuals(bars: Sequence[Bar]) -> Drawing:
    chart = Chart((bars[0].low, bars[-1].high), (0, 1.05 * max(bar.share for bar in bars)))
    for low, high, share in bars:
        left = low + (high - low) / 20
        right = high - (high - low) / 20
        chart.line([left, left, right, right], [0, share, share, 0], "bars")
    chart.line([0, 0], chart.y, "guide")
    return chart.draw("Observed − predicted", "People", plain, percent)


def incidence(curve: Curve, horizons: Sequence[Horizon]) -> Drawing:
    """The observed curve within its 95% band, and the mean predicted risk at each horizon."""
    times = np.r_[0, curve.times]
    values, lows, highs = np.array([(0, 0, 0), *((r.value, r.low, r.high) for r in curve.risks)]).T
    predicted = {own.time: own.expected.value for own in horizons if own.expected}
    top = min(1.05 * max(*highs, *predicted.values()), 1)
    chart = Chart((0, 1.03 * horizons[-1].time), (0, top))
    chart.line(np.r_[times, times[::-1]], np.r_[highs, lows[::-1]], "area")
    chart.line(times, values, "curve")
    chart.dots(list(predicted), list(predicted.values()), 4)
    return chart.draw("Time", "Had the event", plain, percent)


def incidences(curves: Sequence[Curve]) -> Drawing:
    top = min(1.05 * max(own.risks[-1].high for own in curves), 1)
    chart = Chart((0, 1.03 * max(own.times[-1] for own in curves)), (0, top))
    for shade, (times, risks) in zip(np.linspace(0.3, 1, len(curves)), curves, strict=True):
        chart.marks.append(f'<g opacity="{shade:.2f}">')
        chart.line(np.r_[0, times], [0, *(risk.value for risk in risks)], "curve")
        chart.line([times[-1]] * 2, [risks[-1].low, risks[-1].high], "whisker")
        chart.marks.append("</g>")
    return chart.draw("Time", "Had the event", plain, percent)


def decision(thresholds: Thresholds) -> Drawing:
    top = 100 * thresholds.prevalence
    risk = thresholds.risk
    chart = Chart((0, min(1.05 * risk[-1], 1)), (-0.2 * top, 1.05 * top))
    # Treating all is drawn as far as the risk at which it leaves the chart.
    last = min(1.2 * thresholds.prevalence / (1 + 0.2 * thresholds.prevalence), risk[-1])
    everyone = thresholds._replace(risk=np.linspace(0, last, 16))
    chart.line(everyone.risk, 100 * everyone.net_benefit_of_treating_all, "guide")
    chart.line(chart.x, [0, 0], "baseline")
    chart.line(risk, 100 * thresholds.net_benefit, "curve")
    chart.dots(risk, 100 * thresholds.net_benefit, 2)
    return chart.draw("Risk at which to act", "Net benefit per 100", percent, plain)


def convergence(progress: Sequence[float], name: str) -> Drawing | None:
    values = np.array(progress)
    rounds = np.arange(1.0, len(progress) + 1)
    rounds = rounds[np.isfinite(values)]
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return None
    logarithmic = bool(values.min() > 0 and values.max() > 100 * values.min())
    values = np.log10(values) if logarithmic else values
    margin = 0.08 * (np.ptp(values) or 1) + 0.5 * logarithmic
    chart = Chart((0, max(rounds[-1], 5)), (values.min() - margin, values.max() + margin), 340, 260)
    chart.line(rounds, values, "curve")
    chart.dots(rounds, values, 3 if len(values) < 60 else 0)
    return chart.draw("Fitting step", name + " (log₁₀)" * logarithmic, plain, plain)


def task_map(places: Floats) -> Drawing:
    """Numbered points, from tasks × 2 between −1 and 1."""
    marks = ['<rect class="grid" x="1" y="1" width="298" height="298" rx="8"/>']
    marks += [rule(150, 1, 150, 299), rule(1, 150, 299, 150)]
    points = 150 + 130 * places + 1e-3 * np.arange(len(places))[:, None]
    for _ in range(20):  # nudge apart the points that would hide each other's numbers
        gaps = points[:, None] - points
        lengths = np.linalg.norm(gaps, axis=-1, keepdims=True).clip(1e-9)
        points = (points + (gaps / lengths * (18 - lengths).clip(0)).sum(axis=1) / 4).clip(11, 289)
    for number, (x, y) in enumerate(points, start=1):
        marks += [dot(x, y, 9), f'<g class="numeral">{text(x, y + 4, str(number))}</g>']
    return Drawing(300, 300, marks)


def _against_diagonal(points: Sequence[CalibrationPoint], span: Range) -> Chart:
    chart = Chart(span, span)
    chart.line(span, span, "guide")
    for predicted, observed in points:
        chart.line([predicted] * 2, [observed.low, observed.high], "whisker")
    chart.dots([point.predicted for point in points], [point.observed.value for point in points])
    return chart
