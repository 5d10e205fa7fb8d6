"""Did joining help? The site's model against one from its own rows alone, on the same pairs."""

import numpy as np
from scipy.special import stdtrit

from fedgrove_client.report.concordance import MIN_IN_CLASS, Won, fewer_side
from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures.measure import mutual_training
from fedgrove_shared.privacy.contribution import person_sums
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.study.definition import Study

REVERSED_Z = -3.0


class Comparison(Schema):
    """Out-of-fold concordances, over the same pairs. `gain` has a paired 95% interval."""

    alone: float
    federated: float
    gain: Estimate


class Benefit(Schema):
    """None where the site has too few records with the outcome, or too few without."""

    overall: Comparison | None
    """Over the pairs of every measure together."""
    tasks: dict[str, Comparison | None]
    """By `Study.measures`."""


def benefit(alone: Won, federated: Won, rows: Sample, study: Study) -> Benefit:
    """From two models' results on the same pairs. The first column is of all measures together."""
    alone_won, federated_won, every = (
        np.column_stack([sums.sum(axis=1), sums])
        for sums in (person_sums(rows.people, own) for own in (alone.right, *federated[:2]))
    )
    sides = np.concatenate([federated.sides.any(axis=2, keepdims=True), federated.sides], axis=2)
    enough = fewer_side(sides, rows.weights) >= MIN_IN_CLASS
    found = iter(_compare(alone_won[:, enough], federated_won[:, enough], every[:, enough]))
    overall, *tasks = (next(found) if own else None for own in enough)
    names = (measure.name for measure in study.measures)
    return Benefit(overall=overall, tasks=dict(zip(names, tasks, strict=True)))


def _compare(alone: Floats, federated: Floats, weight: Floats) -> list[Comparison]:
    """From people × comparisons.

    The variance comes from each person's influence on the difference, as in DeLong's test.
    """
    total = weight.sum(axis=0)
    before, after = alone.sum(axis=0) / total, federated.sum(axis=0) / total
    gain = after - before
    # One more person whom the models disagree on, so that agreeing on a few is not certainty.
    one_more = total / (weight > 0).sum(axis=0) / 2
    squares = np.vstack([federated - alone - gain * weight, one_more]) ** 2
    freedom = 2 * squares.sum(axis=0) ** 2 / (squares**2).sum(axis=0)
    doubt = ((alone - before * weight) ** 2).sum(axis=0).clip(1e-12) * (2 / total) ** 2
    variance = squares.sum(axis=0) * (2 / total) ** 2 * mutual_training((before - 0.5) ** 2 / doubt)
    margin = stdtrit(freedom, 0.975) * variance**0.5
    figures = np.array([before, after, gain, gain - margin, gain + margin]).clip(-1, 1)
    return [
        Comparison(alone=first, federated=second, gain=Estimate(value=value, low=low, high=high))
        for first, second, value, low, high in figures.T.tolist()
    ]


def reversed_tasks(borrowed: Floats, rows: Sample, study: Study) -> list[str]:
    """The tasks whose labels here run against the shared model's scores, far beyond chance."""
    known = ~np.isnan(borrowed + rows.labels)
    scores, labels = (
        np.where(known, own - np.sum(own, axis=0, where=known) / known.sum(axis=0).clip(1), 0)
        for own in (borrowed, rows.labels)
    )
    terms = person_sums(rows.people, scores * labels)
    z = terms.sum(axis=0) / np.sqrt((terms**2).sum(axis=0) + 1e-300)
    return [task.name for task, own in zip(study.tasks, z, strict=True) if own < REVERSED_Z]
