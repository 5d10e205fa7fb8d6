"""The evaluation round, as the coordinator asks and reads it."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.estimation.quadrature import intercept_for
from fedgrove_shared.features.description import Description
from fedgrove_shared.metrics.bins import DEVIATES, NORMAL_SHARES, Bins
from fedgrove_shared.metrics.discrimination import AUC
from fedgrove_shared.metrics.measures.measure import Outlook
from fedgrove_shared.metrics.performance import Headlines, Performance, Setting
from fedgrove_shared.metrics.precision import informative
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import BudgetSpentError, Federation
from fedgrove_shared.stages.calibrate.messages import nuisance_of
from fedgrove_shared.stages.evaluate.layout import Binner, outcome_scales
from fedgrove_shared.stages.evaluate.messages import Evaluate, questions_of
from fedgrove_shared.stages.evaluate.performance import performances, samples_from_sums
from fedgrove_shared.stages.method import Fit
from fedgrove_shared.study.definition import Study

EXACT_KNOTS = 257
LEAST_DEVIATION = 1e-3
"""Scores are taken to vary by at least so many `Likelihood.unit`s."""


class Evaluation(NamedTuple):
    tasks: tuple[Performance, ...]
    """These are in the order of `Study.measures`."""
    withheld: bool = False
    """A site was lost in this round, and no budget was left to ask it again."""
    site_bins: tuple[Bins, ...] = ()
    """With `by_site`, each measure's people were counted in these at each site."""

    @property
    def headlines(self) -> Headlines:
        return {name: figures for task in self.tasks for name, figures in task.headlines().items()}

    @property
    def mean_auc(self) -> float | None:
        """Return the mean over the yes-or-no tasks whose AUC is not mostly noise."""
        scores = (task.score for task in self.tasks if task.measure.score == AUC)
        values = [score.value for score in scores if score and informative(AUC.key, score)]
        return sum(values) / len(values) if values else None


def run(
    federation: Federation, description: Description, fit: Fit, calibration: Calibration
) -> Evaluation:
    plan = federation.plan
    study = plan.study
    counts = Statistic("", (), len(study.measures) ** 0.5)
    noise = plan.mechanism.variance(counts, federation.remaining) ** 0.5
    outlooks = _outlooks(study, description, fit, calibration, noise)
    classes = np.array(description.classes) * fit.held_out_share
    binner = Binner(study, outlooks, classes, noise, EXACT_KNOTS)
    layout = binner.layout(len(plan.sites) if study.report.by_site else 0)
    request = Evaluate(parameters=fit.parameters.pack(), calibration=calibration, layout=layout)
    setting = Setting(held_out=True, hides_small_counts=not plan.epsilon)
    try:
        totals = federation.ask(request, 1)
    except BudgetSpentError:
        no_one = {"bands": Total(np.zeros(request.statistics(plan)["bands"].shape), 1, 1)}
        samples = samples_from_sums(no_one, layout, study)
        return Evaluation(performances(samples, study, setting), withheld=True)
    tasks = performances(samples_from_sums(totals, layout, study), study, setting)
    return Evaluation(tasks, site_bins=layout.sites)


def _outlooks(
    study: Study, description: Description, fit: Fit, calibration: Calibration, noise: float
) -> dict[str, Outlook]:
    """Return that of each question, taking the linear predictors to be normal."""
    moments = description.moments(study)
    shifts = calibration.environment_shifts
    between = (shifts**2).sum(axis=0) / max(len(shifts), 1)
    least = LEAST_DEVIATION * moments.units
    deviations = np.sqrt((fit.spread * calibration.line[:, 1]) ** 2 + between + least**2)
    middles = intercept_for(study.likelihood, moments.means, deviations)
    # A higher risk of an event comes with no particular risk of a competing one.
    is_main = np.array([task.series == 0 for task in study.tasks])
    linear = middles + DEVIATES[:, None] * deviations * is_main
    nuisance = nuisance_of(study, description, calibration)
    scales = outcome_scales(description, study, noise)
    outlooks = {}
    for question in questions_of(study):
        name = question.outcome
        tasks = study.task_positions(name)
        scores = question.scores(linear[:, tasks], nuisance[name])
        middle = NORMAL_SHARES @ scores
        deviation = np.sqrt(NORMAL_SHARES @ (scores - middle) ** 2)
        deviation = max(deviation, least[tasks[0]] * study.tasks[tasks[0]].line[1])
        outlooks[question.name] = Outlook(middle, deviation, nuisance[name], *scales.get(name, ()))
    return outlooks
