"""The public levels and centres of one equation, and what their errors do to a step's sums.

The made-up people imply each cell's level and centre at any β. The sites' sums then correct both.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.regression.messages import Point, tents_of
from fedgrove_shared.methods.regression.noisy.bounds import Bounds
from fedgrove_shared.methods.regression.noisy.surrogate import Anchor, Surrogate, Unweighted
from fedgrove_shared.methods.regression.noisy.survey import Space
from fedgrove_shared.methods.regression.noisy.terms import LevelErrors, summed_variances
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals


class Measurement(NamedTuple):
    """This holds one step's sums, as they would be at the right levels and centres."""

    anchor: Anchor
    gradient: Floats
    noise: Floats
    """This is the covariance of all but the sampling error in the gradient."""
    information: Total


class Nuisance:
    def __init__(self, surrogate: Surrogate, space: Space, unit: float) -> None:
        self._surrogate = surrogate
        self._space = space
        self._unit = unit
        cells = surrogate.baseline.timeline.grid.cells
        knots = surrogate.baseline.knots
        self.tents = tents_of(cells, knots)
        self._level_corrections = np.zeros(cells)
        self._centre_corrections = np.zeros((knots, len(space.basis)))
        # This is the covariance between knots of the centres' error, in any one direction.
        self._drift_covariance = surrogate.equation.expected_drift**2 * np.eye(knots)

    def at(self, people: Unweighted, bounds: Bounds) -> tuple[Floats, Floats, Floats]:
        """Return the `levels`, `centres` and `centre_slopes` of a `Point` at these people's β."""
        over_time = partial(self._surrogate.over_time, people, bounds.length, bounds.variance)
        levels, centres = over_time()
        _, higher = over_time(self._unit)
        _, lower = over_time(-self._unit)
        to_knots = np.linalg.pinv(self.tents)
        return (
            levels + self._level_corrections,
            to_knots @ centres + self._centre_corrections,
            to_knots @ (higher - lower) / (2 * self._unit),
        )

    def read(self, point: Point, anchor: Anchor, totals: Totals) -> Measurement:
        """Correct the levels and centres, and return the sums with the levels profiled out.

        Let cell k have the residuals Rₖ and the variances Vₖ, and let its centre cₖ be out by eₖ.
        The gradient then holds too much by Σ Rₖ·eₖ, and the information by Σ Vₖ·eₖ·(cₖ + eₖ − c̄)ᵀ,
        where c̄ is the mean centre. R and e are both uncertain, which adds to the gradient's noise.
        """
        expected = self._surrogate.cell_variances(anchor)
        variances = summed_variances(totals["level"], point.variance_scales[-1], expected)
        level_errors = LevelErrors.of(totals["level"], variances, self._unit)
        levels = level_errors.corrected(self._surrogate.equation.likelihood, point.levels)
        self._level_corrections += levels - point.levels
        residuals = variances * level_errors.mean
        centre_errors = self.tents @ self._read_drift(totals["drift"], variances)

        gradient = totals["gradient"].value - residuals @ centre_errors
        offsets = self.tents @ point.centres + centre_errors - point.centres.mean(axis=0)
        surplus = centre_errors.T * variances @ offsets
        information = totals["information"].value - (surplus + surplus.T) / 2

        at_knots = residuals @ self.tents
        in_every_direction = (
            totals["gradient"].variance + at_knots @ self._drift_covariance @ at_knots
        )
        noise = in_every_direction * np.eye(len(gradient))
        per_level_error = variances[:, None] * centre_errors
        noise += per_level_error.T @ level_errors.covariance @ per_level_error
        # In the same way, the error in each site's mean multiplies that site's own residuals.
        site_residual_variance = self._site_residual_variance(point, totals, variances.sum())
        noise += site_residual_variance * self._space.mean_error
        total = totals["information"]._replace(value=information)
        return Measurement(anchor, gradient, noise, total)

    def _read_drift(self, drift: Total, variances: Floats) -> Floats:
        """Correct the centres by Kalman's update, and return knots × directions of the correction.

        With t a cell's `tents`, the drift is G = Σ w·v·t·(z − c)ᵀ. If the centres are out by E at
        the knots, its mean is M·E, where M = Σ w·v·t·tᵀ.
        """
        gram = self.tents.T * variances @ self.tents
        with_drift = self._drift_covariance @ gram
        gain = with_drift @ np.linalg.inv(gram @ with_drift + drift.variance * np.eye(len(gram)))
        self._drift_covariance = self._drift_covariance - gain @ with_drift.T
        correction: Floats = gain @ drift.value
        self._centre_corrections += correction
        return correction

    def _site_residual_variance(self, point: Point, totals: Totals, variances: float) -> float:
        """Return the posterior variance of a site's residuals, summed over sites and knots."""
        kept = totals.get(f"site level {len(point.variance_scales) - 1}")
        if kept is None:
            return 0
        levels = self._space.sites * len(point.centres)
        prior_variance = (variances / levels * self._unit) ** 2
        return levels * kept.variance * prior_variance / (kept.variance + prior_variance)
