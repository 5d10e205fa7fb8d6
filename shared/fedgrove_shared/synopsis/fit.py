"""Fitting the log-linear model to noisy sums, and the error that is left in its people.

Each sum yⱼ is normal about μⱼ(θ) = Σₓ w(x)·cⱼ(x)·tⱼ(x), with the noise's variance σⱼ², where c is
the factor by which a site clips the term t. The fit is the mode of the posterior, which minimises

    ½ Σⱼ (yⱼ − μⱼ(θ))² ÷ σⱼ² − log prior(θ).

The sum over x is taken on a sample of rows, whose weights follow θ (Geyer and Thompson, 1992). Once
they grow uneven, the rows are drawn afresh. Steps are Gauss and Newton's, with the Hessian
H = Jᵀ·diag(σ⁻²)·J + Λ, where J is the Jacobian of μ and Λ the prior's precision.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy

from fedgrove_shared.arrays import Floats
from fedgrove_shared.synopsis.design import APPROXIMATION
from fedgrove_shared.synopsis.margins import LEAST_VARIANCE
from fedgrove_shared.synopsis.model import Evaluated, LogLinear, Sample
from fedgrove_shared.synopsis.prior import Prior

ROWS_PER_TERM = 7
FEWEST_ROWS = 12_000
SEARCH_SHARE = 0.4
"""The search for θ uses samples of this share of the final one's size."""
LEAST_EVENNESS = 0.3
"""In the search, a step must leave an effective sample size of this share of the rows."""
SETTLED = 3.0
"""The search ends once two fresh samples in a row have a Newton decrement of under this many times
the number of terms. The Monte Carlo errors of a sample and of the one before give about twice.
With little noise they give more, so the limit rises to the number of samples drawn."""
FINAL_SLACK = 0.1
"""The final sample matches a sum no more closely than this share of its Monte Carlo error."""
TOLERANCE = 1.0
"""A Newton decrement is the squared length of the step that is left, in standard errors."""
MAX_SAMPLES = 30
MAX_HESSIANS = 8
STEPS_PER_HESSIAN = 6
MAX_HALVINGS = 12
RAKING_PASSES = 2
LEAST_GROWTH = 0.3
"""One step leaves a cell this share of its people, since an emptied cell could not refill."""
DRAWS = 200
"""A standard error that is read from so many draws of the error is good to 5%."""
MAX_TILT = 30.0


class Sums(NamedTuple):
    """Each of the model's terms has a value and a variance, which is infinite if it has no sum."""

    values: Floats
    variances: Floats


class Fitted(NamedTuple):
    sample: Sample
    errors: Floats
    """This is rows × `DRAWS` of the error in the weights."""


@dataclass(frozen=True)
class _State:
    """This is the objective at `theta`, on one sample."""

    model: LogLinear
    prior: Prior
    values: Floats
    precisions: Floats
    drawn: Sample
    """This is the sample as it was drawn."""
    rows: Evaluated
    theta: Floats
    weights: Floats

    @property
    def sample(self) -> Sample:
        return Sample(self.drawn.cells, self.weights)

    @cached_property
    def residuals(self) -> Floats:
        return self.values - self.rows.sums(self.weights)

    @cached_property
    def value(self) -> float:
        return float(self.precisions @ self.residuals**2 / 2 + self.prior.penalty(self.theta)[0])

    @cached_property
    def descent(self) -> Floats:
        """Return minus the gradient."""
        by_row = self.weights * self.rows.combination(self.precisions * self.residuals)
        return self.rows.terms @ by_row.astype(np.float32) - self.prior.penalty(self.theta)[1]

    @property
    def evenness(self) -> float:
        """Return Kish's effective size of the sample under its new weights, over its rows."""
        ratios = self.weights / self.drawn.weights
        return float(ratios.mean() ** 2 / np.mean(ratios**2))

    def linearised(self) -> tuple[Floats, Floats]:
        """Return J with each row over its σ, and the lower Cholesky factor of H."""
        jacobian = self.rows.jacobian(self.weights)
        jacobian *= np.sqrt(self.precisions)[:, None]
        hessian = jacobian.T @ jacobian
        self.prior.add_curvature(hessian, self.theta)
        hessian[np.diag_indices_from(hessian)] *= 1 + 1e-11
        return jacobian, scipy.linalg.cholesky(
            hessian.T, lower=True, overwrite_a=True, check_finite=False
        )

    def newton_step(self, factor: Floats) -> tuple[Floats, float]:
        """Return the step, and the Newton decrement."""
        step = scipy.linalg.cho_solve((factor, True), self.descent, check_finite=False)
        return step, float(step @ self.descent)

    def descend(self, factor: Floats, least_evenness: float) -> Self:
        """Take some steps with one Hessian. Each is halved until it lowers the objective."""
        state = self
        for _ in range(STEPS_PER_HESSIAN):
            step, decrement = state.newton_step(factor)
            if decrement < TOLERANCE:
                break
            lower = (trial for trial in state._trials(step) if trial.value < state.value)
            better = next((trial for trial in lower if trial.evenness >= least_evenness), None)
            if better is None:
                break
            state = better
        return state

    def _trials(self, step: Floats) -> Iterator[Self]:
        tilts = self.rows.tilts(step)
        for halvings in range(MAX_HALVINGS):
            yield self._moved(step / 2**halvings, tilts / 2**halvings)

    def _moved(self, step: Floats, tilts: Floats) -> Self:
        """Return the state after a step, with each cell raked to what the step meant it to hold.

        A step is worked out as if a weight were linear in θ. It is exponential, so rare rows with
        extreme scores would overshoot many times over, and only a tiny step could be taken.
        """
        theta = self.theta + step
        weights = self.weights * np.exp(tilts.clip(-MAX_TILT, MAX_TILT))
        margins = []
        for cells, possible in zip(self.drawn.cells, self.model.cells, strict=True):
            before = np.bincount(cells, self.weights, possible[-1] + 1) + 1e-300
            change = np.bincount(cells, self.weights * tilts, len(before)) / before
            growth = (1 + change).clip(LEAST_GROWTH)
            margins.append(before * growth)
        parts = [
            *zip(self.drawn.cells, self.model.cells, self.model.cell_spans, margins, strict=True)
        ]
        for cells, possible, span, meant in parts * RAKING_PASSES:
            ratios = meant / (np.bincount(cells, weights, len(meant)) + 1e-300)
            weights *= ratios[cells]
            theta[span] += np.log(ratios[possible])
        return replace(self, theta=theta, weights=weights)


def fit(model: LogLinear, prior: Prior, sums: Sums, people: float) -> Fitted:
    """Return the population. Its random numbers are fixed, so it depends on the sums alone."""
    random = np.random.default_rng(0)
    final_rows = max(ROWS_PER_TERM * model.size, FEWEST_ROWS)
    search_rows = round(SEARCH_SHARE * final_rows)

    def state_on(sample: Sample, theta: Floats, slack: float) -> _State:
        rows = model.evaluated(sample.cells)
        variances = sums.variances.clip(LEAST_VARIANCE)
        variances = variances + slack**2 * rows.monte_carlo_variances(sample.weights)
        return _State(model, prior, sums.values, 1 / variances, sample, rows, theta, sample.weights)

    theta = np.zeros(model.size)
    sample = model.first_sample(search_rows, people, random)
    settled = 0
    for number in range(MAX_SAMPLES):
        if number:
            sample, theta = model.resampled(sample, theta, search_rows, 2, random)
        state = state_on(sample, theta, 1)
        factor = state.linearised()[1]
        is_settled = state.newton_step(factor)[1] < max(SETTLED, number) * model.size
        settled = settled + 1 if is_settled else 0
        state = state.descend(factor, LEAST_EVENNESS)
        sample = state.sample
        theta = state.theta
        if settled == 2:
            break

    state = state_on(*model.resampled(sample, theta, final_rows, 4, random), FINAL_SLACK)
    jacobian, factor = state.linearised()
    for _ in range(MAX_HESSIANS):
        state = state.descend(factor, 0)
        jacobian, factor = state.linearised()
        if state.newton_step(factor)[1] < TOLERANCE * model.size / 100:
            break
    return Fitted(state.sample, _errors(state, jacobian, factor, sums, random))


def _errors(
    state: _State, jacobian: Floats, factor: Floats, sums: Sums, random: np.random.Generator
) -> Floats:
    """Return draws of the fitted weights less the true ones, under the linearised fit.

    The true people differ from any model by departures d, which are independent from row to row.
    Their variance is w for chance, n·κ²·w for associations that the model lacks, and w² for the
    sample of rows. With e the noise in the sums, and p ~ N(0, Λ) the prior's pull, θ moves by

        Δ = H⁻¹·(Jᵀ·diag(σ⁻²)·(Σ c·t·d + e) + p),

    and a row's weight is out by w·tᵀΔ − d. For a figure that the sums settle, d cancels. A sum
    that the fit misses by more than its noise takes that miss as its noise, so a poor fit shows.
    """
    weights = state.weights[:, None]
    spreads = np.sqrt(weights * (1 + weights.sum() * APPROXIMATION**2 + weights))
    departures = spreads * random.standard_normal((len(weights), DRAWS), np.float32)
    variances = np.maximum(sums.variances, state.residuals**2)
    deviations = np.sqrt(np.nan_to_num(variances, posinf=0))[:, None]
    noise = deviations * random.standard_normal((len(deviations), DRAWS))
    misfits = (state.rows.sums(departures) + noise) * np.sqrt(state.precisions)[:, None]
    pulls = jacobian.T @ misfits + state.prior.random_pulls(state.theta, DRAWS, random)
    moves = scipy.linalg.cho_solve((factor, True), pulls, check_finite=False)
    errors: Floats = weights * state.rows.tilts(moves) - departures
    return errors
