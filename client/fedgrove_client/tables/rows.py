"""A site's records once they are parsed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgrove_client.tables import spill
from fedgrove_client.tables.hashes import copy_numbers, hash_numbers, hash_text, mix, tie_breaks
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_shared.arrays import Flags, Floats, Ints, Words
from fedgrove_shared.stages.site_data import FOLDS, Sample, Screened, SiteData
from fedgrove_shared.study.definition import Study


@dataclass(frozen=True)
class Rows:
    """Rows in the table's order. A level is its position among the study's, and a blank is NaN.

    `values` and `outcomes` may be larger than memory, so work on all of them goes by `spill`'s
    batches or columns.
    """

    ids: Any
    """An array of text, for the predictions file: the id column, or else the row's number."""
    values: Floats
    """This is rows × features, in the order of `Study.feature_names`."""
    outcomes: Floats
    """This is rows × `Study.outcome_columns`."""
    split_keys: Words
    """A hash of the group, else of the id, else of the values. See `keys.split_keys`."""
    exclusions: Ints
    """The first of `Study.cohort_rules` that each row fails, counted from 1, or 0 for none."""
    mapping: SiteMapping | None = None
    """The one by which they were read, for the site's model to remember."""
    outside: tuple[int, ...] = ()
    """Each of `Omop.entry_rules` left this many people of an OMOP database with no row."""
    attrition_steps: tuple[tuple[str, int], ...] = ()
    """If reading joined or dropped rows, each step in words with what it left."""
    inputs: Floats | None = None
    """Rows × `Study.inputs`, only so that an operator can be shown what was read."""
    keyed_by_values: bool = False
    """Whether the table has neither id nor group, and `each_alone` has yet to give it keys."""
    repeats: tuple[str, ...] = ()
    """In rows that were read for approval, these are the `Units.signs_of_repeats`."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: NDArray[Any] | slice) -> "Rows":
        """Give the rows at some positions, or under a mask.

        What has no row goes only with a slice from the start. So however a site is cut into
        blocks, none of the people `outside` is counted twice. For the same reason of privacy, a
        round's choice between slices and positions may not depend on an OMOP site's rows.
        """
        taken = Rows(
            self.ids[rows],
            spill.take(self.values, rows),
            spill.take(self.outcomes, rows),
            self.split_keys[rows],
            self.exclusions[rows],
            self.mapping,
            inputs=None if self.inputs is None else spill.take(self.inputs, rows),
            keyed_by_values=self.keyed_by_values,
        )
        if isinstance(rows, slice) and not rows.start:
            return replace(taken, outside=self.outside, attrition_steps=self.attrition_steps)
        return taken

    def in_cohort(self, study: Study) -> Flags:
        """Give the rows that meet `[cohort] where`."""
        inside: Flags = (self.exclusions == 0) | (self.exclusions > len(study.derivation.criteria))
        return inside

    def eligible(self, study: Study) -> "Rows":
        return self if (inside := self.in_cohort(study)).all() else self.take(inside)

    @cached_property
    def has_outcome(self) -> Flags:
        known = np.zeros(len(self), bool)
        for column in spill.columns(self.outcomes):
            known |= ~np.isnan(column)
        return known

    @property
    def labelled(self) -> int:
        return int(self.has_outcome.sum())

    @property
    def folds(self) -> Ints:
        return (self.split_keys % np.uint64(FOLDS)).astype(np.int64)

    @cached_property
    def fingerprints(self) -> Words:
        """Give a hash of all that each row can contribute to a sum, but for its exclusion."""
        return hash_numbers(self.values, self.outcomes, self.folds[:, None].astype(float))

    def persons(self, study: Study) -> Ints:
        """Give each row's person, numbered from 0, for rows in any order."""
        if not study.columns.group:
            return np.arange(len(self))
        return np.unique(self.split_keys, return_inverse=True)[1]

    def each_alone(self, study: Study, site: str) -> "Rows":
        """Give a key of its own to each row that has no id or group.

        Keyed by their values, all people with the same features would share a fold, and a study of
        a few categories would be tested only on combinations that it was never trained on.
        """
        if not self.keyed_by_values:
            return self
        copies = copy_numbers((self.values, self.outcomes), self.exclusions)
        content = self.split_keys ^ value_keys(self.outcomes) ^ hash_text([site])
        content += self.exclusions.astype(np.uint64)
        return replace(self, split_keys=mix(mix(content) + copies), keyed_by_values=False)

    def by_person(self) -> "Rows":
        """Drop the ids, and sort the rows by `ranks_of` and then by their content."""
        ranks = ranks_of(self.split_keys)
        order = np.argsort(ranks)
        same = np.diff(ranks[order]) == 0
        if same.any():
            tied = np.r_[same, False] | np.r_[False, same]
            rows = order[tied]
            ties = tie_breaks(self.fingerprints, (self.values, self.outcomes))
            by_content = self.exclusions[rows], ties[rows], self.fingerprints[rows], ranks[rows]
            order[tied] = rows[np.lexsort(by_content)]
        ordered = replace(self, ids=np.empty(len(self), "V0"), inputs=None).take(order)
        return replace(ordered, outside=self.outside)

    def for_methods(
        self, study: Study, environment: int | None, has_environments: bool = False, seed: int = 0
    ) -> SiteData:
        """Give all the rows as one `SiteData`. A run takes them in `Blocks` instead."""
        return self.by_person().site_data(study, environment, has_environments, seed)

    def site_data(
        self, study: Study, environment: int | None, has_environments: bool, seed: int
    ) -> SiteData:
        """Make the stages' view of rows that are already sorted `by_person`."""
        rows = self.eligible(study)
        labels = study.labels(rows.outcomes)
        everyone = Sample(rows.values, rows.outcomes, labels, rows.folds, rows._people(study))
        screened = Screened(self._people(study), self.exclusions, self.outside)
        return SiteData(study, environment, everyone, has_environments, seed, screened)

    def _people(self, study: Study) -> Ints:
        if not study.columns.group:
            return np.arange(len(self))
        return np.cumsum(np.diff(self.split_keys, prepend=self.split_keys[:1]) != 0)


def ranks_of(split_keys: Words) -> Words:
    """Rotate the keys to spread them evenly, since their top bit says if they are a group's."""
    return (split_keys << np.uint64(1)) | (split_keys >> np.uint64(63))


def value_keys(values: Floats) -> Words:
    """Hash each row's values, at the precision that every file format keeps."""
    return hash_numbers(values, precision=np.float32)
