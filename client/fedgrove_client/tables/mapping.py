"""A site's mapping: how its own table differs from what the study describes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import unquote

from pydantic import (
    AfterValidator,
    Field,
    FiniteFloat,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fedgrove_client.tables.dictionary import ExportedField, read_dictionary
from fedgrove_shared.files.toml_file import in_plain_words, load_toml, refusal
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.spelling import fold, fold_name, is_number, level_codebook, suggestion
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import CodeText, Date, Number

MAPPING_SUFFIX = ".mapping.toml"

Convention = Literal["decimal point", "decimal comma", "day first", "month first"]
ExportForm = Literal["raw", "labelled"]


PASSWORD_VARIABLE = "FEDGROVE_DATABASE_PASSWORD"


def _without_password(text: str) -> str:
    """Refuse a URL with a password, since it is stored and shown. No message quotes it."""
    import sqlalchemy

    try:
        url = sqlalchemy.make_url(text)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        examples = '"sqlite:///ward.db" or "postgresql://user@host/name"'
        raise ValueError(f"must be a database URL, such as {examples}") from None
    if url.password or re.search(r"(password|passwd|pwd|secret|token)\s*=", unquote(text), re.I):
        raise ValueError(
            f"it holds a password. Put that in the environment variable {PASSWORD_VARIABLE}"
        )
    return text


DatabaseUrl = Annotated[str, AfterValidator(_without_password)]


class Conversion(Schema):
    """A change of unit, given by two values in the site's unit and the same two in the study's."""

    site: tuple[FiniteFloat, FiniteFloat]
    study: tuple[FiniteFloat, FiniteFloat]

    @model_validator(mode="after")
    def _values_differ(self) -> Self:
        if self.site[0] == self.site[1] or self.study[0] == self.study[1]:
            raise ValueError("give two different values in each unit")
        return self


class SiteMapping(Schema):
    """Every table here is keyed by the study's name for a column."""

    encoding: str | None = None
    """This is the encoding of a text file that is not UTF-8, such as `cp1252`."""
    multiline_cells: bool | None = added_key(None)
    """This says whether a quoted cell of a text file may hold a line break. `site approve` refuses
    such a cell unless this is `true`, since two stray quotation marks make one of the rows between
    them. With `false`, every command refuses it."""
    header_row: Annotated[int, Field(ge=1)] | None = added_key(None)
    """This confirms the number of the header's row. `site approve` needs it if more than a title
    stands above the header, since a study's names could otherwise take a record for the header."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the cells leave it in doubt."""
    sheet: str | None = None
    """A workbook's sheet. Otherwise it is the visible one that names most of the study's
    columns."""
    database: DatabaseUrl | None = added_key(None)
    """The URL of the database on which a `.sql` file runs. It may not hold a password."""
    date_format: str | None = added_key(None)
    """The form of dates that are text, in Python's codes, such as `%d/%m/%y`."""
    conventions: dict[str, Convention] = added_key({})
    """By column, this gives the decimal mark or the order of its dates. A cell that disagrees is an
    error. `site approve` fills this in for each column where the choice matters."""
    blank_invalid: bool = added_key(False)
    """Take a cell that the study does not allow, such as one outside its range, as blank."""
    dictionary: dict[str, ExportedField] = added_key({})
    """The path of a REDCap data dictionary, from the mapping's folder; its content is kept. The
    study may then use field names or labels, and codes or their labels."""
    export: ExportForm | None = added_key(None)
    """This says whether a REDCap export's cells are codes or labels. Otherwise its header says
    which."""
    event_order: tuple[str, ...] = added_key(())
    """REDCap's events from first to last. Otherwise they follow each record's rows, where
    those settle it."""
    baseline: str | None = added_key(None)
    """The REDCap event at which features are read, unless `events` gives another."""
    events: dict[str, str] = added_key({})
    """By column, the REDCap event at which it is read. Without `_arm_1`, a name stands for that
    event in every arm. `first` and `last` take a record's first or last value."""
    not_collected: tuple[str, ...] = ()
    """Columns that are not looked for, and are blank in every row. The site still gets
    predictions for such an outcome."""
    columns: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    """By column, this gives the table's own heading."""
    codes: dict[str, dict[str, CodeText]] = Field(default_factory=dict)
    """By column, this gives the study's level for each of the site's codes. List them all: the
    study's own codes then no longer apply, since the same digit may mean something else. For a
    number, texts that stand for a value."""
    missing: dict[str, tuple[CodeText, ...]] = Field(default_factory=dict)
    """By column, these are missing codes besides the study's. For the `group`, they mean that a row
    belongs with no other."""
    units: dict[str, Conversion] = Field(default_factory=dict)
    """By column, this gives two values in the `site`'s unit and the same two in the `study`'s. The
    range applies after conversion."""

    @property
    def is_for_redcap(self) -> bool:
        """Tell whether the mapping has a key that applies only to a REDCap export."""
        return any((self.dictionary, self.export, self.event_order, self.baseline, self.events))

    def missing_codes(self, name: str, study: Study) -> tuple[str, ...]:
        """Give the codes that the study or the mapping declares to mean no value in a column."""
        return study.missing_codes(study.variables.get(name)) + self.missing.get(name, ())

    def event_of(self, name: str, study: Study) -> str | None:
        """Give the REDCap event at which a column is read, if the mapping chooses one."""
        return self.events.get(name, self.baseline if name in study.feature_sources else None)

    def with_entries(self, name: str, **entries: object) -> Self:
        """Set one column's entry in each of these tables. An empty entry is removed."""
        tables = {}
        for table, entry in entries.items():
            others = {key: value for key, value in getattr(self, table).items() if key != name}
            tables[table] = others | {name: entry} if entry else others
        return self.with_settings(**tables)

    def with_settings(self, **settings: object) -> Self:
        """Change some keys, which are checked as they would be in a file."""
        try:
            return self.model_validate(self.model_dump(exclude_defaults=True) | settings)
        except ValidationError as error:
            raise refusal("The mapping", in_plain_words(error, SiteMapping)) from None

    @field_validator("dictionary", mode="before")
    @classmethod
    def _read_dictionary(cls, given: object, info: ValidationInfo) -> object:
        return read_dictionary(Path(info.context or "", given)) if isinstance(given, str) else given

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding {encoding!r}; a usual one is cp1252") from None
        return encoding


def load_mapping(path: Path) -> SiteMapping:
    return load_toml(path, SiteMapping)


def mapping_text(mapping: SiteMapping) -> str:
    """Give the file that `load_mapping` reads as this mapping."""
    import tomlkit  # slow to load, and most commands only read a mapping

    fields = mapping.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    for field in fields.get("dictionary", {}).values():
        # TOML has no null, so an open end is written as infinite.
        low, high = field["limits"]
        field["limits"] = [-math.inf if low is None else low, math.inf if high is None else high]
    return tomlkit.dumps(fields)


def table_name(table: Path) -> str:
    """Give a table's name, which is `ward` for `ward.csv` and `ward.csv.gz` alike."""
    return re.sub(r"(?i)\.(csv|tsv|tab|txt)\.(gz|bz2|zst|zip)$|\.[^.]*$", "", table.name)


def mapping_path(table: Path) -> Path:
    return table.parent / (table_name(table) + MAPPING_SUFFIX)


def mapping_beside(table: Path) -> SiteMapping:
    """Load `ward.mapping.toml` for `ward.csv`, or give an empty mapping if there is none."""
    path = mapping_path(table)
    return load_mapping(path) if path.exists() else SiteMapping()


def misfits(mapping: SiteMapping, study: Study) -> list[str]:
    """Give each way in which a mapping does not suit a study."""
    roles = study.columns.roles.values()
    variables = study.variables
    coded = {*variables, *study.cohort.only, *study.cohort.complete} - study.derived.keys()
    numbers = {name for name in coded if isinstance(variables.get(name), Number)}
    tables = (
        ("[columns]", mapping.columns, {*coded, *roles}, "a column"),
        (
            "not_collected:",
            mapping.not_collected,
            {*coded, *roles},
            "a variable",
        ),
        ("[codes]", mapping.codes, coded, "a variable"),
        ("[conventions]", mapping.conventions, coded, "a variable"),
        ("[events]", mapping.events, coded, "a variable"),
        ("[missing]", mapping.missing, {*coded, study.columns.group}, "a variable"),
        ("[units]", mapping.units, numbers, "a number"),
    )
    problems = [
        f"{table} {name!r} is not {kind} of the study{suggestion(name, map(str, known))}."
        for table, names, known, kind in tables
        for name in names
        if name not in known
    ]
    problems += [
        f"[columns] {name!r} is also listed as not collected."
        for name in mapping.columns
        if name in mapping.not_collected
    ]
    if set(study.feature_sources) <= set(mapping.not_collected):
        problems.append("not_collected: it lists every feature.")
    return [*problems, *_given_away(mapping, study), *_unknown_levels(mapping, study)]


def shared_columns(mapping: SiteMapping, study: Study) -> Iterator[tuple[str, str]]:
    """Give each feature and each source of an outcome that the mapping reads from one column."""
    features = defaultdict[str, list[str]](list)
    for name in study.feature_sources:
        if name not in mapping.not_collected:
            features[fold_name(mapping.columns.get(name, name))].append(name)
    for answer in study.derivation.sources(study.outcome_columns):
        if answer not in study.feature_sources and answer not in mapping.not_collected:
            for feature in features[fold_name(mapping.columns.get(answer, answer))]:
                if feature in mapping.columns or answer in mapping.columns:
                    yield feature, answer


def _given_away(mapping: SiteMapping, study: Study) -> Iterator[str]:
    """Refuse a feature from an outcome's column, unless it is from an earlier event."""
    for feature, answer in shared_columns(mapping, study):
        feature_event = mapping.event_of(feature, study)
        answer_event = mapping.event_of(answer, study)
        if feature_event in (None, "last") or answer_event in (None, "first", feature_event):
            yield (
                f"[columns] the feature {feature!r} and the outcome {answer!r} share a column. If "
                "it is a REDCap field, give the feature an earlier event under [events], and the "
                "outcome a later one."
            )


def _unknown_levels(mapping: SiteMapping, study: Study) -> Iterator[str]:
    for name, variable in study.variables.items():
        missing = set(map(fold, mapping.missing.get(name, ())))
        for code, level in mapping.codes.get(name, {}).items():
            place = f"[codes.{name}] {code}"
            if fold(code) in missing:
                yield f"{place}: it is also listed under [missing]."
            elif isinstance(variable, Date):
                yield f"{place}: a date takes no codes."
            elif isinstance(variable, Number):
                if not is_number(level):
                    yield f"{place}: {level!r} is not a number."
            elif level_codebook(variable.levels).get(level) is None:
                yield f"{place}: {level!r} is not one of the levels {', '.join(variable.levels)}."
