"""The estimating equation as the model implies it, on the made-up people of `reference`.

Newton's method takes the gradient as a straight line in β. For a rare level with a strong effect
it is far from one, and a step overshoots many times over. A run with noise has no rounds in which
to halve it. So the line is replaced by the curve

    F(β) = Σ w·m·z·(μ(β) − μ₀),

summed over the made-up people, where μ₀ and w are their means and weights at the point measured,
and the intercept moves so that Σ w·m·(μ(β) − μ₀) = 0. If β is the truth, F(β) is the gradient that
the sites are expected to send. This is a surrogate likelihood (Jordan, Lee and Yang, 2019).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import MAX_LOG_MEAN
from fedgrove_shared.estimation.rounds import weighted_mean
from fedgrove_shared.methods.regression.equations.glm import (
    TINY,
    Equation,
    NullModel,
    Observed,
    likeliest_shift,
)
from fedgrove_shared.methods.regression.noisy.reference import Reference
from fedgrove_shared.methods.regression.noisy.terms import stretches

CENTRING_PASSES = 3
"""The centre need only come near, since the sites' sums correct what is left."""


class Unweighted(NamedTuple):
    """These are the made-up people at some β, before any bound."""

    coefficients: Floats
    level: float
    means: Floats
    variances: Floats
    """Each row has this v, which includes its size."""
    centred: Floats
    """These are the rows z − c."""
    squared_lengths: Floats


class Anchor(NamedTuple):
    """These are the made-up people at a point where the sites measured, or at a mean of several."""

    coefficients: Floats
    level: float
    means: Floats
    """Each row has this μ₀."""
    weights: Floats
    """Each row has this w·m, times the number of people that it stands for."""
    meat_weights: Floats
    """Each row has the same with w² in place of w."""

    @classmethod
    def mean_of(cls, anchors: Sequence["Anchor"], shares: Floats) -> "Anchor":
        """Return the anchor whose F is the mean of theirs."""
        weights = weighted_mean([anchor.weights for anchor in anchors], shares)
        totals = weighted_mean([anchor.weights * anchor.means for anchor in anchors], shares)
        return cls(
            coefficients=weighted_mean([anchor.coefficients for anchor in anchors], shares),
            level=float(shares @ [anchor.level for anchor in anchors]),
            means=totals / (weights + TINY),
            weights=weights,
            meat_weights=weighted_mean([anchor.meat_weights for anchor in anchors], shares),
        )


class Implied(NamedTuple):
    """This is what the model implies for the sums at an `Anchor`, if the truth is some β."""

    gradient: Floats
    """This is F(β)."""
    information: Floats
    """This is its Jacobian, Σ w·v·(z − c)(z − c)ᵀ."""
    centre: Floats
    """This is c, the mean of z under w·v."""
    variances: Floats
    """Each row has this V(μ)."""


class Surrogate:
    """This is one equation on the made-up people. Coefficients are in whitened directions."""

    def __init__(self, equation: Equation, reference: Reference, baseline: NullModel) -> None:
        self.equation = equation
        self._likelihood = equation.likelihood
        self.baseline = baseline
        self.rows = reference.rows
        self.shares = reference.shares
        relative_sizes = reference.sizes if equation.sizes_vary else np.ones(len(self.rows))
        self._sizes = baseline.mean_size * relative_sizes

    def level(self, coefficients: Floats) -> float:
        """Return the intercept at which these coefficients give the mean outcome."""
        scores = self.rows @ coefficients
        baseline = self.baseline

        def surplus(level: float) -> float:
            totals = self._sizes * self._likelihood.mean(level + scores)
            expected = self.shares @ self.equation.expected_outcomes(totals)
            return float(expected - baseline.mean_size * baseline.mean_label)

        middle = float(self._likelihood.link(np.array(baseline.mean_label)))
        furthest = np.abs(scores).max() + MAX_LOG_MEAN / 2
        return float(brentq(surplus, middle - furthest, middle + furthest))

    def unweighted(self, coefficients: Floats) -> Unweighted:
        level = self.level(coefficients)
        means = self._likelihood.mean(level + self.rows @ coefficients)
        variances = self._sizes * self._likelihood.variance(means)
        kept, _ = self.equation.expected_weights(variances, variances)
        weights = self.shares * kept * variances
        centred = self.rows - weights @ self.rows / (weights.sum() + TINY)
        return Unweighted(coefficients, level, means, variances, centred, (centred**2).sum(axis=1))

    def anchor(self, people: Unweighted, length: float, variance_bound: float) -> Anchor:
        """Return the made-up people as a site would weight them, under these bounds."""
        row_stretches = stretches(people.squared_lengths, length)
        weights, meat_weights = self.equation.expected_weights(
            people.variances, variance_bound / row_stretches
        )
        sizes = self.baseline.people * self.shares * self._sizes
        return Anchor(
            coefficients=people.coefficients,
            level=people.level,
            means=people.means,
            weights=sizes * weights / row_stretches,
            meat_weights=sizes * meat_weights / row_stretches**2,
        )

    def recentred(self, people: Unweighted, length: float, variance_bound: float) -> Unweighted:
        """Return the same people about their mean under w·v, with the w that these bounds give.

        A rare level with a strong effect has much of Σ v but little of Σ w·v. Sums about the mean
        under v would count everyone else's distance from it as information on that level. The
        weights depend on the centre in turn, so the two are found by iteration.
        """
        for _ in range(CENTRING_PASSES):
            anchor = self.anchor(people, length, variance_bound)
            weights = anchor.weights * self._likelihood.variance(people.means)
            centred = self.rows - weights @ self.rows / (weights.sum() + TINY)
            people = people._replace(centred=centred, squared_lengths=(centred**2).sum(axis=1))
        return people

    def over_time(
        self, people: Unweighted, length: float, variance_bound: float, shift: float = 0
    ) -> tuple[Floats, Floats]:
        """Return each cell's level, and cells × directions of its centre under these bounds.

        They are those of a site whose level is higher than all sites' by `shift`.
        """
        scores = self.rows @ people.coefficients
        timeline = self.baseline.timeline
        timeline = timeline._replace(hazards_seen=timeline.hazards_seen * np.exp(shift))
        level = people.level + shift
        levels, weights = self.equation.over_time(timeline, level, scores, self.shares)

        variances = self._sizes * self._likelihood.variance(self._likelihood.mean(level + scores))
        row_stretches = stretches(people.squared_lengths, length)
        bounded, _ = self.equation.expected_weights(variances, variance_bound / row_stretches)
        unbounded, _ = self.equation.expected_weights(variances, variances)
        weights = weights * bounded / (unbounded * row_stretches + TINY)
        return levels, weights @ self.rows / (weights.sum(axis=1, keepdims=True) + TINY)

    def cell_variances(self, anchor: Anchor) -> Floats:
        """Return each cell's Σ w·v."""
        whole = anchor.weights @ self._likelihood.variance(anchor.means)
        variances: Floats = whole * self.baseline.timeline.event_shares
        return variances

    def implied(self, anchor: Anchor, coefficients: Floats) -> Implied:
        linear = anchor.level + self.rows @ coefficients
        linear += likeliest_shift(self._likelihood, linear, Observed(anchor.means, anchor.weights))
        means = self._likelihood.mean(linear)
        variances = self._likelihood.variance(means)
        weights = anchor.weights * variances
        centre = weights @ self.rows / (weights.sum() + TINY)
        centred = self.rows - centre
        gradient = (anchor.weights * (means - anchor.means)) @ centred
        return Implied(gradient, centred.T * weights @ centred, centre, variances)

    def meat(self, anchor: Anchor, implied: Implied) -> Floats:
        """Return Σ w²·v·(z − c)(z − c)ᵀ, the gradient's sampling covariance if φ is 1."""
        centred = self.rows - implied.centre
        meat: Floats = centred.T * (anchor.meat_weights * implied.variances) @ centred
        return meat
