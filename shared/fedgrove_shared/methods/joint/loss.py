"""The AUC loss, in one form for every kind of task.

A task has the mean label μ, and its likelihood has the variance function V and the dispersion φ.
With π = (1 − V′(μ)) ÷ 2, a label y counts partly as a case and partly as a control:

    c₊ = V(μ) + (1 − π)(y − μ),    c₋ = V(μ) − π(y − μ).

| Label       | π | c₊            | c₋            | What the loss is                            |
| ----------- | - | ------------- | ------------- | ------------------------------------------- |
| A yes or no | μ | (1 − μ)·y     | μ·(1 − y)     | The AUC loss. y may be a share of cases.    |
| A rate      | 0 | y             | μ             | The AUC loss of events against exposure     |
| A number    | ½ | 1 + (y − μ)/2 | 1 − (y − μ)/2 | The squared error, (y − μ − η + e)² ÷ (2φ)  |

A score s stands for η = u·s on the scale of the link, where u is the task's unit. With the
shortfalls of `estimation.auc_loss`, and (z)₊ = max(z, 0), the loss of one label is

    ℓ = [c₊·(margin + α + a − η)₊² + c₋·(margin + α + η − b)₊²] ÷ (4φ).

The hinge is not in the published loss. Without it, the few people with both a rare outcome and a
rare feature swing the weights from round to round. A number, which lies in 0 to 1, never meets it.

The coordinator keeps a, b and α at their saddle. If the task's people have the mean score e, and
its cases lie δ above its controls, then a = e + (1 − π)δ, b = e − πδ and α = −δ. The margin sets
only the scale of the scores. It is 2(1 − π(1 − π)δ) + δ, which makes the expected Hessian of m·ℓ
in the weights i·G, if the classes have one covariance. G is the covariance of the columns, m is the
label's size, and i = m·V(μ)·u² ÷ φ is one person's information.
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
    """This is the mean of m over the people who have a label."""
    units: Array
    """This is u."""
    residual_scales: Array
    """This is u ÷ φ. It brings m·(y − μ) to a variance of about i."""
    score_gains: Array
    """This is γ from `clipping`. It multiplies η, a, b and α, but leaves margin + α as it is."""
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

    def at_saddle(self, mean_scores: Floats, covariances: Floats) -> Self:
        """Return the loss with e and δ set for the current scores.

        `covariances` holds the covariance of each task's scores with its residuals at zero, over
        i. Since cov(η, y) = V(μ)·δ, δ is u² times that.
        """
        gaps = np.clip(self.units**2 * covariances, 0, constants.MAX_GAP)
        return self.model_copy(update={"centres": self.units * mean_scores, "gaps": gaps})

    def shapes(self, sizes: Dimensions) -> Shapes:
        for name in type(self).model_fields:
            yield getattr(self, name), (sizes.tasks,)

    @property
    def information(self) -> Floats:
        """Return i, which is p(1 − p) for a yes or no with the prevalence p."""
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
    """Return (z)₊, so that a row which is already beyond the margin is not pulled back."""
    return shortfall.clip(0)
