"""The variables of a synopsis. They follow from the study alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation import life_table
from fedgrove_shared.outcomes.survival import MAX_CUTS, SurvivalOutcome
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Declared, Number, Ordinal

MAX_FOLLOW_UP = 100
"""A time declares no range, so it is counted up to this many times the last horizon."""


@dataclass(frozen=True)
class Variable:
    """This is a feature, one of an outcome's columns, or a time together with how it ended."""

    name: str
    """This is its column. Follow-up has none, and takes its outcome's name in brackets."""
    owner: str
    """This is the feature or the outcome to which it belongs."""
    kind: Literal["category", "ordinal", "number", "follow-up", "setting"]
    range: tuple[float, float]
    """Levels are their positions, from 0."""
    is_outcome: bool = False
    statuses: int = 1
    """Follow-up can end in so many ways, which are coded as in `life_table`."""
    cuts: tuple[float, ...] = ()
    """Each of these values starts a subgroup, or is a horizon."""

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "ordinal", "setting")

    def read(self, study: Study, features: Floats, outcomes: Floats) -> tuple[Floats, Ints]:
        """Return each row's value, or NaN, and its status, which is 0 for all but follow-up.

        Under delayed entry, follow-up is the time from entry, so that any pair of them can occur.
        """
        status = np.zeros(len(features), np.int64)
        if not self.is_outcome:
            return features[:, study.feature_names.index(self.name)], status
        family = study.outcomes[self.owner]
        if self.kind != "follow-up":
            return outcomes[:, list(study.outcome_columns).index(self.name)], status
        assert isinstance(family, SurvivalOutcome)
        columns = outcomes[:, study.column_positions(self.owner)]
        time, status = family.follow_up(columns)
        return time - columns[:, -1] if family.has_entry else time, status


def variables_of(study: Study) -> tuple[Variable, ...]:
    """Return the outcomes' variables and then the features, without those that are omitted."""
    variables = [variable for name in study.outcomes for variable in _of_outcome(study, name)]
    for name in study.feature_names:
        attributes = [one for one in study.population.values() if one.column == name]
        cuts = sorted({cut for attribute in attributes for cut in attribute.cuts})
        variables.append(_of_column(name, name, study.features[name], cuts=tuple(cuts)))
    return tuple(variable for variable in variables if variable.owner not in study.synopsis.omit)


def _of_outcome(study: Study, name: str) -> Iterator[Variable]:
    family = study.outcomes[name]
    if not isinstance(family, SurvivalOutcome):
        for column, declared in family.columns(name).items():
            yield _of_column(column, name, declared, is_outcome=True)
        return
    times = (0.0, MAX_FOLLOW_UP * family.horizons[-1])
    horizons = () if family.entry else life_table.evenly_chosen(family.horizons, MAX_CUTS)
    statuses = 1 + len(family.causes)
    yield Variable(f"({name})", name, "follow-up", times, True, statuses, tuple(horizons))
    if family.entry:
        yield Variable(family.entry, name, "number", times, is_outcome=True)


def _of_column(
    name: str,
    owner: str,
    declared: Declared,
    *,
    is_outcome: bool = False,
    cuts: tuple[float, ...] = (),
) -> Variable:
    if isinstance(declared, Number):
        return Variable(name, owner, "number", declared.range, is_outcome, cuts=cuts)
    positions = (0.0, len(declared.levels) - 1.0)
    kind: Literal["ordinal", "category"]
    kind = "ordinal" if isinstance(declared, Ordinal) else "category"
    return Variable(name, owner, kind, positions, is_outcome)
