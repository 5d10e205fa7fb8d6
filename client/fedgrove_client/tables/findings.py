"""What is wrong with a table, gathered so that its owner can mend it in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fedgrove_shared.errors import UserError

ROWS_SHOWN = 10
TEXT_SHOWN = 40


@dataclass(frozen=True)
class Problem:
    file: str
    message: str
    column: str | None = None
    rows: tuple[int, ...] = ()
    """As a spreadsheet numbers them, so the header of a text file or a workbook counts."""
    person_ids: tuple[str, ...] = ()
    """Those of the rows, for an OMOP database, where a row's number would lead to no one."""

    def __str__(self) -> str:
        place = [self.file]
        if self.column is not None:
            place.append(f"column {quoted(self.column)}")
        if self.person_ids:
            shown = [person if person.isdigit() else quoted(person) for person in self.person_ids]
            place.append(f"person_id {some(shown, ROWS_SHOWN)}")
        elif self.rows:
            noun = "rows" if len(self.rows) > 1 else "row"
            place.append(f"{noun} {some(self.rows, ROWS_SHOWN)}")
        return f"{', '.join(place)}: {self.message}"


class TableError(UserError):
    """Its text quotes cells, so it must not leave the site."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        heading = [f"the data have {len(problems)} problems:"] if len(problems) > 1 else []
        super().__init__("\n  ".join([*heading, *map(str, problems)]))
        self.problems = tuple(problems)


class UnreadableError(Exception):
    """Reading a file cannot go on."""

    def __init__(self, message: str, rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.rows = tuple(rows)


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Allowed, but often a mistake. Every command shows them."""
    notes: list[str] = field(default_factory=list)
    """These say how the table was understood. `fedgrove check` shows them."""


def quoted(text: str) -> str:
    """Quote a text, cut short, and with no character that a terminal would act on."""
    return repr(text if len(text) <= TEXT_SHOWN else text[:TEXT_SHOWN] + "…")


def some(items: Sequence[object], limit: int = 12) -> str:
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest
