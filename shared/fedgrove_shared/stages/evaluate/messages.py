"""The evaluation round: each `Measure`'s sums, side by side, under the shared model.

Each person is scored as if absent from training. A validation asks the same of a frozen model.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fedgrove_shared.arrays import Shapes
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.privacy.statistic import Scope, Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array, Packed, Schema
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions


class SumsTable(NamedTuple):
    """One measure's sums within a statistic."""

    measure: Measure
    bins: Bins

    @property
    def size(self) -> int:
        return self.measure.size(self.bins)


def tables_of(measures: Sequence[Measure], bins: Sequence[Bins]) -> list[SumsTable]:
    """There are none if there are no bins."""
    return [SumsTable(*pair) for pair in zip(measures, bins, strict=True)] if bins else []


def earlier_horizons(study: Study) -> list[Measure]:
    return [horizon for measure in study.measures for horizon in measure.earlier]


def questions_of(study: Study) -> list[Measure]:
    return [question for measure in study.measures for question in measure.questions]


def decisions_of(study: Study) -> list[Measure]:
    """Return the questions that have a net benefit."""
    return [question for question in questions_of(study) if question.is_yes_or_no]


def statistic_of(
    tables: Sequence[SumsTable], detail: str, weight: float, scope: Scope = "all"
) -> Statistic:
    what = "; ".join(dict.fromkeys(table.measure.what for table in tables)) + detail
    size = sum(table.size for table in tables)
    return Statistic(what, (size,), len(tables) ** 0.5, weight, scope)


class SumsLayout(Schema):
    """All that measuring a model takes, besides its predictors. An empty part is not asked."""

    nuisance: dict[str, Array]
    """This is the model's, by outcome."""
    overall: tuple[Bins, ...]
    parts: tuple[Bins, ...] = ()
    """These are for each subgroup and environment."""
    sites: tuple[Bins, ...] = ()
    """All three are in the order of `Study.measures`."""
    earlier: tuple[Bins, ...] = ()
    """These are for the `earlier_horizons`."""
    decisions: tuple[Bins, ...] = ()
    """These are for the questions that have a net benefit."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        for name, outcome in sizes.study.outcomes.items():
            yield from outcome.nuisance_shapes(self.nuisance[name])

    def tables(self, study: Study, has_environments: bool) -> dict[str, list[SumsTable]]:
        """Return those of each statistic, by its name."""
        parts = tables_of(study.measures, self.parts)
        tables = {
            "bands": tables_of(study.measures, self.overall),
            "horizons": tables_of(earlier_horizons(study), self.earlier),
            "decisions": tables_of(decisions_of(study), self.decisions),
            "subgroups": parts if study.population else [],
            "environments": parts if has_environments else [],
            "sites": tables_of(study.measures, self.sites),
        }
        return {name: listed for name, listed in tables.items() if listed}

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        study = plan.study
        for_horizons = sum(bool(part.earlier) for part in study.measures) / len(study.measures)
        if self.decisions:  # a validation is asked for every figure at every horizon
            for_horizons *= 3
        uses: dict[str, tuple[str, float, Scope]] = {
            "bands": ("", 3, "all"),
            "horizons": (", at each earlier horizon", for_horizons, "all"),
            "decisions": (", between some fixed risks", 2, "all"),
            "subgroups": (", by subgroup", 3, "all"),
            "environments": (", by environment", 1, "environment"),
            "sites": (", by site", 6, "site"),
        }
        tables = self.tables(study, bool(plan.environments))
        statistics = {name: statistic_of(listed, *uses[name]) for name, listed in tables.items()}
        if by_subgroup := statistics.get("subgroups"):
            statistics["subgroups"] = replace(
                by_subgroup,
                shape=(len(declared_subgroups(study)), by_subgroup.size),
                bound=by_subgroup.bound * len(study.population) ** 0.5,
            )
        return statistics


class Evaluate(Request):
    kind = "evaluate"
    purpose = "Measure the shared model. Each person is scored as if absent from training."

    parameters: Packed
    calibration: Calibration
    layout: SumsLayout

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield from self.calibration.shapes(sizes)
        yield from self.layout.shapes(sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        return as_counted(self.layout.statistics(plan))


def as_counted(statistics: dict[str, Statistic]) -> dict[str, Statistic]:
    """Intervals must rest on the people who were really counted, so no total is scaled up."""
    return {name: replace(statistic, among=None) for name, statistic in statistics.items()}
