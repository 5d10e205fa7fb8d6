"""A site's rows as the stages see them: in blocks of whole people, in an order that content fixes.

People lie in the order of a hash of their own key, so the first of them are a random sample for
what stays at the site. That hash is public, so the sample for a round is chosen by a secret one.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedgrove_client.tables import spill
from fedgrove_client.tables.parallel import in_order
from fedgrove_client.tables.rows import Rows, ranks_of
from fedgrove_shared.arrays import Flags, Floats, Ints, Words
from fedgrove_shared.limits import MAX_PERSON_ROWS
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study

BLOCK_ROWS = 4096
SAMPLE_ROWS = 20_000
"""A site fits its leaf and its report on at most about this many rows with an outcome."""

T = TypeVar("T")
Span = slice | Ints
"""The positions of some rows."""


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
        sampling_key: bytes | None = None,
    ) -> None:
        """Order the rows. With `whole` there is one block, for sums that are not over people.

        A run with noise has a `sampling_key`, which is the site's secret. It keeps
        nothing from one request to the next, so none is quicker for an earlier one.
        """
        self._rows = rows.by_person()
        self._study = study
        self._setting = environment, has_environments, seed
        self._site = site
        self._kept = {} if kept is None else kept
        self._ranks = ranks_of(self._rows.split_keys)
        self._size = max(len(rows), 1) if whole else BLOCK_ROWS
        self._sampling_key = sampling_key
        self._imputed: dict[tuple[str, int], dict[str, Floats]] | None = {} if whole else None

    def divided(self, share: float = 1.0) -> tuple[SiteData, list[Span]]:
        """Give the first block of this share of the people, and where the others lie."""
        chosen = self._within_person_limit
        if share < 1:
            chosen = chosen & (self._lots < np.uint64(int(share * 2**64)))
        if share == 1 and chosen.all():
            spans: list[Span] = [*_whole_people(self._ranks, self._size)]
            first = self._data(spans[0])
        else:
            places = np.flatnonzero(chosen)
            spans = [places[span] for span in _whole_people(self._ranks[places], self._size)]
            first = self._data(spans[0])
            if share == 1:  # a sample cannot choose among people who are known only as a count
                first.screened = first.screened._replace(outside=self._rows.outside)
        return first, spans[1:]

    def map(self, work: Callable[[SiteData], T], spans: list[Span]) -> Iterator[T]:
        """Apply `work` to these blocks. Each is made afresh, and remembers only its scores."""
        return in_order(lambda span: work(self._data(span)), spans)

    def each(self, work: Callable[[SiteData], T]) -> Iterator[T]:
        """Apply `work` to every block."""
        first, rest = self.divided()
        yield work(first)
        yield from self.map(work, rest)

    def sample(self) -> SiteData:
        """Give the first people of all, and the first with an outcome, for use at the site."""
        if len(self._rows) <= min(self._size, SAMPLE_ROWS):
            return self._data(slice(0, len(self._rows)))
        eligible = self._rows.in_cohort(self._study)
        chosen = np.flatnonzero(eligible), np.flatnonzero(eligible & self._rows.has_outcome)
        data, with_outcomes = (self._data(self._leading(places)) for places in chosen)
        data.labelled = with_outcomes.everyone
        data.rows, data.labelled_rows = map(len, chosen)
        return data

    @cached_property
    def _within_person_limit(self) -> Flags:
        """Give the rows that are used. With noise, those beyond a person's limit are left out."""
        if not (self._sampling_key and self._study.columns.group):
            return np.ones(len(self._ranks), bool)
        place_in_person = np.arange(len(self._ranks)) - self._ranks.searchsorted(self._ranks)
        return np.asarray(place_in_person < MAX_PERSON_ROWS)

    @cached_property
    def _lots(self) -> Words:
        """Encipher each row's key with AES, so that no one else can predict its person's lot."""
        if self._sampling_key is None:
            raise ValueError("only a run with noise may sample")
        cipher = Cipher(algorithms.AES(self._sampling_key), modes.ECB()).encryptor()
        lots = np.empty(len(self._ranks), np.uint64)
        for batch in spill.batches(len(lots)):
            blocks = self._ranks[batch].astype("<u8").repeat(2)
            lots[batch] = np.frombuffer(cipher.update(blocks.tobytes()), "<u8")[::2]
        return lots

    def _leading(self, places: Ints) -> Ints:
        return places[_whole_people(self._ranks[places], SAMPLE_ROWS)[0]]

    def _data(self, rows: Span) -> SiteData:
        data = self._rows.take(rows).site_data(self._study, *self._setting)
        data.site = self._site
        data.kept = self._kept
        if self._imputed is not None:
            data.imputed = self._imputed
        return data


def _whole_people(ranks: Words, size: int) -> list[slice]:
    """Cut the rows into one or more spans of about `size`, none of which splits a person."""
    person_ends = ranks.searchsorted(ranks[size - 1 :: size], side="right")
    ends = sorted({*person_ends.tolist(), len(ranks)})
    return list(map(slice, [0, *ends[:-1]], ends))
