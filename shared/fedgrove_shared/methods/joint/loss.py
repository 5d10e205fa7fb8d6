"""The AUC loss, in one form for every kind of task. The package's docstring lists the symbols.

**The published loss** is that of `estimation.auc_loss`, for a yes or no. At its saddle it pulls
each case to a margin above the controls' mean score, and each control as far below the cases'.

**Other labels** are this package's extension. A task has the mean label μ, the variance function V
and the dispersion φ, which is taken about μ and not about a fit. A label y counts partly as a case
and partly as a control:

    c₊ = V(μ) + (1 − π)(y − μ),    c₋ = V(μ) − π(y − μ),    π = (1 − V′(μ)) ÷ 2.

For any π, c₊ − c₋ = y − μ, so the gradient at scores of 0 is the likelihood's. And both have the
mean V(μ), so the expected curvature there is the likelihood's too. This π makes their average
V(μ) + ½V′(μ)(y − μ), which for a yes or no gives the published weights.

| The label y                      | π | c₊              | c₋              | The loss           |
| -------------------------------- | - | --------------- | --------------- | ------------------ |
| A yes or no, or a share of cases | μ | (1 − μ)·y       | μ·(1 − y)       | Ranks cases first  |
| Events over their exposure       | 0 | y               | μ               | Ranks events first |
| A number, rescaled to lie in 0–1 | ½ | 1 + (y − μ) ÷ 2 | 1 − (y − μ) ÷ 2 | Is squared error   |

**The loss.** A score s stands for η = u·s on the scale of the link. Let η have the mean e, let the
cases' mean lie δ above the controls', and write z = η − e. With (·)₊ for the positive part,

    ℓ = [c₊·(A + γ((1 − π)δ − z))₊² + c₋·(A + γ(πδ + z))₊²] ÷ (4γφ),    A = 2 − 2π(1 − π)δ.

γ makes up for `clipping`, and is 1 with exact sums. In the terms of `estimation.auc_loss`,
a = γ(e + (1 − π)δ), b = γ(e − πδ), α = b − a, and A is the published margin plus α. So A is the
margin as measured from a row's own class. a, b and α are only roughly at their saddle: it is the
saddle of the loss without the hinge, and δ is an estimate (`Loss.near_saddle`).

The hinge (·)₊ is not in the published loss. Without it, the few people with both a rare outcome and
a rare feature swing the weights from round to round.

**The choice of A** sets the scale of the scores. Without the hinge, and with γ = 1, it gives

    r = −m·∂ℓ ÷ ∂s = (m·u ÷ φ)·[y − μ − V·z + ½V′·((y − μ)(V′·δ − z) + V·δ)].

For a number V′ = 0, so r is the residual of (y − μ − z)² ÷ (2φ). For a yes or no whose classes have
one covariance, the term in V′ is uncorrelated with x if δ is the true gap. The expected gradient is
then a constant less i·G·W, where i = E(m)·V·u² ÷ φ is one person's information. So i·G serves as
the Hessian. It is the total derivative, with δ following W, and not the Hessian at a fixed δ. For a
rate, or with the hinge, it is an approximation.
"""

from typing import Self

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.estimation.auc_loss import Auxiliaries, shortfalls
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.features.description import TaskMoments
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.study.dimensions import Dimensions


class Loss(Schema):
    """These are the loss's public values. Each array has a value for each task."""

    means: Array
    """This is μ."""
    variance_function: Array
    """This is V(μ)."""
    case_shares: Array
    """This is π."""
    sizes: Array
    """This is E(m), the mean of m over the people who have a label."""
    units: Array
    """This is u."""
    residual_scales: Array
    """This is u ÷ φ. It brings m·(y − μ) to a variance of about i."""
    score_gains: Array
    """This is γ."""
    centres: Array
    """This is e."""
    gaps: Array
    """This is δ."""

    @classmethod
    def at_zero(cls, likelihood: Likelihood, moments: TaskMoments) -> Self:
        """Return the loss at scores of 0.

        u is the likelihood's unit, or less if i would then pass ¼, its value at even odds. So no
        task can take much more of the budget than another.
        """
        variance_function = likelihood.variance(moments.means)
        information_in_link = moments.sizes * variance_function / moments.dispersion
        units = np.minimum(moments.units, 1 / (2 * np.sqrt(information_in_link)))
        return cls(
            means=moments.means,
            variance_function=variance_function,
            case_shares=(1 - likelihood.variance_slope(moments.means)) / 2,
            sizes=moments.sizes,
            units=units,
            residual_scales=units / moments.dispersion,
            score_gains=np.ones_like(units),
            centres=np.zeros_like(units),
            gaps=np.zeros_like(units),
        )

    def near_saddle(self, mean_scores: Floats, covariances: Floats) -> Self:
        """Return the loss with e and δ set for the current scores.

        `covariances` estimates the covariance of each task's scores with its residuals at zero,
        over i. Since cov(η, y) = V(μ)·δ, δ is u² times that. A δ below 0 would say that the scores
        rank backwards, and is taken for an error in the estimate. `MAX_GAP` keeps A at 1 or more.
        """
        gaps = np.clip(self.units**2 * covariances, 0, constants.MAX_GAP)
        return self.model_copy(update={"centres": self.units * mean_scores, "gaps": gaps})

    def shapes(self, sizes: Dimensions) -> Shapes:
        for name in type(self).model_fields:
            yield getattr(self, name), (sizes.tasks,)

    @property
    def information(self) -> Floats:
        """Return i, which is μ(1 − μ) for a yes or no."""
        information: Floats = (
            self.sizes * self.variance_function * self.units * self.residual_scales
        )
        return information

    @property
    def class_balance(self) -> Floats:
        """Return π(1 − π)."""
        balance: Floats = self.case_shares * (1 - self.case_shares)
        return balance

    def residuals(self, scores: Floats, labels: Floats) -> Floats:
        """Return −∂ℓ ÷ ∂s, as rows × tasks. It is 0 where a label is not known."""
        errors = labels - self.means
        cases = self.variance_function + (1 - self.case_shares) * errors
        controls = self.variance_function - self.case_shares * errors

        mean_of_controls = self.centres - self.case_shares * self.gaps
        class_means = np.array([mean_of_controls, mean_of_controls + self.gaps])
        saddle = Auxiliaries.at_saddle(self.score_gains * class_means)
        margin = 2 * (1 - self.class_balance * self.gaps) - saddle.alpha
        as_case, as_control = shortfalls(self.score_gains * self.units * scores, saddle, margin)
        residuals = (cases * hinge(as_case) - controls * hinge(as_control)) / 2
        return np.where(np.isnan(labels), 0, self.residual_scales * residuals)

    def errors(self, labels: Floats, fitted: Floats) -> Floats:
        """Return (y − `fitted`)·u ÷ φ, as rows × tasks. It is 0 where a label is not known."""
        errors: Floats = np.nan_to_num(labels - fitted) * self.residual_scales
        return errors


def hinge(shortfall: Floats) -> Floats:
    """Return the positive part, so that a row beyond the margin is not pulled back."""
    return shortfall.clip(0)
