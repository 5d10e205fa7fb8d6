"""What noise will cost a protocol, found by rehearsing it on people drawn from its synopsis."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.limits import MAX_EPSILON
from fedgrove_shared.methods.regression.coefficients import WITHOUT_FIGURES
from fedgrove_shared.privacy.accountant import epsilon_of, mu_of
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.study.definition import Privacy, Study
from fedgrove_shared.synopsis.stored import Synopsis
from fedgrove_shared.workflows.analyse import ANALYSED, Analyse
from fedgrove_simulation.made_up import made_up_sites
from fedgrove_simulation.simulate import assembled
from fedgrove_simulation.sites import simulated_plan

REHEARSALS = 3
MOST_PEOPLE = 100_000
"""A larger study is rehearsed on so many people, whom the noise can only cost more."""
TOO_WIDE = 2.0
"""An interval that is so many times as wide is as if three quarters of the people were lost."""


def widenings(plan: Plan, synopsis: Synopsis) -> dict[str, float]:
    """Return how many times as wide the noise makes each analysis's median interval.

    That is against the same run with the most ε, and so next to no noise. It is infinite for an
    analysis that usually has no result.
    """
    planned = plan.study
    bands = {name: one for name, one in planned.population.items() if synopsis.has(one.column)}
    parts = {"analysis": planned.analysis, "report": planned.report, "population": bands}
    study = synopsis.study.model_copy(update=parts)
    people = min(max(round(synopsis.people), 1), MOST_PEOPLE)
    study, sites = made_up_sites(synopsis, study, people, seed=0)

    least = _errors(study, Privacy(epsilon=MAX_EPSILON), sites, synopsis, seed=0)
    rehearsals = [
        _errors(study, planned.privacy, sites, synopsis, seed) for seed in range(REHEARSALS)
    ]
    factors = {}
    for name, at_best in least.items():
        # A term that no ε could give a figure is not the noise's doing.
        possible = np.isfinite(at_best)
        ratios = [
            np.broadcast_to(errors[name], at_best.shape)[possible] / at_best[possible]
            for errors in (rehearsals if possible.any() else ())
        ]
        factors[name] = float(np.median(ratios)) if ratios else math.inf
    return factors


def widening_lines(by_analysis: Mapping[str, float]) -> Iterator[str]:
    yield "Rehearsed on the synopsis, the noise makes each analysis's intervals:"
    for name, factor in by_analysis.items():
        cost = f"about {factor:.1f} times as wide" if math.isfinite(factor) else "impossible"
        yield f"  {name}: {cost}"


def shortfalls(plan: Plan, by_analysis: Mapping[str, float]) -> Iterator[str]:
    """Yield a warning for each analysis that the plan's ε would serve badly."""
    assert plan.epsilon
    for name, factor in by_analysis.items():
        problem = f"ε = {plan.epsilon:g} is too little for {name}"
        if math.isinf(factor):
            yield f"{problem}, which would probably have no result."
        elif factor > TOO_WIDE:
            # The noise's part of the variance falls at least as fast as 1 ÷ μ².
            mu = mu_of(plan.epsilon) * math.sqrt((factor**2 - 1) / (TOO_WIDE**2 - 1))
            enough = min(math.ceil(10 * epsilon_of(mu)) / 10, MAX_EPSILON)
            yield (
                f"{problem}, whose intervals would be about {factor:.1f} times as wide. To bring "
                f"that under {TOO_WIDE:g}, set epsilon = {enough:g} under [privacy], or run fewer "
                "analyses or terms."
            )


def _errors(
    study: Study, privacy: Privacy, sites: Mapping[str, Rows], synopsis: Synopsis, seed: int
) -> dict[str, Floats]:
    """Return the standard errors of each analysis's terms. One with no figure has infinity."""
    plan = simulated_plan(study.model_copy(update={"privacy": privacy}), sites, seed, "analyse")
    plan = plan.model_copy(update={"synopsis": synopsis.digest()})
    with (
        tempfile.TemporaryDirectory() as scratch,
        assembled(plan, sites, Path(scratch), seed, _no_delivery) as (federation, _),
    ):
        results = federation.conduct(Analyse(plan, synopsis))[ANALYSED].results
    errors = {}
    for analysis, fit, _ in results:
        errors[analysis.name] = np.array([np.inf])
        if fit:
            deviations = np.sqrt(fit.parameters.mapped(fit.scale.matrix).covariance.diagonal())
            errors[analysis.name] = np.where(
                np.isin(fit.statuses, WITHOUT_FIGURES), np.inf, deviations
            )
    return errors


def _no_delivery(*delivery: object) -> None:
    """A protocol delivers no model."""
