"""Telling a site where its outcomes look wrongly recorded. It stays at the site."""

from itertools import compress

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.precision import CLEAR
from fedgrove_shared.privacy.contribution import person_sums
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.study.definition import Study


def reversal_notes(linear: Floats, rows: Sample, study: Study) -> list[str]:
    """Return a note on each task whose labels here run against the scores, far beyond chance.

    The scores must not be those with each person left out. Under a model that has learnt next to
    nothing, those do run against the labels.
    """
    known = ~np.isnan(linear + rows.labels)
    sizes = known * rows.label_weights(study)
    scores, labels = (
        np.nan_to_num(values - np.nansum(sizes * values, axis=0) / sizes.sum(axis=0).clip(1e-300))
        for values in (linear, rows.labels)
    )
    terms = person_sums(rows.people, sizes * scores * labels)
    is_reversed = terms.sum(axis=0) < -CLEAR * np.sqrt((terms**2).sum(axis=0))
    return [
        f"{task.name}: here it is higher in those whom the other sites' model ranks lower. Check "
        "that its codes are not the wrong way round."
        for task in compress(study.tasks, is_reversed)
    ]
