"""The coordinator's side of `logistic`, `linear` and `cox`."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.likelihoods import BERNOULLI
from fedgrove_shared.estimation.quadrature import NODE_WEIGHTS, NODES, intercept_for
from fedgrove_shared.features.description import Description
from fedgrove_shared.methods.regression import exact, noisy
from fedgrove_shared.methods.regression.coefficients import Regression, Status
from fedgrove_shared.methods.regression.design import design_of
from fedgrove_shared.methods.regression.equations import equations_of, serving
from fedgrove_shared.methods.regression.settings import CoxSettings, Settings
from fedgrove_shared.methods.regression.solution import Problem
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.method import Allowance, Fit

ENTRY_SLOPE_DOUBT = 0.2
"""A `Fit.slope_doubt`. Under delayed entry the tasks are Cox's own model, so little is in doubt."""
HEADINGS = {
    "tasks with separation": (Status.SEPARATED, Status.NEARLY_SEPARATED),
    "tasks with terms that the budget cannot estimate": (Status.TOO_NOISY,),
}


def fit(
    federation: Federation, description: Description, settings: CoxSettings, allowance: Allowance
) -> Fit:
    study, equations = federation.plan.study, equations_of(federation.plan.study)
    encoder, references = design_of(study, description, settings.reference)
    if not encoder.columns:
        raise UserError(f"No variable of {study.name} varies among enough records to learn from.")
    own = settings.site_intercepts if isinstance(settings, Settings) else True
    ridge = np.zeros(1 + encoder.width)
    if settings.ridge:  # on columns standardised by the true counts, and not the coarsened ones
        standard = design_of(study, description.exact or description, settings.reference).encoder
        true_spreads = {column.name: column.spread for column in standard.columns}
        spreads = np.array(
            [true_spreads.get(column.name, column.spread) for column in encoder.columns]
        )
        ridge[1:] = settings.ridge * spreads**2
    moments = description.moments(study)
    solve = noisy.solve if federation.plan.epsilon else exact.solve
    solution = solve(
        federation, Problem(equations, description, moments, encoder, own, ridge, allowance)
    )

    served = serving(equations)
    means, spreads, slopes = np.zeros(len(served)), solution.spreads[served], np.ones(len(served))
    # Under delayed entry a task's linear predictor is the log hazard, so its slope is 1.
    closed = (equation for equation in equations if equation.is_cox and not equation.has_entry)
    for tasks in (equation.tasks for equation in closed):
        hazards = moments.means[tasks]
        means[tasks], spreads[tasks], slopes[tasks] = _among_survivors(hazards, spreads[tasks[0]])
    intercepts = intercept_for(study.likelihood, moments.means, slopes * spreads)
    model = Regression(
        encoder=encoder,
        offsets=-solution.means[served],
        weights=solution.weights[served].T,
        site_intercepts=own,
        references=references,
        equations=tuple(solution.fitted),
        step=solution.step,
        mixing=solution.mixing,
    )
    named = list(zip((one.name for one in equations), solution.fitted, strict=True))
    chosen = {
        heading: ", ".join(name for name, one in named if np.isin(one.statuses, kinds).any())
        for heading, kinds in HEADINGS.items()
    }
    return Fit(
        model,
        solution.converged,
        intercept=intercepts - slopes * means,
        slope=slopes,
        spread=slopes * spreads,
        progress=tuple(solution.decrements),
        progress_name="Newton decrement",
        chosen={heading: names for heading, names in chosen.items() if names},
        slope_doubt=ENTRY_SLOPE_DOUBT if all(equation.has_entry for equation in equations) else 1,
    )


def _among_survivors(hazards: Floats, spread: float) -> Floats:
    """For each interval: the mean and spread of a normal score among those who enter it, and the
    slope of the log-odds of its hazard on the log of the rate."""
    scores, shares, found = NODES * spread, NODE_WEIGHTS, []
    for hazard in hazards[:, None]:
        shares = shares / shares.sum()
        mean, slope = shares @ scores, -np.log1p(-hazard[0]) / hazard[0]
        deviation = np.sqrt(shares @ (scores - mean) ** 2)
        level = intercept_for(BERNOULLI, hazard, np.array([slope * deviation]))
        shares = shares * BERNOULLI.mean(-level - slope * (scores - mean))
        found.append((mean, deviation, slope))
    return np.array(found).T
