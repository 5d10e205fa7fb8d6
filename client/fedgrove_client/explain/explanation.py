"""SHAP values as `shap`'s own type. Importing this takes seconds."""

from typing import Any

import numpy as np
import shap

from fedgrove_client.explain.tables import explain_task
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.arrays import Floats
from fedgrove_shared.reporting.titles import variable_titles
from fedgrove_shared.variables import Number


def as_explanation(model: SiteModel, values: Floats, task: int) -> Any:
    """Return a `shap.Explanation` of one task, whose `display_data` holds the study's levels."""
    study = model.study
    effects, base = explain_task(model, values, task)
    shown = values.astype(object)
    for column, name in enumerate(study.feature_names):
        # Numbers stay numbers, since shap takes any text for a category.
        if not isinstance(feature := study.features[name], Number):
            places = np.nan_to_num(values[:, column], nan=-1).astype(int)
            shown[:, column] = np.array([*feature.levels, "missing"], dtype=object)[places]
    return shap.Explanation(
        effects,
        base_values=np.full(len(values), base),
        data=values,
        display_data=shown,
        feature_names=variable_titles(study),
    )
