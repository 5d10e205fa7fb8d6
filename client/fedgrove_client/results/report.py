"""A site's own report. Nothing in it leaves the site."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import compress
from pathlib import Path

import numpy as np

from fedgrove_client.results.benefit import Benefit, benefit, reversed_tasks
from fedgrove_client.results.shift import distribution_notes
from fedgrove_client.results.site_model import SiteModel, even_sample
from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods import method_named
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.reporting.titles import variable_titles
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.evaluate.performance import exact_performances
from fedgrove_shared.stages.leaf import ALONE_CURVES, fit_alone
from fedgrove_shared.stages.method import SiteFit, Table
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study

SHAP_ROWS = 500
VARIABLES_SHOWN = 15
SMALL_GAIN = 0.02
"""In concordance. The report calls a smaller difference little."""


class SiteSummary(Schema):
    site: str
    """The site's name."""
    rows: int
    """How many rows it has."""
    labelled: int
    """How many of them have an outcome."""
    benefit: Benefit
    """Concordance `alone` and `federated`, with the `gain`, both `overall` and for each of the
    `tasks`."""
    notes: tuple[str, ...]
    """Signs of a mistake in the table: far values, reversed codes or repeated people."""


def summarise(
    model: SiteModel, shared: CoordinatorModel, fitted: SiteFit, data: SiteData, *, took_part: bool
) -> SiteSummary:
    study, rows, description = data.study, data.labelled, shared.description
    alone = fit_alone(
        _encoder(study.model_dump_json(), description.model_dump_json()), rows, study
    ).held_out
    notes = distribution_notes(study, description, data.everyone, took_part=took_part)
    notes += [
        f"{task}: here it is higher in those whom the other sites' model ranks lower. Check that "
        "its codes are not the wrong way round."
        for task in reversed_tasks(fitted.borrowed, rows, study)
    ]
    return SiteSummary(
        site=model.site,
        rows=len(data.everyone),
        labelled=len(rows),
        benefit=benefit(alone, fitted.held_out, model.nuisance, rows, study),
        notes=tuple(notes),
    )


def write_site_report(
    folder: Path,
    summary: SiteSummary,
    model: SiteModel,
    shared: CoordinatorModel,
    fitted: SiteFit,
    data: SiteData,
    tables: Mapping[str, Table],
    *,
    took_part: bool,
) -> None:
    has_labels = [not np.isnan(labels).all() for labels in data.labelled.labels.T]
    measured = {task.outcome for task in compress(data.study.tasks, has_labels)}
    comparisons = [summary.benefit.overall, *summary.benefit.tasks.values()]
    reaches = [max(-found.gain.low, found.gain.high) for found in comparisons if found]
    write_report(
        folder,
        "fedgrove_client.results",
        "site.html",
        data.study,
        summary=summary,
        took_part=took_part,
        gain_reach=max([SMALL_GAIN, *reaches]),
        tasks=exact_performances(fitted.held_out, model.nuisance, data),
        borrowed=exact_performances(fitted.borrowed, shared.nuisance(), data),
        without_site=not took_part or method_named(data.study.model.method).leaves_site_out,
        unmeasured=[
            outcome.label or name
            for name, outcome in data.study.outcomes.items()
            if name not in measured
        ],
        unfitted=shared.description.unfitted(data.study),
        tables=tables,
        importances=_importances(model, data.everyone.values),
        SHAP_ROWS=SHAP_ROWS,
        SMALL_GAIN=SMALL_GAIN,
    )


@lru_cache(maxsize=1)
def _encoder(study: str, description: str) -> Encoder:
    """Cached, since every site of a simulation would design the same."""
    parsed = Study.model_validate_json(study), Description.model_validate_json(description)
    return design_encoder(*parsed, curves=ALONE_CURVES)


def _importances(model: SiteModel, values: Floats) -> list[tuple[str, Floats, Floats]]:
    """The weightiest variables, with each task's mean absolute SHAP value, as it is and scaled."""
    if not (len(values) and model.scorer.exact_shap):
        return []
    sample = values[even_sample(len(values), SHAP_ROWS)]
    means = np.abs(model.explain(sample).values).mean(axis=0)
    titles = variable_titles(model.study)
    # Tasks differ in their units, so each weighs alike.
    shares = means / means.max(axis=0).clip(1e-300)
    order = np.argsort(-shares.sum(axis=1), kind="stable")[:VARIABLES_SHOWN]
    return [(titles[variable], means[variable], shares[variable]) for variable in order]
