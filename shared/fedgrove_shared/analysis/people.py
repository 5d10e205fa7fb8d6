"""Whom an analysis describes, and the view of a site's rows that its regression is given."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression.equations import ANALYSIS
from fedgrove_shared.outcomes.ordinal import OrdinalOutcome
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.study.definition import ModelChoice, Study
from fedgrove_shared.study.protocol import ParsedAnalysis

Columns = dict[str, Floats]
"""Each is a variable, by name. A level is its position among the study's, and a blank is NaN."""


@dataclass(frozen=True)
class NamedRows:
    """These are some rows, with each person's together."""

    columns: Columns
    people: Ints
    """This is each row's person, counted from 0."""

    @classmethod
    def of(cls, sample: Sample, study: Study) -> "NamedRows":
        names = [*study.feature_names, *study.outcome_columns]
        columns = dict(zip(names, [*sample.values.T, *sample.outcomes.T], strict=True))
        return cls(columns, sample.people)

    def __len__(self) -> int:
        return len(self.people)

    @property
    def weights(self) -> Floats:
        """A person's rows share a weight of 1."""
        return 1 / np.bincount(self.people)[self.people]

    def outcome_values(self, study: Study, outcome: str) -> Floats:
        """Return rows × the outcome's columns."""
        return np.array([self.columns[name] for name in study.outcomes[outcome].columns(outcome)]).T

    def where(self, chosen: Flags) -> "NamedRows":
        if chosen.all():
            return self
        people = self.people[chosen]
        renumbered = np.cumsum(np.diff(people, prepend=people[:1]) != 0)
        return NamedRows(
            {name: values[chosen] for name, values in self.columns.items()}, renumbered
        )


def meets_conditions(analysis: ParsedAnalysis, rows: NamedRows) -> Flags:
    meets = np.ones(len(rows), bool)
    for condition in analysis.conditions:
        meets &= condition.evaluate(rows.columns, len(rows)) == 1
    return meets


def is_analysed(
    analysis: ParsedAnalysis, study: Study, rows: NamedRows, may_be_blank: Container[str]
) -> Flags:
    """Say of each row whether it meets `where`, and has the outcome and every feature it needs."""
    outcome = analysis.formula.outcome
    chosen = meets_conditions(analysis, rows)
    chosen &= study.outcomes[outcome].is_known(rows.outcome_values(study, outcome))
    for name in analysis.features:
        if name not in may_be_blank:
            chosen &= ~np.isnan(rows.columns[name])
    return chosen


def only_needed(analysis: ParsedAnalysis, study: Study, rows: NamedRows) -> NamedRows:
    """Return the rows with just the columns of the analysis's formula."""
    outcome = analysis.formula.outcome
    names = [*analysis.features, *study.outcomes[outcome].columns(outcome)]
    return NamedRows({name: rows.columns[name] for name in names}, rows.people)


def cut_down(study: Study, outcome: str, cuts: tuple[int, ...] = ()) -> Study:
    """Return the study with only this outcome, whose one equation is then the analysis's.

    Of an ordinal outcome's levels after the first, only those at `cuts` are kept, if any are given.
    Each other level joins the one below it, which leaves a proportional odds ratio as it is.
    """
    family = study.outcomes[outcome]
    if cuts and isinstance(family, OrdinalOutcome):
        family = family.model_copy(update={"levels": tuple(family.levels[k] for k in (0, *cuts))})
    parts = {"outcomes": {outcome: family}, "model": ModelChoice(method=ANALYSIS), "analysis": ()}
    return study.model_copy(update=parts)


def outcome_sample(study: Study, outcome: str, rows: NamedRows, values: Floats) -> Sample:
    """Return the rows with these values, and the labels of the whole study's outcome."""
    outcomes = rows.outcome_values(study, outcome)
    labels = study.outcomes[outcome].task_labels(outcomes)
    return Sample(values, outcomes, labels, np.zeros(len(rows), np.int64), rows.people)


class AnalysedData(SiteData):
    """Its `everyone` is those analysed, and their `values` are the design's columns already."""

    def design(self, encoder: Encoder) -> Floats:
        return self.labelled.values


def analysed_data(
    study: Study, sample: Sample, whole: SiteData | None = None, prefix: str = ""
) -> AnalysedData:
    """Return the view. Of the `whole` site's totals, it sees those whose names have the prefix."""
    data = AnalysedData(study, None, sample, False, 0, cast(Any, None))
    data.labelled = sample
    if whole is not None:
        data.kept = cast(dict[str, Total], _Prefixed(whole.kept, prefix))
        data.summed = _Prefixed(cast(Any, whole.summed), prefix)
    return data


@dataclass(frozen=True)
class _Prefixed(Mapping[str, Total]):
    """It looks each name up when asked, since the gate adds a kept total while a handler runs."""

    whole: Mapping[str, Total]
    prefix: str

    def __getitem__(self, name: str) -> Total:
        return self.whole[self.prefix + name]

    def __contains__(self, name: object) -> bool:
        return f"{self.prefix}{name}" in self.whole

    def __iter__(self) -> Iterator[str]:
        names = (name for name in self.whole if name.startswith(self.prefix))
        return (name.removeprefix(self.prefix) for name in names)

    def __len__(self) -> int:
        return sum(1 for _ in self)
