"""Plain text for an operator's terminal or log."""

import textwrap
from collections.abc import Iterable

Line = tuple[int, str]
"""How far it is indented, and its text."""


def printable(text: str) -> str:
    """One line of another party's text, unable to move the cursor or to start a line of its own."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def paragraphs(sections: Iterable[Iterable[Line]]) -> str:
    texts = ("\n".join(wrapped(*line) for line in section) for section in sections)
    return "\n\n".join(filter(None, texts))


def wrapped(depth: int, text: str) -> str:
    """A paragraph for an operator, indented by its depth. Paths and fingerprints stay whole."""
    indent = "  " * depth
    return textwrap.fill(
        printable(text),
        width=100,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_on_hyphens=False,
        break_long_words=False,
    )
