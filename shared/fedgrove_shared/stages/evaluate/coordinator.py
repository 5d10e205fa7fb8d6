"""The evaluation round, as the coordinator asks and reads it."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.quadrature import intercept_for
from fedgrove_shared.features.description import Description
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.outcomes.measures.measure import MAX_KNOTS, Headlines, Performance
from fedgrove_shared.outcomes.measures.precision import informative
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import BudgetSpentError, Federation
from fedgrove_shared.stages.calibrate.messages import nuisance_of
from fedgrove_shared.stages.evaluate.messages import Evaluate, Yardstick
from fedgrove_shared.stages.evaluate.performance import by_site, performances
from fedgrove_shared.stages.method import Fit

NOISES_FOR_A_KNOT = 8
"""A typical task's smaller class gets a knot for each so many standard deviations of the noise."""
KNOTS_FOR_PARTS = 6
"""With noise that allows fewer, figures for subgroups and environments would be mostly noise."""


class Evaluation(NamedTuple):
    tasks: tuple[Performance, ...]
    """In the order of `Study.measures`."""
    withheld: bool = False
    """A site was lost in this round, and no budget was left to ask it again."""
    sites: tuple[tuple[Performance, ...], ...] = ()
    """With `by_site`: the same for each of `Plan.sites`."""

    @property
    def headlines(self) -> Headlines:
        return {name: own for task in self.tasks for name, own in task.headlines().items()}

    @property
    def mean_auc(self) -> float | None:
        """Over the yes-or-no tasks whose AUC is not mostly noise."""
        found = (informative("auc", own.get("auc")) for own in self.headlines.values())
        values = [auc.value for auc in found if auc]
        return sum(values) / len(values) if values else None


def run(
    federation: Federation, description: Description, fit: Fit, calibration: Calibration
) -> Evaluation:
    plan = federation.plan
    moments = description.moments(plan.study)
    study, shifts = plan.study, calibration.environment_shifts
    between = (shifts**2).sum(axis=0) / max(len(shifts), 1)
    spread = np.sqrt((fit.spread * calibration.line[:, 1]) ** 2 + between + 1e-6 * moments.units**2)
    middle = intercept_for(study.likelihood, moments.means, spread)
    counts = Statistic("", (), len(study.measures) ** 0.5)
    noise = plan.mechanism.variance(counts, federation.remaining) ** 0.5
    events = np.median(np.min(description.classes, axis=1)) * fit.held_out_share
    nuisance, sites = nuisance_of(study, description, calibration), len(plan.sites)
    yardstick = yardstick_for(middle, spread, nuisance, events, noise, sites * study.report.by_site)
    request = Evaluate(
        parameters=fit.parameters.pack(), calibration=calibration, yardstick=yardstick
    )
    try:
        totals = federation.ask(request, 1)
    except BudgetSpentError:
        no_one = Total(np.zeros(request.statistics(plan)["bands"].shape), 1, 1)
        return Evaluation(performances({"bands": no_one}, yardstick, study), withheld=True)
    tasks = performances(totals, yardstick, study, slopes=True, hides_small_counts=not plan.epsilon)
    each = by_site(totals, yardstick, study, hides_small_counts=not plan.epsilon)
    return Evaluation(tasks, sites=each)


def yardstick_for(
    middle: Floats,
    spread: Floats,
    nuisance: dict[str, Floats],
    events: float,
    noise: float,
    sites: int,
) -> Yardstick:
    """As fine as noise of this standard deviation allows. `sites` is 0 unless each is measured."""

    def knots_for(people: float) -> int:
        return (
            int(np.clip(people / (NOISES_FOR_A_KNOT * noise), 3, MAX_KNOTS)) if noise else MAX_KNOTS
        )

    knots = knots_for(events)
    in_parts = knots >= KNOTS_FOR_PARTS
    return Yardstick(
        middle=middle,
        spread=spread,
        nuisance=nuisance,
        knots=knots if not noise or not in_parts else max(knots * 2 // 3, 4),
        in_parts=in_parts,
        site_knots=knots_for(events / sites / 2) if sites else None,
    )
