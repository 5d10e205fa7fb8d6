"""The requests of a protocol. Each round holds every analysis's part of it.

A sum's name starts with its analysis's position, so the parts never meet.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from pydantic import Field

from fedgrove_shared.analysis import site_effects
from fedgrove_shared.analysis.census import census_statistics, overlap_statistic
from fedgrove_shared.analysis.exact_effects import Conclusion, effect_statistics
from fedgrove_shared.analysis.imputation import IMPUTATIONS
from fedgrove_shared.analysis.life_tables import life_table_statistics
from fedgrove_shared.analysis.noisy_effects import Comparison
from fedgrove_shared.analysis.terms import FormulaModel, Terms
from fedgrove_shared.arrays import Shapes
from fedgrove_shared.methods.regression.expansion import Expand
from fedgrove_shared.methods.regression.messages import Step, Survey
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.describe.flow import flow_statistics
from fedgrove_shared.stages.tabulate.messages import Tabulate, locating_statistics
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

HEADCOUNT_WEIGHT = 0.5
RECOUNT_WEIGHT = 0.1
"""These are beside the weights of a regression's survey, and of its last step."""

T = TypeVar("T")


def prefix_of(part: int | str) -> str:
    """Return the start of the names of an analysis's sums, or of an imputation's within those."""
    return f"{part}/"


def part_of(named: Mapping[str, T], part: int | str) -> dict[str, T]:
    """Return the entries of one part, without its prefix."""
    prefix = prefix_of(part)
    return {
        name.removeprefix(prefix): one for name, one in named.items() if name.startswith(prefix)
    }


def model_at(study: Study, position: int, terms: Terms) -> FormulaModel:
    if position < 0:
        raise IndexError("there is no such analysis")
    return FormulaModel(study.protocol[position], study, terms)


def _titled(study: Study, position: int, parts: Mapping[str, Statistic]) -> dict[str, Statistic]:
    name = study.analysis[position].name
    return {
        prefix_of(position) + key: replace(statistic, what=f"{statistic.what}, for {name}")
        for key, statistic in parts.items()
    }


def _require_columns(model: FormulaModel, request: Expand | Survey) -> None:
    if request.encoder.width != model.width:
        raise ValueError("the columns are not those of the formula")
    if request.site_intercepts != model.analysis.declared.site_intercepts:
        raise ValueError("the intercepts are not those of the analysis")


class CountAnalyses(Request):
    kind = "analysis-census"
    purpose = "Count the people in each analysis, and in each level or band of its variables."

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        study = plan.study
        statistics = flow_statistics(study) | locating_statistics(study)
        statistics["overlaps"] = overlap_statistic(study)
        for position, analysis in enumerate(study.protocol):
            statistics |= _titled(study, position, census_statistics(analysis, study))
        return statistics


class ExactPart(Schema):
    """This is one analysis's part of a round. Each of its dictionaries is by imputation."""

    terms: Terms
    expansions: dict[int, Expand] = Field(default_factory=dict)
    conclusions: dict[int, Conclusion] = Field(default_factory=dict)

    def shapes(self, model: FormulaModel, sizes: Dimensions) -> Shapes:
        yield from model.shapes()
        count = IMPUTATIONS if model.analysis.declared.missing == "impute" else 1
        if not {*self.expansions, *self.conclusions} <= set(range(count)):
            raise ValueError("there is no such imputation")
        if self.conclusions and (self.expansions or not model.analysis.arms):
            raise ValueError("effects come after the fit, and need an `effect`")
        for expansion in self.expansions.values():
            _require_columns(model, expansion)
            yield from expansion.shapes(sizes._replace(study=model.study))
        for conclusion in self.conclusions.values():
            yield conclusion.coefficients, (1 + model.width + model.equation.further_terms,)

    def statistics(self, model: FormulaModel, plan: Plan) -> Iterator[tuple[str, Statistic]]:
        single = plan.model_copy(update={"study": model.study})
        parts = {number: each.statistics(single) for number, each in self.expansions.items()}
        for number in self.conclusions:
            parts[number] = effect_statistics(model)
            if plan.study.report.by_site:
                parts[number][site_effects.NAME] = site_effects.exact_statistic(model)
        for number, statistics in parts.items():
            yield from ((prefix_of(number) + name, one) for name, one in statistics.items())
        if self.conclusions:
            yield from life_table_statistics(model.analysis, plan.study).items()


class FitExactly(Request):
    kind = "analysis-newton"
    purpose = (
        "Improve the coefficients of each analysis, and then compare its arms. Count each level or "
        "band of each variable for Table 1."
    )

    parts: dict[int, ExactPart]
    """Each is under its analysis's position."""
    table: Tabulate | None = None

    def shapes(self, sizes: Dimensions) -> Shapes:
        for position, part in self.parts.items():
            yield from part.shapes(model_at(sizes.study, position, part.terms), sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        statistics = self.table.statistics(plan) if self.table else {}
        for position, part in self.parts.items():
            model = model_at(plan.study, position, part.terms)
            statistics |= _titled(plan.study, position, dict(part.statistics(model, plan)))
        return statistics


class NoisyPart(Schema):
    """This is one analysis's part of a round: its survey, or a step."""

    terms: Terms
    weight: float = Field(gt=0)
    """This is its part of the round's budget, against the other analyses' weights."""
    survey: Survey | None = None
    step: Step | None = None
    comparison: Comparison | None = None
    """This goes with the last step, if the analysis has arms and its model predicts a mean."""

    @property
    def is_last(self) -> bool:
        return self.step is not None and self.step.last

    def shapes(self, model: FormulaModel, sizes: Dimensions) -> Shapes:
        yield from model.shapes()
        request = self.survey or self.step
        if request is None or (self.survey and self.step):
            raise ValueError("a part is either a survey or a step")
        _require_columns(model, request if isinstance(request, Survey) else request.survey)
        yield from request.shapes(sizes._replace(study=model.study))
        if self.comparison:
            if not (self.is_last and model.analysis.arms):
                raise ValueError("effects come with the last step, and need an `effect`")
            yield from self.comparison.shapes(model)

    def statistics(self, model: FormulaModel, plan: Plan) -> dict[str, Statistic]:
        single = plan.model_copy(update={"study": model.study})
        statistics = {}
        if self.survey:
            statistics = self.survey.statistics(single)
            statistics["people"] = Statistic("people", (1,), 1, HEADCOUNT_WEIGHT)
        if self.step:
            statistics = self.step.statistics(single)
        if self.is_last:
            statistics["people"] = Statistic("people", (1,), 1, RECOUNT_WEIGHT)
        if self.comparison:
            statistics |= self.comparison.statistics()
        if self.step and self.is_last and model.analysis.arms:
            statistics |= life_table_statistics(model.analysis, plan.study)
            if plan.study.report.by_site:
                point = self.step.points[0]
                statistics[site_effects.NAME] = site_effects.noisy_statistic(model, point)
        scale = self.weight / sum(statistic.weight for statistic in statistics.values())
        return {name: replace(one, weight=scale * one.weight) for name, one in statistics.items()}


class FitWithNoise(Request):
    kind = "analysis-step"
    purpose = (
        "Learn how each analysis's variables go together within sites, improve its coefficients, "
        "and compare its arms."
    )

    parts: dict[int, NoisyPart]
    """Each is under its analysis's position."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        for position, part in self.parts.items():
            yield from part.shapes(model_at(sizes.study, position, part.terms), sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        statistics: dict[str, Statistic] = {}
        for position, part in self.parts.items():
            model = model_at(plan.study, position, part.terms)
            statistics |= _titled(plan.study, position, part.statistics(model, plan))
        return statistics
