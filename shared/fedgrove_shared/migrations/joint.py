"""The coordinator's `joint` model as releases 0.1.0 and 0.2.0 stored it."""

import json

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.joint.messages import JointModel
from fedgrove_shared.methods.joint.nodes import Nodes
from fedgrove_shared.schema import Packed


def from_format_1(packed: Packed) -> JointModel:
    """Read release 0.1.0's model, which held each node as folds × rank × columns.

    The first fold was the whole study.
    """
    fields = json.loads(packed.fields)
    encoder = Encoder.model_validate(fields["encoder"])
    scales = packed.arrays[fields["scales"]]
    factors = packed.arrays[fields["task_factors"]]

    def weights_of(name: str) -> Floats:
        weights: Floats = packed.arrays[fields[name]][0].mT @ factors.T
        return weights

    environments = weights_of("environments")
    if len(environments):  # The sites in no environment had no node.
        environments = np.pad(environments, ((0, 1), (0, 0), (0, 0)))
    nodes = Nodes(
        encoder=encoder,
        scales=scales,
        centre=np.zeros(encoder.width),
        root=weights_of("root"),
        environments=environments,
        population=np.pad(weights_of("population"), ((0, 0), (0, len(encoder.products)), (0, 0))),
    )
    population = nodes.population * nodes.population_columns[..., None]
    root = nodes.root - np.tensordot(packed.arrays[fields["shares"]], population, 1)
    deviations = [column.spread for column in encoder.columns] * scales[: len(encoder.columns)]
    return JointModel(
        nodes=nodes.model_copy(update={"root": root, "population": population}),
        task_factors=factors,
        leaf_shape=np.full(encoder.width, 1 / max(deviations @ deviations, ROUNDING)),
    )


def from_format_2(packed: Packed) -> JointModel:
    """Read release 0.2.0's model, whose `response` had other names and another form of the loss."""
    fields = json.loads(packed.fields)
    response = fields["response"]
    if response is None or "eigenvalues" in response:
        return packed.unpack(JointModel)
    response["eigenvalues"] = response.pop("curvature")
    response["prior_variances"] = response.pop("variances")

    step = response["step"]
    loss = _loss_of({name: packed.arrays[place] for name, place in step["loss"].items()})
    response["step"] = {
        "nodes": step["nodes"],
        "loss": {name: place for place, name in enumerate(loss, start=len(packed.arrays))},
        "deviations": step["spreads"],
        "whitening": step["whitening"],
        "bound": step["bound"],
        "typical_residual": step["bound"] / step["row_length"],
        "count_unit": step["head"],
        "is_first": False,
        "asks_for_gram": False,
    }
    current = Packed(fields=json.dumps(fields), arrays=(*packed.arrays, *loss.values()))
    return current.unpack(JointModel)


def _loss_of(stored: dict[str, Floats]) -> dict[str, Floats]:
    """Return the fields of today's `Loss`. A number was scaled to the mean ½ and the variance ¼.

    The weights that 0.2.0 gave to the two classes are left out. They changed no prediction, but
    only how a site that took part takes its own terms back out.
    """
    shift, gain = stored["label_line"]
    prevalence = stored["prevalence"]
    _, _, alpha = stored["auxiliaries"]
    return {
        "means": (prevalence - shift) / gain,
        "variance_function": np.where(stored["is_number"], 1, prevalence * (1 - prevalence)),
        "case_shares": prevalence,
        "sizes": np.ones_like(gain),
        "units": np.where(stored["is_number"], 1 / (4 * gain), 1),
        "residual_scales": gain,
        "score_gains": stored["gains"],
        "centres": np.zeros_like(gain),
        "gaps": -alpha / stored["gains"],
    }
