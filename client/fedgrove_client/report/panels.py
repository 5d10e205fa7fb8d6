"""The panels of a site report's figures."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from fedgrove_client.report.effects import Drivers, Effects
from fedgrove_client.report.quantities import Quantity
from fedgrove_shared.metrics.calibration import CalibrationPoint
from fedgrove_shared.metrics.utility import Decision
from fedgrove_shared.outcomes.ordinal import OrdinalOutcome
from fedgrove_shared.reporting import charts
from fedgrove_shared.reporting.cells import number
from fedgrove_shared.reporting.drawing import (
    LINE,
    Chart,
    Drawing,
    Range,
    box,
    percent,
    plain,
    rule,
    text,
)
from fedgrove_shared.reporting.titles import title_of, unit_of
from fedgrove_shared.study.definition import Study

MAX_CURVES = 3
MAX_CLASSES = 8
"""An outcome with more levels has its neighbours drawn together."""
WIDTH = 220
BAR_ROW = 18
BAR = 70
LETTERS = 30


def calibration(
    points: Mapping[str, Sequence[CalibrationPoint]], asked: Sequence[Quantity]
) -> list[Drawing]:
    """Return a panel for each quantity that has a calibration curve."""
    panels = []
    for quantity in asked:
        if curve := points.get(quantity.name):
            if quantity.is_risk:
                drawn = charts.calibration(curve, quantity.risk_word)
            else:
                drawn = charts.means(curve, quantity.unit)
            panels.append(drawn.titled(quantity.title))
    return panels


def decisions(points: Mapping[str, Sequence[Decision]], asked: Sequence[Quantity]) -> list[Drawing]:
    return [
        charts.decision(points[quantity.name], quantity.risk_word).titled(quantity.title)
        for quantity in asked
    ]


def curves(drivers: Drivers, effects: Effects, study: Study) -> list[Drawing]:
    """A panel for each of the weightiest numbers, all on one scale."""
    shown = [effect for effect in drivers.effects if len(effect.curve) > 1][:MAX_CURVES]
    if not shown:
        return []
    heights = [height for effect in shown for height in effect.curve]
    quantity = drivers.quantity
    is_risk = quantity.is_risk
    y_title = charts.axis_title("Prediction", quantity.unit)
    if is_risk:
        y_title = quantity.risk_word.capitalize()
    span = _rounded_out(0 if is_risk else min(heights), max(heights))
    panels = []
    for effect in shown:
        variable = effect.change.variable
        usual = effect.change.usual
        name = study.feature_names[variable]
        chart = Chart(_rounded_out(usual[0], usual[-1]), span, height=160)
        chart.line(usual, effect.curve, "curve")
        chart.dots([effects.values[variable]], [drivers.before], 4)
        drawn = chart.draw(unit_of(study, name), y_title, plain, percent if is_risk else plain)
        panels.append(drawn.titled(title_of(study, name)))
    return panels


def by_level(drivers: Drivers, effects: Effects, study: Study) -> list[Drawing]:
    """Draw, for each level of an ordinal outcome, how each change moves its chance."""
    family = study.outcomes[name := drivers.quantity.outcome]
    if not (isinstance(family, OrdinalOutcome) and drivers.effects):
        return []
    columns = [*map(study.prediction_columns.index, family.prediction_columns(name))]
    count = min(len(columns), MAX_CLASSES)
    starts = np.arange(count + 1) * len(columns) // count
    chances = np.array([effects.columns, *(effect.columns for effect in drivers.effects)])[
        :, columns
    ]
    chances = 100 * np.add.reduceat(chances, starts[:-1], axis=1)
    moves = chances[1:] - chances[0]
    scale = BAR / max(float(np.abs(moves).max()), 1e-9)
    middle = WIDTH / 2
    labels = []
    tops = []
    height = 0
    for effect in drivers.effects:
        label, label_height = _label(effect.change.words, effect.change.is_unsure, height)
        labels.append(label)
        tops.append(height + label_height)
        height += label_height + BAR_ROW
    panels = []
    for place, of_level in enumerate(moves.T.tolist()):
        marks = [*labels]
        for top, move in zip(tops, of_level, strict=True):
            end = middle + scale * move
            size = number(move, 1, "+")
            if move > 0:
                marks.append(box(middle, top, end - middle, 10, "up"))
                marks.append(text(end + 4, top + 9, size, "start"))
            else:
                marks.append(box(end, top, middle - end, 10, "down"))
                marks.append(text(end - 4, top + 9, size, "end"))
        ends = (starts[place], starts[place + 1] - 1)
        levels = " to ".join(dict.fromkeys(family.level_words[end] for end in ends))
        title = f"Level {levels}: from {chances[0, place]:.1f}%"
        panels.append(Drawing(WIDTH, height, marks).titled(title))
    return panels


@lru_cache(maxsize=1024)
def _label(words: str, is_unsure: bool, top: int) -> tuple[str, int]:
    """Return a change's label, with the line that its bar starts from, and the label's height."""
    lines = textwrap.wrap(f"{words} (unsure)" if is_unsure else words, LETTERS)
    marks = [text(4, top + LINE * (row + 1), line, "start") for row, line in enumerate(lines)]
    height = LINE * len(lines) + 4
    marks.append(rule(WIDTH / 2, top + height - 2, WIDTH / 2, top + height + 12, "baseline"))
    return "".join(marks), height


def _rounded_out(low: float, high: float) -> Range:
    """Widen the range to round ends, which also lets charts share their axes."""
    step = 10.0 ** math.floor(math.log10((high - low) / 2 or 1))
    first = math.floor(low / step + 1e-9)
    return first * step, max(math.ceil(high / step - 1e-9), first + 1) * step
