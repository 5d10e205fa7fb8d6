"""Standardised means with noise, by the difference estimator of survey sampling.

The synopsis's people imply each mean at any β. They know nothing of the sites, so in the last step
each site adds up how far its own predictions under each arm lie from those implied. It also adds up
its residuals, which correct the error that noise leaves in its intercept. A mean is then

    implied(β̂) + (measured − implied(β₀)) ÷ n + D·R ÷ V,

for the step's point β₀, the residuals R, their variances V, and the mean's slope D in the intercept
(Särndal, Swensson and Wretman, 1992, section 6.3). Its variance is that of β̂ by the delta method,
with that of the intercept and of the noise in each sum.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.analysis.arms import (
    arm_members,
    arm_statuses,
    group_members,
    group_titles,
    subgroups_of,
    target_count,
    under_each_arm,
)
from fedgrove_shared.analysis.people import NamedRows
from fedgrove_shared.analysis.results import Arms, GroupEffects
from fedgrove_shared.analysis.terms import FormulaModel
from fedgrove_shared.arrays import Floats, Ints, Shapes
from fedgrove_shared.methods.regression.coefficients import UNSURE_ERROR, Status
from fedgrove_shared.methods.regression.equations.glm import TINY, Observed, likeliest_shift
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.wald import Estimates
from fedgrove_shared.privacy.contribution import Outer, column_sums
from fedgrove_shared.privacy.rowwise import row_dots
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.stages.stage import Contributions

WEIGHT = 0.6
"""Each of the three sums has this weight, beside those of a regression's step."""
SITE_LEVELS = (-1.0, 0.0, 1.0)
"""A bound has room for the made-up people at sites whose levels differ by so many units."""
LEAST_BOUND = 1e-6
"""This is a share of the residuals' bound. In a linear model a difference may not vary at all."""


class Comparison(Schema):
    """This asks for each arm's predictions at a step's point, less those that are `implied`."""

    implied: Array
    """This is groups × arms × targets, for a size of 1. Later arms are less the first."""
    mean_bound: float
    difference_bound: float
    residual_bound: float

    def shapes(self, model: FormulaModel) -> Shapes:
        arms = len(model.analysis.arms)
        yield self.implied, (len(group_titles(model)), arms, target_count(model))

    def statistics(self) -> dict[str, Statistic]:
        groups, arms, targets = self.implied.shape
        first = "predictions under the first arm, by subgroup"
        later = "how much each other arm changes those predictions"
        residuals = "observed less predicted outcomes, with no weights"
        differences = (groups, arms - 1, targets)
        return {
            "means": Statistic(first, (groups, targets), self.mean_bound, WEIGHT),
            "differences": Statistic(later, differences, self.difference_bound, WEIGHT),
            "residuals": Statistic(residuals, (targets,), self.residual_bound, WEIGHT),
        }


def comparison_sums(
    model: FormulaModel,
    request: Comparison,
    rows: NamedRows,
    sample: Sample,
    linear: Floats,
    weights: Floats,
) -> Contributions:
    """Yield the sums, given rows × targets of the linear predictor and the columns' `weights`."""
    likelihood = model.equation.likelihood
    sizes = (model.equation.observed(sample).sizes * rows.weights)[:, None]
    members = group_members(model, rows.columns)
    means = [
        likelihood.mean(linear + row_dots(z - sample.values, weights[None])[:, None])
        for z in under_each_arm(model, rows.columns)
    ]
    predicted = _less_the_first(np.stack(means, axis=1))
    departures = (sizes * members)[:, :, None, None] * (predicted[:, None] - request.implied)
    yield "means", column_sums(rows.people, departures[:, :, 0])
    yield "differences", column_sums(rows.people, departures[:, :, 1:])
    yield "residuals", Outer(rows.people, sizes, sample.labels - likelihood.mean(linear))


class RealPeople(NamedTuple):
    """This is what is known of the people for whom the made-up ones stand."""

    people: float
    count_noise: float
    dispersion: float


class _Implied(NamedTuple):
    """Each array starts with groups × arms × targets, and is for a size of 1."""

    means: Floats
    slopes: Floats
    """This is J, with a last axis for the columns. The intercept keeps the mean outcome."""
    levels: Floats
    """This is D."""
    variances: Floats
    """This is each target's V, for one person."""


class Standardiser:
    """This holds the synopsis's people, who each stand for as many of the real ones."""

    def __init__(self, model: FormulaModel, rows: NamedRows, sample: Sample) -> None:
        self._model = model
        self._sample = sample
        self._sizes = model.equation.observed(sample).sizes
        self._members = group_members(model, rows.columns)
        self._by_arm = list(under_each_arm(model, rows.columns))
        self._arm_shares = self._members.T @ arm_members(model, rows.columns) / len(rows)
        weighted = self._members.T * self._sizes
        self._group_sizes = weighted.sum(axis=1).clip(self._sizes.mean()) / len(rows)
        self._shares = weighted / (self._group_sizes[:, None] * len(rows))

    def contrasts(self) -> Floats:
        """Return groups × arms × columns: the mean of z under each arm, less the first's."""
        return np.stack([self._shares @ (z - self._by_arm[0]) for z in self._by_arm], axis=1)

    def request(self, weights: Floats, unit: float, residual_bound: float) -> Comparison:
        """Return the request at these coefficients, with bounds that hold the made-up people."""
        implied = _less_the_first(self._implied(weights).means)
        intercepts = self._intercepts(weights)
        furthest = np.zeros(2)
        for level in SITE_LEVELS:
            predicted = _less_the_first(self._predictions(weights, intercepts + level * unit))
            squares = np.zeros((len(predicted), predicted.shape[1]))
            for members, expected in zip(self._members.T, implied, strict=True):
                squares += members[:, None] * ((predicted - expected) ** 2).sum(axis=2)
            lengths = self._sizes * np.sqrt([squares[:, 0], squares[:, 1:].sum(axis=1)])
            furthest = np.maximum(furthest, lengths.max(axis=1))

        # No prediction need be allowed further from its mean than an outcome is.
        subgroups = subgroups_of(self._model.analysis, self._model.whole_study)
        entries = (1 + len({subgroup.attribute for subgroup in subgroups})) * len(intercepts)
        widest = residual_bound * np.sqrt([entries, entries * (len(self._by_arm) - 1)])
        mean_bound, difference_bound = furthest.clip(LEAST_BOUND * residual_bound, widest)
        return Comparison(
            implied=implied,
            mean_bound=mean_bound,
            difference_bound=difference_bound,
            residual_bound=residual_bound * np.sqrt(len(intercepts)),
        )

    def effects(
        self, coefficients: Estimates, statuses: Ints, totals: Totals, real: RealPeople
    ) -> list[GroupEffects]:
        """Return the effects, given the coefficients of the columns z and their statuses."""
        origin, span = self._model.equation.task.line
        implied = self._implied(coefficients.values[0])
        of_arms = arm_statuses(self._model, statuses)
        is_faint = real.people * self._arm_shares < Z * real.count_noise
        judged = np.where(self._are_aliased(statuses), Status.COLLINEAR, of_arms)

        of_means = np.where(is_faint & (judged == Status.ESTIMATED), Status.UNSURE, judged)
        of_means = np.where(self._is_too_rough(coefficients), Status.TOO_NOISY, of_means)

        effects = []
        contrasts = self.contrasts()
        for group, title in enumerate(group_titles(self._model)):
            means = []
            for target in range(target_count(self._model)):
                estimates = self._means(group, target, implied, coefficients, totals, real)
                possible = self._unless_impossible(estimates, of_means[group])
                means.append(Arms(estimates.mapped(span * np.eye(len(of_arms)), origin), possible))
            linear = Arms(coefficients.mapped(span * contrasts[group]), judged[group])
            effects.append(GroupEffects(title, means, linear))
        return effects

    def _means(
        self,
        group: int,
        target: int,
        implied: _Implied,
        coefficients: Estimates,
        totals: Totals,
        real: RealPeople,
    ) -> Estimates:
        """Return one group's mean under each arm."""
        arms = len(self._by_arm)
        sums, variances = self._reconciled(target, implied, totals, real)
        measured = sums[group]
        noise = variances[group]
        # The sums are divided by the group's size, which is itself an estimate.
        members = real.people * self._members[:, group].mean() + 1
        noise += (measured * real.count_noise / members) ** 2
        # This takes the first arm's sum, and the others' differences from it, to each arm's mean.
        to_arms = np.eye(arms)
        to_arms[:, 0] = 1
        to_arms /= real.people * self._group_sizes[group]

        residuals = totals["residuals"]
        information = real.people * implied.variances[target] + TINY
        levels = implied.levels[group, :, target]
        level_variance = (real.dispersion + residuals.variance / information) / information
        values = implied.means[group, :, target] + to_arms @ measured
        values += levels * residuals.value[target] / information

        slopes = implied.slopes[group, :, target]
        covariance = slopes @ coefficients.covariance @ slopes.T
        covariance += level_variance * np.outer(levels, levels)
        return Estimates.of(values, covariance + to_arms * noise @ to_arms.T)

    def _reconciled(
        self, target: int, implied: _Implied, totals: Totals, real: RealPeople
    ) -> tuple[Floats, Floats]:
        """Return groups × arms of the sums and their variances, with parts that add up.

        Everyone's sum and each subgroup's have their own noise, of one variance σ². With the
        `_partitions` C, the nearest sums that agree are s − K·C·s for K = Cᵀ·(C·Cᵀ)⁻¹, and have the
        variances σ²·diag(I − K·C). A partition's true sums disagree a little too, by the error in
        each subgroup's size times the gap between its implied mean and everyone's.
        """
        first = totals["means"]
        later = totals["differences"]
        sums = np.column_stack([first.value[:, target], later.value[:, :, target]])
        noise = np.r_[first.variance, np.full(len(self._by_arm) - 1, later.variance)]
        partitions = self._partitions()
        gains = np.linalg.pinv(partitions)
        projection = np.eye(len(sums)) - gains @ partitions

        means = _less_the_first(implied.means)[:, :, target]
        disagreements = real.count_noise**2 * partitions**2 @ (means - means[0]) ** 2
        variances = np.outer(projection.diagonal(), noise) + gains**2 @ disagreements
        return projection @ sums, variances

    def _partitions(self) -> Floats:
        """Return variables × groups, with 1 for everyone and −1 for the variable's subgroups.

        A variable is left out if its blanks are analysed, since they are in none of its subgroups.
        """
        subgroups = subgroups_of(self._model.analysis, self._model.whole_study)
        rows = np.array(
            [
                [1.0, *(-1.0 if one.attribute == attribute else 0.0 for one in subgroups)]
                for attribute in dict.fromkeys(one.attribute for one in subgroups)
            ]
        ).reshape(-1, 1 + len(subgroups))
        partitions: Floats = rows[~(self._members @ rows.T).any(axis=0)]
        return partitions

    def _is_too_rough(self, coefficients: Estimates) -> bool:
        """Say whether a typical linear predictor is so unsure that the delta method fails.

        Under the logit link, a risk is then far from linear in the coefficients.
        """
        spread = np.cov(self._sample.values.T, ddof=0)
        variance = np.vdot(coefficients.covariance, spread)
        return self._model.equation.can_separate and bool(variance > UNSURE_ERROR**2)

    def _are_aliased(self, statuses: Ints) -> Floats:
        """Return groups × arms: whether the contrast rests on a column that has no estimate."""
        lost = np.abs(self.contrasts()[:, :, statuses == Status.COLLINEAR])
        return np.asarray((lost > LEAST_BOUND).any(axis=2))

    def _unless_impossible(self, means: Estimates, statuses: Ints) -> Ints:
        """Mark a risk that the noise has carried out of its range, or nearly so."""
        likelihood = self._model.equation.likelihood
        errors = np.sqrt(means.covariance.diagonal())
        ends = means.values + np.array([-errors, errors])
        return np.where((likelihood.feasible(ends) != ends).any(axis=0), Status.TOO_NOISY, statuses)

    def _intercepts(self, weights: Floats) -> Floats:
        """Return each target's, at which the made-up people have their own mean outcome."""
        likelihood = self._model.equation.likelihood
        scores = self._sample.values @ weights
        intercepts = []
        for labels in self._sample.labels.T[: target_count(self._model)]:
            # One more person, who is average but for a yes or no, keeps the link finite.
            mean = (self._sizes @ labels + 1 / 2) / (self._sizes.sum() + 1)
            if not self._model.equation.can_separate:
                mean = np.average(labels, weights=self._sizes)
            start = float(likelihood.link(np.asarray(mean)))
            everyone = Observed(np.full(len(labels), mean), self._sizes)
            intercepts.append(start + likeliest_shift(likelihood, start + scores, everyone))
        return np.array(intercepts)

    def _predictions(self, weights: Floats, intercepts: Floats) -> Floats:
        """Return rows × arms × targets."""
        scores = np.column_stack([z @ weights for z in self._by_arm])
        return self._model.equation.likelihood.mean(scores[:, :, None] + intercepts)

    def _implied(self, weights: Floats) -> _Implied:
        likelihood = self._model.equation.likelihood
        intercepts = self._intercepts(weights)
        as_they_are = likelihood.mean((self._sample.values @ weights)[:, None] + intercepts)
        own_variances = self._sizes[:, None] * likelihood.variance(as_they_are)
        centres = own_variances.T @ self._sample.values
        centres /= own_variances.sum(axis=0)[:, None] + TINY

        predictions = self._predictions(weights, intercepts)
        variances = likelihood.variance(predictions)
        levels = np.tensordot(self._shares, variances, axes=1)
        slopes = [
            np.einsum("gi,it,ic->gtc", self._shares, variances[:, arm], z, optimize=True)
            for arm, z in enumerate(self._by_arm)
        ]
        return _Implied(
            means=np.tensordot(self._shares, predictions, axes=1),
            slopes=np.stack(slopes, axis=1) - levels[..., None] * centres,
            levels=levels,
            variances=own_variances.mean(axis=0),
        )


def _less_the_first(by_arm: Floats) -> Floats:
    """Return … × arms × targets, with the first arm's taken from each later one's."""
    first = by_arm[..., :1, :]
    return np.concatenate([first, by_arm[..., 1:, :] - first], axis=-2)
