"""Regressions on weighted rows, with each row's influence on the estimates.

Row i stands for wᵢ people. An estimate θ solves U(θ, w) = 0, where U is the gradient of the
weighted log-likelihood. With J = −∂U ÷ ∂θ the information, differentiating that equation gives

    ∂θ ÷ ∂wᵢ = J⁻¹·∂U ÷ ∂wᵢ,

which is the infinitesimal jackknife (Efron, 1982, chapter 6). ∂U ÷ ∂wᵢ is the row's score.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.estimation.newton import Expansion, newton

TOLERANCE = 1e-10
"""Newton's method stops at this decrement, for each person."""


class WeightedModel(Protocol):
    """Its parameters are any intercepts, and then a coefficient for each column of its rows."""

    def start(self) -> Floats:
        """Return the parameters that fit best when every coefficient is 0."""

    def expand(self, parameters: Floats) -> Expansion:
        """Return the weighted log-likelihood, with its gradient and the information."""

    def scores(self, parameters: Floats) -> Floats:
        """Return rows × parameters of ∂U ÷ ∂wᵢ."""


class WeightedFit(NamedTuple):
    parameters: Floats
    influence: Floats
    """This is rows × parameters of ∂θ ÷ ∂wᵢ."""
    inverse_information: Floats
    """This is J⁻¹, where J includes the prior's precision."""
    precisions: Floats
    """These are the prior's, for each parameter."""
    converged: bool


def fit_weighted(model: WeightedModel, precisions: Floats, people: float) -> WeightedFit:
    """Return the posterior mode, under normal priors about 0 with these `precisions`.

    They are for the last of the parameters. Where they are 0, this is maximum likelihood.
    """
    start = model.start()
    prior = np.pad(precisions, (len(start) - len(precisions), 0))

    def expand(parameters: Floats) -> Expansion:
        value, gradient, information = model.expand(parameters)
        pull = prior * parameters
        return Expansion(
            value - pull @ parameters / 2, gradient - pull, information + np.diag(prior)
        )

    solution = newton(expand, start, what="The regression", tolerance=TOLERANCE * people)
    inverse = np.linalg.inv(expand(solution.point).curvature).astype(np.float64)
    influence = model.scores(solution.point) @ inverse
    return WeightedFit(solution.point, influence, inverse, prior, solution.converged)


@dataclass(frozen=True)
class GeneralisedLinear:
    """This is logistic, linear or Poisson regression, with the notation of `likelihoods`."""

    likelihood: Likelihood
    x: Floats
    """This is rows × parameters, and its first column is 1."""
    labels: Floats
    sizes: Floats
    weights: Floats

    def start(self) -> Floats:
        mean = np.average(self.labels, weights=self.weights * self.sizes)
        start = np.zeros(self.x.shape[1])
        start[0] = self.likelihood.link(np.asarray(mean))
        return start

    def expand(self, parameters: Floats) -> Expansion:
        linear = self.x @ parameters
        means = self.likelihood.mean(linear)
        amounts = self.weights * self.sizes
        return Expansion(
            value=np.asarray(amounts @ (self.labels * linear - self.likelihood.cumulant(linear))),
            gradient=(amounts * (self.labels - means)) @ self.x,
            curvature=(self.x.T * (amounts * self.likelihood.variance(means))) @ self.x,
        )

    def scores(self, parameters: Floats) -> Floats:
        residuals = self.sizes * (self.labels - self.likelihood.mean(self.x @ parameters))
        return residuals[:, None] * self.x


@dataclass(frozen=True)
class ProportionalOdds:
    """This is McCullagh's (1980) model, in which P(Y ≥ k) = expit(α_k + x·β) for k from 1.

    A row at level k has the likelihood p = F(a) − F(b), where F is expit, a = α_k + x·β and
    b = α_{k+1} + x·β. For the lowest level a is ∞, and for the highest b is −∞. With f = F·(1 − F),
    its score is s = (f(a)·∇a − f(b)·∇b) ÷ p, and its information is
    s·sᵀ − (f′(a)·∇a·∇aᵀ − f′(b)·∇b·∇bᵀ) ÷ p.
    """

    x: Floats
    """This is rows × coefficients, with no intercept's column."""
    levels: Ints
    """These count from 0."""
    weights: Floats
    cuts: int
    """This is the number of intercepts. For `start`, every level up to this needs some weight."""

    def start(self) -> Floats:
        at_least = np.bincount(self.levels, self.weights)[::-1].cumsum()[::-1]
        return np.concatenate([logit(at_least[1:] / at_least[0]), np.zeros(self.x.shape[1])])

    def expand(self, parameters: Floats) -> Expansion:
        reached, passed, chances = self._chances(parameters)
        if not (chances > 0).all():  # the intercepts are out of order, so the step is refused
            return Expansion(np.asarray(-np.inf), parameters, np.eye(len(parameters)))
        scores = self.scores(parameters)
        information = (scores.T * self.weights) @ scores
        for sign, step, cumulative in ((1, 0, reached), (-1, 1, passed)):
            slopes = self._slopes(self.levels + step)
            bends = cumulative * (1 - cumulative) * (1 - 2 * cumulative)
            information -= sign * (slopes.T * (self.weights * bends / chances)) @ slopes
        value = np.asarray(self.weights @ np.log(chances))
        return Expansion(value, self.weights @ scores, information)

    def scores(self, parameters: Floats) -> Floats:
        reached, passed, chances = self._chances(parameters)
        rise = (reached * (1 - reached) / chances)[:, None] * self._slopes(self.levels)
        fall = (passed * (1 - passed) / chances)[:, None] * self._slopes(self.levels + 1)
        scores: Floats = rise - fall
        return scores

    def _chances(self, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """Return F(a), F(b) and p, the last in a form that does not cancel when both are near 1."""
        intercepts = np.concatenate([[np.inf], parameters[: self.cuts], [-np.inf]])
        linear = self.x @ parameters[self.cuts :]
        upper = intercepts[self.levels] + linear
        lower = intercepts[self.levels + 1] + linear
        gaps = np.diff(intercepts).clip(max=0)[self.levels]
        return expit(upper), expit(lower), -expit(upper) * expit(-lower) * np.expm1(gaps)

    def _slopes(self, levels: Ints) -> Floats:
        """Return rows × parameters: the gradient of α_k + x·β, for each row's k."""
        return np.hstack([levels[:, None] == np.arange(1, self.cuts + 1), self.x])
