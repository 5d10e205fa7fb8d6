"""Which products of two variables join the model as columns.

Each of the strongest variables gives one standardised *factor* ζ, its main effect. Beside one
round's gradient, sites sum ζ_j·ζ_j′·r̄ for each pair of factors, where r̄ is one residual for all
tasks. That is the score test for adding the pair, as GA²M screens them (Lou and others, 2013).
Pairs join if they pass at a false discovery rate, which adapts to whether few or many matter
(Benjamini and Hochberg, 1995).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.encoder import Column
from fedgrove_shared.features.scaling import ScaledColumns, scaled_columns
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.clipping import tail_excess
from fedgrove_shared.methods.joint.hierarchy import Hierarchy, with_columns
from fedgrove_shared.methods.joint.messages import Screen
from fedgrove_shared.privacy.statistic import Total


class Factor(NamedTuple):
    """This is a number's line, or the combination of a category's levels that matters most."""

    column: Column
    """This gives it from the variable, with a span of 1."""
    loadings: Floats
    """These give it from the scaled columns, with a variance of 1."""
    kurtosis: float


class Screening(NamedTuple):
    """This is a `Screen`, with what the coordinator needs to judge the answer."""

    screen: Screen
    factors: list[Factor]
    covariance: Floats
    """This is the factors' covariance, cov(ζ)."""
    score_covariances: Floats
    """These are the factors' covariances with the scores, combined over tasks as r̄ is."""
    residual_squares: float
    """This is the expected sum of r̄² over all people."""


def plan_screening(state: Hierarchy, description: Description, line: Floats) -> Screening | None:
    """Return the screening of the present model, or None if no two variables can be paired.

    `line` is `Screen.line`. The tasks' errors are combined as the best-known task factor combines
    their gradients, and r̄ is scaled so that the residuals which make up its variance are about 1.
    """
    factors = _strongest_factors(state.columns, state.nodes.root, description)
    if len(factors) < 2:
        return None
    model = state.observation_model
    loadings = np.column_stack([factor.loadings for factor in factors])
    covariance = loadings.T @ model.gram @ loadings

    # Task factors are in rising order of precision, so the last is the best known.
    weights = state.posteriors["root"].spectrum.projector[:, -1] / model.information
    deviations = weights * np.sqrt(state.setup.loss.information)
    variance = deviations @ model.correlation @ deviations
    weights = weights / np.sqrt(variance + tail_excess(deviations**2, state.setup.kurtoses))
    sum_deviations = weights * np.sqrt(model.information)

    length = np.sqrt(np.trace(covariance))
    return Screening(
        screen=Screen(loadings=loadings, length=length, line=line, task_weights=weights),
        factors=factors,
        covariance=covariance,
        score_covariances=loadings.T @ model.gram @ state.nodes.root @ weights,
        residual_squares=float(sum_deviations @ model.correlation @ sum_deviations),
    )


def with_products(state: Hierarchy, screening: Screening, total: Total) -> Hierarchy:
    """Return the state with a column for each pair that the sites' `total` admits."""
    pairs = _admitted(screening, total)
    if not len(pairs):
        return state
    encoder = state.columns.encoder
    used, places = np.unique(pairs, return_inverse=True)
    factor_columns = [screening.factors[place].column for place in used]
    products = tuple(map(tuple, (len(encoder.columns) + places).tolist()))
    encoder = encoder.model_copy(
        update={"columns": (*encoder.columns, *factor_columns), "products": products}
    )

    deviations = np.array([factor.column.spread for factor in screening.factors])
    covariance = screening.covariance * np.outer(deviations, deviations)
    means = np.zeros(encoder.width)
    means[-len(pairs) :] = covariance[*pairs.T] * encoder.product_gains(products)
    return with_columns(state, scaled_columns(encoder), means)


def _admitted(screening: Screening, total: Total) -> Ints:
    """Return the pairs that join, as products × 2 positions among the factors."""
    first, second = np.triu_indices(len(screening.factors), 1)
    errors = _standard_errors(screening, total)[first, second]
    z_values = total.value[first, second] / errors
    z_values = z_values - _misfit(screening, z_values, errors)

    order = np.argsort(-np.abs(z_values), kind="stable")
    ranks = np.arange(1, len(order) + 1)
    p_values = 2 * ndtr(-np.abs(z_values[order]))
    passes = p_values < constants.FALSE_DISCOVERIES * ranks / len(order)
    count = min(ranks[passes].max(initial=0), constants.MAX_PRODUCTS)
    return np.column_stack([first, second])[order[:count]]


def _standard_errors(screening: Screening, total: Total) -> Floats:
    """Return factors × factors: the standard error of each sum, if no product matters.

    For normal factors, E(ζ_j²·ζ_j′²) is the product of their variances plus twice the square of
    their covariance (Isserlis, 1918). The square of one large term is added, which is about the
    product of the kurtoses, so that one case proves nothing.
    """
    variances = screening.covariance.diagonal()
    kurtoses = np.array([factor.kurtosis for factor in screening.factors])
    # `_misfit` removes the part that comes of the product's mean, which is the covariance.
    product_variances = np.outer(variances, variances) + screening.covariance**2
    sampling = screening.residual_squares * total.scale * product_variances
    errors: Floats = np.sqrt(sampling + np.outer(kurtoses, kurtoses) + total.variance)
    return errors


def _misfit(screening: Screening, z_values: Floats, errors: Floats) -> Floats:
    """Return the part of each pair's z-value that a wrong intercept or link explains.

    Neither changes any ranking. A wrong intercept shows in proportion to the pair's covariance, and
    a wrong link in proportion to the product of their effects (Tukey, 1949).
    """
    first, second = np.triu_indices(len(screening.factors), 1)
    effects = screening.score_covariances
    by_intercept = screening.covariance[first, second] / errors
    by_link = effects[first] * effects[second] / errors
    patterns = np.column_stack([by_intercept, by_link])
    held = z_values.clip(-constants.OUTLIER, constants.OUTLIER)
    misfit: Floats = patterns @ np.linalg.lstsq(patterns, held)[0]
    return misfit


def _strongest_factors(
    columns: ScaledColumns, weights: Floats, description: Description
) -> list[Factor]:
    """Return a factor for each variable, in the order of the variance that it adds to the scores.

    `weights` is columns × tasks. A category's levels are combined by the leading singular vector of
    their effects.
    """
    variables = columns.encoder.variables
    effects = weights * columns.deviations[:, None]
    strengths = np.bincount(variables, (effects**2).sum(axis=1))
    factors = []
    for variable in np.argsort(-strengths, kind="stable"):
        is_part = (variables == variable) & columns.with_role("linear", "level")
        if not is_part.any():
            continue
        task_weights = np.linalg.svd(effects[is_part], full_matrices=False).Vh[0]
        loadings = np.where(is_part, weights @ task_weights, 0)
        if factor := _factor(columns, loadings, description):
            factors.append(factor)
    return factors[: constants.MAX_FACTORS]


def _factor(columns: ScaledColumns, loadings: Floats, description: Description) -> Factor | None:
    """Return this combination of one variable's scaled columns, or None if it does not vary."""
    places = np.flatnonzero(loadings)
    if not places.size:
        return None
    parts = [columns.encoder.columns[place] for place in places]
    knots = np.unique([knot for part in parts for knot in part.knots])
    part_heights = [np.interp(knots, part.knots, part.heights) for part in parts]
    heights = (loadings * columns.scales)[places] @ part_heights
    span = np.ptp(heights)

    distribution = description.features[parts[0].variable]
    squares = np.interp(distribution.points, knots, heights / span) ** 2
    variance = distribution.shares @ squares
    if not variance > ROUNDING:
        return None
    name = parts[0].name.partition(" = ")[0]
    column = Column(
        name=name if len(parts) == 1 else f"effect of {name}",
        variable=parts[0].variable,
        role="curve",
        knots=tuple(knots),
        heights=tuple(heights / span),
        blank=0.0,
        spread=np.sqrt(variance),
    )
    kurtosis = distribution.shares @ squares**2 / variance**2
    return Factor(column, loadings / span / column.spread, kurtosis)
