"""The rounds of a regression with noise: the moments, and then as many steps as are left."""

import numpy as np

from fedgrove_shared.methods.regression.coefficients import Status
from fedgrove_shared.methods.regression.design import spreads_of
from fedgrove_shared.methods.regression.estimator import Estimator
from fedgrove_shared.methods.regression.messages import Step
from fedgrove_shared.methods.regression.pooling import level_mixing
from fedgrove_shared.methods.regression.solution import Problem, Solution
from fedgrove_shared.methods.regression.whitening import moments_request, space_of
from fedgrove_shared.privacy.mechanism import shares_of
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Federation, Request, Totals

ROUND_WEIGHTS = {3: (0.16, 0.14, 0.7), 4: (0.14, 0.08, 0.3, 0.48)}
"""By the number of rounds that are left. The first two only find where to measure."""
GRADIENT_PART = 0.5
"""Of the budget that the fit is handed: about what the gradients behind the estimates get."""
AMPLE = 70
"""People for each unit of noise in the curvature. With fewer, it gets more of the budget."""
MIN_FILL = 1e-3
"""Of its range. A number that spreads less, and has no estimate, may be constant. It gets no
weight, since a new patient could lie millions of its deviations away."""


def solve(federation: Federation, problem: Problem) -> Solution:
    plan, equations = federation.plan, len(problem.equations)
    rounds = ROUND_WEIGHTS[int(np.clip(problem.allowance.rounds, 3, 4))]
    first, *parts = problem.allowance.parts(rounds)
    share = GRADIENT_PART * federation.remaining / equations
    unit_noise = plan.mechanism.variance(Statistic("", (), 1), share)

    moments, people = (
        moments_request(problem, len(plan.sites)),
        max(problem.description.labelled, 1),
    )
    totals, noise = _ask(federation, moments, first)
    space = space_of(moments, totals, people, len(plan.sites), noise.get("site mean", 0))
    estimators = [
        Estimator(problem, place, space, unit_noise, moments, totals) for place in range(equations)
    ]
    scarcity = float(np.clip(space.length**2 * unit_noise**0.5 * AMPLE / people, 1, 3))
    decrements = []
    for number, part in enumerate(parts):
        step = Step(
            moments=moments,
            basis=space.basis,
            length=space.length,
            points=tuple(own.point() for own in estimators),
            scarcity=scarcity,
            number=number,
            last=number == len(parts) - 1,
        )
        totals, noise = _ask(federation, step, part)
        decrements.append(max(own.read(step, totals, noise) for own in estimators))
    fitted, alone, reliabilities = zip(*(own.result() for own in estimators), strict=True)
    mixing = level_mixing(problem.equations, np.array(reliabilities))
    pooled = mixing @ np.array(alone)
    constant = np.all([own.statuses == Status.TOO_NOISY for own in fitted], axis=0)
    constant &= spreads_of(problem.encoder) < MIN_FILL
    return Solution(
        fitted=[own.without(constant) for own in fitted],
        weights=(pooled @ space.basis.T * ~constant)[:, 1:],
        means=np.zeros(equations),
        spreads=np.array([own.spread(at) for own, at in zip(estimators, pooled, strict=True)]),
        converged=all(own.settled for own in estimators),
        decrements=decrements,
        step=step,
        mixing=mixing,
    )


def _ask(federation: Federation, request: Request, part: float) -> tuple[Totals, dict[str, float]]:
    """With the variance of the noise in every total, since some stay at the sites."""
    statistics, mechanism = request.statistics(federation.plan), federation.plan.mechanism
    shares = shares_of(statistics, part * federation.remaining)
    noise = {name: mechanism.variance(statistics[name], share) for name, share in shares.items()}
    return federation.ask(request, part), noise
