"""A site's own report, for a clinician. Nothing in it leaves the site."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import Field

from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.report import lines, panels
from fedgrove_client.report.accuracy import Accuracy
from fedgrove_client.report.benefit import Benefit, benefit, reversed_tasks
from fedgrove_client.report.checks import USEFUL, Check
from fedgrove_client.report.conclusions import Standing, worthwhile
from fedgrove_client.report.concordance import MIN_IN_CLASS
from fedgrove_client.report.effects import effects
from fedgrove_client.report.quantities import quantities
from fedgrove_client.report.shift import distribution_notes
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.methods import method_named
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.reporting.specification import specification_of
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.leaf import ALONE_CURVES, fit_alone
from fedgrove_shared.stages.method import SiteFit, Table
from fedgrove_shared.stages.site_data import SiteData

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
    own_model: dict[str, Check] = Field(default_factory=dict)
    """For each risk or number: the site's own model, with each record scored without its fold."""
    as_delivered: dict[str, Check] = Field(default_factory=dict)
    """The same for the shared model, before the site adjusted it."""


class Review:
    """A site's model, held against its own records."""

    def __init__(
        self,
        model: SiteModel,
        shared: CoordinatorModel,
        fitted: SiteFit,
        data: SiteData,
        notes: Sequence[str] = (),
        *,
        took_part: bool,
    ) -> None:
        self.model, self.shared, self.data, self.took_part = model, shared, data, took_part
        study = data.study
        rows = data.labelled
        self.quantities = quantities(study, shared.description)
        self.accuracy = accuracy = Accuracy(rows, study, self.quantities)
        self.scores = accuracy.scores(fitted.held_out, model.nuisance)
        encoder = design_encoder(study, shared.description, curves=ALONE_CURVES)
        alone = fit_alone(encoder, rows, study).held_out
        rankings = accuracy.pairs.rankings(alone, model.nuisance)
        rankings[np.isnan(self.scores.rankings)] = np.nan
        reversals = (
            f"{task}: here it is higher in those whom the other sites' model ranks lower. Check "
            "that its codes are not the wrong way round."
            for task in reversed_tasks(fitted.borrowed, rows, study)
        )
        far = distribution_notes(study, shared.description, data, took_part=took_part)
        self.summary = SiteSummary(
            site=model.site,
            rows=data.rows,
            labelled=data.labelled_rows,
            benefit=benefit(
                accuracy.pairs.won(rankings), self.scores.won, accuracy.pairs.rows, study
            ),
            notes=(*far, *reversals, *notes),
            own_model=accuracy.overall(self.scores),
            as_delivered=accuracy.overall(accuracy.scores(fitted.borrowed, shared.nuisance())),
        )


def write_site_report(folder: Path, review: Review, tables: Mapping[str, Table]) -> None:
    """`tables` are the method's own, by file name."""
    model, data, accuracy, scores = review.model, review.data, review.accuracy, review.scores
    study, summary, description = data.study, review.summary, review.shared.description
    asked = review.quantities
    unfitted = description.unfitted(study)
    write_report(
        folder,
        "fedgrove_client.report",
        "site.html",
        study,
        exact_counts=True,
        summary=summary,
        took_part=review.took_part,
        without_site=method_named(study.model.method).leaves_site_out,
        checked=len(data.labelled),
        scored=int((~np.isnan(scores.predicted)).any(axis=1).sum()),
        ranked=len(accuracy.pairs.rows),
        quantities=asked,
        main=[own for own in asked if own.is_main],
        own=Standing.of(summary.own_model, asked, study),
        delivered=Standing.of(summary.as_delivered, asked, study),
        unfitted=[task.title for task in study.tasks if task.name in unfitted],
        calibration=accuracy.calibration(scores),
        thresholds=accuracy.thresholds(scores),
        coverage=accuracy.coverage(scores),
        by_subgroup=accuracy.by_subgroup(scores),
        effects=effects(model, data.everyone.values, description, asked),
        specification=specification_of(study, model.scorer, model.line, model.nuisance),
        nuisance=model.nuisance,
        tables=tables,
        lines=lines,
        worthwhile=worthwhile,
        panels=panels,
        MIN_IN_CLASS=MIN_IN_CLASS,
        SMALL_GAIN=SMALL_GAIN,
        USEFUL=USEFUL,
    )
