"""The opening rounds: counts of each variable's values. A person adds 1 to each histogram."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.knots import Rising
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.describe.exposures import exposure_statistics
from fedgrove_shared.stages.describe.flow import flow_statistics
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

GRID_POINTS = 65


def number_tasks(study: Study) -> list[int]:
    return [place for place, task in enumerate(study.tasks) if task.span]


def marginal_grids(study: Study) -> list[Floats]:
    """The points to which values are rounded: for each feature, then each of `number_tasks`."""
    features = [study.features[name] for name in study.feature_names]
    return [
        np.linspace(*feature.range, GRID_POINTS)
        if isinstance(feature, Number)
        else np.arange(len(feature.levels), dtype=float)
        for feature in features
    ] + [np.linspace(0, 1, GRID_POINTS)] * len(number_tasks(study))


def class_statistic(study: Study, weight: float) -> Statistic:
    tasks = len(study.tasks)
    # Under delayed entry a person has both time at risk and an event in their last interval.
    squares = tasks + sum(family.has_entry for family in study.outcomes.values())
    return Statistic("people without and with each outcome", (2, tasks), squares**0.5, weight)


class CountMarginals(Request):
    kind = "census"
    purpose = "Count the people, to scale the variables and describe the study population."

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        study, features = plan.study, len(plan.study.features)
        cells, numbers = [len(grid) + 1 for grid in marginal_grids(study)], len(number_tasks(study))
        statistics = {
            "people": Statistic("people, and those with an outcome", (2,), 2**0.5, 1),
            "values": Statistic(
                "people in each level or band of each variable, and those in whom it is missing",
                (sum(cells[:features]),),
                features**0.5,
                12,
            ),
            "classes": class_statistic(study, 8),
            **flow_statistics(study),
            **exposure_statistics(study),
        }
        if numbers:
            what = "people in each band of each numeric outcome"
            statistics["numbers"] = Statistic(what, (sum(cells[features:]),), numbers**0.5, 8)
        if plan.environments:
            what = "people, and those with an outcome, in each environment"
            statistics["environments"] = Statistic(what, (2,), 2**0.5, 1, "environment")
        return statistics


class Histograms(Request):
    kind = "histograms"
    purpose = "Count the people in finer bands, for numbers that fill little of their range."

    grids: dict[int, Rising]
    """Rising points, by position in `marginal_grids`."""

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        if not set(self.grids) <= set(range(len(marginal_grids(plan.study)))):
            raise ValueError("there is no such variable")
        cells = sum(len(grid) + 1 for grid in self.grids.values())
        what = "people in each finer band of some numbers"
        return {"values": Statistic(what, (cells,), len(self.grids) ** 0.5, among="everyone")}
