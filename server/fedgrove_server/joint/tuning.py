"""Choosing the penalties, the columns' scales and N, with no round of their own."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from fedgrove_server.joint.state import Blocks, Prior
from fedgrove_server.joint.surrogate import Evidence, Solution
from fedgrove_shared.encoder import Encoder
from fedgrove_shared.joint.settings import Penalties, Settings
from fedgrove_shared.records import Floats, Ints
import os
def K(name, default): return float(os.environ.get(name, default))

ROLES = {"linear": 1.0, "rank": 1.0, "level": 1.0, "curve": K("CURVE",0.5), "missing": 0.5, "product": K("PROD",0.3)}
"""The variance expected of a weight, by its column's role, before any is seen."""
ROLE_CONFIDENCE = K("RC",1.0)
VARIABLE_CONFIDENCE = K("VC",4.0)
"""In degrees of freedom: how firmly a role, or a variable, is held to what is expected."""
EXPECTED_RIDGE = 50.0
EXPECTED_DEVIATION = K("ED",0.1)
"""The variance of a node's departure from its parent, over the root's."""
LEVEL_CONFIDENCE = K("LC",0.5)
LOW_RANK_SHARE = K("KAP",0.5)
"""λ = this · 2ρ‖MNᵀ‖, so a weak task factor is shrunk in step with the whole model."""
LEAF_VARIANCES = np.geomspace(0.003, 10, 8)


@dataclass(frozen=True)
class Scales:
    """A column's prior variance is a product of three: its own, its role's and its variable's."""

    own: Floats
    roles: Ints
    variables: Ints
    of_roles: Floats
    of_variables: Floats

    @classmethod
    def of(cls, encoder: Encoder, earlier: "Scales | None" = None) -> "Scales":
        spreads = np.array([column.spread for column in encoder.columns]).clip(0.1)
        linear = np.array([column.role in ("linear", "rank") for column in encoder.columns])
        own = np.where(linear, (0.25 / spreads**2) ** K("LIN",0.5), 1.0)
        own = np.append(own, [own[first] * own[second] for first, second in encoder.products])
        names = [*(column.role for column in encoder.columns), *["product"] * len(encoder.products)]
        variables = np.unique(encoder.variables, return_inverse=True)[1]
        variables = np.append(variables, len(set(variables)) + np.arange(len(encoder.products)))
        of_variables = np.ones(len(set(variables)))
        if earlier:
            of_variables[: len(earlier.of_variables)] = earlier.of_variables
        return cls(
            own * [ROLES[name] for name in names],
            np.array([list(ROLES).index(name) for name in names], dtype=int),
            variables,
            earlier.of_roles if earlier else np.ones(len(ROLES)),
            of_variables,
        )

    @property
    def values(self) -> Floats:
        return np.sqrt(self.own * self.of_roles[self.roles] * self.of_variables[self.variables])

    def refined(self, size: Floats, freedom: Floats) -> "Scales":
        """One step towards the scales of highest marginal likelihood."""
        of_roles = _towards(self.of_roles, self.roles, size, freedom, ROLE_CONFIDENCE)
        size = size * (self.of_roles / of_roles)[self.roles] ** 0.5
        of_variables = _towards(
            self.of_variables, self.variables, size, freedom, VARIABLE_CONFIDENCE
        )
        return replace(self, of_roles=of_roles, of_variables=of_variables)


def _towards(now: Floats, groups: Ints, size: Floats, freedom: Floats, firmness: float) -> Floats:
    sizes, freedoms = (np.bincount(groups, part, len(now)) for part in (size, freedom))
    better: Floats = now * ((sizes + firmness / now) / (freedoms + firmness * now**K("UP",0))) ** 0.6
    return better


def first_prior(settings: Settings, scales: Scales, tasks: int) -> Prior:
    deviation = EXPECTED_RIDGE / EXPECTED_DEVIATION
    penalties = settings.penalties or Penalties(
        low_rank=1e-9,
        ridge=EXPECTED_RIDGE,
        population=deviation,
        environment=deviation,
        site=deviation,
    )
    if not settings.low_rank:
        penalties = penalties.model_copy(update={"low_rank": 0.0})
    return Prior(penalties, scales.values, np.eye(tasks), 1.0, settings.penalties is not None)


def root_retuned(
    prior: Prior, scales: Scales, evidence: Evidence, residual_variance: float
) -> tuple[Prior, Scales]:
    """One step of MacKay's iteration on the marginal likelihood, under weak hyperpriors."""
    ridge = prior.penalties.ridge
    growth = _growth(evidence, residual_variance, ridge / EXPECTED_RIDGE)
    scales = scales.refined(evidence.size / (growth * residual_variance), evidence.freedom)
    return replace(prior.with_penalties(ridge=ridge / growth), scales=scales.values), scales


def levels_retuned(prior: Prior, solution: Solution, residual_variance: float) -> Prior:
    """The same step for the environments' β and the population's."""
    changes, unit = {}, unit_penalty(prior)
    levels = {"environment": solution.environments, "population": solution.population}
    for level, evidence in levels.items():
        present = getattr(prior.penalties, level)
        growth = _growth(evidence, residual_variance, EXPECTED_DEVIATION * present / unit)
        changes[level] = max(present / growth**1.5, unit / LEAF_VARIANCES[-1])
    return prior.with_penalties(**changes)


def _growth(evidence: Evidence, residual_variance: float, expected_over_present: float) -> float:
    size = evidence.size.sum() / residual_variance + LEVEL_CONFIDENCE * expected_over_present
    return float(size / (evidence.freedom.sum() + LEVEL_CONFIDENCE))


def unit_penalty(prior: Prior) -> float:
    """The β under which a node would vary as much as the root does."""
    return float(np.trace(prior.relations) / np.trace(prior.root_covariance))


def leaf_candidates(prior: Prior) -> Floats:
    candidates: Floats = unit_penalty(prior) / LEAF_VARIANCES
    return candidates


def likely_leaf_penalty(candidates: Floats, gains: Floats, noise: float) -> float:
    """An average on the log scale, in which candidates that gain about as much count alike."""
    return float(np.exp(softmax(gains / np.hypot(1.0, noise*K("LT",1))) @ np.log(candidates)))*K("LB",1)


def with_best_factors(
    prior: Prior, weights: Blocks, leaves: Floats, settings: Settings, *, tuning: bool
) -> Prior:
    """The N that minimises the penalties for these weights. `leaves` is Σβ·NΔᵀΔNᵀ."""
    root, *deviations = (block[0] / prior.scales[: block.shape[-1]] for block in weights)
    norm = max(float(np.linalg.norm(root)), 1e-6)
    if not settings.low_rank:
        return prior
    if tuning:
        prior = prior.with_penalties(low_rank=LOW_RANK_SHARE * 2 * prior.penalties.ridge * norm)
    penalties = prior.penalties
    levels = zip((penalties.environment, penalties.population), deviations, strict=True)
    departures = leaves + sum(beta * (nodes @ nodes.mT).sum(axis=0) for beta, nodes in levels)
    squares, directions = np.linalg.eigh(root @ root.T + 2 / penalties.low_rank * departures)
    # A factor at zero can never return, so none gets there while the penalties still move.
    strengths = np.sqrt(squares.clip(0)).clip(norm * (K("FL",0.03) if tuning else 1e-7))
    strengths[: -(settings.rank or len(strengths))] = 0
    relations = directions * strengths @ directions.T
    return replace(prior, relations=relations, root_norm=norm)
