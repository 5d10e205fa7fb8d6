"""What the sections of a site's report open with."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from fedgrove_client.report.checks import Check
from fedgrove_client.report.concordance import CHANCE
from fedgrove_client.report.quantities import Quantity
from fedgrove_shared.metrics.follow_up import NO_ONE
from fedgrove_shared.metrics.utility import Decision
from fedgrove_shared.study.definition import Study


class Standing(NamedTuple):
    """How one model does at the site. The first four hold titles."""

    useful: list[str]
    useless: list[str]
    unchecked: list[str]
    """These have too few records to be sure either way."""
    unrecorded: list[str]
    missed: list[tuple[Quantity, Check]]

    @classmethod
    def of(cls, checks: Mapping[str, Check], asked: list[Quantity], study: Study) -> "Standing":
        standing = cls([], [], [], [], [])
        for quantity, check in zip(asked, checks.values(), strict=True):
            if check.records and quantity.is_ranked:
                standing._verdicts_like(check).append(quantity.measure.title)
            elif quantity.is_main:
                standing.unrecorded.append(
                    study.outcomes[quantity.outcome].label or quantity.outcome
                )
            if check.miss:
                standing.missed.append((quantity, check))
        return standing

    def _verdicts_like(self, check: Check) -> list[str]:
        if check.is_useless:
            return self.useless
        is_sure = check.concordance and check.concordance.low > CHANCE
        return self.useful if is_sure else self.unchecked


def worthwhile(curve: Sequence[Decision]) -> tuple[float, float] | None:
    """Return the longest run of risks at which acting beats treating everyone and no one."""

    def beats_both(decision: Decision) -> bool:
        return decision.model.value > max(decision.treat_all, 0) + NO_ONE

    runs = [list(run) for is_better, run in groupby(curve, beats_both) if is_better]
    longest = max(runs, key=len, default=[])
    return (longest[0].threshold, longest[-1].threshold) if len(longest) > 1 else None
