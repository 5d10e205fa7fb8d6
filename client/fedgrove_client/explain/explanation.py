"""SHAP values as `shap`'s own type. Importing this takes seconds."""

from typing import Any

import numpy as np
import shap
from slicer import Obj

from fedgrove_client.explain.tables import explain_task
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.arrays import Floats
from fedgrove_shared.reporting.titles import variable_titles
from fedgrove_shared.variables import Number


def as_explanation(model: SiteModel, values: Floats, task: int) -> Any:
    """Return a `shap.Explanation` of one task, whose `display_data` holds the levels' words."""
    study = model.study
    effects, base = explain_task(model, values, task)
    shown = np.empty(values.shape, object, order="F")
    for column, name in enumerate(study.feature_names):
        feature = study.features[name]
        if isinstance(feature, Number):
            # Numbers stay numbers, since shap takes any text for a category.
            shown[:, column] = values[:, column]
        else:
            places = np.nan_to_num(values[:, column], nan=-1).astype(int)
            shown[:, column] = np.array([*feature.level_words, "missing"], dtype=object)[places]
    # Given objects, shap would visit every cell to count the axes. It reads them off the numbers.
    display_data = Obj(values)
    display_data.o = shown
    return shap.Explanation(
        effects,
        base_values=np.full(len(values), base),
        data=values,
        display_data=display_data,
        feature_names=variable_titles(study),
    )
