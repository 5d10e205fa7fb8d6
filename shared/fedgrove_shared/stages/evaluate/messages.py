"""The evaluation round: each `Measure`'s sums, side by side, under the shared model.

Each person is scored as if absent from training.
"""

from dataclasses import replace

from pydantic import Field

from fedgrove_shared.arrays import Shapes
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.outcomes.measures.measure import MAX_KNOTS, Frame, Measure
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array, Packed, Schema, added_key
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions


class Yardstick(Schema):
    """All that measuring a model takes, besides its linear predictors."""

    middle: Array
    spread: Array
    """Of each task's linear predictor, roughly."""
    nuisance: dict[str, Array]
    """The model's, by outcome."""
    knots: int = Field(ge=2, le=MAX_KNOTS)
    in_parts: bool
    """Whether to measure each subgroup and environment too."""
    site_knots: int | None = added_key(None, ge=2, le=MAX_KNOTS)
    """If each site is measured too."""

    @property
    def for_sites(self) -> "Yardstick":
        changes = {"knots": self.site_knots, "in_parts": False, "site_knots": None}
        return self.model_copy(update=changes)

    def frame(self, study: Study, measure: Measure) -> Frame:
        own = study.task_positions(measure.outcome)
        return Frame(self.middle[own], self.spread[own], self.nuisance[measure.outcome], self.knots)

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.middle, (sizes.tasks,)
        yield self.spread, (sizes.tasks,)
        for name, outcome in sizes.study.outcomes.items():
            yield from outcome.nuisance_shapes(self.nuisance[name])

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        study, measures = plan.study, plan.study.measures
        what = "; ".join(dict.fromkeys(measure.what for measure in measures))
        size, bound = sum(measure.size(self.knots) for measure in measures), len(measures) ** 0.5
        statistics = {"bands": Statistic(what, (size,), bound, 3)}
        if self.in_parts and (groups := len(declared_subgroups(study))):
            statistics["subgroups"] = Statistic(
                f"{what}, by subgroup", (groups, size), bound * len(study.population) ** 0.5, 3
            )
        if self.in_parts and plan.environments:
            what = f"{what}, by environment"
            statistics["environments"] = Statistic(what, (size,), bound, 1, "environment")
        if self.site_knots:
            shape = self.for_sites.statistics(plan)["bands"].shape
            statistics["sites"] = Statistic(f"{what}, by site", shape, bound, 6, "site")
        return statistics


class Evaluate(Request):
    kind = "evaluate"
    purpose = "Measure the shared model. Each person is scored as if absent from training."

    parameters: Packed
    calibration: Calibration
    yardstick: Yardstick

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield from self.calibration.shapes(sizes)
        yield from self.yardstick.shapes(sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        # Intervals must rest on the people who were really counted.
        return {n: replace(one, among=None) for n, one in self.yardstick.statistics(plan).items()}
