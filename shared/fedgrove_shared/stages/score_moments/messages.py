"""The request that measures held-out scores."""

from fedgrove_shared.arrays import Shapes
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array, Packed
from fedgrove_shared.study.dimensions import Dimensions


class ScoreMoments(Request):
    kind = "score-moments"
    purpose = "Measure how the scores vary, and how far they follow each outcome."

    parameters: Packed
    prevalence: Array
    scales: Array
    """For each task, a guess at one over the standard deviation of its score, whose mean is 0."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.prevalence, (sizes.tasks,)
        yield self.scales, (sizes.tasks,)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        tasks, variance = len(plan.study.tasks), self.prevalence @ (1 - self.prevalence)
        return {
            "gaps": Statistic("scores, weighted by the outcome", (tasks,), 3 * variance**0.5, 3),
            "squares": Statistic("squared scores", (tasks,), 8 * tasks**0.5),
        }
