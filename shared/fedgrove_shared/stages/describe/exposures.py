"""The mean exposure of a count, whose unit and size the study does not declare."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.limits import MAX_EXPOSURE, MIN_EXPOSURE
from fedgrove_shared.privacy.contribution import Cells
from fedgrove_shared.privacy.histograms import interpolated_counts
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.stages.describe.denoising import denoised_histogram
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.study.definition import Study

GRID = 2.0 ** np.arange(np.floor(np.log2(MIN_EXPOSURE)), np.ceil(np.log2(MAX_EXPOSURE)) + 1)
"""Each point is twice the last, so that years and seconds are counted equally well."""
OCTAVES_BELIEVED = 4
"""With noise, a count further than this above the upper quartile is more likely noise than people,
and it would swamp the mean."""


def exposed_tasks(study: Study) -> list[int]:
    return [position for position, task in enumerate(study.tasks) if task.has_exposure]


def exposure_statistics(study: Study) -> dict[str, Statistic]:
    if not (tasks := len(exposed_tasks(study))):
        return {}
    what = "people in each band of exposure"
    return {"exposures": Statistic(what, (tasks * len(GRID),), tasks**0.5, 6)}


def count_exposures(rows: Sample, study: Study) -> Cells:
    tasks = exposed_tasks(study)
    sizes = np.broadcast_to(rows.label_weights(study, np.ones(len(rows))), rows.labels.shape)
    weights = np.where(np.isnan(rows.labels[:, tasks]), 0, rows.weights[:, None])
    return interpolated_counts(rows.people, sizes[:, tasks], weights, GRID)


def mean_exposures(totals: Totals, study: Study, known: Floats) -> dict[int, float]:
    """Return each exposed task's mean, by its position, given the people `known` in every task."""
    means: dict[int, float] = {}
    if not (total := totals.get("exposures")):
        return means
    for task, noisy in zip(exposed_tasks(study), total.value.reshape(-1, len(GRID)), strict=True):
        counts = denoised_histogram(np.append(noisy, 0), total.variance, max(known[task], 1))[:-1]
        if total.variance:
            upper_quartile = np.searchsorted(counts.cumsum(), 0.75 * counts.sum())
            counts[upper_quartile + OCTAVES_BELIEVED + 1 :] = 0
        mean = counts @ GRID / counts.sum() if counts.any() else 1.0
        # An exact mean in full would give away the number of people that it is over.
        means[task] = float(f"{mean:.3g}")
    return means
