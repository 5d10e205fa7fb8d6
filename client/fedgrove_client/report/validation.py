"""Validating a frozen model on one table, where it lies. It is exact, and nothing is sent."""

from functools import partial, reduce
from pathlib import Path

import numpy as np

from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.blocks import Blocks
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.metrics.discrimination import auc
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.protocol.messages import Request, Totals
from fedgrove_shared.stages.evaluate.performance import exact_totals
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.validate import site as validate_site
from fedgrove_shared.stages.validate.coordinator import run_locally
from fedgrove_shared.stages.validate.questions import questions
from fedgrove_shared.stages.validate.subject import Subject, model_columns
from fedgrove_shared.study.definition import Study
from fedgrove_shared.validation_files import ValidationSummary, write_validation

MAX_HELD_SCORES = 2**24
"""A site holds at most this many rows × tasks of scores in memory at once."""


def validate_here(
    folder: Path, model: SiteModel, study: Study, rows: Rows, against: str | None
) -> ValidationSummary:
    blocks, subject = Blocks(rows, study), Subject(study, model.nuisance, against)
    if not (rows.has_outcome & rows.in_cohort(study)).any():
        raise UserError("No row in the study's cohort has an outcome, so there is nothing to test.")

    def predict(data: SiteData) -> Floats:
        return model.linear(model_columns(data.labelled.values, study, model.study))

    def totals_of(request: Request) -> Totals:
        handler = partial(handlers[type(request)], request)
        return reduce(_added, blocks.each(lambda data: exact_totals(handler(data))))

    def scored(data: SiteData) -> tuple[Floats, Floats]:
        return data.labelled.labels, validate_site.frozen_scores(subject, predict, data)

    handlers = validate_site.handlers(subject, predict)
    found = run_locally(totals_of, subject)
    if len(rows) * len(study.tasks) <= MAX_HELD_SCORES:  # then an AUC need not rest on bands
        labels, scores = map(np.vstack, zip(*blocks.each(scored), strict=True))
        for question in questions(study):
            own, task = found.headlines[question.name], question.task(study)
            if not question.horizon and (banded := own.get("auc")):
                own["auc"] = Estimate.around(auc(labels[:, task], scores[:, task]), banded.variance)
    whose = f"The model of {model.site}" if model.site else "The shared model"
    setting = f"{whose}, on one table. The figures are exact, and were not sent to anyone."
    return write_validation(folder, study, found, against, setting, exact_counts=True)


def _added(totals: Totals, more: Totals) -> Totals:
    return {name: own._replace(value=own.value + more[name].value) for name, own in totals.items()}
