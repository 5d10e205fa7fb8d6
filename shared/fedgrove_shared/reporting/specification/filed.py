"""A table that is too long for a page. The page has its caption, and a CSV file has its rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from fedgrove_shared.files.spreadsheet import as_text
from fedgrove_shared.reporting.exhibits import current
from fedgrove_shared.reporting.table import csv_text


class FiledTable(NamedTuple):
    columns: Sequence[str]
    keys: Sequence[Sequence[str]]
    """These are the words that start each row."""
    figures: Sequence[Sequence[float | None]]
    """These are the numbers that end each row."""

    def filed(self, name: str, caption: str, caller: Callable[[], str] | None = None) -> Markup:
        """Write the file, and return its caption. What a calling block writes is its note."""
        if not self.figures:
            return Markup()
        rows = [
            [*map(as_text, keys), *figures]
            for keys, figures in zip(self.keys, self.figures, strict=True)
        ]
        report = current.get()
        path = report.attach(name, "csv", csv_text([[*map(as_text, self.columns)], *rows]))
        _, heading = report.caption("Table", caption, [path])
        size = "Its one row is" if len(rows) == 1 else f"Its {len(rows):,} rows are"
        html = Markup(
            '<figure class="table filed">{}<p class="note">{} in <code>{}</code>. {}</p></figure>\n'
        )
        return html.format(Markup(heading), size, path, caller() if caller else "")
