"""The subgroups that cross the population attributes, such as women aged 45 to 64."""

import itertools
import math
from collections.abc import Iterable
from typing import Self

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.design import modelled_subgroups
from fedgrove_shared.features.encoder import Subgroup, membership
from fedgrove_shared.schema import Schema
from fedgrove_shared.study.definition import Study

MAX_CELLS = 256
OTHERS = "rare or unknown"
"""This names those who are in none of an attribute's groups that have a node."""


class CellGrid(Schema):
    """The grid has an axis for each attribute. Place 0 is for a blank, or a group with no node."""

    attributes: tuple[tuple[Subgroup, ...], ...] = ()

    @classmethod
    def design(cls, study: Study, description: Description) -> Self:
        """Return the grid over the groups that have enough labels for a node."""
        return cls.crossing(modelled_subgroups(study, description))

    @classmethod
    def crossing(cls, groups: Iterable[Subgroup]) -> Self:
        """Take attributes in turn, but none that repeats a column or overfills the grid."""
        cells = cls()
        for _, of_attribute in itertools.groupby(groups, lambda group: group.attribute):
            wider = cls(attributes=(*cells.attributes, tuple(of_attribute)))
            if wider.count <= MAX_CELLS and wider.variables[-1] not in cells.variables:
                cells = wider
        return cells

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 + len(groups) for groups in self.attributes)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def variables(self) -> list[int]:
        return [groups[0].variable for groups in self.attributes]

    @property
    def groups(self) -> tuple[Subgroup, ...]:
        return tuple(itertools.chain(*self.attributes))

    @property
    def names(self) -> list[str]:
        axes = []
        for groups in self.attributes:
            names = [OTHERS, *(group.name for group in groups)]
            axes.append([f"{groups[0].attribute} {name}" for name in names])
        return [", ".join(parts) or "everyone" for parts in itertools.product(*axes)]

    @property
    def nodes(self) -> Ints:
        """Return cells × attributes: 0 for the root, or else 1 + a position in `groups`."""
        starts = np.cumsum([0, *map(len, self.attributes)])[:-1]
        places = np.array(list(np.ndindex(self.shape)), np.int64)
        return np.where(places > 0, places + starts, 0)

    def of(self, values: Floats) -> Ints:
        """Return each row's cell, as a position in the flattened grid."""
        cells = np.zeros(len(values), np.int64)
        for groups in self.attributes:
            places = membership(groups, values) * np.arange(1, 1 + len(groups))
            cells = cells * (1 + len(groups)) + places.max(axis=1, initial=0)
        return cells
