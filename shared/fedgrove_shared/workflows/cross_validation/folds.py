"""Which sites are left out together."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fedgrove_shared.limits import MAX_REFITS
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.small_counts import SLACK
from fedgrove_shared.study.size import fewest_for_exact_sums


class _Group(NamedTuple):
    people: float
    sites: tuple[str, ...]


def folds_of(plan: Plan, people: Mapping[str, float]) -> list[tuple[str, ...]]:
    """Divide the sites into folds, given the people with an outcome at each.

    Subtraction gives the exact sums of a fold, and of its part of each environment. Each of those
    must be over as many people as the model needs, so small sites are joined to others: first
    within their environment, and then across. Folds are also joined until at most `MAX_REFITS`
    are left. Otherwise each site is a fold.
    """
    fewest = fewest_for_exact_sums(plan.study)
    by_environment: dict[int | None, list[_Group]] = {}
    for site, count in people.items():
        by_environment.setdefault(plan.environment_of(site), []).append(_Group(count, (site,)))
    large_enough = [
        group for sites in by_environment.values() for group in _joined(sites, fewest, len(sites))
    ]
    return sorted(group.sites for group in _joined(large_enough, fewest, MAX_REFITS))


def _joined(groups: Iterable[_Group], fewest_people: int, most_groups: int) -> list[_Group]:
    """Join the two smallest groups until both limits are met, or only one is left."""
    left = sorted(groups)
    while len(left) > 1 and (left[0].people + SLACK < fewest_people or len(left) > most_groups):
        first, second, *others = left
        both = _Group(first.people + second.people, tuple(sorted(first.sites + second.sites)))
        left = sorted([both, *others])
    return left


def plan_without(plan: Plan, left_out: Iterable[str]) -> Plan:
    """Return the plan that the other sites would have had by themselves.

    Only an environment that has a node in the whole plan may have one there, so that its totals
    divide the sites no more finely than `folds_of` allows for.
    """
    missing = set(left_out)
    environments = {name: plan.study.environments[name] for name in plan.environments}
    return Plan(
        study=plan.study.model_copy(update={"environments": environments}),
        roster=tuple(member for member in plan.roster if member.name not in missing),
    )
