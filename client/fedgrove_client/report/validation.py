"""Validating a frozen model on one table, where it lies. It is exact, and nothing is sent."""

from functools import partial, reduce
from pathlib import Path

from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.blocks import Blocks
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.metrics.performance import Setting
from fedgrove_shared.protocol.messages import Request, Totals
from fedgrove_shared.stages.describe.flow import flow_counts, flow_of
from fedgrove_shared.stages.evaluate.performance import exact_totals
from fedgrove_shared.stages.evaluate.site import Predictions
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.validate import coordinator, site
from fedgrove_shared.stages.validate.coordinator import Validation
from fedgrove_shared.stages.validate.frozen_model import UnderValidation, model_columns
from fedgrove_shared.study.definition import Study
from fedgrove_shared.validation_files import ValidationSummary, write_validation

MAX_HELD_SCORES = 2**19
"""With more rows × tasks than this, the rows are summed a block at a time, in the finest bins."""


def validate_here(
    folder: Path, model: SiteModel, study: Study, rows: Rows, against: str | None
) -> ValidationSummary:
    if not (rows.has_outcome & rows.in_cohort(study)).any():
        raise UserError("No row in the study's cohort has an outcome, so there is nothing to test.")

    def predict(data: SiteData) -> Floats:
        return model.linear(model_columns(data.labelled.values, study, model.study))

    tested = UnderValidation(study, model.nuisance, against)
    validate = _from_rows if len(rows) * len(study.tasks) <= MAX_HELD_SCORES else _from_sums
    whose = f"The model of {model.site}" if model.site else "The shared model"
    setting = f"{whose}, on one table. The figures are exact, and were not sent to anyone."
    validation = validate(tested, predict, rows)
    return write_validation(folder, study, validation, against, setting, exact_counts=True)


def _from_rows(tested: UnderValidation, predict: site.Predict, rows: Rows) -> Validation:
    data, _ = Blocks(rows, tested.study, whole=True).divided()
    labelled = data.labelled
    row_weight = float(labelled.weights.mean())
    predictions = Predictions(tested.study, labelled, predict(data), tested.nuisance, row_weight)
    return coordinator.from_rows(tested, predictions, flow_of(exact_totals(flow_counts(data))))


def _from_sums(tested: UnderValidation, predict: site.Predict, rows: Rows) -> Validation:
    blocks = Blocks(rows, tested.study)
    handlers = site.handlers(tested, predict)

    def ask(request: Request, part: float) -> Totals:
        handler = partial(handlers[type(request)], request)
        return reduce(_added, blocks.each(lambda data: exact_totals(handler(data))))

    return coordinator.from_sums(ask, tested, Setting(), scales={})


def _added(totals: Totals, more: Totals) -> Totals:
    return {
        name: total._replace(value=total.value + more[name].value) for name, total in totals.items()
    }
