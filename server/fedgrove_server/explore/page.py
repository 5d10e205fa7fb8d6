"""The folder that `explore` writes: a file for each table of results, and a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgrove_server.explore import wording
from fedgrove_server.explore.curve_chart import curve_panels, horizon_rows
from fedgrove_server.explore.exploration import Answer
from fedgrove_server.explore.inference import Line
from fedgrove_shared.files import storage
from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.reporting.cells import Cell, figures, shown, withheld
from fedgrove_shared.reporting.drawing import Range
from fedgrove_shared.reporting.page import write_report


def write_answer(folder: Path, answer: Answer) -> None:
    """Write a new folder, whole or not at all."""
    with storage.new_folder(folder) as draft:
        for name, lines in answer.tables.items():
            write_table(draft / name, lines)
        write_report(
            draft,
            "fedgrove_server.explore",
            "explore.html",
            answer.synopsis.study,
            others=("fedgrove_server.reporting",),
            answer=answer,
            synopsis=answer.synopsis,
            **RESULT_CALLS,
        )


def _interval(line: Line, key: str = "value") -> Cell:
    """Return a line's estimate with its interval. One that is unsure says so."""
    if line[key] is None:
        return withheld("no figure")
    value, low, high = (float(line[end] or 0) for end in (key, "low", "high"))
    ends = f"{figures(low)} to {figures(high)}"
    remark = ", unsure" if line["note"] else ""
    html = f"<b>{figures(value)}</b> <small>({ends}){remark}</small>"
    return Cell(html, {"": value, "low": low, "high": high}, len(ends))


def _p_value(line: Line) -> Cell | None:
    p_value = line["p_value"]
    return None if p_value is None else shown(wording.p_text(float(p_value)), p_value)


def _forest(heading: str, lines: Sequence[Line], null: float) -> tuple[str, Range, float] | None:
    """Return the plot of a table. Its scale holds the intervals of the estimates that are sure."""
    with_figures = [line for line in lines if line["low"] is not None]
    scaled = [line for line in with_figures if not line["note"]]
    if not scaled:
        return None
    ends = np.array([null, *(line[end] for line in scaled for end in ("low", "high"))], float)
    margin = 0.05 * (float(np.ptp(ends)) or 1)
    return heading, (ends.min() - margin, ends.max() + margin), null


RESULT_CALLS: dict[str, Any] = {
    "wording": wording,
    "interval": _interval,
    "p_value": _p_value,
    "forest": _forest,
    "curve_panels": curve_panels,
    "horizon_rows": horizon_rows,
}
"""These are what the macros of `result_parts.html` call."""
