"""The evaluation round's figures for rows in one place, with no noise."""

import numpy as np

from fedgrove_shared.outcomes.measures.measure import MAX_KNOTS
from fedgrove_shared.stages.evaluate.messages import Yardstick
from fedgrove_shared.stages.evaluate.performance import exact_totals, performances
from fedgrove_shared.stages.evaluate.site import measured


def exact_performances(linear, nuisance, data, *, slopes=False):
    """For `data.labelled` × tasks of a linear predictor."""
    known = linear if len(linear) else np.zeros((1, linear.shape[1]))  # a request is always finite
    middle, spread = np.nanmean(known, axis=0), np.sqrt(np.nanvar(known, axis=0) + 1e-12)
    yardstick = Yardstick(
        middle=middle, spread=spread, nuisance=dict(nuisance), knots=MAX_KNOTS, in_parts=True
    )
    totals = exact_totals(measured(linear, yardstick, data))
    return performances(totals, yardstick, data.study, slopes=slopes)
