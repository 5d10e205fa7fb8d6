"""How many people a figure rests on, and so whether it can be shown and trusted."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from fedgrove_shared.arrays import Flags
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.cohort import ENVIRONMENT, SITE, Cohort
from fedgrove_shared.variables import Number

PLACES = {"site": SITE, "environment": ENVIRONMENT}
"""These are the words by which a user names where a person is."""
ENOUGH = MIN_COUNT - 0.5
"""A made-up population's counts are not whole. From here, one rounds to `MIN_COUNT` or more."""


class Standing(IntEnum):
    """This is what can be said of a figure. Where two apply, the later one is reported."""

    SOUND = 0
    UNSURE = 1
    SEPARATED = 2
    NOT_FOLLOWED = 3
    INESTIMABLE = 4
    UNMEASURED = 5
    TOO_NOISY = 6
    COMPLEMENT = 7
    TOO_FEW = 8

    @property
    def is_shown(self) -> bool:
        return self <= Standing.SEPARATED

    @property
    def note(self) -> str:
        return _NOTES[self]


_NOTES = {
    Standing.SOUND: "",
    Standing.UNSURE: "unsure: few people inform it, beside the noise",
    Standing.SEPARATED: "unsure: almost no one informs it, so a weak prior keeps it finite",
    Standing.NOT_FOLLOWED: "not estimable: too few people are at risk then, beside any noise",
    Standing.INESTIMABLE: "not estimable: constant, or cannot be told apart from other terms",
    Standing.UNMEASURED: "not estimable: it rests on a level too rare to have sums of its own",
    Standing.TOO_NOISY: "not estimable within this privacy budget",
    Standing.COMPLEMENT: f"not shown: subtraction would show fewer than {MIN_COUNT} people",
    Standing.TOO_FEW: f"not shown: it would rest on fewer than {MIN_COUNT} people",
}


@dataclass(frozen=True)
class Scope:
    """This is what a question needs to know of a synopsis, beyond its rows."""

    study: Study
    places: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """These are the levels of `SITE` and `ENVIRONMENT`."""
    unmeasured: Mapping[str, Collection[int]] = field(default_factory=dict)
    """By variable, these are the levels that have no sums of their own."""
    is_exact: bool = False
    """With exact sums, nothing is shown of a few people."""
    is_pairwise: bool = False
    """The rows were fitted to sums of pairs, and are not real people's."""

    def levels(self, name: str) -> tuple[str, ...]:
        """Return the levels of a feature or a place. A number has none."""
        if name in self.places:
            return self.places[name]
        feature = self.study.features[name]
        return () if isinstance(feature, Number) else feature.levels

    def standing(self, cohort: Cohort, chosen: Flags) -> Standing:
        """Judge a figure that rests on the chosen rows, by their number and its noise."""
        people = cohort.weights[chosen].sum()
        if people < ENOUGH:
            return Standing.TOO_FEW if self.is_exact else Standing.UNSURE
        variance = cohort.synopsis_covariance(chosen[:, None].astype(float)).item()
        return Standing.UNSURE if people < Z * np.sqrt(variance) else Standing.SOUND

    def level_standing(self, levels: Iterable[tuple[str, int]]) -> Standing:
        """Judge a figure that rests on these levels, each given with its variable."""
        lacking = any(level in self.unmeasured.get(name, ()) for name, level in levels)
        return Standing.UNMEASURED if lacking else Standing.SOUND

    def cell_standing(self, cohort: Cohort, cell: Mapping[str, int]) -> Standing:
        """Judge a figure that rests on the people who have all of these levels."""
        chosen = np.ones(len(cohort.weights), bool)
        for name, level in cell.items():
            chosen &= cohort.columns[name] == level
        return max(self.standing(cohort, chosen), self.level_standing(cell.items()))


def word_for(name: str) -> str:
    """Return the word by which a user knows a variable."""
    return next((word for word, place in PLACES.items() if place == name), name)
