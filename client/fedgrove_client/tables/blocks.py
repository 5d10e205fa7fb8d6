"""A site's rows as the stages see them: in blocks of whole people, in an order that content fixes.

People lie in the order of a hash of their own key. So the first of them are a random sample, and
whether someone is under a given hash depends on no one else.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from fedgrove_client.tables.parallel import in_order
from fedgrove_client.tables.rows import Rows, ranks_of
from fedgrove_shared.arrays import Ints
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.stages.site_data import Memory, SiteData
from fedgrove_shared.study.definition import Study

BLOCK_ROWS = 4096
SAMPLE_ROWS = 20_000
"""Of those with an outcome: about the most on which a site fits its leaf and its report."""
KEPT_SCORES = 2**24
"""So many rows × tasks of scores are kept from one round to the next. The rest are made again."""

T = TypeVar("T")


class Blocks:
    def __init__(
        self,
        rows: Rows,
        study: Study,
        environment: int | None = None,
        has_environments: bool = False,
        *,
        site: str = "",
        seed: int = 0,
        kept: dict[str, Total] | None = None,
        whole: bool = False,
    ) -> None:
        """With `whole` there is one block, for a method whose sums are not over people."""
        self._rows, self._study = rows.by_person(), study
        self._setting = environment, has_environments, seed
        self._site, self._kept = site, {} if kept is None else kept
        self._ranks = ranks_of(self._rows.split_keys)
        self._size = max(len(rows), 1) if whole else BLOCK_ROWS
        self._scores = defaultdict[tuple[int, int], Memory](dict)

    def divided(self, share: float = 1.0) -> tuple[SiteData, list[slice]]:
        """The first block of this share of the people, and where the others lie."""
        ranks = self._ranks
        end = len(ranks) if share >= 1 else int(ranks.searchsorted(np.uint64(int(share * 2**64))))
        ends = sorted({*self._persons_end(np.arange(self._size, end, self._size)).tolist(), end})
        first = self.first if ends[0] == self._first_end else self._data(slice(0, ends[0]))
        return first, list(map(slice, ends[:-1], ends[1:]))

    def map(self, work: Callable[[SiteData], T], spans: list[slice]) -> Iterator[T]:
        """Each of these blocks is made afresh, and remembers only its scores."""
        return in_order(lambda span: work(self._data(span)), spans)

    def each(self, work: Callable[[SiteData], T]) -> Iterator[T]:
        """For every block."""
        first, rest = self.divided()
        yield work(first)
        yield from self.map(work, rest)

    def sample(self) -> SiteData:
        """For what stays at the site: the first people of all, and the first with an outcome."""
        if len(self._rows) == self._first_end <= SAMPLE_ROWS:
            return self.first
        eligible = self._rows.in_cohort(self._study)
        chosen = np.flatnonzero(eligible), np.flatnonzero(eligible & self._rows.has_outcome)
        data, with_outcomes = (self._data(self._leading(places)) for places in chosen)
        data.labelled = with_outcomes.everyone
        data.rows, data.labelled_rows = map(len, chosen)
        return data

    @cached_property
    def first(self) -> SiteData:
        """It lasts, with all that it remembers, so a small site does nothing twice."""
        return self._data(slice(0, self._first_end))

    @cached_property
    def _first_end(self) -> int:
        count = len(self._ranks)
        return count if count <= self._size else int(self._persons_end(np.array([self._size]))[0])

    def _persons_end(self, counts: Ints) -> Ints:
        """For each count of rows, that which also holds the rest of the last person's."""
        return self._ranks.searchsorted(self._ranks[counts - 1], side="right")

    def _leading(self, places: Ints) -> Ints:
        if len(places) <= SAMPLE_ROWS:
            return places
        return places[: places.searchsorted(self._persons_end(places[[SAMPLE_ROWS - 1]] + 1)[0])]

    def _data(self, rows: slice | Ints) -> SiteData:
        data = self._rows.take(rows).site_data(self._study, *self._setting)
        data.site, data.kept = self._site, self._kept
        if isinstance(rows, slice) and rows.stop * len(self._study.tasks) <= KEPT_SCORES:
            data.scores = self._scores[rows.start, rows.stop]
        return data
