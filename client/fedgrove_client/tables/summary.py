"""What was read from a table, variable by variable, so that a misreading is plain to see.

The figures are exact, so like the table itself they must stay at the site.
"""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from fedgrove_client.tables import spill
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.spelling import fold_name
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Date, Declared, Number

LEVELS_SHOWN = 10
SITES_SHOWN = 5
LINE_WIDTH = 100
NAME_WIDTH = 28
"""A longer name gets a line to itself."""


@dataclass
class VariableSummary:
    """One feature, outcome column or input, over all sites' rows that meet `[cohort] where`."""

    role: str
    """One of "feature", "outcome" or "input"."""
    blank: int
    levels: dict[str, int] | None = None
    """The count of each of the study's levels, unless the variable is a number."""
    median: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    unit: str | None = None
    is_date: bool = False
    """This is set if its figures are days since 1970-01-01."""
    empty_at: list[str] = field(default_factory=list)
    """The sites at which every cell is blank."""
    constant_at: dict[str, str] = field(default_factory=dict)
    """The sites that have one value alone, each with that value."""
    label: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    """These two are the study's words for the variable, and for its levels."""


def summarise(study: Study, sites: Mapping[str, Rows]) -> dict[str, VariableSummary]:
    """Summarise each feature, outcome column and input, with one column in memory at a time."""
    if not sites:
        return {}
    cohort = {site: rows.in_cohort(study) for site, rows in sites.items()}
    summaries = {}
    for name, feature in study.features.items():
        position = study.feature_names.index(name)
        cells = {site: rows.values[:, position][cohort[site]] for site, rows in sites.items()}
        summaries[name] = _summarise_variable("feature", feature, cells)
        spill.release()
    for position, (name, outcome) in enumerate(study.outcome_columns.items()):
        cells = {site: rows.outcomes[:, position][cohort[site]] for site, rows in sites.items()}
        summaries[name] = _summarise_variable("outcome", outcome, cells)
        spill.release()
    for family in study.outcomes.values():
        if isinstance(family, SurvivalOutcome):
            for name in filter(None, (family.entry, family.time)):
                summaries[name].unit = summaries[name].unit or family.unit
    inputs = {site: rows.inputs for site, rows in sites.items() if rows.inputs is not None}
    for position, (name, variable) in enumerate(study.inputs.items() if inputs else ()):
        cells = {site: values[:, position][cohort[site]] for site, values in inputs.items()}
        summaries[name] = _summarise_variable("input", variable, cells)
        spill.release()
    return summaries


def summary_lines(summaries: Mapping[str, VariableSummary], site_count: int = 1) -> list[str]:
    """Lay the summaries out as a table, and then name each variable that does not vary."""
    name_width = min(max(map(len, ["Variable", *summaries])), NAME_WIDTH)
    blanks = {name: f"{summary.blank:,}" for name, summary in summaries.items()}
    blank_width = max(map(len, ["Blank", *blanks.values()]))
    lines = [f"{'Variable':<{name_width}}  {'Blank':>{blank_width}}  Values"]
    for name, summary in summaries.items():
        stub = _printable(name)
        if len(stub) > name_width:
            lines.append(stub)
            stub = ""
        start = f"{stub:<{name_width}}  {blanks[name]:>{blank_width}}  "
        first, *others = value_phrases(summary)
        if summary.label and fold_name(summary.label) != fold_name(name):
            first = f"{_printable(summary.label)}: {first}"
        lines += _wrap_phrases(start, [first, *others])
    remarks = [
        line
        for name, summary in summaries.items()
        for remark in _remarks(_printable(name), summary, site_count)
        for line in textwrap.wrap(remark, LINE_WIDTH, subsequent_indent="  ")
    ]
    return [*lines, "", *remarks] if remarks else lines


def attrition_lines(attritions: Mapping[str, list[tuple[str, int]]]) -> list[str]:
    """Lay out the sites' `attrition` as one table, or as one for each set of steps."""
    sites_by_steps = defaultdict[tuple[str, ...], list[str]](list)
    for site, steps in attritions.items():
        sites_by_steps[tuple(words for words, _ in steps)].append(site)
    lines = []
    for wording, sites in sites_by_steps.items():
        totals = np.sum([[left for _, left in attritions[site]] for site in sites], axis=0)
        width = max(len("Left"), len(f"{totals.max():,}"))
        place = _at_sites(sites, len(attritions)) if len(sites_by_steps) > 1 else ""
        lines += ["", f"{'Left':>{width}}  Step{place}"]
        for words, left in zip(wording, totals, strict=True):
            lines.append(f"{left:>{width},}  {_printable(words)}")
    return lines[1:]


def _summarise_variable(
    role: str, variable: Declared | Date, cells: Mapping[str, Floats]
) -> VariableSummary:
    filled = {site: column[~np.isnan(column)] for site, column in cells.items()}
    values = np.concatenate([*filled.values()])
    summary = VariableSummary(role, blank=sum(map(len, cells.values())) - len(values))
    summary.label = variable.label
    if isinstance(variable, Number | Date):
        summary.unit = variable.unit if isinstance(variable, Number) else None
        summary.is_date = isinstance(variable, Date)
        if len(values):
            summary.minimum = float(values.min())
            summary.maximum = float(values.max())
            summary.median = float(np.median(values, overwrite_input=True))
    else:
        counts = np.bincount(values.astype(np.int64), minlength=len(variable.levels))
        summary.levels = dict(zip(variable.levels, counts.tolist(), strict=True))
        summary.labels = variable.labels
    for site, column in filled.items():
        if not len(column):
            summary.empty_at.append(site)
        elif (column == column[0]).all():
            if isinstance(variable, Number | Date):
                summary.constant_at[site] = _figure(column[0], summary)
            else:
                summary.constant_at[site] = variable.levels[int(column[0])]
    return summary


def value_phrases(summary: VariableSummary) -> list[str]:
    if summary.levels is not None:
        return _level_phrases(
            {_with_words(level, summary): count for level, count in summary.levels.items()}
        )
    if summary.median is None or summary.minimum is None or summary.maximum is None:
        return ["none"]
    unit = f" {_printable(summary.unit)}" if summary.unit else ""
    return [
        f"median {_figure(summary.median, summary)}{unit}",
        f"from {_figure(summary.minimum, summary)} to {_figure(summary.maximum, summary)}",
    ]


def _with_words(level: str, summary: VariableSummary) -> str:
    """Give a level as a table holds it, and then any words that the study has for it."""
    return f"{level} = {summary.labels[level]}" if level in summary.labels else level


def _level_phrases(counts: dict[str, int]) -> list[str]:
    """Give every level in the study's order, or of many levels, the commonest and the rest."""
    if len(counts) <= LEVELS_SHOWN:
        return [f"{_printable(level)} ({count:,})" for level, count in counts.items()]
    by_count = sorted(counts, key=counts.__getitem__, reverse=True)
    commonest = {level: counts[level] for level in by_count[: LEVELS_SHOWN - 1]}
    others = [counts[level] for level in by_count[LEVELS_SHOWN - 1 :]]
    phrases = [*_level_phrases(commonest), f"{len(others):,} other levels ({sum(others):,})"]
    if unused := others.count(0):
        phrases.append(f"{unused:,} of them unused")
    return phrases


def _wrap_phrases(start: str, phrases: list[str]) -> list[str]:
    """Join phrases with commas, in lines that never part a level from its count."""
    lines = [start + phrases[0]]
    for phrase in phrases[1:]:
        if len(f"{lines[-1]}, {phrase},") <= LINE_WIDTH:
            lines[-1] += f", {phrase}"
        else:
            lines[-1] += ","
            lines.append(" " * len(start) + phrase)
    return lines


def _remarks(name: str, summary: VariableSummary, site_count: int) -> Iterator[str]:
    if summary.empty_at:
        yield f"{name} is empty{_at_sites(summary.empty_at, site_count)}."
    if summary.constant_at:
        values = set(summary.constant_at.values())
        state = f"always {quoted(values.pop())}" if len(values) == 1 else "constant"
        yield f"{name} is {state}{_at_sites([*summary.constant_at], site_count)}."


def _at_sites(sites: list[str], site_count: int) -> str:
    if site_count == 1:
        return ""
    if len(sites) == site_count:
        return " at every site"
    return f" at {some([*map(quoted, sites)], SITES_SHOWN)}"


def _figure(value: float, summary: VariableSummary) -> str:
    return str(np.datetime64(int(value), "D")) if summary.is_date else f"{value:.7g}"


def _printable(text: str) -> str:
    """Make a study's text harmless to the operator's terminal, since it comes from elsewhere."""
    return text if text.isprintable() else repr(text)
