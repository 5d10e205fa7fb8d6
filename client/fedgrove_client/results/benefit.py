"""Did joining help? The site's model against one from its own rows alone, on the same pairs."""

import numpy as np
from scipy.special import stdtrit

from fedgrove_client.results.concordance import MIN_IN_CLASS, Won
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.numerics.intervals import Estimate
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
    """From two models' results on the same pairs."""
    won = np.stack([alone.right, federated.right, federated.every], axis=-1)
    people = person_sums(rows.people, won)

    def compare(own: Floats, sides: Flags) -> Comparison | None:
        return _compare(*own.T) if (sides @ rows.weights).min() >= MIN_IN_CLASS - 1e-9 else None

    return Benefit(
        overall=compare(people.sum(axis=1), federated.sides.any(axis=2)),
        tasks={
            measure.name: compare(people[:, place], federated.sides[..., place])
            for place, measure in enumerate(study.measures)
        },
    )


def _compare(alone: Floats, federated: Floats, weight: Floats) -> Comparison:
    """The variance comes from each person's influence on the difference, as in DeLong's test."""
    before, after = alone.sum() / weight.sum(), federated.sum() / weight.sum()
    gain = after - before
    # One more person whom the models disagree on, so that agreeing on a few is not certainty.
    squares = np.r_[federated - alone - gain * weight, weight[weight > 0].mean() / 2] ** 2
    freedom = 2 * squares.sum() ** 2 / (squares**2).sum()
    signal = (
        (before - 0.5) ** 2
        / ((alone - before * weight) ** 2).sum().clip(1e-12)
        * weight.sum() ** 2
        / 4
    )
    variance = squares.sum() * mutual_training(signal) * (2 / weight.sum()) ** 2
    margin = stdtrit(freedom, 0.975) * variance**0.5
    interval = Estimate(value=gain, low=max(gain - margin, -1), high=min(gain + margin, 1))
    return Comparison(alone=before, federated=after, gain=interval)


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
