"""The figures of some rows in one place: from the rows themselves, or through their sums."""

import numpy as np

from fedgrove_shared.metrics.measures.measure import Outlook
from fedgrove_shared.metrics.performance import Setting
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.evaluate.layout import Binner
from fedgrove_shared.stages.evaluate.messages import questions_of
from fedgrove_shared.stages.evaluate.performance import (
    exact_totals,
    performances,
    samples_from_rows,
    samples_from_sums,
)
from fedgrove_shared.stages.evaluate.site import measured

STEP = 2.0**-20


def from_rows(predictions):
    return performances(samples_from_rows(predictions), predictions.study, Setting())


def layout_for(predictions, noise=0, exact_knots=257, error_limit=1, with_decisions=True):
    """As a coordinator would choose it, who knew the scores' means and deviations."""
    study = predictions.study
    outlooks = {}
    for question in questions_of(study):
        rows = predictions.of(question).judged
        scores = rows.scores if len(rows.scores) else np.arange(2)
        outlooks[question.name] = Outlook(
            scores.mean(), scores.std() or 1, rows.nuisance, error_limit
        )
    labels = predictions.rows.labels.clip(0, 1)
    classes = np.column_stack([np.nansum(1 - labels, axis=0), np.nansum(labels, axis=0)])
    binner = Binner(study, outlooks, classes, noise, exact_knots)
    return binner.layout(0, with_decisions=with_decisions)


def from_exact_sums(predictions, layout):
    totals = exact_totals(measured(predictions, layout))
    study = predictions.study
    return performances(samples_from_sums(totals, layout, study), study, Setting())


def from_noisy_sums(predictions, layout, noise, random):
    """Clipped as the gate does. `noise` is the standard deviation for a bound of 1."""
    study = predictions.study
    statistics = layout.statistics(Plan.model_construct(study=study, roster=()))
    totals = {}
    for name, cells in measured(predictions, layout):
        bound = statistics[name].bound
        sums = random.normal(cells.on_grid(bound, STEP) * STEP, noise * bound)
        totals[name] = Total(sums, (noise * bound) ** 2, bound)
    return performances(samples_from_sums(totals, layout, study), study, Setting())


def headlines(tasks):
    return {name: figures for task in tasks for name, figures in task.headlines().items()}
