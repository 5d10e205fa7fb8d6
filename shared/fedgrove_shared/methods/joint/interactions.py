"""Which products of two variables join the model.

Beside one gradient, sites sum each pair's product with the residuals. That is the score test for
adding the pair, as GA²M screens them (Lou and others, 2013). Those that pass at a false discovery
rate join, which adapts to whether few or many matter (Benjamini and Hochberg, 1995).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.encoder import Column, Encoder
from fedgrove_shared.features.scaling import Columns
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.messages import Screen
from fedgrove_shared.methods.joint.nodes import Nodes
from fedgrove_shared.methods.joint.posterior import Curvature
from fedgrove_shared.privacy.statistic import Total


class Factor(NamedTuple):
    column: Column
    loadings: Floats
    """On the scaled columns. They give the factor over its `spread`."""
    strength: float
    """The variance that its variable adds to the scores."""
    typical_square: float
    """E[u⁴] ÷ E[u²], in those units: the size of the terms that make up its variance."""


def strongest_factors(columns: Columns, weights: Floats, description: Description) -> list[Factor]:
    """Each variable's line or levels, and a number's whole shape too where that is far from a line.

    `weights` is columns × tasks.
    """
    encoder, factors = columns.encoder, []
    roles = np.array([column.role for column in encoder.columns])
    effects = weights * columns.spreads[:, None]
    squares = (effects**2).sum(axis=1)
    for variable in np.unique(encoder.variables):
        whole = (encoder.variables == variable) & (roles != "missing")
        plain = whole & (roles != "curve")
        bend = squares[whole & ~plain].sum()
        is_bent = bend > constants.BEND * max(squares[plain].sum(), squares.sum() / 10)
        for own in [plain, whole] if is_bent else [plain] * bool(plain.any()):
            leading = np.linalg.svd(effects[own], full_matrices=False).Vh[0]
            if factor := _factor(columns, weights @ leading * own, description):
                factors.append(factor._replace(strength=squares[whole].sum()))
    return sorted(factors, key=lambda factor: -factor.strength)[: constants.MAX_FACTORS]


def _factor(columns: Columns, loadings: Floats, description: Description) -> Factor | None:
    if not (places := np.flatnonzero(loadings)).size:
        return None
    parts = [columns.encoder.columns[place] for place in places]
    knots = np.unique([knot for part in parts for knot in part.knots])
    heights = (loadings * columns.scales)[places] @ [
        np.interp(knots, part.knots, part.heights) for part in parts
    ]
    distribution, span = description.features[parts[0].variable], np.ptp(heights)
    squares = (np.interp(distribution.points, knots, heights) / span) ** 2
    second, fourth = distribution.shares @ squares, distribution.shares @ squares**2
    if not second > 1e-12:
        return None
    spread = max(second**0.5, (fourth / constants.MAX_KURTOSIS) ** 0.25)
    name = parts[0].name.partition(" = ")[0]
    column = Column(
        name=name if len(parts) == 1 else f"effect of {name}",
        variable=parts[0].variable,
        role="curve",
        knots=tuple(knots),
        heights=tuple(heights / span),
        blank=0.0,
        spread=spread,
    )
    return Factor(column, loadings / span / spread, 0.0, fourth / second / spread**2)


class Products(NamedTuple):
    encoder: Encoder
    means: Floats
    belief: Floats
    """That each matters. Its prior variance is multiplied by this."""
    entries: Floats
    """A first guess at each one's entry of M for the leading task factor, before scaling."""


class Screening:
    """The coordinator's side of one `Screen`."""

    def __init__(
        self,
        nodes: Nodes,
        factors: list[Factor],
        curvature: Curvature,
        *,
        leading: Floats,
        variances: Floats,
        label_gains: Floats,
        line: Floats,
        has_room: bool,
    ) -> None:
        """`leading` weighs the tasks' residuals. Times `label_gains`, labels have `variances`."""
        self._encoder, self._factors, self._has_room = nodes.encoder, factors, has_room
        loadings = np.column_stack([factor.loadings for factor in factors])
        self._covariance = loadings.T @ curvature.gram @ loadings
        self._with_score = loadings.T @ curvature.gram @ nodes.root @ leading

        def square(deviations: Floats) -> float:
            return float(deviations @ curvature.correlation @ deviations)

        # A rare outcome's few large residuals set the scale, as they do a gradient's bound.
        large = np.average(leading**2 * (1 - 4 * variances), weights=leading**2 * variances)
        typical = np.sqrt(square(leading * np.sqrt(variances)) + large)
        weights, self._to_entries = leading / typical, typical / constants.SCREEN_ROOM
        self._sampling = square(weights * np.sqrt(curvature.information)) * constants.SCREEN_ROOM**2
        self.screen = Screen(
            loadings=loadings,
            length=np.sqrt(constants.SCREEN_ROOM * np.trace(self._covariance)),
            line=line,
            task_weights=weights * label_gains,
        )

    def with_products(self, total: Total) -> Products:
        pairs, belief, sums = self._chosen(total)
        columns = [factor.column for factor in self._factors]
        used, places = np.unique(pairs, return_inverse=True)
        products = tuple(map(tuple, (len(self._encoder.columns) + places).tolist()))
        crossed = self._encoder.model_copy(
            update={
                "columns": (*self._encoder.columns, *(columns[place] for place in used)),
                "products": products,
            }
        )
        (i, j), covariance = pairs.T, self._covariance
        spreads = np.array([column.spread for column in columns])
        sizes = spreads[i] * spreads[j] * crossed.product_gains(products)
        gram = covariance[i][:, i] * covariance[j][:, j] + covariance[i][:, j] * covariance[j][:, i]
        ridge = np.diag(1 / belief - 1 + constants.PRODUCT_RIDGE)
        entries = np.linalg.solve(gram + ridge, sums * self._to_entries)
        return Products(crossed, covariance[i, j] * sizes, belief, entries / sizes)

    def _chosen(self, total: Total) -> tuple[Ints, Floats, Floats]:
        """Products × 2, as positions among the factors; one less each one's q-value; its sum."""
        variables = np.array([factor.column.variable for factor in self._factors])
        first, second = np.nonzero(np.triu(variables[:, None] != variables))
        squares = np.array([factor.typical_square for factor in self._factors])
        own, shared = self._covariance.diagonal(), self._covariance[first, second]
        # Isserlis's variance of a product, and one case more, so that one alone proves nothing.
        sampling = self._sampling * total.scale * (own[first] * own[second] + shared**2)
        errors = np.sqrt(sampling + squares[first] * squares[second] + total.variance)
        z = total.value[first, second] / errors
        # A wrong intercept or link shows in every pair (Tukey, 1949), and changes no ranking.
        misfits = np.column_stack([shared, self._with_score[first] * self._with_score[second]])
        misfits /= errors[:, None]
        z -= misfits @ np.linalg.lstsq(misfits, z.clip(-constants.OUTLIER, constants.OUTLIER))[0]
        order = np.argsort(-np.abs(z), kind="stable")
        rates = 2 * ndtr(-np.abs(z[order])) * len(z) / np.arange(1, len(z) + 1)
        q = np.minimum.accumulate(rates[::-1])[::-1]
        noise = total.variance / np.median(errors**2)
        places = np.arange(len(z))
        chosen = (q < constants.FALSE_DISCOVERIES) | (places + 1 < constants.ON_TRIAL * noise)
        chosen &= places < constants.MAX_PRODUCTS
        chosen |= second[order] < constants.ALWAYS_CROSSED * self._has_room
        pairs = np.column_stack([first, second])[order]
        belief = (1 - q).clip(constants.SLIGHT_PRODUCT)
        return pairs[chosen], belief[chosen], (z * errors)[order][chosen]
