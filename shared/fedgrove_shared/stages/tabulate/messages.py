"""Table 1 in two rounds: where each number lies, then every variable's sums in each column."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.describe.flow import flow_statistics
from fedgrove_shared.stages.describe.grids import survey_grid
from fedgrove_shared.stages.describe.messages import class_statistic
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Declared, Number

MAX_BANDS = 2048
MAX_FOLLOW_UP = 100
"""In last horizons. A time declares no range."""
IN_HEADCOUNT = 2.0
IN_BAND, IN_MEAN, IN_SQUARE = 0.625, 0.59375, 0.5
"""What a number adds is multiplied by these, which keeps its length within 1, as a level's is."""


class Tabulated(NamedTuple):
    name: str
    variable: Declared
    position: int
    """Among the features and then `Study.outcome_columns`."""


def tabulated(study: Study) -> list[Tabulated]:
    """In the order of the study file."""
    variables = {**study.features, **study.outcome_columns}
    for outcome in study.outcomes.values():
        if isinstance(outcome, SurvivalOutcome):
            longest = MAX_FOLLOW_UP * outcome.horizons[-1]
            for column in (outcome.time, outcome.entry):
                if column and column not in study.outcomes:
                    variables[column] = Number(type="number", range=(0, longest))
    order = [*study.feature_names, *study.outcome_columns]
    return [Tabulated(name, own, order.index(name)) for name, own in variables.items()]


class LocateNumbers(Request):
    kind = "locate"
    purpose = "Count the people in bands of each number, to see where in its range it lies."

    exact: bool

    def grids(self, study: Study) -> dict[str, Floats]:
        return {
            name: survey_grid(*variable.range, exact=self.exact)
            for name, variable, _ in tabulated(study)
            if isinstance(variable, Number)
        }

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        grids = self.grids(plan.study).values()
        size, what = sum(len(grid) + 1 for grid in grids), "people in each band of each number"
        return {"values": Statistic(what, (size,), len(grids) ** 0.5, among=None)}


class Window(Schema):
    """A number's even bands run from `start` to `end`, with one more out to `low` and to `high`."""

    low: FiniteFloat
    start: FiniteFloat
    end: FiniteFloat
    high: FiniteFloat

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if not self.low <= self.start < self.end <= self.high:
            raise ValueError("a window's ends must rise")
        return self

    @property
    def centre(self) -> float:
        return self.low / 2 + self.high / 2

    @property
    def reach(self) -> float:
        return self.high / 2 - self.low / 2

    def edges(self, bands: int) -> Floats:
        return np.array([self.low, *np.linspace(self.start, self.end, bands + 1), self.high])


class Tabulate(Request):
    """A column of the table starts with its headcount. Each variable then has a cell for blanks,
    and one for each level. With z a number's place in its window, from −1 to 1, it has the sums of
    z and of 2z² − 1, a count in each band, and if `exact` the sum of z in each band.
    """

    kind = "tabulate"
    purpose = "Count and sum each variable for Table 1: overall, by environment and by outcome."

    windows: dict[str, Window]
    bands: int = Field(ge=1, le=MAX_BANDS)
    exact: bool
    """Count rows and not people, and hold no number to its window."""
    cuts: dict[str, tuple[FiniteFloat, ...]]
    """The outcomes to tabulate by, each with the values at which its later strata start."""

    def layout(self, study: Study) -> Iterator[tuple[Tabulated, slice]]:
        variables, number = tabulated(study), 2 + (self.bands + 2) * (1 + self.exact)
        sizes = [
            1 + (number if isinstance(variable, Number) else len(variable.levels))
            for _, variable, _ in variables
        ]
        spans = (slice(*ends) for ends in pairwise(np.cumsum([1, *sizes]).tolist()))
        return zip(variables, spans, strict=True)

    def size(self, study: Study) -> int:
        return int(max(span.stop for _, span in self.layout(study)))

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        study, size = plan.study, self.size(plan.study)
        if not self.cuts.keys() <= study.outcomes.keys():
            raise ValueError("there is no such outcome")
        what = "people in each level or band of each variable, and each number's sum and square"
        bound = (len(tabulated(study)) + IN_HEADCOUNT**2) ** 0.5
        whole = Statistic(what, (size,), bound, 12, among=None)
        statistics = {"all": whole, "classes": class_statistic(study, 2), **flow_statistics(study)}
        if plan.environments:
            what = "the same, by environment"
            statistics["environments"] = replace(whole, what=what, weight=6, scope="environment")
        if study.report.by_site:
            statistics["sites"] = replace(whole, what="the same, by site", weight=6, scope="site")
        for name, cuts in self.cuts.items():
            statistics[f"by {name}"] = replace(
                whole,
                what=f"the same, by {name}",
                shape=(len(cuts) + 1, size),
                weight=9 / len(self.cuts),
            )
        return statistics
