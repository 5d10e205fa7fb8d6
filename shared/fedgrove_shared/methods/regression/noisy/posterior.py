"""From a noisy gradient to coefficients, and their covariance. All is in whitened directions.

The sites sent the gradient U. If β is the truth, then

    e(β) = U − A·F(β) − R·β

is about normal, with mean 0 and covariance Σ. F is the `surrogate`'s curve, and R is any ridge. The
matrix A turns the information that the surrogate implies into the one that the sites measured. Σ is
the sampling covariance plus that of the noise. Under a normal prior with precision Λ, the mode of
the posterior minimises

    e(β)ᵀ·Σ⁻¹·e(β) + βᵀ·Λ·β.

With the Jacobian J = A·F′(β) + R, the Gauss-Newton step is

    (JᵀΣ⁻¹J + Λ)⁻¹·(JᵀΣ⁻¹·e − Λ·β),

as in the method of Levenberg and Marquardt. Nothing is divided by J, so where the information is
lost in noise the prior takes over. With no prior, the covariance is the sandwich J⁻¹·Σ·J⁻ᵀ.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import newton
from fedgrove_shared.estimation.moments import matrix_power
from fedgrove_shared.methods.regression.equations.glm import MAX_LINK_STEP
from fedgrove_shared.methods.regression.noisy.information import MODEL_ERROR, Information
from fedgrove_shared.methods.regression.noisy.surrogate import Anchor, Surrogate
from fedgrove_shared.metrics.intervals import Z

DAMPING = 0.2
"""A move from the anchor is penalised by this share of its squared length in standard errors there.
Where the curve levels off, a little noise would otherwise carry the next point far along it."""
PRECISE = 50
"""Damping stops growing at this precision, since noise then moves a linear predictor little."""
TOLERANCE = 0.01
"""This is in squared standard errors. One more step follows."""


class Evidence(NamedTuple):
    """This is what the sites measured at one anchor. Each matrix is directions × directions."""

    anchor: Anchor
    gradient: Floats
    noise: Floats
    """This is the covariance of all but the sampling error in the gradient."""
    information: Information
    meat_root: Floats
    """The sampling covariance is D·M·Dᵀ for this D, where M is the one that the model implies."""


class Tangent(NamedTuple):
    """This is the log-likelihood of β, as a quadratic about one point."""

    point: Floats
    residual: Floats
    """This is e at that point."""
    jacobian: Floats
    covariance: Floats
    """This is Σ."""

    @property
    def gain(self) -> Floats:
        """Return JᵀΣ⁻¹."""
        return np.asarray(np.linalg.solve(self.covariance, self.jacobian).T, np.float64)

    @property
    def precision(self) -> Floats:
        """Return JᵀΣ⁻¹J."""
        return self.gain @ self.jacobian

    @property
    def score(self) -> Floats:
        """Return the quadratic's gradient at β = 0."""
        return self.gain @ (self.residual + self.jacobian @ self.point)

    def mode(self, prior: Floats) -> Floats:
        """Return the point one Gauss-Newton step away, under a prior with this precision."""
        return np.asarray(np.linalg.solve(self.precision + prior, self.score), np.float64)


class CoefficientPosterior:
    def __init__(self, surrogate: Surrogate, evidence: Evidence, ridge: Floats) -> None:
        self._surrogate = surrogate
        self._evidence = evidence
        self._ridge = ridge
        anchor = evidence.anchor
        self._implied_information = surrogate.implied(anchor, anchor.coefficients).information
        self._correction = np.linalg.solve(self._implied_information, evidence.information.matrix).T

    def tangent(self, point: Floats) -> Tangent:
        """Return the quadratic about this point, with the sampling covariance that it implies."""
        evidence = self._evidence
        implied = self._surrogate.implied(evidence.anchor, point)
        meat = self._surrogate.meat(evidence.anchor, implied)
        covariance = evidence.meat_root @ meat @ evidence.meat_root.T + evidence.noise
        return Tangent(point, *self._residual_and_jacobian(point), covariance)

    def mode(self, prior: Floats) -> newton.Solution:
        """Return the mode of the posterior, damped, and with Σ held at its value at the anchor."""
        start = self._evidence.anchor.coefficients
        at_start = self.tangent(start)
        weight = np.linalg.inv(at_start.covariance)
        precisions, directions = np.linalg.eigh(at_start.precision)
        damping = directions * (DAMPING * precisions.clip(max=PRECISE)) @ directions.T

        def expand(point: Floats) -> newton.Expansion:
            residual, jacobian = self._residual_and_jacobian(point)
            gain = jacobian.T @ weight
            move = point - start
            value = residual @ weight @ residual + point @ prior @ point + move @ damping @ move
            gradient = gain @ residual - prior @ point - damping @ move
            return newton.Expansion(-value / 2, gradient, gain @ jacobian + prior + damping)

        def short_step(precision: Floats, gradient: Floats) -> Floats:
            step = np.linalg.solve(precision, gradient)
            longest = np.abs(self._surrogate.rows @ step).max()
            return np.asarray(step / max(longest / MAX_LINK_STEP, 1))

        what = "A step of the regression"
        return newton.newton(expand, start, what=what, tolerance=TOLERANCE, solve=short_step)

    def extrapolation_errors(self, point: Floats) -> Floats:
        """Return the variance in each direction of the error in A·F at this point.

        The measured information is in error, which matters in proportion to the distance from the
        anchor. And the people are made up, so half of the curve's bend is taken to be in doubt.
        """
        evidence = self._evidence
        information = evidence.information
        curve = self._surrogate.implied(evidence.anchor, point).gradient
        line = self._implied_information @ (point - evidence.anchor.coefficients)
        bend = self._correction @ (curve - line)
        move = np.linalg.solve(self._implied_information, curve)
        errors: Floats = information.diagonal_errors * (information.matrix.diagonal() * move) ** 2
        # Nor can the other entries carry much of one direction's gradient into another.
        errors += np.minimum(information.entry_error * move**2, (MODEL_ERROR * curve) ** 2).sum()
        return errors + (bend / 2) ** 2

    def with_extrapolation(self, tangent: Tangent) -> Tangent:
        errors = self.extrapolation_errors(tangent.point)
        return tangent._replace(covariance=tangent.covariance + np.diag(errors))

    def covariance(self, tangent: Tangent, prior: Floats) -> Floats:
        """Return the covariance of `tangent.mode(prior)` about the truth.

        An estimate is a ratio whose denominator J is itself noisy. By Fieller's (1954) theorem, its
        95% interval is then about (1 − g)^−½ times as wide, where g is the square of 1.96 times
        J's relative error, and has no ends once g reaches 1. J is reduced to match.
        """
        discounts = np.sqrt((1 - Z**2 * self._evidence.information.diagonal_errors).clip(0))
        jacobian = discounts[:, None] * (tangent.jacobian - self._ridge) + self._ridge
        cautious = self.with_extrapolation(tangent)._replace(jacobian=jacobian)
        return np.asarray(np.linalg.inv(cautious.precision + prior), np.float64)

    def _residual_and_jacobian(self, point: Floats) -> tuple[Floats, Floats]:
        implied = self._surrogate.implied(self._evidence.anchor, point)
        expected = self._correction @ implied.gradient + self._ridge @ point
        jacobian = self._correction @ implied.information + self._ridge
        return self._evidence.gradient - expected, jacobian


def congruence(source: Floats, target: Floats) -> Floats:
    """Return T = target^½·source^−½, for which T·source·Tᵀ = target."""
    size = np.trace(source)
    return matrix_power(target / size, 1 / 2) @ matrix_power(source / size, -1 / 2)
