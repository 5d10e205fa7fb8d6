"""The exported model, and the test patients that go beside it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedgrove_client.export.algebra import TermAlgebra
from fedgrove_client.export.patients import made_up_patients
from fedgrove_client.export.pmml import as_pmml
from fedgrove_client.export.program import Program
from fedgrove_client.export.scores import linear_predictors
from fedgrove_client.export.sql import as_sql
from fedgrove_client.export.terms import BLANK, case
from fedgrove_client.export.variables import values_of
from fedgrove_client.model.files import load_either_model, model_file
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.report.adaptation import node_of
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.files.spreadsheet import write_csv
from fedgrove_shared.files.storage import require_free, write_atomically
from fedgrove_shared.model.terms import TermTable
from fedgrove_shared.stages.deliver.messages import CoordinatorModel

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
    if file_format not in ("sql", "pmml"):
        raise UserError(f"There is no format {file_format!r}. Choose from: sql, pmml.")
    if keep and file_format != "sql":
        raise UserError("Only SQL can keep columns of the table. PMML scores one row at a time.")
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
    notice = f"{notice} {fitted.why_unsure}".strip()
    require_free(out, inputs, overwrite)
    export = Export(out, out.with_name(f"{out.name}.patients.csv"), notice)
    require_free(export.patients, inputs, overwrite)

    program = program_of(fitted)
    text = as_sql(program, notice, keep) if file_format == "sql" else as_pmml(program, notice)
    write_csv(export.patients.resolve(), _test_patients(fitted, program))
    write_atomically(out.resolve(), text)
    return export


def program_of(model: SiteModel) -> Program:
    """Return the model as steps. A row that `predict` would refuse gets blanks."""
    study = model.study
    table = model.scorer.structure()
    if not isinstance(table, TermTable):
        raise UserError(
            f"A {study.model.method} model cannot be exported. Use `fedgrove predict`, or train "
            "with another method."
        )
    program = Program(study)
    features, program.faults = values_of(program, study, study.feature_names)
    linear = linear_predictors(program, study, table.rescaled(model.line), features)
    for name, outcome in study.outcomes.items():
        predictors = [linear[task] for task in study.task_positions(name)]
        nuisance = model.nuisance.get(name, np.zeros(0))
        terms = outcome.formula(TermAlgebra(partial(program.define, name)), predictors, nuisance)
        for column, term in zip(outcome.prediction_columns(name), terms, strict=True):
            checked = case((program.faults > 0, BLANK), otherwise=term)
            program.outputs[column] = program.define(column, checked)
    return program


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
