"""The figures of what drives a site's predictions."""

import numpy as np

from fedgrove_client.results.effects import Drivers, Effects
from fedgrove_shared.outcomes.measures.classification import Thresholds
from fedgrove_shared.outcomes.ordinal import OrdinalOutcome
from fedgrove_shared.reporting.cells import number
from fedgrove_shared.reporting.drawing import Chart, Drawing, box, percent, plain, rule, text
from fedgrove_shared.study.definition import Study

MAX_CURVES = 3
MAX_CLASSES = 8
"""An outcome with more levels has its neighbours drawn together."""
WIDTH, ROW, BAR, LETTERS = 220, 35, 70, 33


def curves(drivers: Drivers, effects: Effects, study: Study) -> list[Drawing]:
    """A panel for each of the weightiest numbers, all on one scale."""
    shown = [own for own in drivers.effects if len(own.curve) > 1][:MAX_CURVES]
    if not shown:
        return []
    heights, is_risk = np.concatenate([own.curve for own in shown]), drivers.quantity.is_risk
    margin = 0.08 * np.ptp(heights) + 1e-9
    span = heights.min() - margin, heights.max() + margin
    span = (0, min(1.08 * heights.max(), 1)) if is_risk else span
    panels = []
    for effect in shown:
        variable, usual = effect.change.variable, effect.change.usual
        feature = study.features[name := study.feature_names[variable]]
        chart = Chart((usual[0], usual[-1]), span, height=160)
        chart.line(usual, effect.curve, "curve")
        chart.dots([effects.values[variable]], [drivers.before], 4)
        unit, y_title = getattr(feature, "unit", None) or "", "Risk" if is_risk else "Prediction"
        drawn = chart.draw(unit, y_title, plain, percent if is_risk else plain)
        panels.append(drawn.titled(feature.label or name))
    return panels


def by_level(drivers: Drivers, effects: Effects, study: Study) -> list[Drawing]:
    """For an ordinal outcome, a panel for each level, of how each change moves its chance."""
    family = study.outcomes[name := drivers.quantity.outcome]
    if not (isinstance(family, OrdinalOutcome) and drivers.effects):
        return []
    columns = [*map(study.prediction_columns.index, family.prediction_columns(name))]
    count = min(len(columns), MAX_CLASSES)
    starts = np.arange(count + 1) * len(columns) // count
    chances = np.array([effects.columns, *(own.columns for own in drivers.effects)])[:, columns]
    before, *after = np.add.reduceat(chances, starts[:-1], axis=1)
    moves = np.array(after) - before
    scale, middle, panels = BAR / max(np.abs(moves).max(), 1e-9), WIDTH / 2, []
    words = [_shortened(own.change.words) for own in drivers.effects]
    labels = "".join(text(4, ROW * line + 12, own, "start") for line, own in enumerate(words))
    labels += "".join(
        rule(middle, ROW * line + 14, middle, ROW * line + 28, "baseline")
        for line in range(len(words))
    )
    for place, own in enumerate(moves.T.tolist()):
        marks = [labels]
        for line, move in enumerate(own):
            end, top, rises = middle + scale * move, ROW * line + 16, move > 0
            marks.append(
                box(min(middle, end), top, scale * abs(move), 10, "up" if rises else "down")
            )
            size, anchor = number(100 * move, 1, "+"), "start" if rises else "end"
            marks.append(text(end + (4 if rises else -4), top + 9, size, anchor))
        levels = dict.fromkeys([family.levels[starts[place]], family.levels[starts[place + 1] - 1]])
        title = f"Level {' to '.join(levels)}: from {100 * before[place]:.3g}%"
        panels.append(Drawing(WIDTH, ROW * len(own) + 4, marks).titled(title))
    return panels


def worthwhile(thresholds: Thresholds) -> tuple[float, float] | None:
    """The longest run of risks at which acting beats treating everyone and treating no one."""
    beats = thresholds.net_benefit > thresholds.net_benefit_of_treating_all.clip(0) + 1e-9
    runs = np.flatnonzero(np.diff(beats, prepend=False, append=False)).reshape(-1, 2).tolist()
    start, end = max(runs, key=lambda run: run[1] - run[0], default=(0, 0))
    return (thresholds.risk[start], thresholds.risk[end - 1]) if end - start > 1 else None


def _shortened(words: str) -> str:
    """The end says what changes, so the cut is in the middle."""
    half = LETTERS // 2
    return words if len(words) <= LETTERS else f"{words[: half - 1]}…{words[-half:]}"
