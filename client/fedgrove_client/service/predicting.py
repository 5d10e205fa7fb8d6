"""Predicting for a further table with a finished run's model, into that run's results."""

from itertools import chain, count
from pathlib import Path

from fedgrove_client.model.files import load_site_model
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.tables import spill
from fedgrove_client.tables.mapping import table_name
from fedgrove_client.tables.reader import read_patients
from fedgrove_shared.files.spreadsheet import write_pieces

PREDICTED_FOLDER = "predicted"


def predict(directory: SiteDirectory, run: str, table: Path) -> tuple[Path, list[str]]:
    """Return the new file, which replaces no earlier one, and the notes on how to read it."""
    results = directory.results(run)
    model = load_site_model(results)
    stem = f"{table_name(table)}-predictions"
    names = chain([f"{stem}.csv"], (f"{stem}-{number}.csv" for number in count(2)))
    paths = (results / PREDICTED_FOLDER / name for name in names)
    with spill.inside(directory.folder):
        rows = read_patients(table, model.study, None, model.mapping)
        out = next(path for path in paths if not path.exists())
        write_pieces(out, model.predictions(rows))
    return out, [f"The predictions for {len(rows):,} rows are ready.", *model.advice]
