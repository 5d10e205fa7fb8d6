"""The Python call that measures a cohort, and the ways in which other calls take its synopsis."""

import pandas as pd

from fedgrove.arguments import FilePath, Table, as_path, as_source, as_study, run_folder
from fedgrove.frames import read_frame
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis import stored
from fedgrove_shared.synopsis.stored import Synopsis


class TableOne(pd.DataFrame):
    """What `describe` returns: a DataFrame of the lines of `table1.csv`.

    Its `attrs` hold `sample_size` and `privacy`, and its `synopsis` is what the run released.
    """

    _metadata = ["synopsis"]  # noqa: RUF012
    synopsis: Synopsis


AnySynopsis = Synopsis | TableOne | FilePath


def describe(
    study: Study | FilePath, table: Table, out: FilePath | None = None, *, seed: int = 0
) -> TableOne:
    """Measure the cohort, and return a `TableOne`. Any call that takes a synopsis takes that too.

    The run folder, with its report and its synopsis, is kept only if `out` names it.
    """
    from fedgrove_client.tables.reader import read_sites
    from fedgrove_server.reporting.table1 import TABLE_FILE
    from fedgrove_simulation import simulate as simulation

    study = as_study(study)
    sites = read_sites(as_source(table), study)
    with run_folder(out) as folder:
        summary = simulation.describe(study, sites, folder, seed=seed)
        lines = TableOne(read_frame(folder / "coordinator" / TABLE_FILE))
        lines.synopsis = stored.load_synopsis(folder)
    lines.attrs.update(summary.model_dump(include={"sample_size", "privacy"}).items())
    return lines


def load_synopsis(path: FilePath) -> Synopsis:
    """The synopsis in the folder that `describe` was given as `out`, or in `coordinator/synopsis`.

    Other calls take it in place of a path, which saves reading it each time.
    """
    return stored.load_synopsis(as_path(path, "A synopsis"))


def as_synopsis(synopsis: object) -> Synopsis:
    if isinstance(synopsis, TableOne):
        return synopsis.synopsis
    if isinstance(synopsis, Synopsis):
        return synopsis
    return stored.load_synopsis(as_path(synopsis, "A synopsis", "what `describe` returned"))
