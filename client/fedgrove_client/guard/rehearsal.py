"""Answering a request on made-up rows first. What happens there tells nothing of the real ones.

A rehearsal settles three things. Whether the request is refused, since refusals are free and could
otherwise be used to ask about the rows. Whether each person's terms are their own, by checking that
the totals over some parts of the people add up to the total over all. And how long the reply takes,
by timing the request as if the site had as many rows as its public limit.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from fedgrove_client.guard.made_up import made_up_rows
from fedgrove_client.guard.pacing import Stopwatch
from fedgrove_client.guard.totals import Handler, own_totals
from fedgrove_client.tables.blocks import BLOCK_ROWS, Blocks
from fedgrove_client.tables.parallel import most_threads
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Flags, Ints
from fedgrove_shared.privacy.mechanism import Mechanism, shares_of
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.study.definition import Study

CHECKED_ROWS = 96
"""The check of halves uses this many rows. They are different at each site, so a tie must escape
them all."""

MakeBlocks = Callable[[Rows, dict[str, Total]], Blocks]
"""This makes blocks as the site makes its real ones, given the rows and the kept totals."""


class Rehearsal:
    def __init__(
        self, study: Study, make_blocks: MakeBlocks, row_limit: int, real_rows: int, seed: int
    ) -> None:
        """The `seed` is the site's secret, so no request can be made to suit the made-up rows."""
        random = np.random.default_rng(seed)
        self._kept: dict[str, Total] = {}
        self._row_limit = row_limit

        people = _with_every_kind_of_row(study, made_up_rows(study, CHECKED_ROWS, random), random)
        self._whole = make_blocks(people, self._kept)
        self._parts = [make_blocks(people.take(part), self._kept) for part in _parts_of(people)]
        self._nobody = make_blocks(people.take(slice(0, 0)), self._kept)

        # A site holds no more blocks at once than these, however many rows it has.
        self._timed_rows = min(row_limit, (1 + most_threads()) * BLOCK_ROWS)
        self._timed = make_blocks(made_up_rows(study, self._timed_rows, random), self._kept)

        # With these, the memory that a request finds free depends on the limit and not on the rows.
        filler = made_up_rows(study, max(row_limit - real_rows, 0), random)
        self._ballast = filler, make_blocks(filler, {})

    def rehearse(
        self,
        handler: Handler,
        mechanism: Mechanism,
        statistics: Mapping[str, Statistic],
        envelope: Envelope,
        kept: Mapping[str, Total],
    ) -> float:
        """Return the seconds that the limit's rows would take, or raise what the handler would.

        Of the site's own, it reads only the `kept` totals, which are paid for.
        """
        shares = shares_of(statistics, envelope.share)
        drawn: dict[str, Total] = {}

        def totals_over(blocks: Blocks) -> dict[str, Ints]:
            """A kept total is held at its first value, since it is an output and not a term."""
            self._kept.clear()
            self._kept.update(kept)
            totals = {}
            for name, steps in own_totals(handler, blocks, mechanism, statistics):
                totals[name] = steps
                if statistics[name].scope == "kept":
                    total = mechanism.decode(steps, statistics[name], shares[name])
                    self._kept[name] = drawn.setdefault(name, total)
            return totals

        with np.errstate(all="ignore"):
            whole = totals_over(self._whole)
            parts = [totals_over(part) for part in self._parts]
            nobody = totals_over(self._nobody)
            for name in statistics:
                added = np.sum([part[name] for part in parts], axis=0)
                if nobody[name].any() or not np.array_equal(added, whole[name]):
                    raise ValueError(f"in {name}, one person's terms depend on other people")
            stopwatch = Stopwatch()
            with stopwatch.running():
                totals_over(self._timed)
        return stopwatch.seconds * max(envelope.sample * self._row_limit / self._timed_rows, 1)


def _with_every_kind_of_row(study: Study, rows: Rows, random: np.random.Generator) -> Rows:
    """A quarter have no outcome, and each of those may have failed any rule of the cohort."""
    unlabelled = random.random(len(rows)) < 1 / 4
    failed_rules = random.integers(1 + len(study.cohort_rules), size=len(rows))
    return replace(
        rows,
        outcomes=np.where(unlabelled[:, None], np.nan, rows.outcomes),
        exclusions=np.where(unlabelled, failed_rules, 0),
    )


def _parts_of(rows: Rows) -> list[Flags]:
    """One person alone, the others who are like that one, and the rest.

    The first two have one row a person, each with an outcome. Code often takes a shortcut with such
    rows, or with just one, and a shortcut that rounds differently is a tie.
    """
    _, person, sizes = np.unique(rows.split_keys, return_inverse=True, return_counts=True)
    plain = (sizes[person] == 1) & rows.has_outcome & (rows.exclusions == 0)
    alone = plain & (plain.cumsum() == 1)
    return [alone, plain & ~alone, ~plain]
