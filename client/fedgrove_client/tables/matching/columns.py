"""Matching the columns that a study reads with a table's own headings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from fedgrove_client.tables.headings import may_name_a_person, words_of
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.matching.measures import UNIT_WORDS
from fedgrove_client.tables.matching.opposites import are_at_odds, is_one_negated
from fedgrove_client.tables.matching.survey import Survey, SurveyedColumn
from fedgrove_client.tables.records import RecordReader
from fedgrove_shared.spelling import fold_name, is_number, level_codebook
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Date, Declared

LEAST_LIKENESS = 0.75
"""No heading is suggested that is less like the study's name than this, on a scale to 1."""

_SYNONYMS = (
    {"sex", "gender"},
    {"pulse", "heart rate", "hr"},
    {"oxygen", "spo2", "oxygen saturation", "sats"},
    {"sbp", "systolic", "systolic bp", "systolic blood pressure"},
    {"dbp", "diastolic", "diastolic bp", "diastolic blood pressure"},
    {"bmi", "body mass index"},
    {"dead", "died", "death"},
    {"weight", "wt"},
    {"height", "ht"},
)
_BY_COLUMN = ("columns", "codes", "missing", "units", "conventions", "events")
"""These tables of a mapping are keyed by the study's name for a column."""


@dataclass(frozen=True)
class ColumnMatch:
    name: str
    variable: Declared | Date | None
    """A column that only names the rows, or only limits the cohort, has no declared type."""
    column: SurveyedColumn | None
    is_suggested: bool = False
    """The heading is a guess, which neither the mapping nor its spelling settles."""
    is_not_collected: bool = False


def names_read(study: Study) -> list[str]:
    """Give the columns that a site's table needs: who the row is, the predictors, the rest."""
    needed = RecordReader(study, SiteMapping(), "required", "ignored", for_approval=False).names
    order = [study.columns.id, study.columns.group, *study.features, *study.inputs, *needed]
    return [name for name in dict.fromkeys(order) if name in needed]


def settled_columns(
    study: Study, survey: Survey, mapping: SiteMapping
) -> dict[str, SurveyedColumn]:
    """Give the column that the reader will find for each name that has one."""
    exact = survey.by_heading
    folded = {fold_name(column.heading): column for column in survey.columns}
    settled = {}
    for name in names_read(study):
        title = mapping.columns.get(name, name).strip()
        column = exact.get(title) or folded.get(fold_name(title))
        if column and name not in mapping.not_collected:
            settled[name] = column
    return settled


def match_columns(study: Study, survey: Survey, mapping: SiteMapping) -> list[ColumnMatch]:
    """Give each name its column. Those that have none get the likeliest that is still free."""
    names = names_read(study)
    settled = settled_columns(study, survey, mapping)
    taken = {column.heading for column in settled.values()}
    candidates = [
        (_likeness(study, name, column), name, column)
        for name in names
        if name not in settled and name not in mapping.not_collected
        for column in survey.columns
        if column.heading not in taken
    ]
    suggested: dict[str, SurveyedColumn] = {}
    for likeness, name, column in sorted(candidates, key=lambda candidate: -candidate[0]):
        if likeness >= LEAST_LIKENESS and name not in suggested and column.heading not in taken:
            suggested[name] = column
            taken.add(column.heading)
    return [
        ColumnMatch(
            name,
            study.variables.get(name),
            settled.get(name) or suggested.get(name),
            is_suggested=name in suggested,
            is_not_collected=name in mapping.not_collected,
        )
        for name in names
    ]


def with_columns(mapping: SiteMapping, headings: Mapping[str, str | None]) -> SiteMapping:
    """Give each name a heading, or with None, list it as not collected.

    A name that moves from one heading to another loses its codes and unit, which were the first's.
    """
    fields = mapping.model_dump(exclude_defaults=True)
    columns = dict(mapping.columns)
    not_collected = [name for name in mapping.not_collected if name not in headings]
    for name, heading in headings.items():
        earlier = columns.pop(name, name)
        if heading is None or fold_name(heading) != fold_name(earlier):
            for table in _BY_COLUMN:
                fields.get(table, {}).pop(name, None)
        if heading is None:
            not_collected.append(name)
        elif heading != name:
            columns[name] = heading
    return SiteMapping.model_validate(fields | {"columns": columns, "not_collected": not_collected})


def matches_in(mapping: SiteMapping) -> SiteMapping:
    """Keep a mapping's headings, codes and units, and nothing that vouches for one file's form."""
    matches = {"columns", "not_collected", "codes", "missing", "units"}
    return SiteMapping.model_validate(mapping.model_dump(include=matches))


def restricted_to(study: Study, mapping: SiteMapping) -> SiteMapping:
    """Keep what a mapping that was written for another study says of this one's columns."""
    names = {*names_read(study), study.columns.site}
    fields = mapping.model_dump(exclude_defaults=True)
    for table in _BY_COLUMN:
        fields[table] = {
            name: entry for name, entry in fields.get(table, {}).items() if name in names
        }
    fields["not_collected"] = [name for name in mapping.not_collected if name in names]
    return SiteMapping.model_validate(fields)


def _likeness(study: Study, name: str, column: SurveyedColumn) -> float:
    if name in (study.columns.id, study.columns.group) and may_name_a_person(column.heading):
        return 0.95
    variable = study.variables.get(name)
    titles = [name, variable.label] if variable and variable.label else [name]
    by_words = max(_likeness_of_words(_bare(title), _bare(column.heading)) for title in titles)
    is_binary = variable is not None and variable.type == "binary"
    if is_binary and by_words < 1 and is_one_negated(name, column.heading):
        return 0
    is_a_title = fold_name(column.heading) in map(fold_name, titles)
    if not is_a_title and any(are_at_odds(title, column.heading) for title in titles):
        return 0
    return max(by_words, LEAST_LIKENESS if _holds_the_levels(variable, column) else 0)


def _bare(title: str) -> str:
    """Give a title's words without any unit in brackets, so that `Temp (F)` is `temp`."""
    return words_of(re.sub(r"\(.*?\)|\[.*?\]", " ", title).lower())


def _likeness_of_words(ours: str, theirs: str) -> float:
    if not (ours and theirs):
        return 0
    if ours.replace(" ", "") == theirs.replace(" ", ""):
        return 1
    if any({ours, theirs} <= synonyms for synonyms in _SYNONYMS):
        return 0.9
    our_words = set(ours.split())
    their_words = set(theirs.split())
    if our_words == their_words - UNIT_WORDS:
        return 0.95
    if our_words <= their_words or their_words <= our_words:
        return 0.85
    # A word that both have says nothing of the rest: a heart rate is no heart failure.
    our_rest = " ".join(word for word in ours.split() if word not in their_words)
    their_rest = " ".join(word for word in theirs.split() if word not in our_words)
    if any(len(word) >= 4 and our_rest.startswith(word) for word in their_rest.split()):
        return 0.8
    return 0.9 * SequenceMatcher(None, our_rest, their_rest).ratio()


def _holds_the_levels(variable: Declared | Date | None, column: SurveyedColumn) -> bool:
    """Tell whether a column's cells are a category's levels. Digits, yes and no are too common."""
    levels = getattr(variable, "levels", ())
    codebook = level_codebook(levels)
    if not levels or "yes" in codebook or any(map(is_number, levels)):
        return False
    return column.different > 1 and all(cell in codebook for cell in column.counts)
