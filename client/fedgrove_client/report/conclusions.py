"""What the sections of a site's report open with."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedgrove_client.report.checks import Check
from fedgrove_client.report.quantities import Quantity
from fedgrove_shared.outcomes.measures.classification import Thresholds
from fedgrove_shared.study.definition import Study


class Standing(NamedTuple):
    """Of one model at the site: the titles of what it ranks usefully, and so on."""

    useful: list[str]
    useless: list[str]
    unchecked: list[str]
    """With too few records to be sure either way."""
    unrecorded: list[str]
    """With none."""
    missed: list[tuple[Quantity, Check]]

    @classmethod
    def of(cls, checks: Mapping[str, Check], asked: list[Quantity], study: Study) -> "Standing":
        found = cls([], [], [], [], [])
        for quantity, check in zip(asked, checks.values(), strict=True):
            if check.records and quantity.is_ranked:
                is_sure = check.concordance and check.concordance.low > 0.5
                kind = found.useful if is_sure else found.unchecked
                kind = found.useless if check.is_useless else kind
                kind.append(quantity.question.measure.title)
            elif quantity.is_main:
                found.unrecorded.append(study.outcomes[quantity.outcome].label or quantity.outcome)
            if check.miss:
                found.missed.append((quantity, check))
        return found


def worthwhile(thresholds: Thresholds) -> tuple[float, float] | None:
    """The longest run of risks at which acting beats treating everyone and treating no one."""
    beats = thresholds.net_benefit > thresholds.net_benefit_of_treating_all.clip(0) + 1e-9
    runs = np.flatnonzero(np.diff(beats, prepend=False, append=False)).reshape(-1, 2).tolist()
    start, end = max(runs, key=lambda run: run[1] - run[0], default=(0, 0))
    return (thresholds.risk[start], thresholds.risk[end - 1]) if end - start > 1 else None
