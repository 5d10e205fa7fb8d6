"""The coordinator's model as release 0.1.0 stored it."""

import json

import numpy as np

from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.hier.messages import EnvironmentNodes, HierModel
from fedgrove_shared.methods.hier.predictive_values import independent_variance
from fedgrove_shared.schema import Packed
from fedgrove_shared.stages.subgroups.indicators import shares_on
from fedgrove_shared.stages.subgroups.profiles import SubgroupProfiles


def from_format_1(packed: Packed) -> HierModel:
    """Keep each node for the whole study, which came before those for each fold.

    Format 1 had no shared γ, so it is taken as the least-squares slope of the outcome on θ·x.
    """
    fields = json.loads(packed.fields)
    arrays = packed.arrays
    stored = fields["hierarchy"]
    prevalence = arrays[fields["prevalence"]]
    indicators = Encoder(**stored["indicators"])
    theta = arrays[stored["environments"]][:, 0]
    predictive = arrays[stored["predictive"]][0]
    covariance = theta * (predictive - prevalence[:, None]) @ shares_on(indicators)
    return HierModel(
        hierarchy=EnvironmentNodes(
            settings=stored["settings"] | {"borrowed_labels": 0},
            indicators=indicators,
            prevalence=np.tile(prevalence, (len(theta), 1)),
            predictive=np.tile(predictive, (len(theta), 1, 1)),
            environments=theta,
        ),
        population=arrays[fields["population"]][:, 0],
        subgroups=SubgroupProfiles.model_validate(fields["subgroups"], context=arrays),
        prevalence=prevalence,
        gamma=covariance.clip(0) / independent_variance(indicators, theta),
    )
