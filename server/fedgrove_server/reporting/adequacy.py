"""Whether a study is large enough, and roughly what noise will cost it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_server.reporting.participants import Count
from fedgrove_shared.metrics import sample_size
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.measures.survival import Survival
from fedgrove_shared.privacy.accountant import mu_of
from fedgrove_shared.privacy.mechanism import GaussianMechanism
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.cells import Cell, shown, withheld
from fedgrove_shared.study.definition import Study

EPSILONS = (1.0, 2.0, 4.0, 8.0)
FITTING_SHARE = 0.7
"""About this share of a training run's budget goes to gradients."""


class Adequacy(NamedTuple):
    name: str
    title: str
    known: float
    events: float | None
    needed: int
    widening: dict[float, float]
    """This is a coefficient's standard error at each ε, over what it would be with exact sums."""


class Size(NamedTuple):
    """A row of the table of sample sizes."""

    title: str
    known: Cell
    events: Cell | None
    needed: Cell
    enough: bool


def size_of(title: str, known: Count, events: Count | None, needed: int) -> Size:
    """The need follows from the share with an event, so it is withheld with a small count."""
    rest = events and Count.of(known.unrounded - events.unrounded, events.noise)
    clear = all(count.is_clear for count in (events, rest) if count)
    about = int(float(f"{needed:.2g}"))
    need = shown(f"{about:,}", about) if clear else withheld("cannot tell")
    return Size(
        title, known.cell(), events and events.cell(), need, clear and known.unrounded >= needed
    )


def parameters_of(study: Study) -> int:
    """One for each number, and for each level but a variable's first."""
    return sum(len(getattr(feature, "levels", (0, 1))) - 1 for feature in study.features.values())


def people_needed(study: Study, measure: Measure, known: float, events: float | None) -> int:
    if events is None:
        return sample_size.for_number(parameters_of(study))
    timed = isinstance(measure, Survival)
    return sample_size.for_risk(parameters_of(study), _risk(known, events), timed=timed)


def adequacy(sizes: Sequence[tuple[float, float | None]], plan: Plan) -> list[Adequacy]:
    """Judge each of `Study.measures`, from its people with the outcome known, and any events.

    A person's whitened gradient has a length of about √(parameters × tasks) at most. The noise for
    that bound adds to the sampling variance of each entry, which is people × p(1 − p).
    """
    study = plan.study
    adequacies = []
    parameters = parameters_of(plan.study)
    gradient = Statistic("", (), ((parameters + 1) * len(study.tasks)) ** 0.5)
    parties = plan.mechanism.sites, plan.mechanism.colluders
    noises = {
        epsilon: GaussianMechanism(*parties, mu_of(epsilon)).variance(gradient, FITTING_SHARE)
        for epsilon in sorted({*EPSILONS, study.privacy.epsilon})
    }
    for measure, (known, events) in zip(study.measures, sizes, strict=True):
        needed = people_needed(study, measure, known, events)
        risk = _risk(known, events)
        sampling = max(known, 2) * risk * (1 - risk)
        widening = {epsilon: (1 + noise / sampling) ** 0.5 for epsilon, noise in noises.items()}
        adequacies.append(Adequacy(measure.name, measure.title, known, events, needed, widening))
    return adequacies


def _risk(known: float, events: float | None) -> float:
    people = max(known, 2)
    return 0.5 if events is None else float(np.clip(events, 1, people - 1)) / people
