"""The reports' colours and style sheets."""

import re
from functools import cache
from importlib.resources import files

from markupsafe import Markup

COLOURS = {
    # On paper or a light screen, and on a dark one.
    "paper": ("#ffffff", "#111a19"),
    "ink": ("#1c2b2a", "#e3ecea"),
    "soft": ("#506260", "#a6b8b5"),
    "edge": ("#869694", "#718683"),
    "line": ("#dde5e3", "#2c3b39"),
    "wash": ("#f3f7f6", "#1a2625"),
    "deep": ("#0d3b36", "#0b2e2a"),
    "green": ("#0b6e5f", "#5fd0ba"),
    "mid-green": ("#7fbfb3", "#34796c"),
    "pale-green": ("#e4f3ef", "#16322d"),
    "amber": ("#8a5a00", "#f0be62"),
    "pale-amber": ("#fffaf0", "#292313"),
    "red": ("#a3352b", "#f59a8f"),
    "pale-red": ("#fcf0ee", "#351e1b"),
}


@cache
def page_style() -> Markup:
    light, dark = (
        "".join(f"--{name}:{pair[theme]};" for name, pair in COLOURS.items()) for theme in (0, 1)
    )
    themes = f":root{{{light}}}@media screen and (prefers-color-scheme:dark){{:root{{{dark}}}}}"
    return Markup(themes + _sheet("page.css") + _sheet("figure.css"))


@cache
def figure_style() -> str:
    """Return the style with its colours spelt out, since Word does not read CSS variables."""
    return re.sub(r"var\(--([\w-]+)\)", lambda name: COLOURS[name[1]][0], _sheet("figure.css"))


def _sheet(name: str) -> str:
    text = (files(__package__) / "templates" / name).read_text(encoding="utf-8")
    return " ".join(re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL).split())
