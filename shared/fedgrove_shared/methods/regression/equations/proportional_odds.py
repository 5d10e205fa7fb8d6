"""McCullagh's (1980) proportional odds: at site s, P(Y ≥ k) = expit(αₛ + γₖ + xᵀβ), with γ₁ = 0.

Write Fₖ for that chance, with F₀ = 1 and F_K = 0 for K levels. A row's score for its linear
predictor is then

    r = Σₖ ωₖ·([Y ≥ k] − Fₖ),    ωₖ = Fₖ₋₁ − Fₖ₊₁,

which lies between −1 and 1, and has the variance v = Σₖ ωₖ·Fₖ·(1 − Fₖ). With noise each threshold k
is a cell, as a stretch of time is in Cox's model, and has its own terms of those two sums.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation import weighted
from fedgrove_shared.estimation.likelihoods import BERNOULLI
from fedgrove_shared.features.description import Description
from fedgrove_shared.methods.regression.equations.glm import (
    TINY,
    CellTerms,
    Equation,
    NullModel,
    Observed,
    Profile,
    likeliest_shift,
)
from fedgrove_shared.methods.regression.equations.time_grid import CellTotals, TimeGrid
from fedgrove_shared.privacy.rowwise import row_sums
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.stages.site_data import Sample

KNOTS = 3
"""Each threshold's rows are taken about their own centre, so that an error in that threshold does
not move β. The centres lie on a broken line with so many knots."""


@dataclass(frozen=True)
class ProportionalOdds(Equation):
    """Its tasks are the chances of reaching each level, and its further terms are γ₂, γ₃, …"""

    likelihood = BERNOULLI
    ratio_name = "odds_ratio"
    has_bounded_residuals = True

    def levels(self, rows: Sample) -> Ints:
        """Return each row's level, counted from 0."""
        return np.asarray((rows.labels[:, list(self.tasks)] == 1).sum(axis=1))

    # With exact sums

    @property
    def further_terms(self) -> int:
        return len(self.tasks) - 1

    def null_coefficients(self, task_means: Floats, columns: int) -> Floats:
        first, *later = logit(task_means[list(self.tasks)])
        return np.concatenate([[first], np.zeros(columns), np.array(later) - first])

    def is_possible(self, coefficients: Floats) -> bool:
        return bool((np.diff(self.thresholds(coefficients)) < 0).all())

    def thresholds(self, coefficients: Floats) -> Floats:
        return np.insert(coefficients[len(coefficients) - self.further_terms :], 0, 0)

    def profile(
        self,
        rows: Sample,
        x: Floats,
        coefficients: Floats,
        *,
        site_intercept: bool,
        exact_ties: bool,
    ) -> Profile:
        """Return the profile. Its information is the Schur complement of the site's intercept."""
        cuts = len(self.tasks)
        levels = self.levels(rows)
        known = self.observed(rows).sizes
        is_all_at_one_end = not levels.any() or (levels[known > 0] == cuts).all()
        if not known.any() or (site_intercept and is_all_at_one_end):
            return Profile.empty(np.zeros((len(x), len(coefficients))))
        columns = x.shape[1]
        thresholds = self.thresholds(coefficients)
        linear = x @ coefficients[:columns]
        shift = _site_shift(linear, thresholds, levels, known) if site_intercept else 0

        # The model's own parameters are an intercept for each threshold, and then β.
        to_model = np.zeros((cuts + columns - 1, len(coefficients)))
        to_model[:cuts, 0] = 1
        to_model[1:cuts, columns:] = np.eye(cuts - 1)
        to_model[cuts:, 1:columns] = np.eye(columns - 1)
        parameters = to_model @ coefficients + shift * to_model[:, 0]
        model = weighted.ProportionalOdds(x[:, 1:], levels, known, cuts)
        log_likelihood, _, information = model.expand(parameters)

        of_intercept = to_model[:, 0] @ information @ to_model
        centre = of_intercept / (of_intercept[0] + TINY) * site_intercept
        to_model[:, 1:] -= np.outer(to_model[:, 0], centre[1:])
        return Profile(
            log_likelihood=float(log_likelihood),
            gradients=known[:, None] * model.scores(parameters) @ to_model,
            information=to_model.T @ information @ to_model,
            centred=x - np.r_[0, centre[1:columns]],
            variances=known * _variances(expit(linear[:, None] + shift + thresholds)).sum(axis=1),
            shift=shift,
            centre=centre,
        )

    # With noise

    def baseline(self, description: Description, totals: Totals) -> NullModel:
        """Return that of the most even threshold, with a size that gives it the whole of v."""
        moments = description.moments(self.study)
        chances = np.sort(moments.means[list(self.tasks)])[::-1]
        variances = _variances(chances[None])[0]
        middle = chances[np.abs(chances - 1 / 2).argmin()]
        odds = chances / (1 - chances)
        grid = TimeGrid(edges=np.arange(len(chances) + 1.0))
        timeline = CellTotals(grid, odds, odds, variances / variances.sum())
        size = variances.sum() / (middle * (1 - middle))
        knots = min(len(chances), KNOTS)
        return NullModel(moments.known[self.tasks[0]], middle, size, timeline, knots)

    def cell_terms(self, rows: Sample, grid: TimeGrid, linear: Floats, limits: Floats) -> CellTerms:
        known = self.observed(rows).sizes
        reached = np.nan_to_num(rows.labels[:, list(self.tasks)])
        chances = expit(linear)
        variances = _variances(chances)
        residuals = _threshold_weights(chances) * (reached - chances)
        weights = known * rows.weights * np.minimum(limits / (row_sums(variances) + TINY), 1)
        return CellTerms(weights[:, None] * residuals, weights[:, None] * variances)

    # For the made-up people of `noisy.surrogate`

    def over_time(
        self, timeline: CellTotals, level: float, scores: Floats, shares: Floats
    ) -> tuple[Floats, Floats]:
        """Return the thresholds at which the people have the timeline's odds of each level."""
        levels = np.log(timeline.hazards_seen)
        for cell, chance in enumerate(expit(levels)):
            everyone = Observed(np.full(len(scores), chance), shares)
            levels[cell] += likeliest_shift(BERNOULLI, levels[cell] + scores, everyone)
        return levels, shares * _variances(expit(scores[:, None] + levels)).T


def _threshold_weights(chances: Floats) -> Floats:
    """Return rows × thresholds of ω, given those of F. None is negative, whatever F is."""
    ends = np.ones((len(chances), 1))
    padded = np.hstack([ends, chances, 0 * ends])
    weights: Floats = (padded[:, :-2] - padded[:, 2:]).clip(0)
    return weights


def _variances(chances: Floats) -> Floats:
    variances: Floats = _threshold_weights(chances) * chances * (1 - chances)
    return variances


def _site_shift(linear: Floats, thresholds: Floats, levels: Ints, known: Floats) -> float:
    """Return the site's intercept.

    Up to a factor that does not involve it, a row's likelihood is Fₖ·(1 − Fₖ₊₁). That is the
    likelihood of two yes-or-no labels: the row reached its own level, and not the next.
    """
    padded = np.r_[0, thresholds, 0]
    both = np.r_[linear + padded[levels], linear + padded[levels + 1]]
    labels = np.repeat([1.0, 0.0], len(linear))
    sizes = np.r_[known * (levels > 0), known * (levels < len(thresholds))]
    return likeliest_shift(BERNOULLI, both, Observed(labels, sizes))
