"""A `describe` run, as the coordinator asks and reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import Federation, Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.describe.flow import flow_of
from fedgrove_shared.stages.method import Allowance
from fedgrove_shared.stages.synopsis.messages import (
    MeasureProducts,
    Survey,
    numbers_among,
)
from fedgrove_shared.stages.synopsis.sizes import sizes_in
from fedgrove_shared.stages.tabulate.coordinator import Sizes, counted_table, request_for
from fedgrove_shared.study.size import fewest_for_exact_sums
from fedgrove_shared.synopsis.cohort import ENVIRONMENT, SITE
from fedgrove_shared.synopsis.design import Design, design_of
from fedgrove_shared.synopsis.grids import cell_count, survey_points
from fedgrove_shared.synopsis.margins import Counts, Margin, count_everyone, first_margin, refined
from fedgrove_shared.synopsis.products import Axis
from fedgrove_shared.synopsis.release import BlockTotals, Release
from fedgrove_shared.synopsis.stored import ReleasedSum, Synopsis
from fedgrove_shared.synopsis.table import OTHER_SITES, Table1
from fedgrove_shared.synopsis.tabulation import table_one
from fedgrove_shared.synopsis.variables import Variable, variables_of

SURVEY_PART = 0.12
"""The first round has this part of the budget."""
FEWEST_POINTS = 16
MOST_POINTS = 64
POINTS_IN_ALL = 640
"""A number has as many points as leave `CLEAR` times the noise at each, within these limits."""


@dataclass(frozen=True)
class Described:
    """This is what the two rounds released. The fit waits until the sites have been let go."""

    plan: Plan
    absent: tuple[str, ...]
    surveyed: Totals
    is_survey_current: bool
    """The first round had the same sites as the second."""
    design: Design | None
    request: MeasureProducts
    measured: Totals

    @property
    def flow(self) -> tuple[float, ...]:
        return flow_of(self.surveyed)

    @cached_property
    def synopsis(self) -> Synopsis | None:
        """With exact sums there is none for so few people that it could give their records away."""
        if self.design is None:
            return None
        plan = self.plan
        sums = {name: self.surveyed.get(name) for name in ("values", "whole", "settings")}
        names = self.request.model_copy(update={"counted": None}).statistics(plan)
        sums |= {name: self.measured[name] for name in names}
        environments = [*plan.environments]
        site_environments = [plan.block_of(site, "environment") for site in plan.sites]
        if environments and len(environments) in site_environments:
            environments.append(OTHER_SITES)
        return Synopsis(
            study=plan.study,
            epsilon=plan.epsilon,
            sites=plan.sites,
            dropped=self.absent,
            environments=tuple(environments),
            site_environments=tuple(site_environments) if environments else (),
            axes=self.request.axes,
            blocks=self.request.blocks,
            sums={
                name: ReleasedSum(value=total.value, variance=total.variance)
                for name, total in sums.items()
                if total
            },
            populations=tuple(self._release(self.design).populations()),
        )

    @cached_property
    def table_and_sizes(self) -> tuple[Table1, Sizes]:
        if counted := self.request.counted:
            people, _ = count_everyone(_survey_counts(self.plan, self.surveyed))
            return counted_table(self.measured, counted, self.plan, round(people), self.absent)
        assert self.synopsis  # only exact sums can leave none
        return table_one(self.synopsis), sizes_in(self.synopsis)

    def _release(self, design: Design) -> Release:
        """After a site is dropped, the first round's counts serve only as first margins."""
        margins = list(design.margins)
        surveyed = _survey_counts(self.plan, self.surveyed)
        setting = _setting(self.plan, self.surveyed, self.absent)
        histograms = list(surveyed)
        if not self.is_survey_current:
            histograms = [replace(counts, variance=np.inf) for counts in surveyed]
            setting = setting and (setting[0], replace(setting[1], variance=np.inf))
        finer: list[Counts] = []
        if numbers := numbers_among([margin.variable for margin in margins]):
            variables = [margins[place].variable for place in numbers]
            grids = [margins[place].points for place in numbers]
            finer = _split(self.measured["numbers"], variables, grids)
            for place, counts in zip(numbers, finer, strict=True):
                histograms[place] = counts
                if self.is_survey_current:
                    margins[place] = refined(
                        margins[place], [surveyed[place], counts], len(margins)
                    )
        totals = self.measured
        blocks = [
            BlockTotals(
                totals[f"pairs {n}"], totals.get(f"triples {n}"), totals.get(f"settings {n}")
            )
            for n in range(len(design.blocks))
        ]
        current = [*surveyed, *finer] if self.is_survey_current else finer
        everyone = count_everyone(current) if current else None
        return Release(replace(design, margins=margins), histograms, blocks, setting, everyone)


def run(federation: Federation, part: float = 1) -> Described:
    """Ask the two rounds, on this part of the budget."""
    plan = federation.plan
    survey_part, products_part = Allowance(part, 2).parts((SURVEY_PART, 1 - SURVEY_PART))
    surveyed = federation.ask(Survey(), survey_part)
    first_absent = federation.absent
    design = _design(plan, surveyed, part)
    axes = zip(design.margins, design.scores, strict=True) if design else ()
    request = MeasureProducts(
        axes=tuple(Axis(points=tuple(one.points), scores=scores.table) for one, scores in axes),
        blocks=tuple(design.blocks) if design else (),
        counted=None if plan.epsilon else request_for(surveyed.get("located"), plan),
    )
    measured = federation.ask(request, products_part)
    absent = federation.absent
    return Described(plan, absent, surveyed, absent == first_absent, design, request, measured)


def _design(plan: Plan, surveyed: Totals, part: float) -> Design | None:
    study = plan.study
    variables = variables_of(study)
    histograms = _survey_counts(plan, surveyed)
    people, people_variance = count_everyone(histograms)
    if not plan.epsilon and round(people) < fewest_for_exact_sums(study):
        return None
    numbers = numbers_among(variables)
    visible = people / max(CLEAR * histograms[0].variance ** 0.5, 1)
    size = max(min(visible, MOST_POINTS, POINTS_IN_ALL / max(len(numbers), 1)), FEWEST_POINTS)
    whole = {
        place: _is_whole(histograms[place], people, signs, surveyed["whole"].variance)
        for place, signs in zip(numbers, surveyed["whole"].value if numbers else (), strict=True)
    }
    margins = [
        first_margin(
            variable,
            counts,
            people,
            people_variance,
            whole=whole.get(place, True),
            size=round(size),
            comparisons=len(variables),
        )
        for place, (variable, counts) in enumerate(zip(variables, histograms, strict=True))
    ]
    setting = _setting(plan, surveyed, ())
    settings = int(np.count_nonzero(setting[0].people)) if setting else 0
    noise = plan.mechanism.variance(Statistic("", (), 1), part) ** 0.5
    return design_of(study, margins, settings, noise)


def _is_whole(counts: Counts, people: float, signs: float, variance: float) -> bool:
    """Say whether it is clear that a number is mostly whole, and not clear that it is ever not."""
    zeros = counts.cells[:-1].reshape(-1, len(counts.points))[:, counts.points == 0].sum()
    others = people - counts.cells[-1] - zeros
    margin = CLEAR * np.sqrt(variance + 2 * counts.variance) + 0.5
    return bool(signs > max(margin, others - margin))


def _survey_counts(plan: Plan, surveyed: Totals) -> list[Counts]:
    variables = variables_of(plan.study)
    return _split(surveyed["values"], variables, [survey_points(one) for one in variables])


def _split(total: Total, variables: Sequence[Variable], grids: Sequence[Floats]) -> list[Counts]:
    ends = np.cumsum([cell_count(*pair) for pair in zip(variables, grids, strict=True)])
    parts = zip(grids, np.split(total.value, ends[:-1]), strict=True)
    return [Counts(points, cells, total.variance) for points, cells in parts]


def _setting(plan: Plan, surveyed: Totals, absent: tuple[str, ...]) -> tuple[Margin, Counts] | None:
    """Return the people at each site, or else in each environment, if the study shows either."""
    if (total := surveyed.get("settings")) is None:
        return None
    by_site = plan.study.report.by_site
    name = SITE if by_site else ENVIRONMENT
    positions = np.arange(float(len(total.value)))
    counts = Counts(positions, np.r_[total.value[:, 0], 0], total.variance)
    scope = "site" if by_site else "environment"
    present = [plan.block_of(site, scope) for site in plan.members(absent)]  # type: ignore[arg-type]
    people = counts.cells.clip(total.variance**0.5 / 2) * np.isin(range(len(counts.cells)), present)
    variable = Variable(name, name, "setting", (0, positions[-1]))
    return Margin(variable, positions, people, whole=True, hidden_blanks=(0, 0)), counts
