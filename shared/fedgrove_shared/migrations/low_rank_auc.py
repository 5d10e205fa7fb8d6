"""The coordinator's `low-rank-auc` and `transformer` models as release 0.1.0 stored them."""

import json

from fedgrove_shared.methods.low_rank_auc.messages import LowRankModel
from fedgrove_shared.methods.transformer.messages import TrainedNetwork
from fedgrove_shared.schema import Packed


def from_format_1(packed: Packed) -> LowRankModel:
    """Keep the weights for the whole study, which came before those for each fold."""
    fields = json.loads(packed.fields)
    return LowRankModel(
        encoder=fields["encoder"],
        weights=packed.arrays[fields["weights"]][0],
        task_factors=packed.arrays[fields["task_factors"]],
    )


def network_from_format_1(packed: Packed) -> TrainedNetwork:
    """Keep the network's layout and weights, and drop the other fields."""
    fields = json.loads(packed.fields)
    return TrainedNetwork(layout=fields["layout"], weights=packed.arrays[fields["weights"]])
