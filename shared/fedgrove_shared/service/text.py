"""Plain text for an operator's terminal or log, and what a preflight check reports there."""

import os
import textwrap
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

Line = tuple[int, str]
"""A line is its depth of indentation, and its text."""


def printable(text: str) -> str:
    """Return one line of another party's text, unable to move the cursor or to start a line of its
    own.
    """
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def paragraphs(sections: Iterable[Iterable[Line]]) -> str:
    texts = ("\n".join(wrapped(*line) for line in section) for section in sections)
    return "\n\n".join(filter(None, texts))


def wrapped(depth: int, text: str) -> str:
    """Return a paragraph, indented by its depth. Paths and fingerprints stay whole."""
    indent = "  " * depth
    return textwrap.fill(
        printable(text),
        width=100,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_on_hyphens=False,
        break_long_words=False,
    )


EXPIRY_NOTICE = timedelta(days=30)


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAIL"]
    text: str

    def __str__(self) -> str:
        return f"{self.level:<5} {self.text}"


def exposed_keys(*files: Path) -> Iterator[Finding]:
    for path in files:
        if os.name == "posix" and path.stat().st_mode & 0o077:
            yield Finding("FAIL", f"Other users may read {path}. Set its mode to 600.")


def expiry_finding(what: str, expires: datetime, remedy: str) -> Finding:
    left = expires - datetime.now(UTC)
    if left < timedelta(0):
        return Finding("FAIL", f"{what} expired on {expires:%Y-%m-%d}. {remedy}")
    if left < EXPIRY_NOTICE:
        return Finding("note", f"{what} expires on {expires:%Y-%m-%d}. {remedy}")
    return Finding("ok", f"{what} is valid until {expires:%Y-%m-%d}.")
