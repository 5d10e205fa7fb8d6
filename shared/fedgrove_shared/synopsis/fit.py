"""Fitting the log-linear model to noisy sums, and the error that is left in its people.

Each sum yⱼ is normal about μⱼ(θ) = Σₓ w(x)·cⱼ(x)·tⱼ(x), with the noise's variance σⱼ², where c is
the factor by which a site clips the term t. The fit is the mode of the posterior, which minimises

    ½ Σⱼ (yⱼ − μⱼ(θ))² ÷ σⱼ² − log prior(θ).

The sum over x is taken on a sample of rows, whose weights follow θ (Geyer and Thompson, 1992). A
step is cut short if the weights grow too uneven, and the rows are then drawn afresh. With J the
Jacobian of μ and Λ the prior's precision, Gauss and Newton's Hessian is H = Jᵀ·diag(σ⁻²)·J + Λ.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize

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
"""A step is halved until the effective sample size is at least this share of the rows."""
MAX_SAMPLES = 25
SEARCH_STEPS = 6
FINAL_STEPS = 25
"""So many quasi-Newton steps are taken on a sample of the search, and on the final one."""
DRAWS = 200
"""A standard error that is read from so many draws of the error is good to 5%."""
MAX_TILT = 20.0


class Sums(NamedTuple):
    """Each of the model's terms has a value and a variance, which is infinite if it has no sum."""

    values: Floats
    variances: Floats


class Fitted(NamedTuple):
    sample: Sample
    errors: Floats
    """This is rows × `DRAWS` of the error in the weights."""


class _Problem(NamedTuple):
    """This is the objective on one sample, whose weights are those at `theta`."""

    rows: Evaluated
    weights: Floats
    theta: Floats
    prior: Prior
    values: Floats
    precisions: Floats

    def linearised(self) -> tuple[Floats, Floats]:
        """Return J with each row over its σ, and the lower Cholesky factor of H."""
        jacobian = self.rows.jacobian(self.weights)
        jacobian *= np.sqrt(self.precisions)[:, None]
        hessian = jacobian.T @ jacobian
        self.prior.add_curvature(hessian, self.theta)
        hessian[np.diag_indices_from(hessian)] *= 1 + 1e-11
        return jacobian, cholesky(hessian.T, lower=True, overwrite_a=True, check_finite=False)

    def step(self, factor: Floats, steps: int) -> Floats:
        """Return the change in θ that L-BFGS finds, in coordinates that make H the identity."""

        def in_theta(point: Floats) -> Floats:
            return solve_triangular(factor, point, lower=True, trans="T", check_finite=False)

        def objective(point: Floats) -> tuple[float, Floats]:
            step = in_theta(point)
            weights = self.weights * np.exp(self.rows.tilts(step).clip(-MAX_TILT, MAX_TILT))
            residuals = self.rows.sums(weights) - self.values
            by_row = weights * self.rows.combination(self.precisions * residuals)
            penalty, pull = self.prior.penalty(self.theta + step)
            gradient = self.rows.terms @ by_row.astype(np.float32) + pull
            whitened = solve_triangular(factor, gradient, lower=True, check_finite=False)
            return float(self.precisions @ residuals**2 / 2 + penalty), whitened

        start = np.zeros(len(self.theta))
        result = minimize(
            objective,
            start,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": steps, "maxfun": 2 * steps, "gtol": 0.01},
        )
        return in_theta(result.x)


def fit(model: LogLinear, prior: Prior, sums: Sums, people: float) -> Fitted:
    """Return the population. Its random numbers are fixed, so it depends on the sums alone."""
    random = np.random.default_rng(0)
    final_rows = max(ROWS_PER_TERM * model.size, FEWEST_ROWS)
    search_rows = round(SEARCH_SHARE * final_rows)

    def problem_on(sample: Sample, theta: Floats, slack: float) -> _Problem:
        """A sum is matched no more closely than the `slack` times its Monte Carlo error."""
        rows = model.evaluated(sample.cells)
        variances = sums.variances.clip(LEAST_VARIANCE)
        variances = variances + slack**2 * rows.monte_carlo_variances(sample.weights)
        return _Problem(rows, sample.weights, theta, prior, sums.values, 1 / variances)

    theta = np.zeros(model.size)
    sample = model.first_sample(search_rows, people, random)
    whole_steps = 0
    for _ in range(MAX_SAMPLES):
        problem = problem_on(sample, theta, 1)
        step = problem.step(problem.linearised()[1], SEARCH_STEPS)
        tilts = problem.rows.tilts(step)
        length = _length(tilts)
        theta = theta + length * step
        sample = _tilted(sample, length * tilts)
        whole_steps = whole_steps + 1 if length == 1 else 0
        if whole_steps == 3:
            break
        sample = model.resampled(sample, theta, search_rows, 2, random)

    sample = model.resampled(sample, theta, final_rows, 4, random)
    problem = problem_on(sample, theta, 0.1)
    step = problem.step(problem.linearised()[1], FINAL_STEPS)
    sample = _tilted(sample, problem.rows.tilts(step))
    problem = problem._replace(weights=sample.weights, theta=theta + step)
    return Fitted(sample, _errors(problem, sums, random))


def _tilted(sample: Sample, tilts: Floats) -> Sample:
    return Sample(sample.cells, sample.weights * np.exp(tilts.clip(-MAX_TILT, MAX_TILT)))


def _length(tilts: Floats) -> float:
    """Return the share of a step to take, by Kish's effective sample size of its tilts."""
    length = 1.0
    while True:
        ratios = np.exp(length * (tilts - tilts.max()))
        if ratios.mean() ** 2 >= LEAST_EVENNESS * np.mean(ratios**2):
            return length
        length /= 2


def _errors(problem: _Problem, sums: Sums, random: np.random.Generator) -> Floats:
    """Return draws of the fitted weights less the true ones, under the linearised fit.

    The true people differ from any model by departures d, which are independent from row to row.
    Their variance is w for chance, n·κ²·w for associations that the model lacks, and w² for the
    sample of rows. With e the noise in the sums, and p ~ N(0, Λ) the prior's pull, θ moves by

        Δ = H⁻¹·(Jᵀ·diag(σ⁻²)·(Σ c·t·d + e) + p),

    and a row's weight is out by w·tᵀΔ − d. For a figure that the sums settle, d cancels.
    """
    weights = problem.weights[:, None]
    spreads = np.sqrt(weights * (1 + weights.sum() * APPROXIMATION**2 + weights))
    departures = spreads * random.standard_normal((len(weights), DRAWS), np.float32)
    deviations = np.sqrt(np.nan_to_num(sums.variances, posinf=0))[:, None]
    noise = deviations * random.standard_normal((len(deviations), DRAWS))
    jacobian, factor = problem.linearised()
    misfits = (problem.rows.sums(departures) + noise) * np.sqrt(problem.precisions)[:, None]
    pulls = jacobian.T @ misfits + problem.prior.random_pulls(problem.theta, DRAWS, random)
    moves = cho_solve((factor, True), pulls, check_finite=False)
    errors: Floats = weights * problem.rows.tilts(moves) - departures
    return errors
