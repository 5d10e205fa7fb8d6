"""One regression's results as a person reads them: its tables, in the study's words and units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from fedgrove_server.explore import vocabulary
from fedgrove_server.explore.coefficients import FittedTerms, Hypothesis, hypotheses
from fedgrove_server.explore.contrasts import Contrast, contrasts_of
from fedgrove_server.explore.figures import Figure, Measure, measure_of, p_cell
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.listings import Entry, Listing, reasons
from fedgrove_shared.outcomes import Outcome
from fedgrove_shared.reporting import titles
from fedgrove_shared.reporting.cells import number, shown
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.formula import Formula

DIFFERENCE = "mean_difference"
"""This is the measure of a model whose coefficients give no ratio."""


class JointTest(NamedTuple):
    hypothesis: Hypothesis
    title: str
    line: Line

    @property
    def p_value(self) -> float | None:
        p_value = self.line["p_value"]
        return None if p_value is None else float(p_value)

    @property
    def row(self) -> Row:
        statistic = self.line["chi_square"]
        cell = None if statistic is None else shown(number(float(statistic), 1), statistic)
        return Row([self.title, cell, self.line["degrees_of_freedom"], p_cell(self.p_value)])


@dataclass(frozen=True)
class Account:
    """Its lines are those of the data files, and so have names and codes."""

    study: Study
    fitted: FittedTerms
    test_lines: Sequence[Line]
    effect: str | None = None
    """This is the variable whose levels are the arms."""
    effect_lines: Sequence[Line] = ()
    task_titles: Mapping[str, str] = field(default_factory=dict)
    """These name each mean that is standardised, by its `task`."""
    subgroups: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Each `subgroup` has the title of its variable, and the words for its level or band."""

    @property
    def formula(self) -> Formula:
        return self.fitted.design.formula

    @property
    def outcome(self) -> Outcome:
        return self.study.outcomes[self.formula.outcome]

    def measure(self, key: object) -> Measure:
        return measure_of(self.study, self.formula.outcome, str(key))

    @property
    def own_measure(self) -> Measure:
        """Return the measure that the regression's coefficients give."""
        return self.measure(self.fitted.ratio or DIFFERENCE)

    def figure(self, line: Line) -> Figure:
        return Figure.of(self.measure(line["measure"]), line)

    @cached_property
    def contrasts(self) -> list[Contrast]:
        return contrasts_of(self.study, self.fitted, self.own_measure)

    @cached_property
    def tests(self) -> list[JointTest]:
        return [
            JointTest(tested, vocabulary.term_title(self.study, tested.term) + tested.extent, line)
            for tested, line in zip(hypotheses(self.fitted), self.test_lines, strict=True)
        ]

    @property
    def tests_note(self) -> str:
        return " ".join(reasons((test.title, str(test.line["note"])) for test in self.tests))

    @property
    def overall(self) -> list[Line]:
        """Return the effect's lines for everyone."""
        return [line for line in self.effect_lines if not line["subgroup"]]

    @property
    def contrast_measures(self) -> list[str]:
        """Return the measures by which arms are compared. The first is the one to report."""
        return [*dict.fromkeys(str(line["measure"]) for line in self.overall if line["reference"])]

    @property
    def has_further_tasks(self) -> bool:
        """Say whether means are standardised at each of the outcome's levels or horizons."""
        return any(line["task"] != self.formula.outcome for line in self.overall)

    def terms_listing(self) -> Listing:
        entries = [
            Entry((vocabulary.term_title(self.study, term), words), figure)
            for term, words, _, figure in self.contrasts
        ]
        caption = f"Each term's association with {self._outcome_phrase}"
        if len(self.formula.variables) > 1:
            caption += ", adjusted for the others"
        keys = ("Term", "Comparison")
        heading = self.own_measure.heading
        remarks = [*self._term_remarks()]
        return Listing("coefficients", caption, keys, heading, entries, remarks, is_plotted=True)

    def effect_listing(self) -> Listing:
        """Return each arm's standardised mean and each contrast, for everyone."""
        lines_by_measure: dict[tuple[object, object], list[Line]] = {}
        for line in self.overall:
            lines_by_measure.setdefault((line["task"], line["measure"]), []).append(line)
        entries = []
        for line in chain.from_iterable(lines_by_measure.values()):
            figure = self.figure(line)
            names = (figure.measure.heading, self.arm_words(line))
            entries.append(Entry(names, figure, self._task_title(line)))
        caption = f"The effect of {self._effect_phrase} on {self._outcome_phrase}"
        keys = ("Measure", self._effect_title)
        return Listing("effects", caption, keys, "Estimate", entries, self._ratio_remarks())

    def subgroup_listings(self) -> list[Listing]:
        """Return a table for each measure, with the one to report first."""
        if not self.subgroups:
            return []
        every_measure = (str(line["measure"]) for line in self.overall)
        measures = dict.fromkeys([*self.contrast_measures, *every_measure])
        return [self._subgroup_listing(key) for key in measures]

    def arm_words(self, line: Line) -> str:
        """Return a line's arm, or the two that it compares."""
        level = str(line["level"])
        if line["reference"]:
            return vocabulary.versus(self.study, str(self.effect), level, str(line["reference"]))
        return titles.level_title(self.study, str(self.effect), level)

    def _subgroup_listing(self, key: str) -> Listing:
        """A subgroup has no p-value here, since the interaction's tests whether they differ."""
        lines_by_group: dict[str, list[Line]] = {}
        for line in self.effect_lines:
            if line["measure"] == key:
                arm = f"{self._effect_title}: {self.arm_words(line)}"
                group = "; ".join(filter(None, (self._task_title(line), arm)))
                lines_by_group.setdefault(group, []).append(line)
        entries = [
            Entry(
                names=self.subgroups.get(str(line["subgroup"]), ("Everyone", "")),
                figure=self.figure(line)._replace(p_value=None),
                group=group,
            )
            for group, lines in lines_by_group.items()
            for line in lines
        ]
        measure = self.measure(key)
        is_contrast = key in self.contrast_measures
        subject = f"{measure.name} {'for' if is_contrast else 'of'} {self._outcome_phrase}"
        return Listing(
            name=f"{key} by subgroup",
            caption=f"The {subject}, by subgroup",
            keys=("Subgroup", "Level"),
            heading=measure.heading,
            entries=entries,
            remarks=self._ratio_remarks() if key == self.contrast_measures[0] else (),
            is_plotted=is_contrast,
        )

    def _term_remarks(self) -> Iterator[str]:
        terms = self.formula.terms
        factors = [factor for term in terms for factor in term]
        if any(len(term) > 1 for term in terms):
            kind = "ratio" if self.own_measure.is_ratio else "difference"
            yield f"An interaction (×) is a {kind} of {kind}s."
        if any(factor.is_spline for factor in factors):
            yield "A spline is shown by comparing each of its knots with a middle one."
        if any(factor.name not in self.fitted.design.levels for factor in factors):
            yield (
                "The file coefficients.csv holds the regression's own coefficients instead, for "
                "one unit of each number, and under the study's names and codes."
            )

    def _ratio_remarks(self) -> list[str]:
        """Explain the regression's own ratio, if that is reported as the effect."""
        effect = str(self.effect)
        others = set(self.formula.variables) - {effect}
        if self.contrast_measures[0] != self.fitted.ratio or not others:
            return []
        remark = f"The {self.own_measure.name} is between people who are otherwise alike."
        if any(self.formula.crosses(effect, other) for other in others):
            remark += " Where it varies among them, its geometric mean is given."
        return [remark]

    def _task_title(self, line: Line) -> str:
        """Return the level or the horizon that a line is about, if it is about one."""
        task = str(line["task"])
        return "" if task == self.formula.outcome else self.task_titles[task]

    @property
    def _outcome_phrase(self) -> str:
        return vocabulary.phrase(self.study, self.formula.outcome)

    @property
    def _effect_phrase(self) -> str:
        return vocabulary.phrase(self.study, str(self.effect))

    @property
    def _effect_title(self) -> str:
        return vocabulary.title(self.study, str(self.effect))
