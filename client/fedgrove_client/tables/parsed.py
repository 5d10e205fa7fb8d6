"""The result of giving one column its meaning."""

from typing import NamedTuple

from fedgrove_client.tables.mapping import Convention
from fedgrove_shared.arrays import Flags, Floats

Fault = tuple[Flags, str]
"""The rows at fault, and the rest of a sentence that starts with the cell's text."""


class Parsed(NamedTuple):
    values: Floats
    """A number, a level's position, or NaN."""
    faults: list[Fault]
    blank_words: int = 0
    """How many cells were taken as blank for holding a word such as NA."""
    warning: str = ""
    convention: Convention | None = None
    """The one by which cells such as 1,234 or 01/02/2024 were read, if there are any."""
    conflict: Fault | None = None
    """The cells that leave that convention in doubt. They are an error even in a row outside the
    cohort, since they would otherwise change how other people's rows are read."""
