"""Axes and marks as SVG, styled by the classes in `figure.css`.

Matplotlib took 54 ms of CPU and 14 kB for a line of 16 points that takes 0.4 ms and 2 kB here, and
a simulation draws dozens of charts for each of its sites.
"""

import math
import textwrap
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.reporting.cells import escaped
from fedgrove_shared.reporting.theme import figure_style

Numbers = Sequence[float] | Floats
Range = tuple[float, float]
Label = Callable[[float], str]

LEFT = 50
RIGHT = 18
TOP = 8
BOTTOM = 40
CHARACTER = 8
"""A bold character in a wide font is this many pixels wide."""
SMALL_CHARACTER = 6.5
"""A character of an axis is this many pixels wide."""
LINE = 13
"""An axis title's lines are this many pixels apart."""
NARROW = 270
"""A drawing up to this wide can be enlarged on a phone."""
PANELS_ACROSS = 3


class Drawing(NamedTuple):
    """A drawing is measured in pixels.

    Up to 340 wide, its text keeps its size on a phone and on paper.
    """

    width: int
    height: int
    marks: Sequence[str]

    def inline(self) -> str:
        """A screen reader gets the caption, or the row of the table, in its place."""
        kind = ' class="narrow"' if self.width <= NARROW else ""
        return f'<svg {self._size}{kind} aria-hidden="true">{"".join(self.marks)}</svg>'

    def at(self, left: float, top: float) -> str:
        """Return this as a mark of another drawing."""
        return f'<g transform="translate({left} {top})">{"".join(self.marks)}</g>'

    def titled(self, title: str) -> "Drawing":
        """Return this as a panel, under as many lines as its title takes."""
        heading, top = _title(title, self.width)
        return Drawing(self.width, self.height + top, [heading, self.at(0, top)])

    def standalone(self, title: str) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" {self._size} font-family="Arial, sans-serif">'
            f"<title>{escaped(title)}</title><style>{figure_style()}</style>"
            f'<rect class="paper" width="100%" height="100%"/>{"".join(self.marks)}</svg>\n'
        )

    @property
    def _size(self) -> str:
        width, height, _ = self
        return f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'


class Chart:
    """A chart has two axes.

    What lies beyond them is drawn at the edge. By default, three fit across A4.
    """

    def __init__(self, x: Range, y: Range, width: int = 220, height: int = 200) -> None:
        self.x = (float(x[0]), float(x[1]))
        self.y = (float(y[0]), float(y[1]))
        self.width = width
        self.height = height
        self.marks: list[str] = []

    def across(self, x: float) -> float:
        return place(x, self.x, LEFT, self.width - RIGHT)

    def down(self, y: float) -> float:
        return place(y, self.y, self.height - BOTTOM, TOP)

    def line(self, xs: Numbers, ys: Numbers, style: str) -> None:
        points = "%.1f,%.1f " * len(xs) % self._pixels(xs, ys)
        self.marks.append(f'<polyline class="{style}" points="{points[:-1]}"/>')

    def dots(self, xs: Numbers, ys: Numbers, radius: float = 3, style: str = "dot") -> None:
        circle = f'<circle class="{style}" cx="%.1f" cy="%.1f" r="{radius}"/>'
        self.marks.append(circle * len(xs) % self._pixels(xs, ys))

    def draw(self, x_title: str, y_title: str, x_label: Label, y_label: Label) -> Drawing:
        """Add the axes. The drawing grows to hold long titles and labels, and never cuts them."""
        frame = self.width - RIGHT, self.height - BOTTOM
        x_axis, deeper = _x_axis(self.x, x_title, x_label, *frame)
        y_axis, wider = _y_axis(self.y, y_title, y_label, *frame)
        marks = "".join((x_axis, y_axis, *self.marks))
        drawing = Drawing(self.width + wider, self.height + deeper, [marks])
        return drawing._replace(marks=[drawing.at(wider, 0)]) if wider else drawing

    def _pixels(self, xs: Numbers, ys: Numbers) -> tuple[float, ...]:
        """Return the first point's two coordinates, then the next one's, and so on."""
        pixels = [0.0] * (2 * len(xs))
        pixels[0::2] = np.interp(xs, self.x, (LEFT, self.width - RIGHT)).tolist()
        pixels[1::2] = np.interp(ys, self.y, (self.height - BOTTOM, TOP)).tolist()
        return tuple(pixels)


@lru_cache(maxsize=256)
def _x_axis(span: Range, title: str, label: Label, edge: int, floor: int) -> tuple[str, int]:
    """Return the axis, and how much more height it needs."""
    lines = _wrapped(title, edge - LEFT + 2 * RIGHT)
    top = floor + BOTTOM - 7
    marks = [text((LEFT + edge) / 2, top + LINE * row, line) for row, line in enumerate(lines)]
    for tick in ticks(span, (edge - LEFT) / 36):
        x = place(tick, span, LEFT, edge)
        marks += [rule(x, TOP, x, floor), text(x, floor + 15, label(tick))]
    return "".join(marks), LINE * (len(lines) - 1)


@lru_cache(maxsize=256)
def _y_axis(span: Range, title: str, label: Label, edge: int, floor: int) -> tuple[str, int]:
    """Return the axis, and how far it reaches to the left of 0."""
    lines = _wrapped(title, floor + TOP)
    labels = {tick: label(tick) for tick in ticks(span)}
    widest = SMALL_CHARACTER * max(map(len, labels.values()), default=0)
    wider = max(math.ceil(LINE * len(lines) + widest + 8 - LEFT), 0)
    middle = -(TOP + floor) / 2
    heading = "".join(text(middle, 11 - wider + LINE * row, line) for row, line in enumerate(lines))
    marks = [f'<g transform="rotate(-90)">{heading}</g>']
    for tick, words in labels.items():
        y = place(tick, span, floor, TOP)
        marks += [rule(LEFT, y, edge, y), text(LEFT - 6, y + 4, words, "end")]
    return "".join(marks), wider


def _wrapped(title: str, pixels: int) -> list[str]:
    return textwrap.wrap(title, int(pixels / SMALL_CHARACTER)) or [""]


@lru_cache(maxsize=256)
def _title(words: str, width: int) -> tuple[str, int]:
    """Return a title's marks, and their height."""
    lines = textwrap.wrap(words, width // CHARACTER)
    marks = (text(4, 14 + 15 * line, part, "start") for line, part in enumerate(lines))
    return f'<g class="title">{"".join(marks)}</g>', 4 + 15 * len(lines)


def tiled(panels: Sequence[Drawing]) -> Drawing:
    width = max(panel.width for panel in panels)
    height = max(panel.height for panel in panels)
    places = [divmod(place, PANELS_ACROSS) for place in range(len(panels))]
    marks = [panel.at(x * width, y * height) for panel, (y, x) in zip(panels, places, strict=True)]
    return Drawing(width * min(len(panels), PANELS_ACROSS), height * (places[-1][0] + 1), marks)


def plain(value: float) -> str:
    return f"{value:z.5g}".replace("-", "−")


def percent(value: float) -> str:
    return plain(100 * value) + "%"


def place(value: float, span: Range, start: float, end: float) -> float:
    return start + (end - start) * min(max((value - span[0]) / (span[1] - span[0]), 0), 1)


def ticks(span: Range, most: float = 6) -> list[float]:
    """Round numbers, with about so many gaps between them at most."""
    low, high = span
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(
        power * size for size in (1, 2, 2.5, 5, 10) if (high - low) / (power * size) < most + 0.5
    )
    first = math.ceil(low / step - 1e-9)
    last = math.floor(high / step + 1e-9)
    return [step * position for position in range(first, last + 1)]


def rule(x1: float, y1: float, x2: float, y2: float, style: str = "grid") -> str:
    return f'<path class="{style}" d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"/>'


def box(x: float, y: float, width: float, height: float, style: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{style}" x="{x:.1f}" y="{y:.1f}" {size}/>'


def dot(x: float, y: float, radius: float) -> str:
    return f'<circle class="dot" cx="{x:.1f}" cy="{y:.1f}" r="{radius}"/>'


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escaped(words)}</text>'
