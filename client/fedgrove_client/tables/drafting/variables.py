"""Guessing a column's variable from its cells, its heading and any REDCap dictionary."""

import re

from fedgrove_client.tables.cells import distinct
from fedgrove_client.tables.dictionary import ExportedField
from fedgrove_client.tables.drafting.guess import MAX_NUMERIC_CODES, Guess, guess_variable
from fedgrove_client.tables.drafting.roles import SITE, is_identifier, names_a_record
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.drafting.wording import level_labels, worded
from fedgrove_client.tables.headings import words_of
from fedgrove_client.tables.parsing.labels import stated_number
from fedgrove_client.tables.readers import redcap

_PRIVATE = re.compile(
    r"\b(\w*name|nom|nombre|initials|mrn|ssn|uuid|e ?mail|phone|"
    r"telephone|address|street|post ?code|zip|dob|birth ?date|date|notes?|comments?|remarks?|text|"
    r"doctor|clinician|physician|surgeon|nurse|(nhs|record|hospital|patient|case) (no|number))\b"
)
_BOOKKEEPING = re.compile(r"redcap .*|complete\?|.* timestamp")


def guess_column(source: Source, name: str, most_codes: int = MAX_NUMERIC_CODES) -> Guess:
    field = source.fields.get(name)
    words = words_of(name)
    form_status = source.is_redcap and words.endswith(" complete") and not field
    if form_status or _BOOKKEEPING.fullmatch(redcap.raw_heading(name)):
        return Guess(None, "it is REDCap's own")
    if field and field.kind == "identifier":
        return Guess(None, "the dictionary marks it as an identifier")
    if field and field.kind == "choice" and len(field.choices) > 1:
        guess = _choice(source, name, field)
    else:
        labels = source.value_labels(name)
        guess = guess_variable(source[name], labels, source.rules, field, most_codes)
    plain = guess.type == "binary" or (guess.variable and field and field.kind != "text")
    if not plain and SITE.fullmatch(words):
        if source.path.is_dir():
            return Guess(None, "it may be the site, which each table's name gives")
        return Guess(None, "it may be the site, which every row needs. Name it with --site")
    if names_a_record(name) or (not plain and (is_identifier(name) or _PRIVATE.search(words))):
        return Guess(None, "its name suggests an identifier, a date or free text")
    return worded(source, name, guess)


def guess_time(source: Source, name: str) -> Guess:
    """Take a time for a number, even if it has few values or leading zeros."""
    measure = ExportedField(label=name, kind="number", choices={}, limits=(None, None))
    return guess_variable(source[name], {}, source.rules, measure)


def _choice(source: Source, name: str, field: ExportedField) -> Guess:
    cells = set(distinct(source[name]).texts.to_pylist()) - {""}
    words = [*dict.fromkeys(field.choices.values())]
    can_be_levels = len(words) > 1 and all(words)
    is_raw = cells <= field.choices.keys()
    if can_be_levels and (source.reads_labels or not is_raw):
        return Guess({"type": "category", "levels": words})
    # A label that is a number could be read in place of its code.
    if not is_raw or (source.reads_labels and any(map(stated_number, words))):
        return Guess(None, "the dictionary does not give each of its choices a label of its own")
    codes = [*field.choices]
    labels = level_labels(codes, field.choices)
    return Guess({"type": "category", "levels": codes, "labels": labels})
