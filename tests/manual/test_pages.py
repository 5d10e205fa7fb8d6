"""What holds for every page. `make docs` checks their links."""

import runpy

import pytest
from click import Context, UsageError
from typer.main import get_command

from fedgrove.cli import app
from manual_pages import PAGES, ROOT, commands


def parse(words):
    """As the command line would, but without running anything."""
    command = get_command(app)
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    if words not in ([], ["--help"], ["--version"]):  # a sentence may give only a command's name
        if hasattr(command, "commands"):
            raise UsageError(f"there is no command {words[0]}")
        command.parse_args(Context(command), words)


def test_every_command_shown_is_one_that_the_command_line_accepts():
    shown = [(page, words) for page in PAGES for words in commands(page)]
    assert sum(page.name == "services.md" for page, _ in shown) == 4
    for page, words in shown:
        try:
            parse(words)
        except UsageError as error:
            pytest.fail(f"{page.name}: fedgrove {' '.join(words)}: {error!r}")


def test_the_generated_reference_is_that_of_this_code():
    pages = runpy.run_path(str(ROOT / "docs/reference/generate.py"))["pages"]()
    for path, text in pages.items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`, and commit the result"


@pytest.mark.parametrize("words", ["IRB", "ethics committee", "no internet", "how many analyses"])
def test_a_heading_has_the_words_that_users_search_for(words):
    """The manual's search ranks a heading above all else."""
    lines = [line for page in PAGES for line in page.read_text("utf-8").splitlines()]
    assert any(line.startswith("#") and words.lower() in line.lower() for line in lines)
