"""The public sizes from which the shape of every array in a message follows."""

from typing import NamedTuple

from fedgrove_shared.study.definition import Study


class Dimensions(NamedTuple):
    study: Study
    environments: int
    """This counts the environments that have a node."""

    @property
    def tasks(self) -> int:
        return len(self.study.tasks)
