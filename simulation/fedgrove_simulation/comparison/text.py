"""Tables that read well in a terminal and are Markdown too."""

import math
import re
from collections.abc import Sequence

from fedgrove_simulation.comparison.metrics import Interval

POOLED_NOTE = "\\* Needs every site's rows in one place."
NO_FIGURE = "-"


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """The first `labels` columns are aligned left, and the others right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + "-:"[place >= labels] for place, width in enumerate(widths)]
    lines = (
        " | ".join(
            cell.ljust(width) if place < labels else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in (header, rule, *rows)
    )
    return "\n".join(f"| {line} |" for line in lines)


def as_text(name: str) -> str:
    """A user's name for something, kept on one line and out of the markup."""
    return re.sub(r"[\\|<>\[\]*`]", r"\\\g<0>", re.sub(r"[\x00-\x1f\x7f]", " ", name))


def figure(value: float, digits: int = 3) -> str:
    return NO_FIGURE if math.isnan(value) else f"{value:.{digits}f}"


def difference(interval: Interval, digits: int = 4) -> str:
    """Return it as `+0.0120 ± 0.0040`."""
    if math.isnan(interval.mean):
        return NO_FIGURE
    return f"{interval.mean:+.{digits}f} ± {interval.high - interval.mean:.{digits}f}"


def verdict(interval: Interval) -> str:
    """On a difference in which more is better."""
    if math.isnan(interval.mean):
        return NO_FIGURE
    return "better" if interval.low > 0 else "worse" if interval.high < 0 else "unclear"
