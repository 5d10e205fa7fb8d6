"""The coordinator's side of the regressions."""

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.quadrature import intercept_for
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression import exact_model
from fedgrove_shared.methods.regression.coefficients import UNSURE_ERROR, Regression, Status
from fedgrove_shared.methods.regression.design import design_of, indicator_shares
from fedgrove_shared.methods.regression.equations import equations_of, serving
from fedgrove_shared.methods.regression.noisy import rounds
from fedgrove_shared.methods.regression.settings import CommonSettings, CoxSettings, Settings
from fedgrove_shared.methods.regression.solution import RegressionProblem, RegressionSolution
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.method import Allowance, Fit
from fedgrove_shared.study.definition import Study

HEADINGS = {
    "tasks with separation": (Status.SEPARATED,),
    "tasks with terms that cannot be told apart": (Status.ENTANGLED, Status.COLLINEAR),
    "tasks with terms that the noise leaves unsure": (Status.UNSURE,),
}
EXACT_TIES = {"tied times": "the exact partial likelihood, since many events are tied"}
RARE = 0.1
"""A commoner level that is unsure is so for want of budget or of contrast, and not of people."""
NOT_CONVERGED = (
    "The regression did not converge, so the run gives no model. That happens when a few records "
    "have extreme values, or the features predict the outcome almost perfectly. For a new run, "
    "narrow the ranges, leave out any feature that is recorded after the outcome, or set a ridge."
)


def fit(
    federation: Federation, description: Description, settings: CommonSettings, allowance: Allowance
) -> Fit:
    study = federation.plan.study
    encoder, references = design_of(study, description, settings.reference)
    if not encoder.columns:
        raise UserError(f"No variable of {study.name} varies among enough records to learn from.")
    problem = RegressionProblem(
        equations=equations_of(study),
        description=description,
        encoder=encoder,
        site_intercepts=settings.site_intercepts if isinstance(settings, Settings) else True,
        ridge=_ridge(study, description, encoder, settings),
        always_efron=isinstance(settings, CoxSettings) and settings.ties == "efron",
    )
    if federation.plan.epsilon:
        solution = rounds.solve(federation, problem, allowance)
    else:
        solution = exact_model.solve(federation, problem)
    if not solution.converged:
        raise UserError(NOT_CONVERGED)

    served = serving(problem.equations)
    model = Regression(
        encoder=encoder,
        offsets=-solution.score_means[served],
        weights=solution.weights[served].T,
        site_intercepts=problem.site_intercepts,
        references=references,
        equations=tuple(solution.fitted),
        last_step=solution.last_step,
        mixing=solution.mixing,
        unsure_columns=_unsure_columns(problem, solution),
        exact_ties=solution.exact_ties,
    )
    task_means = description.moments(study).means
    score_moments = np.empty((3, len(study.tasks)))
    for equation, deviation in zip(problem.equations, solution.score_deviations, strict=True):
        score_moments[:, equation.tasks] = equation.score_moments(task_means, deviation)
    means, deviations, slopes = score_moments
    return Fit(
        model,
        converged=True,
        intercept=intercept_for(study.likelihood, task_means, slopes * deviations) - slopes * means,
        slope=slopes,
        spread=slopes * deviations,
        progress=tuple(solution.decrements),
        progress_name="Newton decrement",
        chosen=_troubled_tasks(problem, solution) | (EXACT_TIES if solution.exact_ties else {}),
        slope_prior_scale=max(equation.slope_prior_scale for equation in problem.equations),
    )


def _ridge(
    study: Study, description: Description, encoder: Encoder, settings: CommonSettings
) -> Floats:
    """Return each column's penalty. It is standardised by the true counts, not the coarsened."""
    if not settings.ridge:
        return np.zeros(encoder.width)
    true_design = design_of(study, description.exact or description, settings.reference)
    by_name = {column.name: column.spread for column in true_design.encoder.columns}
    deviations = np.array([by_name.get(column.name, column.spread) for column in encoder.columns])
    penalties: Floats = settings.ridge * deviations**2
    return penalties


def _unsure_columns(problem: RegressionProblem, solution: RegressionSolution) -> tuple[int, ...]:
    """Return the indicators of rare levels whose effect on some outcome is little known.

    An ordinal outcome's effect is known if that on any one of its levels is.
    """
    units = problem.description.moments(problem.equations[0].study).units
    unsure_by_family: dict[str, Flags] = {}
    for equation, fitted in zip(problem.equations, solution.fitted, strict=True):
        unsure = fitted.errors[1:] > UNSURE_ERROR * units[equation.tasks[0]]
        unsure |= np.isin(fitted.statuses[1:], [Status.TOO_FEW, Status.SEPARATED])
        unsure_by_family[equation.score_family] = unsure & unsure_by_family.get(
            equation.score_family, True
        )
    is_indicator = [column.role != "linear" for column in problem.encoder.columns]
    is_rare = is_indicator & (indicator_shares(problem.encoder) < RARE)
    return tuple(np.flatnonzero(is_rare & np.any([*unsure_by_family.values()], axis=0)).tolist())


def _troubled_tasks(
    problem: RegressionProblem, solution: RegressionSolution
) -> dict[str, int | float | str]:
    """Return the names of the equations that come under each of `HEADINGS`."""
    troubled: dict[str, int | float | str] = {}
    for heading, statuses in HEADINGS.items():
        names = [
            equation.name
            for equation, fitted in zip(problem.equations, solution.fitted, strict=True)
            if np.isin(fitted.statuses, statuses).any()
        ]
        if names:
            troubled[heading] = ", ".join(names)
    return troubled
