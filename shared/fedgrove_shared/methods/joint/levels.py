"""The two levels of nodes between the root and the leaves, and whether each is worth fitting.

A `Level` is a tier of nodes, and has nothing to do with the levels of a category.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.description import Description, declared_subgroups
from fedgrove_shared.features.encoder import Subgroup
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.protocol.plan import Plan


class Level(NamedTuple):
    """These are the nodes of all environments, or of all subgroups."""

    people: Floats
    """This is the number of labelled people in each node."""
    labelled: float
    """This is their number in the whole study."""
    partitions: Ints
    """Siblings have the same number here. They divide the people, as the bands of one age do."""

    @property
    def shares(self) -> Floats:
        """Return each node's share f of the people, with at least one person inside and outside."""
        shares: Floats = (self.people.clip(0, self.labelled) + 1) / (self.labelled + 2)
        return shares

    @property
    def sibling_weights(self) -> Floats:
        """Return nodes × nodes. Each row holds the weights of the mean over a node's siblings."""
        weights = np.where(self.partitions[:, None] == self.partitions, self.shares, 0)
        normalised: Floats = weights / weights.sum(axis=1, keepdims=True)
        return normalised

    def centred(self, by_node: Floats) -> Floats:
        """Return nodes × …, less the mean over siblings. So the root is the average person's."""
        centred: Floats = by_node - np.tensordot(self.sibling_weights, by_node, 1)
        return centred

    def noise_ratio(self, root_noise_ratio: float) -> float:
        """Return a typical node's noise over its sampling variance, given the root's, ν.

        The level's budget is `SIDE_WEIGHT` times the root's, and is divided among the nodes that a
        person is in. A node's noise also grows by 1 ÷ f², and its sampling variance by (1 − f) ÷ f.
        So the ratio is ν·memberships ÷ (`SIDE_WEIGHT`·f(1 − f)), with f(1 − f) averaged over the
        people's nodes.
        """
        shares = self.shares
        balance = np.average(shares * (1 - shares), weights=shares)
        memberships = len(np.unique(self.partitions))
        return float(root_noise_ratio * memberships / (constants.SIDE_WEIGHT * balance))


def environment_level(plan: Plan, description: Description) -> Level:
    """Return a node for each environment, and a last one for the sites that are in none."""
    people = np.array([labelled for _, labelled in description.environment_rows])
    has_other_sites = any(plan.environment_of(site) is None for site in plan.sites)
    others = max(description.labelled - people.sum(), 0) if has_other_sites else 0
    people = np.append(people, others)
    return Level(people, people.sum(), np.zeros(len(people), int))


def population_level(
    plan: Plan, description: Description, subgroups: tuple[Subgroup, ...]
) -> Level:
    """Return a node for each of these subgroups."""
    counts = dict(zip(declared_subgroups(plan.study), description.subgroups, strict=True))
    people = np.array([counts[group][1] for group in subgroups])
    partitions = np.unique([group.attribute for group in subgroups], return_inverse=True)[1]
    return Level(people, description.labelled, partitions)


def reason_not_to_fit(level: Level, is_allowed: bool, root_noise_ratio: float) -> str | None:
    """Return why the level gets no nodes, in words for a report, or None if it gets them."""
    if not is_allowed:
        return "the study file turns them off"
    occupied = level.partitions[level.people > 0]
    if len(occupied) == len(np.unique(occupied)):
        return "the study does not divide its labelled people in this way"
    noise_ratio = level.noise_ratio(root_noise_ratio)
    if noise_ratio > constants.MAX_NODE_NOISE:
        return (
            f"too few people have an outcome. The privacy noise would be {noise_ratio:,.1f} times "
            f"the sampling variance, and the limit is {constants.MAX_NODE_NOISE:g}"
        )
    return None
