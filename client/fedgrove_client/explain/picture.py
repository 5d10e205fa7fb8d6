"""A PNG plot with a named row for each variable, drawn with Pillow.

Importing shap and Matplotlib took seconds, and each of their plots a third of one more.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from fedgrove_client.explain.fonts import DEFAULT, font_for
from fedgrove_client.report.panels import shortened
from fedgrove_shared.arrays import Floats
from fedgrove_shared.reporting.drawing import Range, plain, ticks

Colour = tuple[int, int, int]

INK, SOFT, LINE, PAPER = (28, 43, 42), (86, 104, 102), (221, 229, 227), (255, 255, 255)
SIZE, TITLE_SIZE = 14, 17
PLOT_WIDTH, MARGIN, ROW, TOP, BOTTOM = 600, 24, 30, 52, 58
MAX_LETTERS = 60
_DISC = np.array([(x, y) for x in range(-2, 3) for y in range(-2, 3) if abs(x * y) < 4]).T


class Picture:
    """`above` and `below` leave so many more pixels over and under the rows."""

    def __init__(
        self, title: str, names: Sequence[str], span: Range, above: int = 0, below: int = 0
    ) -> None:
        names, self.span = [shortened(name, MAX_LETTERS) for name in names], span
        self.left = MARGIN + max((_lettering(name, SIZE).width for name in names), default=0) + 12
        self.right, self.top = self.left + PLOT_WIDTH, TOP + above
        self.floor = self.top + ROW * len(names)
        width = max(self.right, MARGIN + _lettering(title, TITLE_SIZE).width) + MARGIN
        self.height = self.floor + BOTTOM + below
        self._image = Image.new("RGB", (width, self.height), PAPER)
        self.pen = ImageDraw.Draw(self._image)
        self.text(MARGIN, TOP / 2, title, 0, INK, TITLE_SIZE)
        for row, name in enumerate(names):
            self.text(self.left - 12, self.down(row), name, 1, INK)

    def across(self, x: float | Floats) -> Floats:
        return np.asarray(np.interp(x, self.span, (self.left, self.right)))

    def down(self, row: float) -> float:
        """To a row's middle."""
        return self.top + ROW * (row + 0.5)

    def text(
        self,
        x: float,
        y: float,
        words: str,
        anchor: float = 0.5,
        colour: Colour = SOFT,
        size: int = SIZE,
    ) -> None:
        """`anchor` is the share of the words that lies left of `x`."""
        mask = _lettering(words, size)
        self._image.paste(
            colour, (round(x - anchor * mask.width), round(y - mask.height / 2)), mask
        )

    def axis(self, title: str, *, marked: bool = True) -> None:
        for tick in ticks(self.span) if marked else ():
            x = float(self.across(tick))
            self.pen.line([x, self.top, x, self.floor], LINE)
            self.text(x, self.floor + 14, plain(tick))
        self.text((self.left + self.right) / 2, self.floor + (38 if marked else 20), title)

    def upright(self, x: float) -> None:
        across = float(self.across(x))
        self.pen.line([across, self.top, across, self.floor], SOFT)

    def bar(self, row: int, start: float, end: float, colour: Colour, words: str) -> None:
        """The words follow it."""
        (first, last), middle = self.across(np.array([start, end])), self.down(row)
        self.pen.rectangle([min(first, last), middle - 10, max(first, last), middle + 10], colour)
        self.text(last + (6 if end >= start else -6), middle, words, end < start, colour)

    def dots(self, across: Floats, down: Floats, colours: NDArray[np.uint8]) -> None:
        """In pixels. Later ones cover earlier ones."""
        pixels = np.array(self._image)
        x, y = (
            np.rint(own).astype(int)[:, None] + _DISC[axis]
            for axis, own in enumerate((across, down))
        )
        pixels[y, x] = colours[:, None]
        self._image.paste(Image.fromarray(pixels))

    def fill(self, colours: NDArray[np.uint8], box: tuple[int, int, int, int]) -> None:
        """Rows × columns of colours, stretched over a box."""
        size = box[2] - box[0], box[3] - box[1]
        self._image.paste(Image.fromarray(colours).resize(size, Image.Resampling.BOX), box)

    def save(self, path: Path) -> None:
        self._image.save(path, compress_level=1)


@lru_cache(maxsize=4096)
def _lettering(words: str, size: int) -> Image.Image:
    """As a mask. Each run of letters is in a font that has them."""
    runs = [
        (_font(path or DEFAULT, size), "".join(letters))
        for path, letters in groupby(" ".join(words.split()), font_for)
    ]
    starts = np.cumsum([1, *(font.getlength(letters) for font, letters in runs)])
    mask = Image.new("L", (round(starts[-1]) + 1, round(1.5 * size)))
    for (font, letters), start in zip(runs, starts, strict=False):
        ImageDraw.Draw(mask).text((round(start), round(1.1 * size)), letters, 255, font, "ls")
    return mask


@cache
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
