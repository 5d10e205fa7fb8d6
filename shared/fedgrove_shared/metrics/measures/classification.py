"""A yes-or-no task. It counts the people without and with the outcome at each knot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.tally import Tally
from fedgrove_shared.metrics.accuracy import BRIER
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.metrics.calibration import OBSERVED_EXPECTED, OBSERVED_RISK, RISK_SLOPE
from fedgrove_shared.metrics.discrimination import AUC, roc_curve
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.measures.measure import (
    Measure,
    Plots,
    Predicted,
    Predicts,
    as_rows,
    at_knots,
    dense,
    joined,
)
from fedgrove_shared.metrics.samples import Correction, Points, Risks, Sample
from fedgrove_shared.metrics.utility import decision_curve, even_cuts
from fedgrove_shared.privacy.rowwise import row_dots, row_sums

MIN_RISK = 1e-15
USUAL_LOG_ODDS = (-12.0, 8.0)
CURVE_BANDS = 32
"""The ROC and decision curves have a point between each two of so many bands of risk."""


def log_odds(risks: Floats) -> Floats:
    scores: Floats = logit(risks.clip(MIN_RISK, 1 - MIN_RISK))
    return scores


def risk_corrections(rows: Predicted, bins: Bins) -> tuple[Tally, int]:
    """Return, for `joined`, each row's risk less that which its knots stand for.

    With few knots, the risks in a long tail are far from any knot's. This sum keeps their total.
    """
    knots, shares = bins.split(rows.scores)
    stood_for = row_dots(shares, bins.to_knots(expit(bins.scores))[knots])
    return dense(((expit(rows.scores) - stood_for) * rows.weights)[:, None])


@dataclass(frozen=True)
class YesOrNo(Measure):
    """Any question whose answer is known for everyone who is judged."""

    figures: ClassVar[tuple[Figure, ...]] = (AUC, OBSERVED_EXPECTED, RISK_SLOPE, BRIER)
    observed: ClassVar[Figure] = OBSERVED_RISK
    accuracy: ClassVar[Figure] = BRIER
    template: ClassVar[str] = "classification.html"
    what: ClassVar[str] = "people without and with each outcome in each band of risk"

    def is_yes(self, values: Floats) -> Flags:
        return values[:, 0] > 0

    def answers(self, values: Floats) -> Flags:
        is_yes = self.is_yes(values)
        return np.column_stack([~is_yes, is_yes])

    def scores(self, linear: Floats, nuisance: Floats) -> Floats:
        return linear[:, 0]

    def score_range(self, nuisance: Floats) -> tuple[float, float]:
        return USUAL_LOG_ODDS

    def size(self, bins: Bins) -> int:
        return 2 * bins.knots + 1

    def tally(self, rows: Predicted, bins: Bins) -> Tally:
        answers = self.is_yes(rows.values).astype(np.int64)[:, None]
        by_answer = at_knots(Tally(answers, np.ones(answers.shape)), 2, rows, bins)
        return joined(by_answer, risk_corrections(rows, bins))

    def from_rows(self, rows: Predicted) -> Risks:
        rows = rows.judged
        return Risks(
            design=rows.design,
            scores=rows.scores,
            outcomes=self.is_yes(rows.values).astype(float),
            sizes=np.ones(len(rows.scores)),
            strata=rows.folds,
        )

    def from_sums(self, sums: Floats, noise: float, bins: Bins, nuisance: Floats) -> Risks:
        design, (answers, places) = as_rows(sums[:-1].reshape(2, -1), noise, bins, np.eye(2))
        return Risks(
            design=design,
            scores=bins.scores[places],
            outcomes=answers.astype(float),
            sizes=np.ones(len(answers)),
            knots=bins.knots,
            correction=Correction(sums[-1], noise),
        )

    def plots(self, sample: Sample, groups: Sequence[Points]) -> Plots:
        risks = sample.yes_or_no
        if risks is None or len(cuts := even_cuts(risks, CURVE_BANDS)) < 2:
            return Plots()
        return Plots(roc=roc_curve(risks, cuts), decisions=decision_curve(risks, cuts))


@dataclass(frozen=True)
class Classification(YesOrNo):
    """Does a binary or ordinal outcome reach some level?

    It is the predictions that users receive which are judged, with an ordinal outcome's in order.
    """

    family: Predicts
    level: int
    """This is the task's `Task.level`."""

    def counts(self, classes: Floats) -> tuple[float, float]:
        return classes[self.level - 1].sum(), classes[self.level - 1, 1]

    def is_yes(self, values: Floats) -> Flags:
        return values[:, 0] >= self.level

    def scores(self, linear: Floats, nuisance: Floats) -> Floats:
        return log_odds(row_sums(self.family.predictions(linear, nuisance)[:, self.columns]))
