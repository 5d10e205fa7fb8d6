"""A synopsis in two rounds: a histogram of each variable, and then products of their scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedgrove_shared.arrays import Shapes
from fedgrove_shared.limits import MAX_SYNOPSIS_TERMS
from fedgrove_shared.privacy.statistic import Scope, Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.describe.flow import flow_statistics
from fedgrove_shared.stages.tabulate.messages import Tabulate, locating_statistics
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions
from fedgrove_shared.synopsis.grids import cell_count, survey_points
from fedgrove_shared.synopsis.products import Axis, Block
from fedgrove_shared.synopsis.variables import Variable, variables_of

HISTOGRAMS_WEIGHT = 12.0
"""In the first round, each other sum has the weight 1."""
NUMBERS_WEIGHT = 0.5
"""In the second round the pairs have the weight 1. Numbers' histograms have this, times the share
of the variables that are numbers."""
TRIPLES_WEIGHT = 0.5
SETTINGS_WEIGHT = 0.2


def setting_scope(study: Study, *, has_environments: bool) -> Scope | None:
    """Return the finest division of the sites that the study lets the coordinator see."""
    if study.report.by_site:
        return "site"
    return "environment" if has_environments else None


def numbers_among(variables: Sequence[Variable]) -> list[int]:
    return [place for place, variable in enumerate(variables) if not variable.has_levels]


class Survey(Request):
    kind = "survey"
    purpose = "Count the people in each level or band of each variable."

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        study = plan.study
        variables = variables_of(study)
        size = sum(cell_count(variable, survey_points(variable)) for variable in variables)
        what = "people in each level or band of each variable, and those in whom it is missing"
        statistics = {"values": Statistic(what, (size,), len(variables) ** 0.5, HISTOGRAMS_WEIGHT)}
        if numbers := len(numbers_among(variables)):
            what = "people in whom a number is whole and not 0, less those in whom it is not whole"
            statistics["whole"] = Statistic(what, (numbers,), numbers**0.5)
        if scope := setting_scope(study, has_environments=bool(plan.environments)):
            statistics["settings"] = Statistic(f"people, by {scope}", (1,), 1, scope=scope)
        statistics |= flow_statistics(study)
        if not plan.epsilon:
            statistics |= locating_statistics(study)
        return {name: replace(one, among=None) for name, one in statistics.items()}


class MeasureProducts(Request):
    kind = "products"
    purpose = (
        "Sum the products of each pair of variables, and count each number in finer bands. Table 1 "
        "and exploratory analyses are read from these sums."
    )

    axes: tuple[Axis, ...]
    """There is one for each of the study's variables, or none if only Table 1 is counted."""
    blocks: tuple[Block, ...]
    counted: Tabulate | None = None
    """With exact sums, Table 1 is counted."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        variables = variables_of(sizes.study) if self.axes else ()
        for variable, axis in zip(variables, self.axes, strict=True):
            yield axis.scores, (cell_count(variable, axis.points), axis.scores.shape[-1])

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        statistics = dict(self._synopsis_statistics(plan)) if self.axes else {}
        if self.counted:
            statistics |= self.counted.statistics(plan)
        return {name: replace(one, among=None) for name, one in statistics.items()}

    def _synopsis_statistics(self, plan: Plan) -> Iterator[tuple[str, Statistic]]:
        variables = variables_of(plan.study)
        if min(len(axis.points) for axis in self.axes) < 2:
            raise ValueError("a variable needs two points")
        if numbers := numbers_among(variables):
            size = sum(len(self.axes[place].scores) for place in numbers)
            weight = NUMBERS_WEIGHT * len(numbers) / len(variables)
            what = "people in each finer band of each number"
            yield "numbers", Statistic(what, (size,), len(numbers) ** 0.5, weight)
        scope = setting_scope(plan.study, has_environments=bool(plan.environments))
        share = 1 / max(len(self.blocks), 1)
        for number, block in enumerate(self.blocks):
            width = block.width(self.axes)
            if max(width, len(block.triples)) > MAX_SYNOPSIS_TERMS:
                raise ValueError("a block has more terms than a synopsis can be fitted to")
            what = f"products of each pair of {len(block.variables)} variables"
            pairs = Statistic(what, (width, width), block.pair_bound, share, symmetric=True)
            yield f"pairs {number}", pairs
            if triples := len(block.triples):
                what = "products of three variables, for those that the study crosses"
                weight = TRIPLES_WEIGHT * share
                yield f"triples {number}", Statistic(what, (triples,), block.triple_bound, weight)
            if scope:
                what = f"sums of {len(block.variables)} variables, by {scope}"
                weight = SETTINGS_WEIGHT * share
                sums = Statistic(what, (width,), block.setting_bound, weight, scope)
                yield f"settings {number}", sums
