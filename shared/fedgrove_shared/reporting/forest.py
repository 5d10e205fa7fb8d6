"""Forest plots: a strip beside each row of a table, or the whole as one figure."""

from collections.abc import Sequence
from typing import NamedTuple

from fedgrove_shared.reporting.cells import Cell
from fedgrove_shared.reporting.drawing import (
    CHARACTER,
    Drawing,
    Range,
    dot,
    place,
    plain,
    rule,
    text,
    ticks,
)

WIDTH = 200
MARGIN = 18
ROW = 22
TICKS = 4


class Plot(NamedTuple):
    column: str
    """The heading of the estimates to draw."""
    span: Range
    reference: float

    def scale(self) -> Drawing:
        labels = [text(self._along(tick), 12, plain(tick)) for tick in ticks(self.span, TICKS)]
        return Drawing(WIDTH, 16, labels)

    def strip(self, result: Cell | None) -> Drawing:
        marks = [rule(x, 0, x, ROW) for x in map(self._along, ticks(self.span, TICKS))]
        reference = self._along(self.reference)
        marks.append(rule(reference, 0, reference, ROW, "baseline"))
        if result and "low" in result.values:
            ends = [float(result.values[end] or 0) for end in ("low", "", "high")]
            low, value, high = map(self._along, ends)
            marks += [rule(low, ROW / 2, high, ROW / 2, "curve"), dot(value, ROW / 2, 4.5)]
            for end, x, back in ((ends[0], low, 5), (ends[2], high, -5)):
                if not self.span[0] <= end <= self.span[1]:  # an arrow, as it runs off the scale
                    marks += [rule(x, ROW / 2, x + back, ROW / 2 + y, "curve") for y in (-4, 4)]
        return Drawing(WIDTH, ROW, marks)

    def whole(self, rows: Sequence[tuple[str, str, Drawing]]) -> Drawing:
        """Draw the plot, from each row's name, its estimate in words, and its strip."""
        left = 8 + CHARACTER * max(len(name) for name, _, _ in rows)
        right = 8 + CHARACTER * max(len(self.column), *(len(words) for _, words, _ in rows))
        marks = []
        for line, (name, words, strip) in enumerate([("", self.column, self.scale()), *rows]):
            top = 4 + ROW * line
            marks += [
                text(4, top + 15, name, "start"),
                text(left + WIDTH, top + 15, words, "start"),
            ]
            marks.append(strip.at(left, top))
        return Drawing(left + WIDTH + right, ROW * (len(rows) + 1) + 8, marks)

    def _along(self, value: float) -> float:
        return place(value, self.span, MARGIN, WIDTH - MARGIN)
