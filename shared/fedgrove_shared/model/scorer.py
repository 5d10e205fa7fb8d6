"""A site's fitted score function, and its SHAP values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.encoder import Encoder, membership
from fedgrove_shared.model.terms import Architecture, Condition, Terms
from fedgrove_shared.schema import Array, Schema

CHUNK_ROWS = 8192

Product = Callable[[Floats, Floats], Floats]


class Attribution(NamedTuple):
    """Interventional SHAP values of the raw score, against the site's own rows."""

    values: Floats
    """Rows × study variables × tasks."""
    base: Floats
    """The mean score of the background, for each task."""


class Scorer(Schema, ABC):
    """All that a site needs to score and explain rows of `Rows.values`."""

    exact_shap: ClassVar[bool] = True
    """If not, SHAP values are sampled, and too slow to compute in every run."""

    def scores(self, values: Floats) -> Floats:
        """Rows × tasks."""
        return self.scores_by(values, np.matmul)

    @abstractmethod
    def scores_by(self, values: Floats, product: Product) -> Floats:
        """With this for each matrix product over rows. A method that can add noise must heed it."""

    @abstractmethod
    def structure(self) -> Terms | Architecture: ...

    @abstractmethod
    def with_background(self, values: Floats) -> "Scorer":
        """The same function, ready to explain against these rows."""

    @abstractmethod
    def shap_values(self, values: Floats) -> Attribution: ...


class Background(Schema):
    """Means over the background rows: all that exact SHAP needs of them."""

    columns: Array
    subgroups: Array
    columns_in_subgroups: Array


class PairwiseScorer(Scorer):
    """s = offset + xᵀ·weights + Σ_g [in subgroup g]·xᵀ·subgroup_weights[g].

    No term involves more than two variables, so its SHAP values have a closed form.
    """

    encoder: Encoder
    offset: Array
    """Tasks."""
    weights: Array
    """`encoder.width` × tasks."""
    subgroup_weights: Array
    """`encoder.subgroups` × `encoder.columns` × tasks."""
    background: Background | None = None

    @classmethod
    def linear(cls, encoder: Encoder, offset: Floats, weights: Floats) -> Self:
        """For an encoder with no subgroups."""
        none = np.zeros((0, *weights.shape))
        return cls(encoder=encoder, offset=offset, weights=weights, subgroup_weights=none)

    def scores_by(self, values: Floats, product: Product) -> Floats:
        scores = np.empty((len(values), len(self.offset)))
        for chunk in _chunks(len(values)):
            x = self.encoder.encode(values[chunk])
            inside = membership(self.encoder.subgroups, values[chunk])
            own = product(x, self.weights) + self.offset
            for members, weights in zip(inside.T, self.subgroup_weights, strict=True):
                own += members[:, None] * product(x[:, : len(weights)], weights)
            scores[chunk] = own
        return scores

    def structure(self) -> Terms:
        subgroups, plain = self.encoder.subgroups, len(self.encoder.columns)
        weights = np.zeros((1 + len(subgroups), 1 + self.encoder.width, len(self.offset)))
        weights[0, 0], weights[0, 1:] = self.offset, self.weights
        weights[1:, 1 : 1 + plain] = self.subgroup_weights
        return Terms(self.encoder, [(), *((Condition((one,)),) for one in subgroups)], weights)

    def with_background(self, values: Floats) -> "PairwiseScorer":
        sums = np.zeros((1 + len(self.encoder.subgroups), 1 + self.encoder.width))
        for chunk in _chunks(len(values)):
            inside = np.insert(membership(self.encoder.subgroups, values[chunk]), 0, True, axis=1)
            sums += inside.T @ np.insert(self.encoder.encode(values[chunk]), 0, 1.0, axis=1)
        means = sums / max(len(values), 1)
        background = Background(
            columns=means[0, 1:],
            subgroups=means[1:, 0],
            columns_in_subgroups=means[1:, 1 : 1 + len(self.encoder.columns)],
        )
        return self.model_copy(update={"background": background})

    def shap_values(self, values: Floats) -> Attribution:
        """A term u·v of two variables gives the first ½((u − E[u])(v + E[v]) − cov(u, v))."""
        if self.background is None:
            raise ValueError("call with_background before shap_values")
        encoder, mean = self.encoder, self.background.columns
        share, joint_mean = self.background.subgroups, self.background.columns_in_subgroups
        plain, variables = len(encoder.columns), encoder.variables
        x = encoder.encode(values)
        inside = membership(encoder.subgroups, values).astype(float)
        phi = np.zeros((values.shape[1], len(values), len(self.offset)))

        tied = joint_mean - np.outer(share, mean[:plain])
        u, share = inside.T[..., None], share[:, None, None]
        whole = np.zeros((len(share), len(values), len(self.offset)))
        for variable in np.unique(variables):
            own = np.flatnonzero(variables == variable)
            weights, centred = self.subgroup_weights[:, own], x[:, own] - mean[own]
            # Subgroups × rows × tasks: this variable's part of v, less its mean.
            v = centred @ weights
            whole += v
            phi[variable] += (
                centred @ self.weights[own] + np.einsum("gnt,gn->nt", v, (u + share)[..., 0]) / 2
            )
            phi[variable] -= np.einsum("gd,gdt->t", tied[:, own], weights) / 2
        mean_v = (mean[:plain] @ self.subgroup_weights)[:, None]
        covariance = tied[:, None] @ self.subgroup_weights
        to_subgroups = (u - share) * (mean_v + whole / 2) - covariance / 2
        for subgroup, part in zip(encoder.subgroups, to_subgroups, strict=True):
            phi[subgroup.variable] += part

        gains = encoder.product_gains(encoder.products)
        for position, (first, second) in enumerate(encoder.products, start=plain):
            gain = gains[position - plain]
            surplus = x[:, position] - mean[position]
            tilt = gain * (x[:, first] * mean[second] - mean[first] * x[:, second])
            phi[variables[first]] += np.outer((surplus + tilt) / 2, self.weights[position])
            phi[variables[second]] += np.outer((surplus - tilt) / 2, self.weights[position])

        in_subgroups = np.einsum("gd,gdt->t", joint_mean, self.subgroup_weights)
        return Attribution(phi.transpose(1, 0, 2), self.offset + mean @ self.weights + in_subgroups)


def _chunks(rows: int) -> list[slice]:
    """At least one, so that weights of the wrong shape raise whether or not there are rows."""
    return [slice(start, start + CHUNK_ROWS) for start in range(0, max(rows, 1), CHUNK_ROWS)]
