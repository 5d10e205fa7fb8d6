"""The script and the style that every calculator has. Its model is data, and lies beside them."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from markupsafe import Markup

_PARTS = ("program.js", "patient.js", "results.js", "form.js")


@cache
def script() -> Markup:
    return Markup("\n".join(['"use strict";', *map(_text, _PARTS)]))


@cache
def script_source() -> str:
    """Return the directive of a Content-Security-Policy that allows this script and no other."""
    digest = b64encode(sha256(script().encode()).digest()).decode()
    return f"script-src 'sha256-{digest}'"


@cache
def style() -> Markup:
    return Markup(_text("calculator.css"))


def _text(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")
