"""How well a model ranks a site's own people: the share of pairs that it puts in the right order.

Pairs lie within a fold, since each fold is scored by a model of its own.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedgrove_shared.metrics.discrimination import AUC
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.linearised import Linearised, People, Ratio
from fedgrove_shared.small_counts import SLACK

MIN_IN_CLASS = 5
"""A concordance needs so many people on each side of its pairs."""
CHANCE = 0.5


def is_measurable(concordance: Linearised) -> bool:
    return concordance.trials + SLACK >= MIN_IN_CLASS


def estimate_of(concordance: Linearised | None) -> Estimate | None:
    if concordance is None or not is_measurable(concordance):
        return None
    return AUC.estimate(concordance, held_out=True)


def no_worse_than_chance(held_out: Ratio, apparent: Ratio) -> Ratio:
    """Return the held-out concordance, less the artefact that `Figure.shortfall` describes.

    `apparent` is that of the model which was fitted to these rows. It is below chance only if the
    model really does rank them the wrong way round.
    """
    return replace(held_out, value=max(held_out.value, min(apparent.value, CHANCE)))


def over_all_pairs(concordances: Sequence[Ratio], people: int) -> Linearised | None:
    """Return the concordance over the pairs of several, whose rows are of so many people."""
    defined = [part for part in concordances if part.denominator.value > 0]
    if not defined:
        return None
    shares = np.array([part.denominator.value for part in defined])
    shares /= shares.sum()
    by_person = [
        part.design.by_person(part.influence, people)
        for part in defined
        if isinstance(part.design, People)
    ]
    return Linearised(
        float(shares @ [part.value for part in defined]),
        shares @ np.array(by_person),
        People(np.ones(people), np.arange(people)),
        trials=max(part.trials for part in defined),
    )
