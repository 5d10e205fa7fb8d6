"""Results as DataFrames, and how a notebook or a terminal shows them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.reporting.cells import figures

_STYLE: dict[str, Any] = {"index": False, "na_rep": "", "float_format": figures, "max_rows": 40}
_TEXT_COLUMNS = (
    *("analysis", "task", "term", "other_term", "effect", "subgroup", "group", "site"),
    *("level", "reference", "variable", "statistic", "note"),
)


def read_frame(file: Path) -> pd.DataFrame | None:
    """Return a run's CSV file, if it has one. A level such as `01` or `NA` stays text."""
    if not file.exists():
        return None
    text = dict.fromkeys(_TEXT_COLUMNS, str)
    lines = pd.read_csv(file, dtype=text, keep_default_na=False, na_values=[""])
    return lines.fillna(dict.fromkeys(lines.columns.intersection([*_TEXT_COLUMNS]), ""))


def estimate_columns(estimate: Estimate | None) -> dict[str, float]:
    """Return `value`, `low` and `high`, which are NaN for a figure that is withheld."""
    return dict(estimate) if estimate else dict.fromkeys(Estimate.model_fields, float("nan"))


def performance_frame(
    by_task: Mapping[str, Iterable[tuple[str, Estimate | None]]],
) -> pd.DataFrame:
    lines = [
        {"task": task, "figure": figure, **estimate_columns(estimate)}
        for task, estimates in by_task.items()
        for figure, estimate in estimates
    ]
    return pd.DataFrame(lines, columns=["task", "figure", *Estimate.model_fields])


class Displayed(ABC):
    """A result that shows itself as sentences and tables, in a notebook and in a terminal."""

    @abstractmethod
    def _parts(self) -> Iterable[str | pd.DataFrame]:
        """Yield each sentence and table. The first is a title."""

    def __repr__(self) -> str:
        return "\n".join(map(_as_text, self._parts()))

    __str__ = __repr__

    def _repr_html_(self) -> str:
        title, *others = self._parts()
        return "\n".join([f"<p><b>{escape(str(title))}</b></p>", *map(_as_html, others)])


def _as_text(part: str | pd.DataFrame) -> str:
    if isinstance(part, str):
        return part
    words = part.select_dtypes(exclude="number")
    flush_left = {
        str(name): cells.str.ljust(cells.str.len().max()) for name, cells in words.items()
    }
    text = part.assign(**flush_left).to_string(justify="left", **_STYLE)
    return "\n".join(line.rstrip() for line in text.splitlines())


def _as_html(part: str | pd.DataFrame) -> str:
    if isinstance(part, str):
        return f"<p>{escape(part)}</p>"
    return str(part.to_html(**_STYLE))
