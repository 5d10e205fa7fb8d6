"""What the Python calls take: each argument is an object, or the path of a file that holds one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pandas as pd

from fedgrove_client.tables.mapping import SiteMapping, load_mapping
from fedgrove_shared import study_file
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study

FilePath = str | PathLike[str]
Table = pd.DataFrame | pd.Series | FilePath
"""A Series is one record."""


def load_study(path: FilePath) -> Study:
    """Read and check a study file, and return a `Study`."""
    return study_file.load_study(as_path(path, "A study file"))


def as_study(study: object) -> Study:
    if isinstance(study, Study):
        return study
    return study_file.load_study(as_path(study, "A study", "a Study"))


def as_path(path: object, what: str, otherwise: str = "") -> Path:
    """`what` and `otherwise` tell a caller who gave something else what is wanted."""
    if not isinstance(path, str | PathLike):
        wanted = f"{otherwise} or a path" if otherwise else "a path"
        raise UserError(f"{what} must be {wanted}, not {type(path).__name__}.")
    return Path(path)


def as_mapping(path: FilePath | None) -> SiteMapping | None:
    return None if path is None else load_mapping(as_path(path, "A mapping"))


def as_source(table: object) -> pd.DataFrame | Path:
    if isinstance(table, str | PathLike):
        return Path(table)
    if isinstance(table, pd.Series):
        return table.to_frame().T
    if not isinstance(table, pd.DataFrame):
        raise UserError(
            f"A table must be a DataFrame or a path, not {type(table).__name__}, since columns go "
            "by name. For an array, give pd.DataFrame(array, columns=names)."
        )
    return table


@contextmanager
def run_folder(out: FilePath | None) -> Iterator[Path]:
    """Give `out`, or without it a folder that is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="fedgrove-") as scratch:
        yield Path(scratch) if out is None else as_path(out, "`out`")
