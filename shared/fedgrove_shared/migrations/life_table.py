"""The life table that release 0.2.0 kept in a coordinator's model, in place of today's powers.

Its tasks gave someone who was censored inside an interval a label only if they were followed to its
middle. After the table came the people censored just before each middle, and each task's spread.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.life_table import CENSORED, EVENT
from fedgrove_shared.outcomes.from_origin import powers_between
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.outcomes.timing import CELLS
from fedgrove_shared.stages.deliver.messages import CoordinatorModel

MIDDLE = CELLS // 2


def with_powers(model: CoordinatorModel) -> CoordinatorModel:
    """Return the model with each life table turned into the powers that it stood for."""
    pooled = dict(model.calibration.pooled)
    for name, outcome in model.study.outcomes.items():
        if isinstance(outcome, SurvivalOutcome) and name in pooled and pooled[name].ndim == 1:
            pooled[name] = _powers(pooled[name], outcome)
    calibration = model.calibration.model_copy(update={"pooled": pooled})
    return model.model_copy(update={"calibration": calibration})


def _powers(stored: Floats, outcome: SurvivalOutcome) -> Floats:
    timing = outcome.timing
    intervals = len(outcome.ends)
    cells, early, deviations = np.split(stored.copy(), [timing.size, timing.size + intervals])
    table = cells.reshape(-1, len(outcome.edges))
    table[CENSORED, MIDDLE::CELLS] += early
    hazards = life_table.hazards(table).reshape(timing.shape)
    chances = life_table.incidence(hazards.swapaxes(0, 1)).swapaxes(0, 1)
    counts = table[:, :-1].reshape(-1, intervals, CELLS)
    unlabelled = counts[CENSORED, :, 1:MIDDLE].sum(axis=-1) + early
    labelled = life_table.at_risk(table)[::CELLS] - unlabelled
    mean_labels = counts[EVENT:].sum(axis=-1, keepdims=True) / labelled[:, None]
    return powers_between(chances, mean_labels, deviations)
