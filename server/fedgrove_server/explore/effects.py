"""Standardised effects, by the g-formula (Hernán and Robins, 2020, chapter 13).

Each person's mean mᵢ is predicted as if they had each level of the variable in turn, and averaged:
θ = Σ vᵢ·mᵢ ÷ Σ vᵢ, where vᵢ = wᵢ·sᵢ, and s is the exposure of a count and otherwise 1. A row moves
θ as one of those averaged, by sᵢ·(mᵢ − θ) ÷ Σ v, and again through the model's fit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_server.explore.grouping import Group, Grouping, groups_of
from fedgrove_server.explore.inference import Line, Wald, risk_interval
from fedgrove_server.explore.models import Predictor, Target
from fedgrove_server.explore.regression import Regression
from fedgrove_server.explore.support import Standing
from fedgrove_shared.arrays import Flags, Floats

UNPREDICTED = 0.01
"""The model may lack a prediction for this share of the people, who are then not averaged."""


class Functional(NamedTuple):
    """This is a figure, with each row's influence on it."""

    value: float
    influence: Floats

    def minus(self, other: "Functional") -> "Functional":
        return Functional(self.value - other.value, self.influence - other.influence)

    def log(self) -> "Functional":
        value = max(self.value, float(np.finfo(float).tiny))
        return Functional(float(np.log(value)), self.influence / value)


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
        for position, coefficient in fitted.coefficients.items()
        if len(coefficient.term) == 1 and name in coefficient.levels
    ]
    standing = standings[level - 1] if level else min(standings)
    return standing if standing.is_shown else Standing.SOUND


def _comparisons(fitted: Regression, arms: list[Arm]) -> Iterator[Line]:
    """Yield each level's mean, and then its difference from the first level's and their ratio."""
    model = fitted.model
    reference, *others = arms

    def wald(figure: Functional) -> Wald:
        variance = fitted.cohort.covariance(figure.influence[:, None]).item()
        return Wald(figure.value, float(np.sqrt(variance)))

    for arm in others if model.has_common_ratio else ():
        contrast = wald(arm.linear.minus(reference.linear))
        whole = Target(model.name, model.label)
        yield _line(whole, str(model.ratio), [arm, reference], contrast.ratios, contrast.p_value)

    for position, target in enumerate(model.targets):
        base = reference.means[position]
        for arm in arms:
            mean = arm.means[position]
            if model.quantity == "risk":
                interval = risk_interval(*wald(mean))
            else:
                interval = wald(mean.log()).ratios if model.ratio else wald(mean).interval
            yield _line(target, model.quantity, [arm], interval, None)
        for arm in others:
            pair = [arm, reference]
            gap = wald(arm.means[position].minus(base))
            yield _line(target, f"{model.quantity}_difference", pair, gap.interval, gap.p_value)
            if model.ratio:
                ratio = wald(arm.means[position].log().minus(base.log()))
                yield _line(target, f"{model.quantity}_ratio", pair, ratio.ratios, ratio.p_value)


def _line(
    target: Target, measure: str, arms: list[Arm], interval: Floats, p_value: float | None
) -> Line:
    standing = max(target.standing, *(arm.standing for arm in arms))
    figures = dict(zip(("value", "low", "high"), interval.tolist(), strict=True), p_value=p_value)
    # Where a prior holds the coefficient, only a difference is sure to be about right.
    rests_on_prior = standing == Standing.SEPARATED and not measure.endswith("_difference")
    is_shown = standing.is_shown and not rests_on_prior
    return {
        "task": target.name,
        "measure": measure,
        "level": arms[0].label,
        "reference": arms[1].label if len(arms) > 1 else None,
        **(figures if is_shown else dict.fromkeys(figures)),
        "note": "not estimable: almost no one informs it" if rests_on_prior else standing.note,
    }
