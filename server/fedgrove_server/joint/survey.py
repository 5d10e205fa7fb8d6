"""From the sites' noisy covariance and counts to the rough Hessian."""

import numpy as np

from fedgrove_server.joint.surrogate import Survey
from fedgrove_shared.description import Description
from fedgrove_shared.joint.step import StepSums
from fedgrove_shared.messages import releases
from fedgrove_shared.plan import Plan
from fedgrove_shared.records import Floats

LEAST_SHARE = 1e-4


def read_survey(
    sums: StepSums, first_gradient: Floats, plan: Plan, description: Description
) -> Survey:
    """Where noise leaves doubt it errs high, which shortens a step and cannot overshoot."""
    noise = {
        field: release.variance**0.5 * plan.study.privacy.noise
        for field, release in releases(StepSums).items()
    }
    pairs = sums.pairs.clip(0) + noise["pairs"] / 2 + 1e-3
    covariance = _covariance(sums, noise, description)

    # The Hessian also holds δδᵀ, with δ the difference of the class means.
    prevalence, plain = description.prevalence, slice(first_gradient.shape[-1])
    weights = (0.5 - prevalence * (1 - prevalence)) / (pairs + 10 * noise["root"] ** 2)
    covariance[plain, plain] += first_gradient.T * weights @ first_gradient / pairs.sum()

    sites = np.array([*map(len, plan.environments.values()), 0])
    sites[-1] = len(plan.sites) - sites.sum()
    shares = (sums.environment_pairs[:, 0].clip(0) + noise["pairs"] / 2) / pairs.mean()
    shares = np.append(shares, max(1 - shares.sum(), 0) * (sites[-1] > 0)).clip(LEAST_SHARE)
    return Survey(covariance, pairs, shares / shares.sum(), sites, np.zeros((0, 0)))


def _covariance(sums: StepSums, noise: dict[str, float], description: Description) -> Floats:
    width = len(sums.variances)
    lower, scatter = np.tri(width, dtype=bool), np.zeros((width, width))
    scatter[lower] = sums.covariance
    values, vectors = np.linalg.eigh(np.where(lower, scatter, scatter.T))
    doubt = noise["covariance"] * width**0.5
    values = (values + np.hypot(values, doubt)) / 2 + 1e-3
    covariance: Floats = vectors * values @ vectors.T / max(description.rows, 1)
    # A column may vary far more among the labelled rows than among all.
    labelled = (sums.variances - 2 * noise["variances"]) / max(description.labelled, 1)
    return covariance + np.diag((labelled - 1.3 * np.diag(covariance)).clip(0))
