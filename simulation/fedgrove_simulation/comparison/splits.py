"""Dividing each site's rows into those that train, validate and test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedgrove_client.tables.hashes import mix
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Flags, Floats, Words


@dataclass(frozen=True)
class TrainTestSplit:
    """Each mapping is by site. No row has two roles."""

    sites: Mapping[str, Rows]
    """These have every outcome that is known. Models must see only `training`."""
    train: Mapping[str, Flags]
    validation: Mapping[str, Flags]
    test: Mapping[str, Flags]

    @cached_property
    def training(self) -> dict[str, Rows]:
        """Every row, with the outcomes blanked outside `train`."""
        return {name: keep_outcomes(rows, self.train[name]) for name, rows in self.sites.items()}


def keep_outcomes(rows: Rows, kept: Flags) -> Rows:
    return replace(rows, outcomes=np.where(kept[:, None], rows.outcomes, np.nan))


def shuffled_keys(keys: Words, seed: int) -> Words:
    """Another hash of the same groups, unrelated to their folds."""
    return mix(keys ^ mix(np.array([seed + 1]).astype(np.uint64)))


def draws(sites: Mapping[str, Rows], seed: int) -> dict[str, Floats]:
    """A place from 0 to 100 for each row, which a group's rows share at every site.

    Groups with an outcome are evenly spaced within a site, so even a small one gets its share of
    each role. A group at several sites takes its place from the first of them by name.
    """
    every_key = np.concatenate([rows.split_keys for rows in sites.values()])
    keys, groups = np.unique(every_key, return_inverse=True)
    ends = np.cumsum([len(rows) for rows in sites.values()])
    groups_at = dict(zip(sites, np.split(groups, ends[:-1]), strict=True))
    places = np.zeros(len(keys))  # a group keeps this place only if it has no outcome
    for name, rows in sorted(sites.items()):
        labelled = np.flatnonzero(np.bincount(groups_at[name][rows.has_outcome]))
        new = labelled[places[labelled] == 0]
        in_order = new[np.argsort(shuffled_keys(keys[new], seed))]
        places[in_order] = 100 * (np.arange(len(new)) + 0.5) / len(new)
    return {name: places[of_site] for name, of_site in groups_at.items()}


def split_at(
    sites: Mapping[str, Rows], places: Mapping[str, Floats], train: float, validation: float
) -> TrainTestSplit:
    """The first `train` percent of places train, the next validate, and the rest test."""
    end = train + validation
    return TrainTestSplit(
        sites,
        train={name: of_site < train for name, of_site in places.items()},
        validation={name: (of_site >= train) & (of_site < end) for name, of_site in places.items()},
        test={name: of_site >= end for name, of_site in places.items()},
    )


def random_split(
    sites: Mapping[str, Rows], train: float = 70, validation: float = 15, seed: int = 0
) -> TrainTestSplit:
    """Shares are in percent of each site's labelled groups."""
    return split_at(sites, draws(sites, seed), train, validation)
