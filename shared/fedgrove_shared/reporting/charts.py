"""The figures that show a model's performance and its fitting."""

from collections.abc import Sequence

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.calibration import CalibrationPoint
from fedgrove_shared.metrics.discrimination import RocPoint
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.measures.measure import Bar, Curve
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.metrics.utility import Decision
from fedgrove_shared.reporting.drawing import Chart, Drawing, Range, dot, percent, plain, rule, text


def roc(points: Sequence[RocPoint]) -> Drawing:
    """Draw the curve in a band that joins the corners of each point's two 95% intervals."""
    across, least_across, most_across = _ends([point.false_positive_rate for point in points])
    up, least_up, most_up = _ends([point.sensitivity for point in points])
    chart = Chart((0, 1), (0, 1))
    band_across = np.r_[1, least_across, 0, most_across[::-1]]
    chart.line(band_across, np.r_[1, most_up, 0, least_up[::-1]], "area")
    chart.line([0, 1], [0, 1], "guide")
    chart.line(np.r_[1, across, 0], np.r_[1, up, 0], "curve")
    chart.dots(across, up, 2)
    return chart.draw("1 − specificity", "Sensitivity", percent, percent)


def calibration(points: Sequence[CalibrationPoint], risk_word: str = "risk") -> Drawing:
    top = min(1.05 * max(max(point.predicted, point.observed.high) for point in points), 1)
    chart = _against_diagonal(points, (0, top))
    return chart.draw(f"Predicted {risk_word}", "Observed", percent, percent)


def means(points: Sequence[CalibrationPoint], unit: str = "") -> Drawing:
    ends = np.array(
        [(point.predicted, point.observed.low, point.observed.high) for point in points]
    )
    margin = 0.05 * (np.ptp(ends) or 1)
    chart = _against_diagonal(points, (ends.min() - margin, ends.max() + margin))
    return chart.draw(
        axis_title("Predicted", unit), axis_title("Observed mean", unit), plain, plain
    )


def residuals(bars: Sequence[Bar], unit: str = "") -> Drawing:
    chart = Chart((bars[0].low, bars[-1].high), (0, 1.05 * max(bar.share for bar in bars)))
    for low, high, share in bars:
        left = low + (high - low) / 20
        right = high - (high - low) / 20
        chart.line([left, left, right, right], [0, share, share, 0], "bars")
    chart.line([0, 0], chart.y, "guide")
    return chart.draw(axis_title("Observed − predicted", unit), "People", plain, percent)


def incidence(task: Performance, time_unit: str | None = None) -> Drawing:
    """Draw the observed curve in its 95% band, and the mean predicted risk at each horizon."""
    curve = task.plots.incidence
    assert curve is not None
    times = np.r_[task.plots.start, curve.times]
    values, lows, highs = np.insert(_ends(curve.risks), 0, 0, axis=1)
    horizons = [getattr(horizon.measure, "time", 0) for horizon in task.horizons]
    expected = (horizon.figures["expected"] for horizon in task.horizons)
    predicted = {time: risk.value for time, risk in zip(horizons, expected, strict=True) if risk}
    top = min(1.05 * max(*highs, *predicted.values()), 1)
    chart = Chart((0, 1.03 * horizons[-1]), (0, top))
    _band(chart, times, lows, highs)
    chart.line(times, values, "curve")
    chart.dots(list(predicted), list(predicted.values()), 4)
    return chart.draw(axis_title("Time", time_unit), "Had the event", plain, percent)


def incidences(curves: Sequence[Curve], time_unit: str | None = None) -> Drawing:
    top = min(1.05 * max(curve.risks[-1].high for curve in curves), 1)
    chart = Chart((0, 1.03 * max(curve.times[-1] for curve in curves)), (0, top))
    for shade, curve in zip(np.linspace(0.3, 1, len(curves)), curves, strict=True):
        last = curve.risks[-1]
        chart.marks.append(f'<g opacity="{shade:.2f}">')
        chart.line([0, *curve.times], [0, *(risk.value for risk in curve.risks)], "curve")
        chart.line([curve.times[-1]] * 2, [last.low, last.high], "whisker")
        chart.marks.append("</g>")
    return chart.draw(axis_title("Time", time_unit), "Had the event", plain, percent)


def decision(curve: Sequence[Decision], risk_word: str = "risk") -> Drawing:
    prevalence = curve[0].prevalence
    risks = np.array([point.threshold for point in curve])
    values, lows, highs = 100 * _ends([point.model for point in curve])
    chart = Chart((0, min(1.05 * risks[-1], 1)), (-20 * prevalence, 105 * prevalence))
    # Treating all is drawn as far as the risk at which it leaves the chart.
    last = min(1.2 * prevalence / (1 + 0.2 * prevalence), risks[-1])
    everyone = [curve[0]._replace(threshold=risk) for risk in np.linspace(0, last, 16).tolist()]
    _band(chart, risks, lows, highs)
    chart.line([p.threshold for p in everyone], [100 * p.treat_all for p in everyone], "guide")
    chart.line(chart.x, [0, 0], "baseline")
    chart.line(risks, values, "curve")
    chart.dots(risks, values, 2)
    threshold = f"{risk_word.capitalize()} at which to act"
    return chart.draw(threshold, "Net benefit per 100", percent, plain)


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
    return chart.draw("Fitting step", f"{name} (log₁₀)" if logarithmic else name, plain, plain)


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


def axis_title(words: str, unit: str | None) -> str:
    return f"{words} ({unit})" if unit else words


def _ends(estimates: Sequence[Estimate]) -> Floats:
    """Return 3 × estimates: their values, their low ends and their high ends."""
    return np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates]).T


def _band(chart: Chart, across: Floats, lows: Floats, highs: Floats) -> None:
    chart.line(np.r_[across, across[::-1]], np.r_[highs, lows[::-1]], "area")


def _against_diagonal(points: Sequence[CalibrationPoint], span: Range) -> Chart:
    chart = Chart(span, span)
    chart.line(span, span, "guide")
    for predicted, observed, *_ in points:
        chart.line([predicted] * 2, [observed.low, observed.high], "whisker")
    chart.dots([point.predicted for point in points], [point.observed.value for point in points])
    return chart
