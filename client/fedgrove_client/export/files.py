"""The exported model, and the test patients that go beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedgrove_client.calculator.page import as_html
from fedgrove_client.export.patients import made_up_patients
from fedgrove_client.export.pmml import as_pmml
from fedgrove_client.export.sql import as_sql
from fedgrove_client.model.files import load_either_model, model_file
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.program.steps import Program
from fedgrove_client.program.translation import program_of
from fedgrove_client.report.adaptation import node_of
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.files.spreadsheet import write_csv
from fedgrove_shared.files.storage import require_free, write_atomically
from fedgrove_shared.stages.deliver.messages import CoordinatorModel

FORMATS = ("html", "sql", "pmml")
TOLERANCE = 1e-6

_OF_A_SITE = (
    "This is one site's own model. It comes from that site's rows, and is not covered by the "
    "privacy guarantee."
)
_WITHOUT_MAPPING = (
    " It reads the study's names, codes and units: the site's mapping is not applied."
)
_SHARED = "This is the study's shared model. It is not fitted to any one site."


class Export(NamedTuple):
    model: Path
    patients: Path
    """This file holds made-up rows, each with the figures that `predict` gives it."""
    notice: str
    """This says what the model may disclose and where it is unsure, as its file does too."""


def write_export(
    model: SiteModel | CoordinatorModel | Path,
    out: Path,
    file_format: str,
    *,
    environment: str | None = None,
    keep: Sequence[str] = (),
    overwrite: bool = False,
) -> Export:
    inputs = []
    if isinstance(model, Path):
        stored = model_file(model)
        inputs = [stored, stored.with_suffix(".npz")]
        model = load_either_model(model)
    if file_format not in FORMATS:
        raise UserError(f"There is no format {file_format!r}. Choose from: {', '.join(FORMATS)}.")
    if keep and file_format != "sql":
        raise UserError(
            "Only SQL can keep columns of the table. The others score one row at a time."
        )
    if both := sorted(set(keep) & set(model.study.prediction_columns)):
        raise UserError(f"{both[0]!r} cannot be kept, since a prediction has that name.")
    if isinstance(model, CoordinatorModel):
        fitted = SiteModel.public(model, node_of(model, environment))
        notice = _SHARED
    elif environment is None:
        mapped = model.mapping not in (None, SiteMapping())
        fitted = model
        notice = _OF_A_SITE + _WITHOUT_MAPPING if mapped else _OF_A_SITE
    else:
        raise UserError("A site's model has its environment. Only the coordinator's takes one.")
    require_free(out, inputs, overwrite)
    patients = out.with_name(f"{out.name}.patients.csv")
    cautions = [caution.text for caution in fitted.cautions]
    export = Export(out, patients, " ".join([notice, *cautions, fitted.why_unsure]).strip())
    require_free(export.patients, inputs, overwrite)

    program = program_of(fitted, arrays=file_format == "html")
    if file_format == "html":  # A calculator says of each patient whether the figures are unsure.
        text = as_html(fitted, program, notice, environment)
    elif file_format == "sql":
        text = as_sql(program, export.notice, keep)
    else:
        text = as_pmml(program, export.notice)
    write_csv(export.patients.resolve(), _test_patients(fitted, program))
    write_atomically(out.resolve(), text)
    return export


def _test_patients(model: SiteModel, program: Program) -> dict[str, list[object]]:
    """Return the made-up patients' columns.

    The expected figures are `predict`'s own, so they also check the program.
    """
    cells, exported = made_up_patients(program)
    study = model.study
    if study.columns.id and study.columns.id not in cells:
        cells.insert(0, study.columns.id, [f"made-up-{row + 1}" for row in range(len(cells))])
    expected = model.probabilities(read_rows(cells, study, outcomes="ignored").values)
    if not np.allclose(exported, expected, rtol=TOLERANCE / 1000, atol=TOLERANCE, equal_nan=True):
        raise UserError("The export would not give this model's predictions, so none was written.")
    names = (f"expected {name}" if name in cells else name for name in study.prediction_columns)
    columns = {str(name): list(cells[name]) for name in cells}
    return columns | dict(zip(names, expected.T.tolist(), strict=True))
