"""The figures of what moves a site's predictions."""

import math
from functools import lru_cache

import numpy as np

from fedgrove_client.report.effects import Drivers, Effects
from fedgrove_shared.outcomes.ordinal import OrdinalOutcome
from fedgrove_shared.reporting.cells import number
from fedgrove_shared.reporting.drawing import Chart, Drawing, Range, box, percent, plain, rule, text
from fedgrove_shared.study.definition import Study

MAX_CURVES = 3
MAX_CLASSES = 8
"""An outcome with more levels has its neighbours drawn together."""
WIDTH = 220
ROW = 35
BAR = 70
LETTERS = 33


def curves(drivers: Drivers, effects: Effects, study: Study) -> list[Drawing]:
    """A panel for each of the weightiest numbers, all on one scale."""
    shown = [effect for effect in drivers.effects if len(effect.curve) > 1][:MAX_CURVES]
    if not shown:
        return []
    heights = [height for effect in shown for height in effect.curve]
    is_risk = drivers.quantity.is_risk
    span = _rounded_out(0 if is_risk else min(heights), max(heights))
    panels = []
    for effect in shown:
        variable = effect.change.variable
        usual = effect.change.usual
        feature = study.features[name := study.feature_names[variable]]
        chart = Chart(_rounded_out(usual[0], usual[-1]), span, height=160)
        chart.line(usual, effect.curve, "curve")
        chart.dots([effects.values[variable]], [drivers.before], 4)
        unit = getattr(feature, "unit", None) or ""
        y_title = "Risk" if is_risk else drivers.quantity.unit or "Prediction"
        drawn = chart.draw(unit, y_title, plain, percent if is_risk else plain)
        panels.append(drawn.titled(feature.label or name))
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
    panels = []
    labels = "".join(
        _label(effect.change.words, line) for line, effect in enumerate(drivers.effects)
    )
    for place, of_level in enumerate(moves.T.tolist()):
        marks = [labels]
        for line, move in enumerate(of_level):
            end = middle + scale * move
            top = ROW * line + 16
            size = number(move, 1, "+")
            if move > 0:
                marks += (
                    box(middle, top, end - middle, 10, "up"),
                    text(end + 4, top + 9, size, "start"),
                )
            else:
                marks += (
                    box(end, top, middle - end, 10, "down"),
                    text(end - 4, top + 9, size, "end"),
                )
        levels = dict.fromkeys([family.levels[starts[place]], family.levels[starts[place + 1] - 1]])
        title = f"Level {' to '.join(levels)}: from {chances[0, place]:.1f}%"
        panels.append(Drawing(WIDTH, ROW * len(of_level), marks).titled(title))
    return panels


@lru_cache(maxsize=1024)
def _label(words: str, line: int) -> str:
    """Return the label, with the line that its bar starts from."""
    top = ROW * line
    start = rule(WIDTH / 2, top + 14, WIDTH / 2, top + 28, "baseline")
    return text(4, top + 12, shortened(words, LETTERS), "start") + start


def shortened(words: str, most: int) -> str:
    """The end tells levels and changes apart, so the cut is in the middle."""
    half = most // 2
    return words if len(words) <= most else f"{words[: half - 1]}…{words[-half:]}"


def _rounded_out(low: float, high: float) -> Range:
    """Widen the range to round ends, which also lets charts share their axes."""
    step = 10.0 ** math.floor(math.log10((high - low) / 2 or 1))
    first = math.floor(low / step + 1e-9)
    return first * step, max(math.ceil(high / step - 1e-9), first + 1) * step
