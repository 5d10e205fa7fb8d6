"""The coordinator's `joint` model as release 0.1.0 stored it."""

import json

import numpy as np

from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.joint.messages import JointModel
from fedgrove_shared.methods.joint.nodes import Nodes
from fedgrove_shared.schema import Packed


def from_format_1(packed: Packed) -> JointModel:
    """It held each node as rank × columns, for the whole study and then for each fold."""
    fields = json.loads(packed.fields)
    encoder = Encoder.model_validate(fields["encoder"])
    names = ("scales", "task_factors", "root", "environments", "population", "shares")
    scales, factors, root, environments, population, shares = (
        packed.arrays[fields[n]] for n in names
    )
    root, environments, population = (
        own[0].mT @ factors.T for own in (root, environments, population)
    )
    nodes = Nodes(
        encoder=encoder,
        scales=scales,
        centre=np.zeros(encoder.width),
        root=root,
        environments=np.pad(environments, ((0, int(len(environments) > 0)), (0, 0), (0, 0))),
        population=np.pad(population, ((0, 0), (0, len(encoder.products)), (0, 0))),
    )
    population = nodes.population * nodes.population_columns[..., None]
    root = root - np.tensordot(shares, population, 1)
    spreads = (
        np.array([column.spread for column in encoder.columns]) * scales[: len(encoder.columns)]
    )
    return JointModel(
        nodes=nodes.model_copy(update={"root": root, "population": population}),
        task_factors=factors,
        leaf_shape=np.full(encoder.width, 1 / max(spreads @ spreads, 1e-12)),
    )
