"""Values as a report shows them, each with what its CSV file holds."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from markupsafe import Markup, escape

from fedgrove_shared.metrics.intervals import Estimate

Value = str | float | None

LONGEST_WORD = 16
"""A longer one may be broken, so that no name can widen a page."""
_SMALLEST = 1e-5
_LARGEST = 1e7
_WIDEST_RATIO = 1e5
"""No one number of decimals suits a ratio whose ends differ by more than this factor."""


@dataclass(slots=True)
class Cell:
    """A cell holds a result. It can stand in a table or in a sentence."""

    html: str
    values: Mapping[str, Value]
    """These go into the CSV file, under what each adds to the column's name. The main one adds
    nothing."""
    width: int
    """It needs this many characters on one line."""
    tint: float = 0
    """This tints its background, from −1 (amber) to 1 (green)."""

    @property
    def value(self) -> Value:
        return self.values[""]

    @property
    def text(self) -> str:
        return Markup(self.html).striptags()

    def __html__(self) -> str:
        return self.html


@lru_cache(maxsize=8192, typed=True)
def escaped(text: str) -> str:
    """Return the words as HTML. This is cached, since simulated sites repeat each other's words."""
    return str(escape(text))


def shown(text: str, value: Value, aside: str = "", *, tint: float = 0, **more: Value) -> Cell:
    """Return a cell that shows `text` and a smaller `aside`, and whose file holds `value` and
    `more`.
    """
    html = f"{escaped(text)} <small>{escaped(aside)}</small>" if aside else escaped(text)
    width = max(map(len, f"{text} {aside}".split()), default=0)
    return Cell(html, {"": value, **more}, width, tint)


def withheld(reason: str = "too few") -> Cell:
    return Cell(f"<small>{escaped(reason)}</small>", {"": None, "withheld": reason}, 8)


def estimate(result: Estimate | None, digits: int = 3, sign: str = "", *, tint: float = 0) -> Cell:
    if not result:
        return withheld()
    value, low, high = (
        number(end, digits, sign) for end in (result.value, result.low, result.high)
    )
    values = {"": result.value, "low": result.low, "high": result.high}
    html = f"<b>{value}</b> <small>({low} to {high})</small>"
    return Cell(html, values, len(low) + len(high) + 3, tint)


def number(value: float, digits: int = 3, sign: str = "") -> str:
    return f"{value:{sign}z.{digits}f}".replace("-", "−")


def figures(value: float) -> str:
    """Return three significant figures, or three decimals for a ratio that is just over 1."""
    return _to_significant(value, 4 if 1 <= abs(value) < 1.1 else 3)


def _to_significant(value: float, significant: int) -> str:
    if not _is_ordinary(value):
        return f"{value:z.2g}".replace("-", "−")
    digits = significant - 1 - math.floor(math.log10(abs(value)))
    return f"{round(value, digits):,.{max(digits, 0)}f}".replace("-", "−")


def alike(value: float, low: float, high: float, *, is_ratio: bool = False) -> list[str]:
    """Return an estimate and the ends of its interval, all with the same decimals.

    There are enough for two significant figures of the interval's width. A ratio has
    at least two, and enough that its low end does not read as 0. But no decimals suit both ends of
    a ratio that spans many powers of ten, so each of its numbers has two significant figures.
    """
    ends = (value, low, high)
    if is_ratio and high > _WIDEST_RATIO * low:
        return [_to_significant(end, 2) for end in ends]
    smallest = min(high - low, low) if is_ratio else high - low
    if not (_is_ordinary(smallest) and all(abs(end) < _LARGEST for end in ends)):
        return [figures(end) for end in ends]
    digits = max(1 - math.floor(math.log10(high - low)), 0)
    if is_ratio:
        digits = max(digits, 2 if low < 10 else 0, -math.floor(math.log10(low)))
    return [f"{end:z,.{digits}f}".replace("-", "−") for end in ends]


def interval(value: float, low: float, high: float, *, is_ratio: bool = False) -> Cell:
    """Return a cell for an estimate of unknown size, with its interval."""
    middle, least, most = alike(value, low, high, is_ratio=is_ratio)
    html = f"<b>{middle}</b> <small>({least} to {most})</small>"
    return Cell(html, {"": value, "low": low, "high": high}, len(least) + len(most) + 3)


def _is_ordinary(value: float) -> bool:
    """Say whether it can be written without an exponent."""
    return _SMALLEST < abs(value) < _LARGEST


def cell(value: Value) -> str:
    """Return the text for a value of unknown kind and size."""
    if isinstance(value, float):
        return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.4g}").replace("-", "−")
    return "" if value is None else str(value)


def decimals(span: tuple[float, float]) -> int:
    """Return enough decimals to show a five-hundredth of the span."""
    return max(math.ceil(-math.log10((span[1] - span[0]) / 500)), 0)


def mid_sentence(name: str) -> str:
    """Return a figure's name in lower case, unless it is a symbol such as AUC or R²."""
    return name if name.isupper() else name.lower()


def listed(names: Iterable[str]) -> str:
    *others, last = names
    if any("," in name or " and " in name for name in (*others, last)):
        return "; ".join((*others, last))
    return f"{', '.join(others)} and {last}" if others else last


def pieces(name: str) -> list[str]:
    """Cut after each underscore, and within a long word."""
    return re.sub(rf"_|[^\s_]{{{LONGEST_WORD}}}(?=\S)", "\\g<0>\0", name).split("\0")


@lru_cache(maxsize=4096)
def breakable(name: str) -> Markup:
    """Return HTML in which a narrow column can wrap a name such as `dead_or_dependent`."""
    return Markup("<wbr>").join(pieces(name.replace("≥ ", "≥\N{NO-BREAK SPACE}")))


def code(name: str) -> Markup:
    """Return a name as programs and data files spell it."""
    return Markup("<code>{}</code>").format(breakable(name))
