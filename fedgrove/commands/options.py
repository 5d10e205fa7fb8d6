"""Arguments that several commands take, and the reading of the files that they name."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedgrove_client.tables.mapping import SiteMapping
    from fedgrove_client.tables.rows import Rows
    from fedgrove_shared.study.definition import Study

StudyFile = Annotated[Path, typer.Argument(help="The study file.")]
SitesData = Annotated[
    Path, typer.Argument(help="One table with a site column, or a folder with a table a site.")
]
RunFolder = Annotated[Path, typer.Option(help="A new folder for the run.")]
Seed = Annotated[int, typer.Option(help="Fixes the sites' secrets, and so the noise.")]
MappingFile = Annotated[
    Path | None, typer.Option(help="The data's own names and codes, if not beside them.")
]
Against = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="A published score to compare with. It may be derived."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def given_mapping(path: Path | None) -> "SiteMapping | None":
    from fedgrove_client.tables.mapping import load_mapping

    return load_mapping(path) if path else None


def given_sites(data: Path, study: "Study", mapping: Path | None) -> "dict[str, Rows]":
    from fedgrove import progress
    from fedgrove_client.tables.reader import read_sites

    with progress.working(f"Reading {data}"):
        return read_sites(data, study, given_mapping(mapping))
