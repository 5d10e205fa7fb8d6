"""The manual's pages, read as a Markdown parser reads them."""

import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("examples/*/README.md")]


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    """The language and the text of each block of code."""
    return [(token.info, token.content) for token in _tokens(page) if token.type == "fence"]


def commands(page):
    """The arguments of each `fedgrove` command, be it in a block or a sentence, or under sudo."""
    texts = [text for language, text in blocks(page) if language in ("sh", "console", "bat")]
    texts += [
        child.content
        for token in _tokens(page)
        for child in token.children or ()
        if child.type == "code_inline"
    ]
    start = r'^(?:\$ )?fedgrove|(?:bin/|Scripts\\)fedgrove"?|compose run --rm \w+'
    lines = re.findall(rf"(?m)(?:{start}) ([^>\n]+)", "\n".join(texts))
    return [shlex.split(line, comments=True) for line in lines]
