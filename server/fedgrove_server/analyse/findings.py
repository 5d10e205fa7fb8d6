"""One analysis's result, as the rows of each table."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedgrove_server.analyse.curves import arm_curves
from fedgrove_server.analyse.heterogeneity import heterogeneity_lines, site_lines
from fedgrove_server.analyse.standings import standings_of
from fedgrove_server.explore import vocabulary
from fedgrove_server.explore.account import Account
from fedgrove_server.explore.coefficients import FittedTerms, coefficient_lines, joint_test_lines
from fedgrove_server.explore.comparisons import ByArm, comparison_lines
from fedgrove_server.explore.curve_chart import CurveSet
from fedgrove_server.explore.curves import Curve
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.listings import Entry, Listing
from fedgrove_server.explore.models import MODELS, OutcomeModel
from fedgrove_server.explore.support import Standing
from fedgrove_server.reporting.table1 import headcount
from fedgrove_shared.analysis.arms import group_title, subgroups_of
from fedgrove_shared.analysis.results import AnalysisFit, Arms, Headcounts, Result
from fedgrove_shared.analysis.terms import design_of
from fedgrove_shared.metrics.wald import Estimates
from fedgrove_shared.reporting import titles
from fedgrove_shared.small_counts import SLACK
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.formula import MODEL_NAMES
from fedgrove_shared.study.protocol import ParsedAnalysis
from fedgrove_shared.synopsis.table import HEADCOUNT, Column, Table1

NO_RESULT = "no result: analyses.csv says why"


@dataclass(frozen=True)
class Finding:
    result: Result
    study: Study
    table: Table1 | None = None
    """This is Table 1, if it describes the same run. No count on the page may pass its own."""

    @property
    def analysis(self) -> ParsedAnalysis:
        return self.result.analysis

    @property
    def fit(self) -> AnalysisFit | None:
        return self.result.fit

    @property
    def model(self) -> type[OutcomeModel]:
        return MODELS[self.study.outcomes[self.analysis.formula.outcome].type]

    @property
    def imputations(self) -> int:
        return len(self.fit.parameters.values) if self.fit else 0

    @cached_property
    def counts(self) -> Headcounts:
        """Return the counts for the page. None passes the one that it is a part of."""
        assert self.fit
        counts = self.fit.counts
        eligible = None
        analysed = round(counts.analysed)
        if counts.eligible is not None:
            everyone = _headcount(self.table.overall if self.table else None)
            if self.table and self.study.privacy.noise and not self.analysis.declared.where:
                eligible = round(float(headcount(self.table).value or 0))
            else:
                eligible = round(min(counts.eligible, everyone))
            analysed = min(analysed, eligible)
        events = None
        if counts.events is not None:
            events = round(min(counts.events, analysed, self._most_events))
        return Headcounts(eligible, analysed, events, min(round(counts.incomplete), analysed))

    @property
    def count_margin(self) -> int:
        """Return the 95% margin of the page's number analysed, which is 0 with exact sums.

        It grows by as much as that number was lowered, and so still covers all that it did.
        """
        assert self.fit
        if not self.fit.count_margin:
            return 0
        lowered = max(self.fit.counts.analysed - self.counts.analysed, 0)
        return math.ceil(self.fit.count_margin + lowered)

    @property
    def _most_events(self) -> float:
        """Return the people who have the outcome's event in a noisy Table 1, if it counts them."""
        if not (self.table and self.study.privacy.noise):
            return math.inf
        name = self.analysis.formula.outcome
        column = getattr(self.study.outcomes[name], "event", name)
        levels = [
            figure.value
            for line, figure in self.table.overall.items()
            if figure and line.variable == column and line.level and line.statistic == "count"
        ]
        return math.floor(levels[-1]) if levels else math.inf

    @cached_property
    def account(self) -> Account:
        """Return the fit as a reader is told of it."""
        assert self.fit
        subgroups = {}
        for subgroup in subgroups_of(self.analysis, self.study):
            feature = self.study.features[self.study.feature_names[subgroup.variable]]
            words = titles.subgroup_words(self.study, subgroup)
            subgroups[group_title(subgroup)] = (feature.label or subgroup.attribute, words)
        return Account(
            study=self.study,
            fitted=self.terms,
            test_lines=self.tests,
            effect=self.analysis.declared.effect,
            effect_lines=self.effects,
            task_titles={task.name: task.title for task in self.fit.model.study.tasks},
            subgroups=subgroups,
        )

    @cached_property
    def terms(self) -> FittedTerms:
        """With no fit, the formula's terms keep their rows."""
        name = self.analysis.name
        ratio = self.model.ratio
        if fit := self.fit:
            scale = (fit.parameters, fit.scale.matrix, fit.scale.offsets)
            standings = standings_of(fit.statuses)
            design = fit.model.design
            means = {
                column.term[0].name: float(centre)
                for column, centre in zip(design.coefficients, fit.model.terms.centres, strict=True)
                if len(column.term) == 1 and not (column.is_indicator or column.term[0].is_spline)
            }
            return FittedTerms(name, ratio, design, fit.scale.terms, *scale, standings, means)
        design = design_of(self.analysis, self.study, {}, {})
        terms = [coefficient.name for coefficient in design.coefficients]
        nothing = Estimates.of(np.zeros(1), np.zeros((1, 1)))
        standings = [Standing.INESTIMABLE] * len(terms)
        return FittedTerms(
            name, ratio, design, terms, nothing, np.zeros((len(terms), 1)), 0, standings, {}
        )

    @property
    def summary(self) -> Line:
        """Return the row of `analyses.csv`."""
        declared = self.analysis.declared
        counts = dict.fromkeys(Headcounts._fields)
        if self.fit:
            counts = (self.counts if self.study.privacy.noise else self.fit.counts)._asdict()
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
    def standardises(self) -> bool:
        """Say whether each arm has a mean of its own. Some models give only a ratio."""
        return any(not line["reference"] for line in self.effects)

    @property
    def contrasts(self) -> list[Line]:
        """Return the contrasts for everyone."""
        return [line for line in self.effects if line["reference"] and not line["subgroup"]]

    @cached_property
    def curves(self) -> list[Curve]:
        if self.fit is None:
            return []
        return arm_curves(self.analysis, self.study, self.fit.life_tables, self.counts.analysed)

    @property
    def curve_set(self) -> CurveSet:
        """Return the curves for the page, where rounding or noise must not outnumber an arm."""
        effect = str(self.analysis.declared.effect)
        columns = self.table.groups.get(effect, {}) if self.table else {}
        curves = []
        for arm, curve in zip(self.analysis.arms, self.curves, strict=True):
            most = _headcount(columns.get(f"{effect}={arm}"))
            curves.append(replace(curve, at_risk=np.minimum(curve.at_risk, most)))
        return CurveSet(self.study, self.analysis.formula.outcome, curves)

    def site_listings(self) -> list[Listing]:
        """Return a table of the sites' effects for each arm but the first."""
        account = self.account
        measure = account.own_measure
        outcome = vocabulary.phrase(self.study, self.analysis.formula.outcome)
        effect = vocabulary.title(self.study, str(account.effect))
        listings = []
        for pooled in self.heterogeneity:
            lines = [line for line in self.sites if line["level"] == pooled["level"]]
            group = f"{effect}: {account.arm_words(pooled)}"
            entries = [Entry((str(line["site"]),), account.figure(line), group) for line in lines]
            # Its p-value tests whether the sites differ, and not whether their mean does from 0.
            mean = account.figure(pooled)._replace(p_value=None)
            entries.append(Entry(("Mean of the sites",), mean, group, total=True))
            caption = f"The {measure.name} for {outcome} at each site"
            listings.append(
                Listing("sites", caption, ("Site",), measure.heading, entries, is_plotted=True)
            )
        return listings

    @cached_property
    def sites(self) -> list[Line]:
        return site_lines(self.analysis, self.model.ratio, self.fit.sites) if self.fit else []

    @cached_property
    def heterogeneity(self) -> list[Line]:
        effects = self.fit.sites if self.fit else []
        return heterogeneity_lines(self.analysis, self.model.ratio, effects)


def _headcount(column: Column | None) -> float:
    """Return the whole people in a column of Table 1. One that is hidden sets no limit."""
    people = column[HEADCOUNT] if column else None
    return math.inf if people is None else math.floor(people.value + SLACK)


def _by_arm(task: str, arms: Arms) -> ByArm:
    return ByArm(task, arms.estimates, standings_of(arms.statuses), arms.hides_levels)
