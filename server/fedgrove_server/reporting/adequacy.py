"""Whether a study is large enough."""

from typing import NamedTuple

import numpy as np

from fedgrove_server.reporting.participants import Count
from fedgrove_shared.metrics import sample_size
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.measures.survival import Survival
from fedgrove_shared.reporting.cells import Cell, shown, withheld
from fedgrove_shared.study.definition import Study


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


def _risk(known: float, events: float | None) -> float:
    people = max(known, 2)
    return 0.5 if events is None else float(np.clip(events, 1, people - 1)) / people
