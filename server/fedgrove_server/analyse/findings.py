"""One analysis's result, as the rows of each table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedgrove_server.analyse.curves import arm_curves
from fedgrove_server.analyse.heterogeneity import heterogeneity_lines, site_lines
from fedgrove_server.analyse.standings import standings_of
from fedgrove_server.explore.coefficients import FittedTerms, coefficient_lines, joint_test_lines
from fedgrove_server.explore.comparisons import ByArm, comparison_lines
from fedgrove_server.explore.curves import Curve
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.models import MODELS, OutcomeModel
from fedgrove_server.explore.support import Standing
from fedgrove_shared.analysis.results import AnalysisFit, Arms, Headcounts, Result
from fedgrove_shared.analysis.terms import design_of
from fedgrove_shared.metrics.wald import Estimates
from fedgrove_shared.outcomes.family import Family
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.formula import MODEL_NAMES
from fedgrove_shared.study.protocol import ParsedAnalysis

NO_RESULT = "no result: analyses.csv says why"


@dataclass(frozen=True)
class Finding:
    result: Result
    study: Study

    @property
    def analysis(self) -> ParsedAnalysis:
        return self.result.analysis

    @property
    def fit(self) -> AnalysisFit | None:
        return self.result.fit

    @property
    def outcome(self) -> Family:
        return self.study.outcomes[self.analysis.formula.outcome]

    @property
    def model(self) -> type[OutcomeModel]:
        return MODELS[self.study.outcomes[self.analysis.formula.outcome].type]

    @property
    def imputations(self) -> int:
        return len(self.fit.parameters.values) if self.fit else 0

    @property
    def outcome_titles(self) -> dict[str, str]:
        """Return the words for the outcome, and for each mean that is standardised."""
        name = self.analysis.formula.outcome
        tasks = self.fit.model.study.tasks if self.fit else ()
        return {task.name: task.title for task in tasks} | {name: self.outcome.label or name}

    @cached_property
    def terms(self) -> FittedTerms:
        """With no fit, the formula's terms keep their rows."""
        name = self.analysis.name
        ratio = self.model.ratio
        if fit := self.fit:
            scale = (fit.parameters, fit.scale.matrix, fit.scale.offsets)
            standings = standings_of(fit.statuses)
            return FittedTerms(name, ratio, fit.model.design, fit.scale.terms, *scale, standings)
        design = design_of(self.analysis, self.study, {}, {})
        terms = [coefficient.name for coefficient in design.coefficients]
        nothing = Estimates.of(np.zeros(1), np.zeros((1, 1)))
        standings = [Standing.INESTIMABLE] * len(terms)
        return FittedTerms(
            name, ratio, design, terms, nothing, np.zeros((len(terms), 1)), 0, standings
        )

    @property
    def summary(self) -> Line:
        """Return the row of `analyses.csv`."""
        declared = self.analysis.declared
        counts = self.fit.counts._asdict() if self.fit else dict.fromkeys(Headcounts._fields)
        knots = self.fit.model.terms.knots if self.fit else {}
        return {
            "analysis": declared.name,
            "model": MODEL_NAMES[self.study.outcomes[self.analysis.formula.outcome].type],
            "formula": self.analysis.formula.text,
            "where": declared.where,
            "missing": declared.missing,
            **{key: None if count is None else round(count) for key, count in counts.items()},
            "imputations": self.imputations if self.imputations > 1 else None,
            "knots": "; ".join(
                f"{name}: {' '.join(f'{knot:.15g}' for knot in each)}"
                for name, each in knots.items()
            ),
            "note": self.fit.advice if self.fit else self.result.problem,
        }

    @cached_property
    def coefficients(self) -> list[Line]:
        lines = coefficient_lines(self.terms)
        return lines if self.fit else [line | {"note": NO_RESULT} for line in lines]

    @property
    def slopes(self) -> list[Line]:
        return [self.coefficients[position] for position in self.terms.coefficients]

    @cached_property
    def tests(self) -> list[Line]:
        return joint_test_lines(self.terms) if self.fit else []

    @property
    def covariances(self) -> list[Line]:
        """Return a row for each pair of the terms that are shown."""
        terms = self.terms
        shown = [place for place, standing in enumerate(terms.standings) if standing.is_shown]
        covariance = terms.estimates.covariance
        return [
            {
                "analysis": terms.analysis,
                "term": terms.terms[first],
                "other_term": terms.terms[second],
                "covariance": float(covariance[first, second]),
            }
            for first in shown
            for second in shown
        ]

    @cached_property
    def effects(self) -> list[Line]:
        """Return each arm's means and contrasts: for everyone, and then for each subgroup."""
        if self.fit is None:
            return []
        outcome = self.analysis.formula.outcome
        tasks = self.fit.model.study.tasks
        lines: list[Line] = []
        for group in self.fit.effects:
            heading: Line = {
                "analysis": self.analysis.name,
                "effect": self.analysis.declared.effect,
                "subgroup": group.title,
            }
            means = [
                _by_arm(task.name, arms) for task, arms in zip(tasks, group.means, strict=False)
            ]
            linear = _by_arm(outcome, group.linear)
            comparisons = comparison_lines(self.model, self.analysis.arms, linear, means)
            lines += [heading | line for line in comparisons]
        return lines

    @property
    def contrasts(self) -> list[Line]:
        """Return the contrasts for everyone."""
        return [line for line in self.effects if line["reference"] and not line["subgroup"]]

    @cached_property
    def curves(self) -> list[Curve]:
        return arm_curves(self.analysis, self.study, self.fit.life_tables) if self.fit else []

    @cached_property
    def sites(self) -> list[Line]:
        return site_lines(self.analysis, self.model.ratio, self.fit.sites) if self.fit else []

    @cached_property
    def heterogeneity(self) -> list[Line]:
        effects = self.fit.sites if self.fit else []
        return heterogeneity_lines(self.analysis, self.model.ratio, effects)


def _by_arm(task: str, arms: Arms) -> ByArm:
    return ByArm(task, arms.estimates, standings_of(arms.statuses), arms.hides_levels)
