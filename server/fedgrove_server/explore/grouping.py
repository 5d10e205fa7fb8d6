"""The groups of people that `--by` and `--effect` name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove_server.explore.support import PLACES, Scope, Standing
from fedgrove_shared.arrays import Flags
from fedgrove_shared.errors import UserError
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.reporting import titles
from fedgrove_shared.spelling import suggestion
from fedgrove_shared.synopsis.cohort import Cohort


class Group(NamedTuple):
    title: str
    """This is such as `sex = male`, and is empty for everyone."""
    words: str
    """These say the same to a reader, such as "Sex: male"."""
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
    """These are the levels or the bands, as data files name them."""
    title: str
    words: tuple[str, ...]
    """This and `title` are what a reader is told of the `labels` and the `name`."""
    cuts: tuple[float, ...] = ()
    """Each starts a band. With none, the groups are the column's levels."""

    @property
    def wording(self) -> dict[str, tuple[str, str]]:
        """Return `title` and the `words` of each group, by the group's own title."""
        pairs = zip(self.labels, self.words, strict=True)
        return {f"{self.name} = {label}": (self.title, words) for label, words in pairs}

    def groups(self, cohort: Cohort, scope: Scope) -> Iterator[Group]:
        """Yield each group. Someone with a blank is in none."""
        values = cohort.columns[self.column]
        positions = np.searchsorted(self.cuts, values, side="right") if self.cuts else values
        for position, (title, words) in enumerate(self.wording.items()):
            rows = (positions == position) & ~np.isnan(values)
            levels = [] if self.cuts else [(self.column, position)]
            yield Group(title, ": ".join(words), rows, scope.level_standing(levels))


def groups_of(grouping: Grouping | None, cohort: Cohort, scope: Scope) -> list[Group]:
    """Return the groups, or with no grouping, everyone as one."""
    if grouping is None:
        return [Group("", "", np.ones(len(cohort.weights), bool), Standing.SOUND)]
    return list(grouping.groups(cohort, scope))


def subgrouping(name: str, scope: Scope) -> Grouping:
    """Return what `--by` names: a `[population]` attribute, a feature with levels, or a place."""
    study = scope.study
    if name in study.population:
        attribute = study.population[name]
        groups = [group for group in declared_subgroups(study) if group.attribute == name]
        return Grouping(
            name=name,
            column=attribute.column,
            labels=tuple(group.name for group in groups),
            title=study.features[attribute.column].label or name,
            words=tuple(titles.subgroup_words(study, group) for group in groups),
            cuts=attribute.cuts,
        )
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
    levels = scope.levels(column)
    words = tuple(titles.level_title(study, column, level) for level in levels)
    return Grouping(name, column, levels, titles.title_of(study, name), words)
