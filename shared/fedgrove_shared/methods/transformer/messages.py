"""The one request of `transformer`, and what a run leaves. No sum has a bound for one person."""

from pydantic import PositiveInt

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.low_rank_auc.objective import Factors
from fedgrove_shared.methods.transformer.layout import NetworkLayout
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Array, CompactArray
from fedgrove_shared.study.dimensions import Dimensions

HELD_OUT_FOLD = 0


class TrainedNetwork(Shaped):
    layout: NetworkLayout
    weights: Array

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.weights, (sum(self.layout.lengths),)

    @property
    def encoder(self) -> Encoder:
        return self.layout.encoder

    @property
    def task_factors(self) -> Floats:
        """Return N, as tasks × rank."""
        parts = self.layout.split(self.weights)
        return Factors.balanced(parts["M"] @ parts["N"].T, self.layout.rank).tasks


class TrainLocally(Request):
    kind = "train-network"
    purpose = "Improve the weights of a neural network that ranks people by each outcome."

    epoch: PositiveInt
    layout: NetworkLayout
    weights: CompactArray
    auxiliaries: Array
    """This holds a, b and α for each task."""
    shares: Array
    """This is 2 × tasks: the shares of negatives and positives in all sites' training rows."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.weights, (sum(self.layout.lengths),)
        yield self.auxiliaries, (3, sizes.tasks)
        yield self.shares, (2, sizes.tasks)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        weights = (sum(self.layout.lengths),)
        return {
            "gradient": Statistic("the gradient in each of the network's weights", weights),
            "rows": Statistic("the number of records behind that gradient", (1,)),
            "scores": Statistic(
                "counts, sums of scores and sums of their squares, among records with and without "
                "each outcome: in the training folds, and in the held-out fold",
                (2, 3, 2, len(plan.study.tasks)),
            ),
        }
