"""Did joining help? The site's model against one from its own rows alone, on the same pairs."""

from collections.abc import Mapping

from fedgrove_client.report.concordance import is_measurable, over_all_pairs
from fedgrove_shared.metrics.discrimination import correlation_of, paired_difference
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.linearised import Linearised, Ratio
from fedgrove_shared.schema import Schema

CROSS_VALIDATION = 2
"""This multiplies the variance of a gain. Two good models differ mostly by what each has fitted to
chance, so `mutual_training` doubles the variance of their difference, however strong the signal."""


class AloneAndJoined(Schema):
    """These are out-of-fold concordances, over the same pairs. `gain` has a paired 95% interval."""

    alone: float
    federated: float
    gain: Estimate


class Benefit(Schema):
    """A comparison is None where the site has too few records with the outcome, or without it."""

    overall: AloneAndJoined | None
    """This is over the pairs of every measure together."""
    tasks: dict[str, AloneAndJoined | None]
    """These are by `Study.measures`."""


def benefit(alone: Mapping[str, Ratio], federated: Mapping[str, Ratio], people: int) -> Benefit:
    """Return it from two models' concordances by measure, on the same rows of so many people."""
    overall = (over_all_pairs([*model.values()], people) for model in (alone, federated))
    tasks = {name: _compared(alone[name], federated[name]) for name in federated}
    return Benefit(overall=_compared(*overall), tasks=tasks)


def _compared(alone: Linearised | None, federated: Linearised | None) -> AloneAndJoined | None:
    if not (alone and federated and is_measurable(federated)):
        return None
    gain = paired_difference(federated, alone, correlation_of(federated, alone), CROSS_VALIDATION)
    before, after = (min(max(model.value, 0), 1) for model in (alone, federated))
    return AloneAndJoined(alone=before, federated=after, gain=gain)
