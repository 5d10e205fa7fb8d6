"""The calibration round: how far outcomes lie from what the shared model first guesses."""

from collections.abc import Mapping

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.estimation.tally import Scale, Scored
from fedgrove_shared.features.description import Description
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request, Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array, Packed
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

REACH = 2.0
"""In standard deviations of the score."""
POOLED_WEIGHT = 4.0
"""For intervals and baseline curves, if every task had them. The level and slope have 3 each."""


class Calibrate(Request):
    kind = "calibrate"
    purpose = (
        "Turn the model's scores into risks. Each person is scored as if absent from training."
    )

    parameters: Packed
    calibration: Calibration
    gains: Array
    """For each task, the factor that brings its errors to within about ±1."""
    middle: Array
    reach: Array
    """A row weighs on the slope by (linear − middle) ÷ reach, held within ±1."""
    error: Array
    """For each task, roughly the standard deviation of a label about its mean."""

    def scale(self, tasks: list[int]) -> Scale:
        return Scale(self.middle[tasks], self.reach[tasks] / REACH, self.error[tasks])

    def pooled(self, study: Study, totals: Totals, line: Floats) -> dict[str, Floats]:
        """`Calibration.pooled`, from the answer and the `Calibration.line` that it led to."""
        found, shift = {}, line[:, 0] + (line[:, 1] - 1) * (self.middle - self.calibration.centre)
        for name, family in study.outcomes.items():
            if total := totals.get(pooled_name(name)):
                own = study.task_positions(name)
                found[name] = family.pooled(
                    total.value, total.variance, self.scale(own), shift[own]
                )
        return found

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield from self.calibration.shapes(sizes)
        for array in (self.gains, self.middle, self.reach, self.error):
            yield array, (sizes.tasks,)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        tasks, errors = len(plan.study.tasks), "observed less predicted outcomes"
        statistics = {
            "level": Statistic(errors, (tasks,), tasks**0.5, 3),
            "slope": Statistic(f"{errors}, weighted by the score", (tasks,), tasks**0.5 / 2, 3),
        }
        if plan.environments:
            what = f"{errors}, and the site's own mean score, in each environment"
            statistics["environments"] = Statistic(
                what, (2, tasks), (1.5 * tasks) ** 0.5, 1.5, "environment"
            )
        for name, family in plan.study.outcomes.items():
            if family.pooled_size:
                weight = POOLED_WEIGHT * len(family.tasks(name)) / tasks
                what = f"{family.pooled_what}, for {name}"
                if family.has_entry:  # its sums must also show when people begin to enter
                    weight *= 2
                    what = f"entries, and observed and expected events, by span of time, for {name}"
                statistics[pooled_name(name)] = Statistic(what, (family.pooled_size,), 1, weight)
        return statistics


def pooled_name(outcome: str) -> str:
    return f"{outcome} tally"


def nuisance_of(
    study: Study,
    description: Description,
    calibration: Calibration,
    own: Mapping[str, Scored] | None = None,
) -> dict[str, Floats]:
    """By outcome, for `Study.predictions`: the shared model's, or a site's given its own rows."""
    # Under delayed entry, the first round may have seen only noise where few had entered.
    calibrated = study.likelihood.mean(calibration.centre + calibration.line[:, 0])
    return {
        name: family.nuisance(
            (calibrated if family.has_entry else description.moments(study).means)[
                study.task_positions(name)
            ],
            calibration.pooled.get(name, np.zeros(0)),
            own[name] if own else None,
        )
        for name, family in study.outcomes.items()
    }
