"""The counts for a flow diagram. They ride in a round that is asked anyway."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.privacy.contribution import Cells
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.stages.site_data import Screened, SiteData
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.study.definition import Study


@dataclass(frozen=True)
class FlowCounts:
    """A histogram to which each person adds 1 in one cell, whether or not they have a row."""

    with_rows: Cells
    without_rows: Ints
    """The people in each cell who are known only as a count, of whom there may be millions."""

    def exact(self) -> Floats:
        return self.with_rows.exact() + self.without_rows

    def on_grid(self, bound: float, step: float) -> Ints:
        steps_per_person = int(min(bound, 1) / step)
        return self.with_rows.on_grid(bound, step) + self.without_rows * steps_per_person


def flow_statistics(study: Study) -> dict[str, Statistic]:
    if not (rules := len(study.cohort_rules)):
        return {}
    what = "people whom each rule of the cohort leaves out, and those who are left"
    return {"flow": Statistic(what, (1 + rules,), 1, 1, among=None)}


def flow_counts(data: SiteData) -> Contributions:
    if data.study.cohort_rules:
        yield "flow", count_flow(data.study, data.screened)


def count_flow(study: Study, screened: Screened) -> FlowCounts:
    """Count those who are left in cell 0, and those whom rule k leaves out in cell k.

    A person with several rows is left out by the rule that takes the last of them.
    """
    size = 1 + len(study.cohort_rules)
    rule_reached = np.where(screened.exclusions == 0, size, screened.exclusions)
    furthest = np.zeros(screened.people.max(initial=-1) + 1, np.int64)
    np.maximum.at(furthest, screened.people, rule_reached)
    cells = np.where(furthest == size, 0, furthest)
    with_rows = Cells(np.arange(len(cells)), cells[:, None], np.ones((1, 1)), size)
    without_rows = np.zeros(size, np.int64)
    without_rows[1 : 1 + len(screened.outside)] = screened.outside
    return FlowCounts(with_rows, without_rows)


def flow_of(totals: Totals) -> tuple[float, ...]:
    """Those who are left, and then those whose first failed rule is each of the study's."""
    return tuple(totals["flow"].value.clip(0).tolist()) if "flow" in totals else ()


def left_out_by_rule(study: Study, flow: Sequence[float]) -> list[tuple[str, float]]:
    """Pair each count of a flow, after its first, with the rule that left those people out.

    A flow that 0.2.0 stored has no counts for OMOP's entry rules, which come first.
    """
    counts = flow[1:]
    uncounted = len(study.cohort_rules) - len(counts)
    return list(zip(study.cohort_rules[uncounted:], counts, strict=True))
