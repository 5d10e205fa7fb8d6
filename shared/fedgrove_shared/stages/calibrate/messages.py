"""The calibration round: how far outcomes lie from what the shared model first guesses."""

from collections.abc import Mapping

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.estimation.tally import Scale, Scored
from fedgrove_shared.features.description import Description
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.privacy.statistic import Scope, Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array, Packed
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

NOISY_GRID = np.linspace(-4, 4, 9)
EXACT_GRID = np.linspace(-10, 10, 81)
"""The linear predictor is counted at these points, in its own standard deviations."""
CASE_MIX_BOUND = 2.0
"""A site's mean score is sent in units of so many standard deviations, and held within ±1."""
WEIGHTS = {
    "level": 10,
    "slope": 3,
    "environments": 1.5,
    "case mix": 0.5,
    "scores": 1,
    "scores within": 0.5,
}
POOLED_WEIGHT = 4.0
"""These divide the round's budget. The last is for intervals and baseline curves, if every task
had them. The level has most, since its error multiplies every prediction of a rare outcome or a
count. The histograms need little, since their errors matter only to the second order."""


def score_grid(study: Study) -> Floats:
    return NOISY_GRID if study.privacy.noise else EXACT_GRID


class Calibrate(Request):
    """Each array has a value for each task. η is the linear predictor under `calibration`."""

    kind = "calibrate"
    purpose = (
        "Turn the model's scores into risks. Each person is scored as if absent from training."
    )
    parameters: Packed
    calibration: Calibration
    bounds: Array
    """Residuals are sent in these units, so that one person's are within about ±1."""
    sizes: Array
    """A row counts in the histograms by its label's size, in these units."""
    middle: Array
    spread: Array
    """A row's place is (η − `middle`) ÷ `spread`."""
    error: Array
    """This is roughly the standard deviation of a label about its mean."""

    def scale(self, tasks: list[int]) -> Scale:
        return Scale(self.middle[tasks], self.spread[tasks], self.error[tasks])

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield from self.calibration.shapes(sizes)
        for array in (self.bounds, self.sizes, self.middle, self.spread, self.error):
            yield array, (sizes.tasks,)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        tasks = len(plan.study.tasks)
        histogram = (tasks, len(score_grid(plan.study)))
        residuals = "observed less predicted outcomes"
        scores = "people in each band of the score"
        declared: dict[str, tuple[str, tuple[int, ...], Scope]] = {
            "level": (residuals, (tasks,), "all"),
            "slope": (f"{residuals}, weighted by the score", (tasks,), "all"),
            "scores": (scores, histogram, "environment" if plan.environments else "all"),
            "scores within": (f"{scores}, less its site's mean", histogram, "all"),
        }
        if plan.environments:
            declared["environments"] = (f"{residuals}, by environment", (tasks,), "environment")
            what = "the site's own mean score, for each person, by environment"
            declared["case mix"] = (what, (tasks,), "environment")
        squares = sum(family.residual_squares(name) for name, family in plan.study.outcomes.items())
        bounds = dict.fromkeys(("level", "slope", "environments"), squares**0.5)
        statistics = {
            name: Statistic(what, shape, bounds.get(name, tasks**0.5), WEIGHTS[name], scope)
            for name, (what, shape, scope) in declared.items()
        }
        for name, family in plan.study.outcomes.items():
            if sums := family.pooled_sums:
                weight = POOLED_WEIGHT * sums.weight * len(family.tasks(name)) / tasks
                what = f"{sums.what}, for {name}"
                statistics[pooled_name(name)] = Statistic(what, (sums.size,), 1, weight)
        return statistics


def pooled_name(outcome: str) -> str:
    return f"{outcome} tally"


def nuisance_of(
    study: Study,
    description: Description,
    calibration: Calibration,
    at_site: Mapping[str, Scored] | None = None,
) -> dict[str, Floats]:
    """Return each outcome's `Family.nuisance`: the shared model's, or a site's given its rows."""
    means = description.moments(study).means
    return {
        name: family.nuisance(
            means[study.task_positions(name)],
            calibration.pooled.get(name, np.zeros(0)),
            at_site[name] if at_site else None,
        )
        for name, family in study.outcomes.items()
    }
