"""The public values of the AUC loss, which the coordinator sets before each round."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.auc_loss import Auxiliaries
from fedgrove_shared.features.description import Description, TaskMoments
from fedgrove_shared.methods.joint.clipping import Clipping
from fedgrove_shared.methods.joint.constants import MAX_GAP
from fedgrove_shared.methods.joint.messages import Loss


def working_prevalence(description: Description, moments: TaskMoments) -> Floats:
    prevalence = moments.means.copy()
    prevalence[list(description.numbers)] = 0.5
    return prevalence


def loss_at(
    gaps: Floats, description: Description, moments: TaskMoments, clipping: Clipping
) -> Loss:
    """With a, b and α at their saddle, for these gaps between the classes' mean scores.

    The margin sets only the scale of the scores. This one makes the Gram matrix their curvature,
    wherever the two classes have a common covariance.
    """
    prevalence = working_prevalence(description, moments)
    is_number = np.isin(np.arange(len(gaps)), list(description.numbers))
    gain = np.where(is_number, 1 / (4 * moments.units), 1)
    gaps = gaps.clip(0, MAX_GAP) * ~is_number
    mean_scores = np.array([-prevalence, 1 - prevalence]) * gaps * clipping.gains
    return Loss(
        label_line=np.array([prevalence - gain * moments.means, gain]),
        prevalence=prevalence,
        is_number=is_number,
        gains=clipping.gains,
        class_weights=clipping.class_weights,
        auxiliaries=np.array(Auxiliaries.at_saddle(mean_scores)),
        margin=2 * (1 - prevalence * (1 - prevalence) * gaps) + gaps * clipping.gains,
    )
