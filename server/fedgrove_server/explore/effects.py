"""Standardised effects, by the g-formula (Hernán and Robins, 2020, chapter 13).

Each person's mean mᵢ is predicted as if they had each level of the variable in turn, and averaged:
θ = Σ vᵢ·mᵢ ÷ Σ vᵢ, where vᵢ = wᵢ·sᵢ, and s is the exposure of a count and otherwise 1. A row moves
θ as one of those averaged, by sᵢ·(mᵢ − θ) ÷ Σ v, and again through the model's fit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_server.explore.comparisons import ByArm, comparison_lines
from fedgrove_server.explore.grouping import Group, Grouping, groups_of
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.models import Predictor, Target
from fedgrove_server.explore.regression import Regression
from fedgrove_server.explore.support import Standing
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.metrics.wald import Estimates

UNPREDICTED = 0.01
"""The model may lack a prediction for this share of the people, who are then not averaged."""


class Functional(NamedTuple):
    """This is a figure, with each row's influence on it."""

    value: float
    influence: Floats


class Arm(NamedTuple):
    """This is a group of people, as if they all had one level."""

    label: str
    means: list[Functional]
    """There is one for each of the model's targets."""
    linear: Functional
    """This is the mean of x·β."""
    standing: Standing


def effect_lines(fitted: Regression, effect: Grouping, by: Grouping | None = None) -> list[Line]:
    """Return the rows of `effects.csv`: for everyone, and then for each subgroup."""
    model = fitted.model
    x = fitted.basis.scaled(fitted.design.matrix(fitted.cohort.columns))
    predictor = model.predictor(x, fitted.fit, fitted.fitter)
    groups = groups_of(None, fitted.cohort, model.scope)
    groups += by.groups(fitted.cohort, model.scope) if by else ()
    lines: list[Line] = []
    for group in groups:
        arms = [
            _arm(fitted, predictor, effect, level, group) for level in range(len(effect.labels))
        ]
        heading: Line = {
            "analysis": fitted.design.formula.text,
            "effect": effect.name,
            "subgroup": group.title,
        }
        lines += [heading | line for line in _comparisons(fitted, arms)]
    return lines


def _arm(
    fitted: Regression, predictor: Predictor, effect: Grouping, level: int, group: Group
) -> Arm:
    cohort = fitted.cohort
    model = fitted.model
    columns = {name: values[group.rows] for name, values in cohort.columns.items()}
    columns[effect.column] = np.full(group.rows.sum(), float(level))
    standing = max(
        group.standing,
        model.scope.level_standing([(effect.column, level)]),
        model.scope.standing(cohort, group.rows & (cohort.columns[effect.column] == level)),
        _term_standing(fitted, effect.column, level),
    )
    x = fitted.design.matrix(columns)
    rows = group.rows.copy()
    rows[group.rows] = can_predict = fitted.basis.can_predict(x)
    if cohort.weights[rows].sum() <= (1 - UNPREDICTED) * cohort.weights[group.rows].sum():
        nothing = Functional(1, np.zeros(len(rows)))
        standing = max(standing, Standing.INESTIMABLE)
        return Arm(effect.labels[level], [nothing] * len(model.targets), nothing, standing)

    scaled = fitted.basis.scaled(x[can_predict])
    sizes = model.sizes[rows] / (cohort.weights[rows] @ model.sizes[rows])
    shares = cohort.weights[rows] * sizes
    means, through_fit = predictor(scaled, shares)
    slopes = slice(-scaled.shape[1], None)
    linear = scaled @ fitted.fit.parameters[slopes]
    linear_through_fit = fitted.fit.influence[:, slopes] @ (shares @ scaled)
    return Arm(
        label=effect.labels[level],
        means=[
            _average(values, shares, sizes, rows, influence)
            for values, influence in zip(means.T, through_fit.T, strict=True)
        ],
        linear=_average(linear, shares, sizes, rows, linear_through_fit),
        standing=standing,
    )


def _average(
    values: Floats, shares: Floats, sizes: Floats, rows: Flags, through_fit: Floats
) -> Functional:
    mean = float(shares @ values)
    influence = through_fit.copy()
    influence[rows] += sizes * (values - mean)
    return Functional(mean, influence)


def _term_standing(fitted: Regression, name: str, level: int) -> Standing:
    """Return the standing of the level's own main effect, if that is in doubt but is shown.

    The reference has no coefficient, so it is in doubt if all the other levels are.
    """
    standings = [
        fitted.standings[position]
        for position, coefficient in fitted.fitted_terms.coefficients.items()
        if len(coefficient.term) == 1 and name in coefficient.levels
    ]
    standing = standings[level - 1] if level else min(standings)
    return standing if standing.is_shown else Standing.SOUND


def _comparisons(fitted: Regression, arms: list[Arm]) -> Iterator[Line]:
    model = fitted.model

    def by_arm(target: Target, figures: list[Functional]) -> ByArm:
        values = np.array([figure.value for figure in figures])
        influence = np.column_stack([figure.influence for figure in figures])
        standings = [max(target.standing, arm.standing) for arm in arms]
        estimates = Estimates.of(values, fitted.cohort.covariance(influence))
        return ByArm(target.name, estimates, standings)

    linear = by_arm(Target(model.name, model.label), [arm.linear for arm in arms])
    means = [
        by_arm(target, [arm.means[position] for arm in arms])
        for position, target in enumerate(model.targets)
    ]
    return comparison_lines(type(model), [arm.label for arm in arms], linear, means)
