"""The coordinator's report. All that it knows of the records comes from the secure sums."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedgrove_server.aggregation.federation import Round
from fedgrove_server.reporting.adequacy import Size, parameters_of, people_needed, size_of
from fedgrove_server.reporting.choices import choices, too_rare, unfitted_titles
from fedgrove_server.reporting.forests import LEFT_OUT_FILE, write_forests
from fedgrove_server.reporting.participants import Participants
from fedgrove_server.reporting.site_review import review_of
from fedgrove_server.reporting.specification import public_specification
from fedgrove_server.reporting.table1 import TABLE_FILE, table_lines
from fedgrove_server.reporting.training_table import training_table
from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.methods import method_named, settings_of
from fedgrove_shared.methods.regression.coefficients import Regression
from fedgrove_shared.methods.regression.ratios import ratios_of
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.evaluate.coordinator import Evaluation
from fedgrove_shared.stages.method import Fit
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows.cross_validation.coordinator import CrossValidation

MIN_MAP_RADIUS = 0.3
"""This keeps outcomes that hardly differ from being drawn far apart."""


class TaskMap(NamedTuple):
    similarity: Floats
    """This is tasks × tasks: the cosine between their rows of N."""
    places: Floats
    """This is tasks × 2: the two principal components of those rows at unit length."""
    rank: int


def task_map(factors: Floats) -> TaskMap:
    directions = factors / np.linalg.norm(factors, axis=1, keepdims=True).clip(1e-300)
    centred = np.pad(directions - directions.mean(axis=0), ((0, 0), (0, 1)))
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    places = (left * sizes)[:, :2] * np.where(left[0, :2] > 0, -1, 1)
    places /= max(np.abs(places).max(), MIN_MAP_RADIUS)
    return TaskMap(directions @ directions.T, places, factors.shape[1])


def write_coordinator_report(
    folder: Path,
    plan: Plan,
    model: CoordinatorModel,
    description: Description,
    fit: Fit,
    evaluation: Evaluation,
    cross_validation: CrossValidation | None,
    *,
    history: Sequence[Round],
    dropped: Sequence[str],
    max_bytes: int,
    simulated: bool,
) -> None:
    study = plan.study
    method = method_named(plan.study.model.method)
    participants = Participants(study, description, evaluation)
    table_one = training_table(participants)
    write_table(folder / TABLE_FILE, table_lines(table_one))
    encoder = method.site.public(fit.parameters, None).structure().encoder
    has_nodes = study.model.method in ("joint", "hier-pop")
    factors = getattr(fit.parameters, "task_factors", None)
    ratios = None
    if isinstance(fit.parameters, Regression):
        coefficients = fit.parameters.coefficient_table(study)
        write_table(folder / "coefficients.csv", coefficients)
        ratios = ratios_of(study, fit.parameters, coefficients, model.calibration.public_line(None))
    left_out = cross_validation.tasks if cross_validation else ()
    forests = write_forests(folder, plan, evaluation.tasks, dropped)
    left_out_forests = write_forests(folder, plan, left_out, dropped, LEFT_OUT_FILE)
    write_report(
        folder,
        "fedgrove_server.reporting",
        "coordinator.html",
        study,
        plan=plan,
        simulated=simulated,
        method=method,
        settings=settings_of(study),
        description=participants.description,
        participants=participants,
        table_one=table_one,
        sizes=[*_sizes(study, participants)],
        parameters=parameters_of(study),
        encoder=encoder,
        specification=public_specification(model),
        choices=[*choices(study, fit)],
        unfitted=unfitted_titles(study, description.unfitted(study)),
        # In a regression every level has a term, and its table notes the rare ones.
        too_rare=[] if ratios else too_rare(study, description, with_subgroups=has_nodes),
        fit=fit,
        tree=getattr(fit.parameters, "tree", ()),
        task_map=task_map(factors) if factors is not None and len(factors) > 1 else None,
        ratios=ratios,
        evaluation=evaluation,
        at_sites=review_of(evaluation.tasks, forests),
        cross_validation=cross_validation,
        left_out=review_of(left_out, left_out_forests),
        rounds=len(history),
        history=[list(same) for _, same in groupby(history, attrgetter("kind", "absent", "used"))],
        dropped=dropped,
        max_bytes=max_bytes,
    )


def _sizes(study: Study, participants: Participants) -> Iterator[Size]:
    for measure in study.measures:
        known, _, events = participants.outcomes[measure.name]
        needed = people_needed(study, measure, known.unrounded, events and events.unrounded)
        yield size_of(measure.title, known, events, needed)
