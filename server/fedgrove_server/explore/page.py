"""The folder that `explore` writes: a file for each table of results, and a page."""

from pathlib import Path

from fedgrove_server.explore import statements, wording
from fedgrove_server.explore.exploration import Answer
from fedgrove_shared.files import storage
from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.reporting.page import write_report


def write_answer(folder: Path, answer: Answer) -> None:
    """Write a new folder, whole or not at all."""
    with storage.new_folder(folder) as draft:
        for name, lines in answer.tables.items():
            write_table(draft / name, lines)
        write_report(
            draft,
            "fedgrove_server.explore",
            "explore.html",
            answer.synopsis.study,
            others=("fedgrove_server.reporting",),
            answer=answer,
            synopsis=answer.synopsis,
            wording=wording,
            statements=statements,
        )
