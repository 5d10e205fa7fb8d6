"""A fitted score function, and its SHAP values.

The SHAP values are interventional (Lundberg and Lee, 2017; Janzing, Minorics and Blöbaum, 2020).
The value of a set of variables is the mean score when those keep the person's values and the rest
are taken from a row of the background, which is the site's own table. A variable's SHAP value φ is
its Shapley value in that game, so Σφ is the person's score less the background's mean score.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.encoder import Encoder, membership
from fedgrove_shared.model.terms import Architecture, Condition, Product, TermTable, chunks
from fedgrove_shared.schema import Array, Schema, added_key


class Attribution(NamedTuple):
    values: Floats
    """This is φ for the raw score, as rows × study variables × tasks."""
    base: Floats
    """This is the background's mean score for each task."""


class Scorer(Schema, ABC):
    """A scorer holds all that a site needs to score and explain rows of `Rows.values`."""

    exact_shap: ClassVar[bool] = True
    """If this is false, SHAP values are sampled, and are too slow to compute in every run."""

    def scores(self, values: Floats) -> Floats:
        """Return rows × tasks, from rows × features."""
        return self.scores_by(values, np.matmul)

    @abstractmethod
    def scores_by(self, values: Floats, product: Product) -> Floats:
        """Return `scores`. A method that can add noise must multiply rows only with `product`."""

    @abstractmethod
    def structure(self) -> TermTable | Architecture:
        """Return the function laid open, for export and for the printed model."""

    @abstractmethod
    def with_background(self, values: Floats) -> "Scorer":
        """Return the same function, ready to explain against these rows."""

    @abstractmethod
    def shap_values(self, values: Floats) -> Attribution:
        """Return each row's SHAP values, once `with_background` has been called."""

    def task_shap_values(self, values: Floats, tasks: list[int]) -> Attribution:
        """Return `shap_values` with only these tasks on the last axis."""
        every_task = self.shap_values(values)
        return Attribution(every_task.values[..., tasks], every_task.base[tasks])

    @property
    def unsure_terms(self) -> list[str]:
        """Return the names of the levels whose weights are little more than a guess."""
        return []


class TermScorer(Scorer):
    """This kind of scorer predicts from its table of terms, and so agrees with its exports."""

    @abstractmethod
    def structure(self) -> TermTable: ...

    def scores_by(self, values: Floats, product: Product) -> Floats:
        return self.structure().scores(values, product)


class Background(Schema):
    """These means over the background's rows are all that exact SHAP values need of them."""

    columns: Array
    """This is E[x], for the columns and their products."""
    subgroups: Array
    """This is E[u_g], the share in each subgroup."""
    columns_in_subgroups: Array
    """This is E[u_g·x], as subgroups × columns."""


class PairwiseScorer(TermScorer):
    """The score is s = offset + xᵀ·weights + Σ_g u_g·xᵀ·subgroup_weights[g].

    Here x holds the encoder's columns, and u_g is 1 in subgroup g and 0 outside it. No term
    involves more than two variables, so the SHAP values have a closed form.
    """

    encoder: Encoder
    offset: Array
    """This has one entry for each task."""
    weights: Array
    """This is `encoder.width` × tasks."""
    subgroup_weights: Array
    """This is `encoder.subgroups` × `encoder.columns` × tasks. Subgroups have no products."""
    background: Background | None = None
    unsure_columns: tuple[int, ...] = added_key(())
    """These are the positions in `encoder.columns` of the indicators that are `unsure_terms`."""

    @classmethod
    def linear(cls, encoder: Encoder, offset: Floats, weights: Floats) -> Self:
        """Return the scorer for an encoder that has no subgroups."""
        none = np.zeros((0, *weights.shape))
        return cls(encoder=encoder, offset=offset, weights=weights, subgroup_weights=none)

    def structure(self) -> TermTable:
        groups = [(), *((Condition((subgroup,)),) for subgroup in self.encoder.subgroups)]
        constants = np.zeros((len(groups), len(self.offset)))
        constants[0] = self.offset
        weights = np.zeros((len(groups), self.encoder.width, len(self.offset)))
        weights[0] = self.weights
        if self.encoder.subgroups:
            weights[1:, : len(self.encoder.columns)] = self.subgroup_weights
        return TermTable(self.encoder, groups, constants, weights)

    @property
    def unsure_terms(self) -> list[str]:
        return [self.encoder.columns[position].name for position in self.unsure_columns]

    def with_background(self, values: Floats) -> "PairwiseScorer":
        # Everyone is put before the subgroups, and a 1 before the columns.
        sums = np.zeros((1 + len(self.encoder.subgroups), 1 + self.encoder.width))
        for chunk in chunks(len(values)):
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
        """Return the sum of each term's SHAP values, since they are linear in the function.

        A term v of one variable gives that variable v − E[v]. A term u·v, where u and v are
        functions of two variables, gives the variable of u

            ½·((u − E[u])·(v + E[v]) − cov(u, v)),

        which is the mean of what it adds when it joins first and when it joins second.
        """
        background = self.background
        if background is None:
            raise ValueError("call with_background before shap_values")
        x = self.encoder.encode(values)
        phi = np.zeros((values.shape[1], len(values), len(self.offset)))
        self._add_columns_and_subgroups(phi, x, values, background)
        self._add_products(phi, x, background.columns)
        base = self.offset + background.columns @ self.weights
        base += np.einsum("gd,gdt->t", background.columns_in_subgroups, self.subgroup_weights)
        return Attribution(phi.transpose(1, 0, 2), base)

    def task_shap_values(self, values: Floats, tasks: list[int]) -> Attribution:
        """Tasks share no weights, so the others need not be worked out."""
        by_task = ("offset", "weights", "subgroup_weights")
        alone = {name: getattr(self, name)[..., tasks] for name in by_task}
        return self.model_copy(update=alone).shap_values(values)

    def _add_columns_and_subgroups(
        self, phi: Floats, x: Floats, values: Floats, background: Background
    ) -> None:
        """Add to φ, which is variables × rows × tasks, all the terms but the products.

        In a subgroup's term u·v, u is membership and v is the subgroup's weighted sum of columns.
        """
        variables = self.encoder.variables
        mean_x = background.columns[: len(variables)]
        u = membership(self.encoder.subgroups, values).T.astype(float)
        mean_u = background.subgroups[:, None]
        covariances = background.columns_in_subgroups - mean_u * mean_x
        centred_v = np.zeros((len(u), len(values), len(self.offset)))
        for variable in np.unique(variables):
            columns = np.flatnonzero(variables == variable)
            centred_x = x[:, columns] - mean_x[columns]
            weights = self.subgroup_weights[:, columns]
            part_of_v = centred_x @ weights
            centred_v += part_of_v
            phi[variable] += centred_x @ self.weights[columns]
            phi[variable] += np.einsum("gnt,gn->nt", part_of_v, u + mean_u) / 2
            phi[variable] -= np.einsum("gd,gdt->t", covariances[:, columns], weights) / 2
        mean_v = (mean_x @ self.subgroup_weights)[:, None]
        covariance_uv = covariances[:, None] @ self.subgroup_weights
        to_subgroups = (u - mean_u)[..., None] * (mean_v + centred_v / 2) - covariance_uv / 2
        for subgroup, part in zip(self.encoder.subgroups, to_subgroups, strict=True):
            phi[subgroup.variable] += part

    def _add_products(self, phi: Floats, x: Floats, mean_x: Floats) -> None:
        """Add each product u·v. Its two variables get ½·(u·v − E[u·v] ± (u·E[v] − E[u]·v))."""
        encoder = self.encoder
        variables = encoder.variables
        products = zip(encoder.products, encoder.product_gains(encoder.products), strict=True)
        for position, ((first, second), gain) in enumerate(products, start=len(encoder.columns)):
            centred = x[:, position] - mean_x[position]
            difference = gain * (x[:, first] * mean_x[second] - mean_x[first] * x[:, second])
            phi[variables[first]] += np.outer((centred + difference) / 2, self.weights[position])
            phi[variables[second]] += np.outer((centred - difference) / 2, self.weights[position])
