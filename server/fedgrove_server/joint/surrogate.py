"""The coordinator's model of the summed loss, and the nodes that minimise it with the penalties.

The model is a quadratic with the gradient that the sites sent, and a rough Hessian: one covariance
of the columns, scaled for each task, environment and subgroup. In that covariance's eigenbasis the
problem falls apart into one small system over the tasks for each direction. With exact sums, the
step is zero just where the true gradient balances the penalties, so the rough Hessian affects
speed alone. With noise, a direction counts for less the more of its gradient is noise.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedgrove_server.joint.state import Blocks, Prior
from fedgrove_shared.encoder import Subgroup
from fedgrove_shared.records import Floats, Ints


@dataclass(frozen=True)
class Survey:
    """The rough Hessian's parts."""

    covariance: Floats
    pairs: Floats
    """Σω for each task."""
    shares: Floats
    sites: Ints
    """Of each environment, and last of the sites that have none."""
    overlaps: Floats
    """The covariance of membership in the subgroups."""

    def with_subgroups(self, subgroups: tuple[Subgroup, ...], shares: Floats) -> "Survey":
        attributes = np.array([group.variable for group in subgroups])
        exclusive = np.outer(shares, shares) * np.equal.outer(attributes, attributes)
        return replace(self, overlaps=np.diag(shares) - exclusive)

    def without_environments(self) -> "Survey":
        return replace(self, shares=np.ones(1), sites=self.sites.sum(keepdims=True))


class Doubt(NamedTuple):
    """What a gradient's variance holds beyond the Hessian, in units of the residual variance."""

    noise: Floats
    """Tasks × tasks."""
    few_pairs: float = 0.0
    """A task with this many pairs has twice the variance, since its few positives stand out."""


class Evidence(NamedTuple):
    """For each column: the fitted weights' penalty, and their degrees of freedom.

    Marginal likelihood is highest where the first, over the residual variance, equals the second.
    """

    size: Floats
    freedom: Floats


class Basis:
    """The directions in which both the scaled columns and their priors are uncorrelated."""

    def __init__(self, covariance: Floats, scales: Floats) -> None:
        self._scales = scales
        variances, self.directions = np.linalg.eigh(covariance * np.outer(scales, scales))
        self.variances = variances.clip(1e-12)
        self.noise_gain = scales**2 @ self.directions**2

    def of_weights(self, weights: Floats) -> Floats:
        """From … × tasks × columns to … × directions × tasks."""
        return (weights / self._scales @ self.directions).mT

    def of_gradient(self, gradient: Floats) -> Floats:
        return (gradient * self._scales @ self.directions).mT

    def weights(self, coordinates: Floats) -> Floats:
        weights: Floats = coordinates.mT @ self.directions.T * self._scales
        return weights

    def evidence(self, duals: Floats, covariance: Floats, information: Floats) -> Evidence:
        """The weights are duals·covariance, and `information` is the duals' expected square.

        Both have the leading axes nodes × directions.
        """
        by_column = self.directions @ duals
        size = (by_column @ covariance * by_column).sum(axis=(0, 2))
        freedom = (information * covariance).sum(axis=(0, 2, 3)).clip(0)
        return Evidence(size, self.directions**2 @ freedom)


class Solution(NamedTuple):
    weights: Blocks
    root: Evidence
    environments: Evidence
    population: Evidence


class Surrogate:
    def __init__(self, survey: Survey, prior: Prior, doubt: Doubt, plain: int) -> None:
        """Population nodes have the first `plain` columns."""
        self.survey, self.prior, self._doubt, self._plain = survey, prior, doubt, plain

    def with_prior(self, prior: Prior) -> "Surrogate":
        changed = Surrogate(self.survey, prior, self._doubt, self._plain)
        if prior.scales is self.prior.scales:
            bases = {name: value for name, value in vars(self).items() if name.endswith("_basis")}
            vars(changed).update(bases)
        return changed

    @cached_property
    def _basis(self) -> Basis:
        return Basis(self.survey.covariance, self.prior.scales)

    @cached_property
    def _plain_basis(self) -> Basis:
        own = slice(self._plain)
        return Basis(self.survey.covariance[own, own], self.prior.scales[own])

    @cached_property
    def _curvature(self) -> Floats:
        """Groups of sites × directions × tasks × tasks, once their leaves have adapted."""
        survey, identity = self.survey, np.eye(len(self.survey.pairs))
        sites = survey.sites.clip(1)[:, None, None, None]
        total = np.multiply.outer(np.outer(survey.shares, self._basis.variances), survey.pairs)
        curvature: Floats = 2 * total[..., None] * identity
        if self.prior.has_leaves:
            leaves = self.prior.relations / self.prior.penalties.site
            curvature = np.linalg.solve(identity + curvature / sites @ leaves, curvature)
        return curvature

    def solve(self, at: Blocks, gradient: Blocks) -> Solution:
        root, environments, of_root, of_environments = self._solve_sites(at, gradient)
        population, of_population = self._solve_population(at.population, gradient.population)
        return Solution(
            Blocks(root, environments, population), of_root, of_environments, of_population
        )

    def length(self, step: Blocks) -> Floats:
        """Models × numbers, whose sum of squares is about what the step does to the loss."""
        groups = self._basis.of_weights(_with_root(step))
        parts = [groups * np.sqrt(np.einsum("...tt->...t", self._curvature))]
        if step.population.size:
            basis, sizes = self._plain_basis, np.diag(self.survey.overlaps)
            curvature = 2 * np.multiply.outer(np.outer(sizes, basis.variances), self.survey.pairs)
            parts.append(basis.of_weights(step.population) * np.sqrt(curvature))
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    def _solve_sites(
        self, at: Blocks, gradient: Blocks
    ) -> tuple[Floats, Floats, Evidence, Evidence]:
        """The posterior of the root, with the environments' nodes integrated out, then theirs.

        Each environment's sum is one view of the root. The total, less what those predict of it,
        is another and independent one: it holds the other sites, and a check on the noise.
        """
        basis, prior = self._basis, self.prior
        noise, own, rest = self._noise(basis), self._curvature[:-1], self._curvature[-1]
        spread = prior.relations / prior.penalties.environment
        pulls = _times(self._curvature, basis.of_weights(_with_root(at)))
        own_pull = pulls[:, :-1] - basis.of_gradient(gradient.environments)
        own_precision = np.linalg.inv(own @ spread @ own + self._sampling(own) + noise)
        own_gain, noise_share = own @ own_precision, noise @ own_precision

        rest_pull = pulls.sum(axis=1) - basis.of_gradient(gradient.root)
        rest_pull -= (own_pull - _times(noise_share, own_pull)).sum(axis=1)
        rest_response = rest + (noise_share @ own).sum(axis=0)
        rest_noise = noise + (noise - noise_share @ noise).sum(axis=0)
        rest_precision = np.linalg.inv(self._sampling(rest) + rest_noise)
        rest_gain = rest_response.mT @ rest_precision

        covariance = prior.root_covariance
        information = (own_gain @ own).sum(axis=0) + rest_gain @ rest_response
        pull = _times(own_gain, own_pull).sum(axis=1) + _times(rest_gain, rest_pull)
        shrink = np.linalg.inv(np.eye(len(covariance)) + information @ covariance)
        mean = prior.root_pull * basis.of_weights(at.root) @ covariance
        duals = _times(shrink, pull - _times(information, mean))
        root = mean + duals @ covariance

        correction = _times(noise @ rest_precision, rest_pull - _times(rest_response, root))
        own_duals = _times(own_gain, own_pull - _times(own, root[:, None]) + correction[:, None])
        checked = own_gain @ noise
        response = own_gain @ own + checked @ rest_gain.mT
        own_information = own_gain @ own + checked @ rest_precision @ checked.mT
        own_information -= response @ covariance @ shrink @ response.mT
        return (
            basis.weights(root),
            basis.weights(own_duals @ spread),
            basis.evidence(duals[:1], covariance, (shrink @ information)[None]),
            basis.evidence(own_duals[0], spread, own_information),
        )

    def _solve_population(self, at: Floats, gradient: Floats) -> tuple[Floats, Evidence]:
        """Centred on their shares, these nodes are nearly uncorrelated with the others."""
        if not at.size:
            return at, Evidence(np.zeros(self._plain), np.zeros(self._plain))
        basis, spread = self._plain_basis, self.prior.relations / self.prior.penalties.population
        sizes, contrasts = np.linalg.eigh(self.survey.overlaps)
        total = np.multiply.outer(np.outer(sizes.clip(1e-6), basis.variances), self.survey.pairs)
        curvature = 2 * total[..., None] * np.eye(len(spread))
        pull = _times(curvature, _mix(contrasts.T, basis.of_weights(at)))
        pull -= _mix(contrasts.T, basis.of_gradient(gradient))
        variance = curvature @ spread @ curvature + self._sampling(curvature) + self._noise(basis)
        gain = curvature @ np.linalg.inv(variance)
        duals = _times(gain, pull)
        weights = basis.weights(_mix(contrasts, duals @ spread))
        return weights, basis.evidence(duals[0], spread, gain @ curvature)

    def _sampling(self, curvature: Floats) -> Floats:
        """The variance of a gradient over samples of patients."""
        excess = np.sqrt(1 + self._doubt.few_pairs / self.survey.pairs)
        return curvature * np.outer(excess, excess)

    def _noise(self, basis: Basis) -> Floats:
        return np.multiply.outer(basis.noise_gain, self._doubt.noise)


def _with_root(weights: Blocks) -> Floats:
    """The weights of each environment, and last of the sites that have none."""
    root = weights.root[:, None]
    return np.concatenate([root + weights.environments, root], axis=1)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    product: Floats = (matrices @ vectors[..., None])[..., 0]
    return product


def _mix(mixture: Floats, nodes: Floats) -> Floats:
    return (mixture @ nodes.reshape(*nodes.shape[:2], -1)).reshape(nodes.shape)
