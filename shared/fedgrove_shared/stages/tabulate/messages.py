"""The exact sums of Table 1: where each number lies, then every variable's in each column."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.describe.grids import survey_grid
from fedgrove_shared.stages.describe.messages import class_statistic
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.table import Tabulated, tabulated
from fedgrove_shared.variables import Number

MAX_BANDS = 2048


def locating_grids(study: Study) -> dict[str, Floats]:
    return {
        name: survey_grid(*variable.range, exact=True)
        for name, variable, _ in tabulated(study)
        if isinstance(variable, Number)
    }


def locating_statistics(study: Study) -> dict[str, Statistic]:
    """These have no bound, so a site sends them only with exact sums."""
    size = sum(len(grid) + 1 for grid in locating_grids(study).values())
    what = "people in each fine band of each number"
    return {"located": Statistic(what, (size,), among=None)} if size else {}


class Window(Schema):
    """A number's even bands run from `start` to `end`, with one more on each side."""

    start: FiniteFloat
    end: FiniteFloat

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if not self.start < self.end:
            raise ValueError("a window's ends must rise")
        return self

    @property
    def centre(self) -> float:
        return self.start / 2 + self.end / 2

    @property
    def half_width(self) -> float:
        return self.end / 2 - self.start / 2


class Tabulate(Schema):
    """A column of the table starts with its number of rows. Each variable then has a cell for
    blanks, and one for each level. With z a number's place in its window, from −1 to 1, it has the
    sums of z and of z², a count in each band, and the sum of z in each band.
    """

    windows: dict[str, Window]
    bands: int = Field(ge=1, le=MAX_BANDS)
    cuts: dict[str, tuple[FiniteFloat, ...]]
    """The outcomes or arms to tabulate by, each with the values at which its later strata start."""

    def layout(self, study: Study) -> Iterator[tuple[Tabulated, slice]]:
        variables = tabulated(study)
        of_number = 2 + 2 * (self.bands + 2)
        sizes = [
            1 + (of_number if isinstance(variable, Number) else len(variable.levels))
            for _, variable, _ in variables
        ]
        spans = (slice(*ends) for ends in pairwise(np.cumsum([1, *sizes]).tolist()))
        return zip(variables, spans, strict=True)

    def size(self, study: Study) -> int:
        return int(max(span.stop for _, span in self.layout(study)))

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        """Those of the columns have no bound, so a site sends them only with exact sums."""
        study = plan.study
        size = self.size(study)
        if not self.cuts.keys() <= {*study.outcomes, *study.arms}:
            raise ValueError("there is no such outcome or arm")
        what = "rows in each level or band of each variable, and each number's sum and square"
        whole = Statistic(what, (size,), among=None)
        statistics = {"all": whole, "classes": class_statistic(study, 1)}
        if plan.environments:
            what = "the same, by environment"
            statistics["environments"] = replace(whole, what=what, scope="environment")
        if study.report.by_site:
            statistics["sites"] = replace(whole, what="the same, by site", scope="site")
        for name, cuts in self.cuts.items():
            shape = (len(cuts) + 1, size)
            statistics[f"by {name}"] = replace(whole, what=f"the same, by {name}", shape=shape)
        return statistics
