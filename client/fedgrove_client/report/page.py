"""A site's own report, for a clinician. Nothing in it leaves the site."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import Field

from fedgrove_client.calculator.page import calculator_of
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.report import lines, panels, wording
from fedgrove_client.report.accuracy import Accuracy, comparisons
from fedgrove_client.report.benefit import Benefit, benefit
from fedgrove_client.report.checks import Check
from fedgrove_client.report.conclusions import (
    SMALL_GAIN,
    gain_verdict,
    site_cautions,
    standing_of,
    tone_of,
    worthwhile,
)
from fedgrove_client.report.concordance import MIN_IN_CLASS
from fedgrove_client.report.effects import effects
from fedgrove_client.report.outcome_notes import reversal_notes
from fedgrove_client.report.quantities import quantities
from fedgrove_client.report.shift import distribution_notes
from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods import method_named
from fedgrove_shared.methods.regression.coefficients import Regression
from fedgrove_shared.methods.regression.ratios import ratios_of
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.reporting.ratios import Ratios
from fedgrove_shared.reporting.specification import specification_of
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.leaf import fit_alone
from fedgrove_shared.stages.method import SiteFit, Table
from fedgrove_shared.stages.site_data import SiteData

MOST_FINDINGS = 3
"""The top box gives so many findings of one kind, and counts the rest."""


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
    """A site's model, held against its own records. `model` then carries what they showed."""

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
        self.model = model
        self.shared = shared
        self.data = data
        self.took_part = took_part
        self.fitted = fitted
        study = data.study
        rows = data.labelled
        self.quantities = quantities(study, shared.description)
        self.comparisons = comparisons(study, self.quantities)
        self.accuracy = Accuracy(
            rows, study, fitted.held_out, model.nuisance, lambda: model.linear(rows.values)
        )
        delivered = Accuracy(
            rows, study, fitted.borrowed, shared.nuisance(), lambda: self._shared_linear
        )
        self.summary = SiteSummary(
            site=model.site,
            rows=data.rows,
            labelled=data.labelled_rows,
            benefit=self._benefit(),
            notes=(*self._notes(), *notes),
            own_model=self.accuracy.overall(self.quantities, self.comparisons),
            as_delivered=delivered.overall(self.quantities),
        )
        self.main = [quantity for quantity in self.quantities if quantity.is_main]
        self.groups = self.accuracy.by_group(self.main, self.comparisons)
        self.standing = standing_of(
            study, self.quantities, self.summary.own_model, self.groups, shared.scores
        )
        cautions = site_cautions(shared, self.standing, has_notes=bool(self.summary.notes))
        self.model = model.model_copy(update={"cautions": tuple(cautions)})

    @cached_property
    def _shared_linear(self) -> Floats:
        """Return the shared model's linear predictor, with no single person left out."""
        if not self.took_part or method_named(self.data.study.model.method).leaves_site_out:
            return self.fitted.borrowed
        public = SiteModel.public(self.shared, self.data.environment)
        return public.linear(self.data.labelled.values)

    def _benefit(self) -> Benefit:
        study = self.data.study
        rows = self.data.labelled
        fit = fit_alone(self.shared.alone_encoder, rows, study)
        # Both models are judged on the rows that the site's own model has scored.
        linear = np.where(np.isnan(self.fitted.held_out), np.nan, fit.held_out)
        alone = Accuracy(
            rows, study, linear, self.model.nuisance, lambda: fit.scorer.scores(rows.values)
        )
        return benefit(alone.concordances, self.accuracy.concordances, self.accuracy.people)

    def _notes(self) -> Iterator[str]:
        data = self.data
        study = data.study
        yield from distribution_notes(
            study, self.shared.description, data, took_part=self.took_part
        )
        yield from reversal_notes(self._shared_linear, data.labelled, study)
        for name, family in study.outcomes.items():
            yield from family.cautions(data.labelled.outcomes[:, study.column_positions(name)])


def write_site_report(folder: Path, review: Review, tables: Mapping[str, Table]) -> None:
    """`tables` are the method's own, by file name."""
    model = review.model
    data = review.data
    study = data.study
    summary = review.summary
    description = review.shared.description
    accuracy = review.accuracy
    asked = review.quantities
    main = review.main
    unfitted = description.unfitted(study)
    own = review.standing
    gain = summary.benefit.overall.gain if summary.benefit.overall else None
    decisions = accuracy.decisions(main)
    write_report(
        folder,
        "fedgrove_client.report",
        "site.html",
        study,
        exact_counts=True,
        others=("fedgrove_client.calculator",),
        calculator=calculator_of(model),
        summary=summary,
        took_part=review.took_part,
        without_site=method_named(study.model.method).leaves_site_out,
        checked=len(data.labelled),
        scored=int((~np.isnan(review.fitted.held_out)).any(axis=1).sum()),
        quantities=asked,
        main=main,
        own=own,
        delivered=standing_of(study, asked, summary.as_delivered, groups={}, study_scores={}),
        gain=gain,
        tone=tone_of(own, gain, has_notes=bool(summary.notes or unfitted)),
        model_notes=model.notes,
        unfitted=[task.title for task in study.tasks if task.name in unfitted],
        calibration=accuracy.calibration(main),
        decisions=decisions,
        worthwhile=worthwhile(decisions, main, own),
        coverage=accuracy.coverage(main),
        groups=review.groups,
        comparisons=review.comparisons,
        effects=effects(model, data.everyone.values, description, asked),
        specification=specification_of(study, model.scorer, model.line, model.nuisance),
        nuisance=model.nuisance,
        tables=tables,
        ratios=_ratios(review, tables),
        lines=lines,
        wording=wording,
        gain_verdict=gain_verdict,
        panels=panels,
        MIN_IN_CLASS=MIN_IN_CLASS,
        MOST_FINDINGS=MOST_FINDINGS,
        SMALL_GAIN=SMALL_GAIN,
    )


def _ratios(review: Review, tables: Mapping[str, Table]) -> Ratios | None:
    """Return the study's estimates beside what the site's own model uses, for a regression."""
    if "coefficients.csv" not in tables:
        return None
    regression = review.shared.parameters.unpack(Regression)
    return ratios_of(review.data.study, regression, tables["coefficients.csv"], review.model.line)
