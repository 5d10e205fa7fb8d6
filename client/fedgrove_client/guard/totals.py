"""A site's own total of each statistic, added up over its blocks before any noise."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgrove_client.tables.blocks import Blocks
from fedgrove_shared.arrays import Ints
from fedgrove_shared.privacy.mechanism import Mechanism
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.codes import Code, RefusalError
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions

Handler = Callable[[SiteData], Contributions]
"""This yields one request's contributions."""


def own_totals(
    handler: Handler,
    blocks: Blocks,
    mechanism: Mechanism,
    statistics: Mapping[str, Statistic],
    sample: float = 1.0,
) -> Iterator[tuple[str, Ints]]:
    """Yield the site's total of each statistic, in steps of its grid.

    Each person is clipped within one block, so the blocks' size changes no total.

    Later sums may depend on a kept total, so the caller stores it before it asks for the next.
    That takes a pass over the blocks for each kept total, and one for the sums after the last.
    """
    first, rest = blocks.divided(sample)
    pending = dict[str, NDArray[Any]]()
    summed = set[str]()
    drop_redrawn(first, statistics)

    def same_sums(data: SiteData) -> dict[str, NDArray[Any]]:
        subtotals = {}
        data.summed = summed
        with np.errstate(all="ignore"):  # each thread has its own setting
            for name, contribution in handler(data):
                if name in pending:
                    subtotals[name] = mechanism.subtotal(contribution, statistics[name])
                if len(subtotals) == len(pending):
                    break
        return subtotals

    def completed() -> Iterator[tuple[str, Ints]]:
        for of_block in blocks.map(same_sums, rest if pending else []):
            for name in pending:
                pending[name] = pending[name] + of_block[name]
        for name, total in pending.items():
            yield name, mechanism.in_steps(total, statistics[name])
        summed.update(pending)
        pending.clear()

    for name, contribution in handler(first):
        if name in summed or name in pending:
            raise RefusalError(Code.INTERNAL, f"{name} was summed twice")
        pending[name] = mechanism.subtotal(contribution, statistics[name])
        if statistics[name].scope == "kept":
            yield from completed()
    yield from completed()


def drop_redrawn(data: SiteData, statistics: Mapping[str, Statistic]) -> None:
    """A handler that read the old total of one that it sums anew would treat blocks unalike."""
    for name, statistic in statistics.items():
        if statistic.scope == "kept":
            data.kept.pop(name, None)
