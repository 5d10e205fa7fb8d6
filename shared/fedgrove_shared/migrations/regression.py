"""The coordinator's regressions as releases 0.1.0 and 0.2.0 stored them."""

import json

import numpy as np

from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression.coefficients import Fitted, Regression, Status
from fedgrove_shared.schema import Packed


def from_format_1(packed: Packed) -> Regression:
    """It held tasks × terms about each task's prevalence, for the whole study and for each fold."""
    fields = json.loads(packed.fields)
    model = fields["model"]
    estimates = packed.arrays[model["weights"]][0].copy()
    estimates[:, 0] += packed.arrays[model["centre"]]
    covariances, aliased, separated = (
        packed.arrays[fields[name]] for name in ("covariance", "aliased", "separated")
    )
    statuses = np.where(aliased, Status.ALIASED, Status.SEPARATED * separated)
    return Regression(
        encoder=Encoder.model_validate(model["encoder"]),
        offsets=estimates[:, 0],
        weights=estimates[:, 1:].T,
        site_intercepts=model["site_ridge"] is not None,
        references={},
        equations=tuple(
            Fitted.of(covariance, estimates=own, statuses=status, response=covariance)
            for own, covariance, status in zip(estimates, covariances, statuses, strict=True)
        ),
    )


def from_format_2(packed: Packed) -> Regression:
    """Return the model without the last `step`, which 0.2.0 kept in the form of its own requests.

    That and each equation's `response` served only to score a person as if they had taken no part.
    """
    fields = json.loads(packed.fields)
    if "step" not in fields:
        return packed.unpack(Regression)
    had_noise = fields.pop("step") is not None
    model = Regression.model_validate_json(json.dumps(fields), context=packed.arrays)
    if not had_noise:
        return model
    equations = tuple(
        fitted.model_copy(update={"response": np.zeros(fitted.correlations.shape)})
        for fitted in model.equations
    )
    return model.model_copy(update={"equations": equations})
