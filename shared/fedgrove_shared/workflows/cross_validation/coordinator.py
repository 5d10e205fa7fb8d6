"""Cross-validation over the sites, as the coordinator asks and reads it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_shared.disclosure.performance import withheld_alike
from fedgrove_shared.features.description import Description
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.meta_analysis import MIN_STUDIES
from fedgrove_shared.metrics.performance import Performance, Samples, Setting
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.calibrate.messages import nuisance_of
from fedgrove_shared.stages.evaluate.coordinator import Evaluation
from fedgrove_shared.stages.evaluate.messages import Evaluate, SumsLayout, tables_of
from fedgrove_shared.stages.evaluate.performance import performances
from fedgrove_shared.stages.method import Fit
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows.cross_validation.folds import folds_of
from fedgrove_shared.workflows.cross_validation.messages import Enclosed, EvaluateLeftOut
from fedgrove_shared.workflows.cross_validation.refits import refit_without


class Developed(NamedTuple):
    """This is a model, with all that its development settled."""

    description: Description
    fit: Fit
    calibration: Calibration

    def evaluation(self, study: Study, bins: tuple[Bins, ...]) -> Evaluate:
        """Return the request for its sums at each site."""
        nuisance = nuisance_of(study, self.description, self.calibration)
        return Evaluate(
            parameters=self.fit.parameters.pack(),
            calibration=self.calibration,
            layout=SumsLayout(nuisance=nuisance, overall=(), sites=bins),
        )

    def has_learnt(self, study: Study, measure: Measure) -> bool:
        """Say whether its sites had any records from which to learn what a measure judges."""
        of_outcome = {task.name for task in study.tasks if task.outcome == measure.outcome}
        tasks = {measure.name} if measure.name in of_outcome else of_outcome
        return not tasks <= set(self.description.unfitted(study))


class CrossValidation(NamedTuple):
    folds: tuple[tuple[str, ...], ...] = ()
    """The sites of each were left out together. There are none if too few could be made."""
    failed: tuple[str, ...] = ()
    """Without these sites the others gave no model, so they have no figures."""
    tasks: tuple[Performance, ...] = ()
    """These are in the order of `Study.measures`. Only their figures by site have a meaning."""


def run(
    federation: Federation,
    evaluation: Evaluation,
    develop: Callable[[Federation], Developed],
    most_rounds: int,
) -> CrossValidation:
    """`evaluation` is that of the model of all sites. One of the rounds measures the refits."""
    plan = federation.plan
    people = {
        site: max(task.by_site[position].records for task in evaluation.tasks)
        for position, site in enumerate(plan.sites)
        if site not in federation.absent
    }
    folds = folds_of(plan, people)
    if len(folds) < MIN_STUDIES:
        return CrossValidation()
    refits = refit_without(federation, folds, develop, most_rounds - 1)
    models = {
        fold: model
        for fold, model in zip(folds, refits, strict=True)
        if model and model.fit.converged
    }
    failed = tuple(sorted(site for fold in folds if fold not in models for site in fold))
    if not models:
        return CrossValidation(tuple(folds), failed)
    samples = _left_out_samples(federation, models, evaluation.site_bins)
    tasks = performances(samples, plan.study, Setting(hides_small_counts=True, site_slopes=True))
    return CrossValidation(tuple(folds), failed, withheld_alike(tasks, evaluation.tasks))


def _left_out_samples(
    federation: Federation, models: dict[tuple[str, ...], Developed], bins: tuple[Bins, ...]
) -> Sequence[Samples]:
    """Ask each site for its sums under the model without it. Return each measure's samples."""
    plan = federation.plan
    study = plan.study
    requests = {fold: model.evaluation(study, bins) for fold, model in models.items()}
    enclosed = (Enclosed.of(fold + federation.absent, asked) for fold, asked in requests.items())
    by_site = federation.ask(EvaluateLeftOut(folds=tuple(enclosed)), 0)["sites"].value

    tables = tables_of(study.measures, bins)
    ends = np.cumsum([table.size for table in tables])
    fold_of = {site: fold for fold in models for site in fold}
    any_fold = next(iter(models))
    samples = []
    for (measure, its_bins), sums in zip(tables, np.split(by_site, ends[:-1], axis=1), strict=True):
        # A site whose model is missing, or knows nothing of this outcome, counts as having no one.
        is_tested = [
            site in fold_of and models[fold_of[site]].has_learnt(study, measure)
            for site in plan.sites
        ]
        tested = np.where(np.array(is_tested)[:, None], sums, 0)
        nuisance = {
            fold: asked.layout.nuisance[measure.outcome] for fold, asked in requests.items()
        }
        sites = [
            measure.from_sums(at_site, 0, its_bins, nuisance[fold_of.get(site, any_fold)])
            for site, at_site in zip(plan.sites, tested, strict=True)
        ]
        # All the sites together only set each site's weight in the meta-analysis.
        whole = measure.from_sums(tested.sum(axis=0), 0, its_bins, nuisance[any_fold])
        samples.append(Samples(whole, sites=sites))
    return samples
