"""What a type of outcome is handed when it is summed over people, and what it hands back."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints


class Scored(NamedTuple):
    """These are some rows of one outcome, under a model that has not seen them."""

    values: Floats
    """These are rows × `Family.columns`, with NaN where not known."""
    linear: Floats
    """This is the linear predictor as rows × `Family.tasks`, or NaN."""
    weights: Floats
    people: Ints | None = None
    """These number each row's person. With None, each row is one."""

    @property
    def persons(self) -> Ints:
        return np.arange(len(self.values)) if self.people is None else self.people

    def where(self, chosen: Flags) -> "Scored":
        people = self.persons[chosen]
        return Scored(self.values[chosen], self.linear[chosen], self.weights[chosen], people)


class Scale(NamedTuple):
    """Each array says, for each of an outcome's tasks, roughly how its linear predictor lies."""

    middle: Floats
    spread: Floats
    error: Floats
    """This is the standard deviation of a label about its mean."""


class LabelTotals(NamedTuple):
    """Each array sums up the labels of an outcome's tasks, as the rounds so far show them."""

    means: Floats
    """This is Σ m·y ÷ Σ m."""
    sizes: Floats
    """This is Σ m."""
    noise: Floats
    """This is the variance of the noise in Σ m·y."""
    case_mix: Floats
    """Where the link is the log of a rate, this is the log of the mean relative rate of a task's
    people, over everyone's."""


class Tally(NamedTuple):
    """Each row adds its `amounts` at its `cells`. A row of weight 1 adds a length of at most 1."""

    cells: Ints
    """Both arrays are rows × entries."""
    amounts: Floats

    def total(self, size: int) -> Floats:
        return np.bincount(self.cells.ravel(), self.amounts.ravel(), size).astype(float)


def expected_error(dispersion: Floats, spread: Floats) -> Floats:
    """Return `Scale.error` for a number: √(its variance − its predictions' variance).

    The predictions' standard deviation, `spread`, is rough. So at least a twentieth is left.
    """
    error: Floats = np.sqrt((dispersion - spread**2).clip(dispersion / 20))
    return error
