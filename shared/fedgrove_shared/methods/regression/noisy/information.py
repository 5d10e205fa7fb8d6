"""The measured information, drawn towards the one that the model implies.

With few events for each term, the measured matrix is mostly noise. The made-up people give a matrix
that has no noise, but is only roughly right. Each is believed as far as its error allows.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import moments
from fedgrove_shared.estimation.ratios import denoised_about, updated_ratios
from fedgrove_shared.methods.regression.noisy.survey import Space
from fedgrove_shared.privacy.statistic import Total

NORMAL_KURTOSIS = 3
MODEL_ERROR = 0.15
"""The made-up people should give a normal direction's information to within this share."""


class Information(NamedTuple):
    matrix: Floats
    diagonal_errors: Floats
    """These are the variances of the relative errors in its diagonal."""
    entry_error: float
    """This is the variance of the error in each of its other entries."""


def denoised_information(
    measured: Total, implied: Floats, variances: float, count_error: float, space: Space
) -> Information:
    """Return the posterior mean of the information.

    `variances` is the implied Σ w·v. The noise in the opening count of the outcome gives that, and
    the whole implied matrix, a relative error with the variance `count_error`.
    """
    # The noise in a site's mean passes for variation within the site, but tells nothing.
    spurious = variances * space.mean_noise
    trace = np.trace(implied + spurious)
    trace_noise = moments.DIAGONAL_NOISE * measured.variance * len(implied) / trace**2
    ratio = np.trace(measured.value) / trace
    scale, scale_error = updated_ratios(ratio, trace_noise, MODEL_ERROR**2 + count_error)
    measured = measured._replace(value=measured.value - scale * spurious)

    # A direction whose information lies in a long tail is the hardest to imply.
    tails = np.sqrt(space.reference.kurtoses / NORMAL_KURTOSIS).clip(1)
    prior_errors = space.variance_errors + MODEL_ERROR**2 * tails
    total, _, errors = denoised_about(measured, scale * implied, prior_errors)
    least = min(np.sqrt(measured.variance), np.abs(total.value.diagonal()).min()) / 2
    matrix = moments.floored(total.value, least)

    # The spurious part is a mean of squares over the sites, and so is uncertain. So is what
    # shrinking their means leaves of the differences between them, since their sizes are secret.
    by_means = 2 / space.sites * spurious.diagonal() ** 2
    by_means += (variances * space.mean_leftover.diagonal()) ** 2
    errors += by_means * (scale / matrix.diagonal()) ** 2
    return Information(matrix, errors + scale_error, total.variance)
