"""A plan: a study with its fixed roster of sites. It is what an operator approves."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedgrove_shared.limits import MAX_SITES
from fedgrove_shared.privacy.accountant import mu_of
from fedgrove_shared.privacy.mechanism import (
    ExactMechanism,
    GaussianMechanism,
    Mechanism,
    max_colluders,
)
from fedgrove_shared.privacy.statistic import Scope, Statistic
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

MIN_SITES_IN_SUM = 2
EXACT_DROP = (
    "With exact sums, a total with a site less the same total without it is that site's own sum. "
    "So dropping a site shows the coordinator that site's exact counts, small ones included."
)

WorkflowName = Literal["train", "describe", "validate", "analyse"]
Quorum = Annotated[int, Field(ge=MIN_SITES_IN_SUM, le=MAX_SITES)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Seconds = Annotated[float, Field(gt=0, le=1e9)]


class Member(Schema):
    name: str = Field(min_length=1)
    masking_key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """This is the site's public X25519 key."""


class ValidationTarget(Schema):
    """This is what a validation tests."""

    model: str
    """This is the coordinator's model, in base 64, so that a plan stays one file."""
    against: str | None = None
    """This feature holds a published score to compare it with."""


class Plan(Schema):
    study: Study
    roster: tuple[Member, ...] = Field(min_length=MIN_SITES_IN_SUM, max_length=MAX_SITES)
    workflow: WorkflowName = "train"
    quorum: Quorum | None = added_key(None)
    """The run may go on with this many sites, if not with `min_members`'s default."""
    deadline: Seconds | None = added_key(None)
    """Each round may take this long. A site that has not answered by then is dropped."""
    frozen: ValidationTarget | None = added_key(None)
    synopsis: Digest | None = added_key(None)
    """The analyses start from the earlier synopsis with this digest, which stays with the
    coordinator."""

    @property
    def epsilon(self) -> float | None:
        """Return ε for each person over the whole run, or None with exact sums."""
        privacy = self.study.privacy
        return privacy.epsilon if privacy.noise else None

    @cached_property
    def mechanism(self) -> Mechanism:
        return self.mechanism_over(len(self.roster))

    def mechanism_over(self, sites: int) -> Mechanism:
        """Return the mechanism for a sum over so many sites.

        All the roster's colluders may be among them.
        """
        colluders = max_colluders(len(self.roster))
        if self.epsilon is None:
            return ExactMechanism(sites, colluders)
        return GaussianMechanism(sites, colluders, mu_of(self.epsilon))

    @property
    def min_members(self) -> int:
        """Return the quorum, by default two thirds.

        With exact sums it is all, since a drop reveals a site's own.
        """
        if self.quorum:
            return self.quorum
        if self.epsilon is None:
            return len(self.roster)
        return max(math.ceil(2 * len(self.roster) / 3), MIN_SITES_IN_SUM)

    def members(self, absent: Collection[str]) -> tuple[str, ...]:
        return tuple(sorted(set(self.sites) - set(absent))) if absent else self.sites

    def blocks(self, scope: Scope) -> int:
        """Return how many totals a statistic has. Every site adds noise to each, its own or not."""
        return {"environment": len(self.environments) + 1, "site": len(self.sites)}.get(scope, 1)

    def words(self, statistics: Iterable[Statistic]) -> int:
        return sum(statistic.size * self.blocks(statistic.scope) for statistic in statistics)

    def block_of(self, site: str, scope: Scope) -> int:
        if scope == "environment":
            environment = self.environment_of(site)
            return len(self.environments) if environment is None else environment
        return self.sites.index(site) if scope == "site" else 0

    def sites_in_total(self, site: str, scope: Scope, absent: Collection[str]) -> int:
        """Return how many sites are in the total that holds this site's own.

        The absent must be of the roster.
        """
        if scope == "environment":
            node = self.environment_of(site)
            return self._node_sizes[node] - [*map(self.environment_of, set(absent))].count(node)
        return len(self.members(absent)) if scope == "all" else 1

    @cached_property
    def id(self) -> str:
        return self.digest()

    @cached_property
    def sites(self) -> tuple[str, ...]:
        return tuple(sorted(member.name for member in self.roster))

    @cached_property
    def environments(self) -> dict[str, tuple[str, ...]]:
        """Return the environments that get a node, each with its sites.

        No sum, and no total less its environments, may come down to one site. An environment
        that holds every site would only repeat the root.
        """
        present = {
            name: tuple(sorted(set(sites) & set(self.sites)))
            for name, sites in sorted(self.study.environments.items())
        }
        kept = {
            name: sites
            for name, sites in present.items()
            if MIN_SITES_IN_SUM <= len(sites) < len(self.sites)
        }
        if len(self.sites) - sum(map(len, kept.values())) == 1:
            del kept[min(kept, key=lambda name: len(kept[name]))]
        return kept

    @property
    def dimensions(self) -> Dimensions:
        return Dimensions(self.study, len(self.environments))

    def environment_of(self, site: str) -> int | None:
        """The position in `environments` of the site's node, if it has one.

        A site that joined after the run has that of the environment which names it.
        """
        return self._nodes.get(site)

    @cached_property
    def _nodes(self) -> dict[str, int]:
        named = (self.study.environments[name] for name in self.environments)
        return {site: position for position, sites in enumerate(named) for site in sites}

    @cached_property
    def _node_sizes(self) -> Counter[int | None]:
        return Counter(map(self.environment_of, self.sites))

    @model_validator(mode="after")
    def _sites_are_distinct(self) -> Self:
        names = {member.name for member in self.roster}
        keys = {member.masking_key for member in self.roster}
        if min(len(names), len(keys)) < len(self.roster):
            raise ValueError("two sites in the roster have the same name or the same key")
        listed = [site for sites in self.study.environments.values() for site in set(sites)]
        if len(set(listed)) < len(listed):
            raise ValueError("a site belongs to two environments")
        if self.synopsis and not (self.workflow == "analyse" and self.epsilon):
            raise ValueError("only analyses with noise start from a synopsis")
        if self.min_members > len(self.roster):
            raise ValueError("the quorum is larger than the roster")
        return self
