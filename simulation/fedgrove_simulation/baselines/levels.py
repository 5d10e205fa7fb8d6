"""For baselines that treat an outcome's levels as unordered classes."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.study.definition import Study


def level_counts(study: Study) -> list[int]:
    return [len(study.task_positions(name)) + 1 for name in study.outcomes]


def at_least(chances: Floats) -> Floats:
    """Turn rows × levels of one outcome, in any scale, into rows × its tasks."""
    from_top = np.cumsum(chances[:, ::-1], axis=1, dtype=float)[:, ::-1]
    tasks: Floats = from_top[:, 1:] / from_top[:, :1]
    return tasks
