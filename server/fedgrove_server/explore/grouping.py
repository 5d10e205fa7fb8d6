"""The groups of people that `--by` and `--effect` name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove_server.explore.support import PLACES, Scope, Standing
from fedgrove_shared.arrays import Flags
from fedgrove_shared.errors import UserError
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.spelling import suggestion
from fedgrove_shared.synopsis.cohort import Cohort


class Group(NamedTuple):
    title: str
    """This is such as `sex = male`, and is empty for everyone."""
    rows: Flags
    standing: Standing
    """This says only whether its level was measured."""


@dataclass(frozen=True)
class Grouping:
    """This divides people by a variable's levels, or by bands of a number."""

    name: str
    """This is the user's word for it."""
    column: str
    labels: tuple[str, ...]
    cuts: tuple[float, ...] = ()
    """Each starts a band. With none, the groups are the column's levels."""

    def groups(self, cohort: Cohort, scope: Scope) -> Iterator[Group]:
        """Yield each group. Someone with a blank is in none."""
        values = cohort.columns[self.column]
        positions = np.searchsorted(self.cuts, values, side="right") if self.cuts else values
        for position, label in enumerate(self.labels):
            rows = (positions == position) & ~np.isnan(values)
            levels = [] if self.cuts else [(self.column, position)]
            yield Group(f"{self.name} = {label}", rows, scope.level_standing(levels))


def groups_of(grouping: Grouping | None, cohort: Cohort, scope: Scope) -> list[Group]:
    """Return the groups, or with no grouping, everyone as one."""
    if grouping is None:
        return [Group("", np.ones(len(cohort.weights), bool), Standing.SOUND)]
    return list(grouping.groups(cohort, scope))


def subgrouping(name: str, scope: Scope) -> Grouping:
    """Return what `--by` names: a `[population]` attribute, a feature with levels, or a place."""
    study = scope.study
    if name in study.population:
        attribute = study.population[name]
        labels = (group.name for group in declared_subgroups(study) if group.attribute == name)
        return Grouping(name, attribute.column, tuple(labels), attribute.cuts)
    remedy = "Declare its bands under [population] before `describe`, and give their name."
    return _by_levels("--by", name, scope, remedy)


def arms(name: str, scope: Scope) -> Grouping:
    """Return the levels that `--effect` compares."""
    remedy = "Its coefficient gives the effect of one unit."
    return _by_levels("--effect", name, scope, remedy)


def _by_levels(option: str, name: str, scope: Scope, remedy_for_a_number: str) -> Grouping:
    study = scope.study
    if name in study.outcomes:
        raise UserError(
            f"{option} {name}: it is an outcome, which can split Table 1 but not an effect or a "
            "curve."
        )
    if name not in study.features and name not in PLACES:
        hint = suggestion(name, [*study.features, *study.population, *PLACES])
        raise UserError(f"{option} {name}: the study has no such feature{hint}.")
    column = name if name in study.features else PLACES[name]
    if name in study.features and not scope.levels(column):
        raise UserError(
            f"{option} {name}: it is a number, so it has no groups. {remedy_for_a_number}"
        )
    return Grouping(name, column, scope.levels(column))
