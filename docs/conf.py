"""Sphinx's settings. The source is the whole checkout, so links work as they do on a code host."""

import shutil
from pathlib import Path

project = html_title = "fedgrove"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "examples/*/README.md"]
exclude_patterns = [".*", "build"]

extensions = ["myst_parser"]
myst_heading_anchors = 3
nitpicky = True
highlight_language = "none"
smartquotes = False  # it would turn `--` into a dash

html_theme = "furo"
html_copy_source = html_show_copyright = html_use_index = False


def _pages(folder, names):
    return [f"docs/{folder}/{name}" for name in names.split()]


NAVIGATION = {
    "Start here": ["docs/tutorial", "docs/questions", "docs/glossary"],
    "Guides for researchers": _pages(
        "guides", "study data databases describe-validate explore analyse model compare python"
    ),
    "Guides for real sites": _pages("guides", "site coordinator offline services"),
    "Explanation": [
        *_pages("explanation", "privacy reports statistics synopsis joint outcomes regression"),
        *_pages("explanation", "analyses papers performance measurements deployment"),
    ],
    "For developers": _pages("explanation", "architecture ablations"),
    "Reference": [
        *_pages("reference/generated", "commands study-file methods mapping python json codes"),
        *_pages("reference", "files tables expressions sums network console"),
        "CHANGELOG",
    ],
    "Examples": ["examples/*/README"],
}


def _add_navigation(app, name, source):
    """The sidebar's markup is added here, since a code host would show it as text."""
    if name == root_doc:
        for caption, pages in NAVIGATION.items():
            lines = "\n".join([":hidden:", ":glob:", f":caption: {caption}", "", *pages])
            source[0] += f"\n```{{toctree}}\n{lines}\n```\n"


def _add_front_page(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", _add_navigation)
    app.connect("build-finished", _add_front_page)
