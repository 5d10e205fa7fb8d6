"""From a fit with exact sums to the model that sites receive, with no trace of a few people."""

from functools import partial

import numpy as np

from fedgrove_shared.dialogue import conducted
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.methods.regression.coefficients import Fitted, Status
from fedgrove_shared.methods.regression.exact import ExactFit, fit_exactly
from fedgrove_shared.methods.regression.expansion import Summary
from fedgrove_shared.methods.regression.solution import RegressionProblem, RegressionSolution
from fedgrove_shared.protocol.messages import Federation


def solve(federation: Federation, problem: RegressionProblem) -> RegressionSolution:
    """Run one fit by itself."""
    solution = conducted(fit_exactly(problem), partial(federation.ask, part=0))
    fitted = [_without_small_levels(fit, problem.encoder) for fit in solution.fits]
    summary = Summary(*np.array([fit.summary for fit in solution.fits]).T)
    means = summary.scores / summary.rows.clip(1)
    variances = summary.squared_scores / summary.rows.clip(1) - means**2
    return RegressionSolution(
        fitted=fitted,
        weights=np.array([each.estimates[1:] for each in fitted]),
        score_means=means,
        score_deviations=np.sqrt(variances.clip(0)),
        converged=solution.converged,
        decrements=solution.decrements,
        exact_ties=solution.exact_ties,
    )


def _as_stored(fit: ExactFit) -> Fitted:
    fitted = Fitted.of(
        estimates=fit.estimates,
        covariance=fit.covariance,
        statuses=fit.statuses,
        # No score needs the intercept's row, which would give away the number of records.
        response=np.vstack([np.zeros(len(fit.response)), fit.response[1:]]),
        dispersion=fit.dispersion,
    )
    least = np.sqrt(fit.least_covariance.diagonal().clip(0))
    return fitted.model_copy(update={"errors": np.maximum(fitted.errors, least)})


def _without_small_levels(fit: ExactFit, encoder: Encoder) -> Fitted:
    """Return the fit with no trace of each indicator that has too few people on one side.

    Those people were fitted with their own term, so the other coefficients are unchanged. In the
    model that is left, everyone is on the indicator's larger side.
    """
    is_indicator = np.array([column.role != "linear" for column in encoder.columns])
    few_inside = is_indicator & (fit.members < MIN_COUNT)
    few_outside = is_indicator & (fit.summary.people - fit.members < MIN_COUNT) & ~few_inside
    lows = np.array([min(column.heights) for column in encoder.columns])
    larger_side = np.select([few_inside, few_outside], [lows, lows + 1])
    fitted = _as_stored(fit).without(few_inside | few_outside, Status.TOO_FEW, larger_side)
    if not few_outside.any():
        return fitted
    # The intercept is that of people at the reference levels, who are now the few.
    return fitted.model_copy(update={"statuses": np.r_[Status.TOO_FEW, fitted.statuses[1:]]})
