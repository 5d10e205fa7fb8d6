"""A first study file, guessed from a table. The table passes `check` against it."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from fedgrove_client.tables import redcap
from fedgrove_client.tables.cells import as_text, distinct, is_blank
from fedgrove_client.tables.columns import Columns
from fedgrove_client.tables.dictionary import ExportedField
from fedgrove_client.tables.findings import Findings, Problem, TableError, UnreadableError, quoted
from fedgrove_client.tables.formats import read_sheet
from fedgrove_client.tables.guess import (
    MAX_GUESSED_LEVELS,
    MAX_NUMERIC_GRADES,
    Guess,
    guess_variable,
)
from fedgrove_client.tables.levels import parse_levels
from fedgrove_client.tables.mapping import SiteMapping, table_name
from fedgrove_client.tables.numbers import NumberRules, parse_numbers
from fedgrove_client.tables.reader import inspect
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.files.toml_file import in_plain_words, refusal
from fedgrove_shared.limits import MAX_SITES
from fedgrove_shared.spelling import fold, fold_name, is_number, suggestion
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import study_text

NOT_PRIVATE = (
    "This draft comes from this site's rows, and the privacy guarantee does not cover it. "
    "Read it through before you share it."
)

_STUDY_KEYS = ("columns", "codes", "missing", "units", "events")
_SITE = re.compile(r"(site|cent(re|er)|hospital|clinic)( (id|name|code|no))?|.*data access group")
_PERSON = re.compile(r"id|(patient|subject|participant|record|case) ?(id|no|number)?")
_SOME_ID = re.compile(r"(.* )?id( .*)?")
_GROUP = re.compile(r"(household|family|cluster)( (id|no))?")
_OUTCOME = re.compile(r"outcome|label|target|y|died|dead|death|event")
_FOLLOW_UP = re.compile(
    r"(time|days|weeks|months|years)( to (event|death))?|"
    r"(fu|follow ?up|survival)( ?(time|days|weeks|months|years))?"
)
_PRIVATE = re.compile(
    r"\b(id|\w*name|nom|nombre|initials|mrn|ssn|uuid|e ?mail|phone|"
    r"telephone|address|street|post ?code|zip|dob|birth ?date|date|notes?|comments?|remarks?|text|"
    r"doctor|clinician|physician|surgeon|nurse|(nhs|record|hospital|patient|case) (no|number))\b"
)
_BOOKKEEPING = re.compile(r"redcap .*|complete\?|.* timestamp")


def draft_study(
    path: Path,
    mapping: SiteMapping,
    outcomes: Sequence[str] = (),
    site: str | None = None,
    dictionary: dict[str, ExportedField] | None = None,
) -> str:
    """TOML text. An outcome is a column, or TIME:EVENT. With none, the likeliest is a guess."""
    # The mapping's other keys are a study's names, and there is no study yet.
    mapping = mapping.model_copy(update={key: {} for key in _STUDY_KEYS} | {"not_collected": ()})
    draft = _Draft(path, mapping, dictionary or mapping.dictionary, site)
    for outcome in outcomes or [draft.likeliest_outcome()]:
        draft.add_outcome(outcome, guessed=not outcomes)
    while True:
        text = draft.text()
        problems = inspect(path, Study.model_validate(tomllib.loads(text)), mapping)[1].problems
        if not problems:
            return text
        if not draft.give_way(problems):
            raise TableError(problems)


class _Draft:
    def __init__(
        self,
        path: Path,
        mapping: SiteMapping,
        dictionary: dict[str, ExportedField],
        site: str | None,
    ) -> None:
        self._path, self._mapping, self._columns = path, mapping, _open(path, mapping)
        header = self._columns.header
        self._copies = Counter(header)
        self._fields = {
            header[position]: dictionary[name]
            for position, name in redcap.field_names(header, dictionary).items()
        }
        self._is_redcap = any(redcap.raw_heading(it).startswith("redcap ") for it in header)
        self._rules = NumberRules(
            decimal=mapping.decimal,
            likely_comma=self._columns.sheet.decimal_commas,
            semicolons=self._columns.sheet.semicolons,
        )
        self._roles = self._find_roles(site and self._named(site))
        self._guesses = {
            name: self._guess(name) for name in self._columns if name not in self._roles.values()
        }
        self._outcomes: dict[str, Guess] = {}

    def likeliest_outcome(self) -> str:
        """By its name, else the last yes-or-no column, else the last with levels, else the last."""
        variables = {name: it.variable for name, it in self._guesses.items() if it.variable}
        ranks = {
            name: (
                bool(_OUTCOME.fullmatch(_words(name))),
                it["type"] == "binary",
                "levels" in it,
                i,
            )
            for i, (name, it) in enumerate(variables.items())
            if self._varies(name, it)
        }
        if not ranks:
            raise UserError(f"{self._path} has no column that could be an outcome.")
        name = max(ranks, key=lambda name: ranks[name])
        times = self._follow_up_columns() if variables[name]["type"] == "binary" else []
        return f"{times[0]}:{name}" if times else name

    def add_outcome(self, wish: str, *, guessed: bool) -> None:
        splits = [(wish[:i], wish[i + 1 :]) for i, it in enumerate(wish) if it == ":"]
        pairs = [it for it in splits if all(map(self._find, it))] or splits
        time, name = (None, wish) if self._find(wish) or not pairs else pairs[0]
        name = self._named(name)
        variable, remark = self._guess(name, MAX_NUMERIC_GRADES)
        if variable is None or not self._varies(name, variable):
            reason = "it has one value" if variable else remark
            raise UserError(f"{name!r} cannot be an outcome: {reason}.")
        if time is not None:
            variable, remark = self._survival(self._named(time), name, variable)
        elif variable["type"] == "category":
            variable["type"], remark = "ordinal", "levels must run from lowest to highest"
        elif variable["type"] == "binary":
            for other in self._follow_up_columns():
                advice = f"it may be follow-up time. For survival, give --outcome {other}:{name}"
                self._guesses[other] = Guess(None, advice)
        self._guesses.pop(name, None)
        doubt = "a guess: is this the outcome? " if guessed else ""
        self._outcomes[name] = Guess(variable, (doubt + remark).strip())

    def give_way(self, problems: Sequence[Problem]) -> bool:
        """Take back the guesses that the table does not bear out. False if there are none."""
        if self._is_redcap and "id" in self._roles and "group" not in self._roles:
            self._roles["group"] = self._roles.pop("id")
            return True
        blamed = {it.column or "": it for it in problems if it.rows and it.column in self._guesses}
        for name, problem in blamed.items():
            self._guesses[name] = Guess(None, f"its cell in row {problem.rows[0]} cannot be read")
        return bool(blamed)

    def text(self) -> str:
        features = {name: it.variable for name, it in self._guesses.items() if it.variable}
        fields = {
            "name": table_name(self._path) or "study",
            "columns": self._roles,
            "features": features,
            "population": _population(features),
            "outcomes": {name: it.variable for name, it in self._outcomes.items()},
        }
        try:
            study = Study.model_validate(fields)
        except ValidationError as error:
            problems = in_plain_words(error, Study)
            raise refusal(f"The study drafted from {self._path}", problems) from None
        guesses = self._guesses | self._outcomes
        left_out = [
            f"#   {name!r}: {it.remark}\n" for name, it in guesses.items() if not it.variable
        ]
        return "".join(
            [
                "# "
                + NOT_PRIVATE.replace(". ", ".\n# ")
                + " Remove any feature that is not known\n",
                "# when the prediction is made, and set each range to what is plausible.\n",
                study_text(study, {name: it.remark for name, it in guesses.items()}),
                "\n# Sites of one kind share a node in the model:\n",
                '# [environments]\n# hospital = ["site-a", "site-b"]\n',
                "\n# Left out:\n" if left_out else "",
                *left_out,
            ]
        )

    def _find(self, wish: str) -> str | None:
        alike = (name for name in self._columns if fold_name(name) == fold_name(wish))
        return wish if wish in self._columns else next(alike, None)

    def _named(self, wish: str) -> str:
        if (name := self._find(wish)) is None:
            raise UserError(
                f"{self._path} has no column {wish!r}{suggestion(wish, self._columns)}."
            )
        return name

    def _find_roles(self, site: str | None) -> dict[str, str]:
        columns, rows = self._columns, len(self._columns.sheet)
        names = [name for name in columns if self._copies[name] == 1]
        for name in filter(lambda it: _SITE.fullmatch(_words(it)), names):
            if (
                not is_blank(columns[name]).any()
                and len(distinct(columns[name]).texts) <= MAX_SITES
            ):
                site = site or name
        roles = {"site": site} if site else {}
        sites = distinct(columns[site]).positions.astype(np.int64) if site else 0
        for name in (it for it in names if it != site and not _SITE.fullmatch(_words(it))):
            words = _words(name)
            is_record = (
                self._is_redcap
                and name == columns.header[0]
                and redcap.RECORD_ID.fullmatch(fold_name(name))
            )
            if _GROUP.fullmatch(words):
                roles.setdefault("group", name)
            elif (certain := _PERSON.fullmatch(words)) or _SOME_ID.fullmatch(words):
                texts, positions = distinct(as_text(columns[name]))
                unique = is_record or len(np.unique(sites * rows + positions)) == rows
                if unique and not is_blank(columns[name]).any() and "id" not in roles:
                    roles["id"] = name
                elif not unique and len(texts) > (2 if certain else MAX_GUESSED_LEVELS):
                    roles.setdefault("group", name)
        return roles

    def _guess(self, name: str, *most_codes: int) -> Guess:
        columns, field, words = self._columns, self._fields.get(name), _words(name)
        status = self._is_redcap and words.endswith(" complete") and not field
        if status or _BOOKKEEPING.fullmatch(redcap.raw_heading(name)):
            return Guess(None, "it is REDCap's own")
        if self._copies[name] > 1:
            return Guess(None, "several columns have this heading")
        if field and field.kind == "identifier":
            return Guess(None, "the dictionary marks it as an identifier")
        if field and field.kind == "choice" and len(field.choices) > 1:
            guess = self._choice(name, field)
        else:
            labels = columns.value_labels(name)
            guess = guess_variable(columns[name], labels, self._rules, field, *most_codes)
        plain = guess.variable and (
            guess.variable["type"] == "binary" or (field and field.kind != "text")
        )
        if not plain and _SITE.fullmatch(words):
            return Guess(None, "it may be the site, which every row needs. Name it with --site")
        if _PERSON.fullmatch(words) or (not plain and _PRIVATE.search(words)):
            return Guess(None, "its name suggests an identifier, a date or free text")
        if guess.variable and field and field.label not in ("", name):
            guess.variable["label"] = field.label
        return guess

    def _choice(self, name: str, field: ExportedField) -> Guess:
        """A raw export's codes can be read as labels only if the mapping has the dictionary."""
        cells = set(distinct(self._columns[name]).texts.to_pylist()) - {""}
        if self._mapping.dictionary or not cells <= field.choices.keys():
            return Guess({"type": "category", "levels": [*dict.fromkeys(field.choices.values())]})
        meanings = ", ".join(f"{code} = {quoted(label)}" for code, label in field.choices.items())
        return Guess({"type": "category", "levels": [*field.choices]}, meanings)

    def _values(self, name: str, variable: dict[str, Any]) -> Floats:
        column, missing = self._columns[name], tuple(map(str, variable.get("missing", ())))
        if variable["type"] == "number":
            return parse_numbers(column, self._rules._replace(missing=missing)).values
        levels = tuple(map(str, variable.get("levels", ("no", "yes"))))
        labels = self._columns.value_labels(name)
        return parse_levels(name, column, levels, missing, None, labels).values

    def _varies(self, name: str, variable: dict[str, Any]) -> bool:
        values = self._values(name, variable)
        return len(np.unique(values[~np.isnan(values)])) > 1

    def _follow_up_columns(self) -> list[str]:
        return [
            name
            for name, guess in self._guesses.items()
            if _FOLLOW_UP.fullmatch(_words(name))
            and (guess.variable or {}).get("range", [-1])[0] >= 0
        ]

    def _survival(self, time: str, event: str, variable: dict[str, Any]) -> Guess:
        timing, _ = guess_variable(self._columns[time], {}, self._rules, None, 0)
        if variable["type"] != "binary" or not timing or timing["type"] != "number":
            raise UserError(f"For survival, {time!r} must be a number, and {event!r} yes or no.")
        times = self._values(time, timing)
        known = times[~np.isnan(self._values(event, variable)) & (times > 0)]
        quartiles = np.quantile(known, [0.25, 0.5, 0.75]) if len(known) else np.ones(1)
        steps = 10 ** np.floor(np.log10(quartiles))  # to one digit, so that it is no one's own time
        self._guesses.pop(time, None)
        survival = {
            "type": "survival",
            "time": time,
            "event": event,
            "horizons": sorted({float(f"{it:.1g}") for it in quartiles // steps * steps}),
            "missing": [*timing["missing"], *variable["missing"]],
        }
        return Guess(survival, "set the horizons that matter")


def _open(path: Path, mapping: SiteMapping) -> Columns:
    try:
        sheet = read_sheet(path, None, mapping)
        redcap.unify(sheet, frozenset(map(fold_name, mapping.dictionary)), mapping)
        names = list(dict.fromkeys(title.strip() for title in sheet.header if title.strip()))
        if not len(sheet) and not sheet.faults:
            raise UnreadableError("it has no records under its header.")
        if 4 * sum(is_number(fold(name)) for name in names) > len(names):
            raise UnreadableError("its first row holds values. Add a header of column names.")
    except UnreadableError as error:
        raise TableError([Problem(str(path), str(error), rows=error.rows)]) from None
    columns = Columns(str(path), sheet, {name: name for name in names}, Findings())
    if problems := [problem for problem in columns.findings.problems if problem.column is None]:
        raise TableError(problems)
    return columns


def _words(name: str) -> str:
    return " ".join(re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)).strip().lower()


def _population(features: dict[str, dict[str, Any]]) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for name, feature in features.items():
        if _words(name) in ("sex", "gender", "age band", "age group") and "range" not in feature:
            attributes[name] = {"column": name}
        elif _words(name) == "age" and "range" in feature:
            low, high = feature["range"]
            if cuts := [cut for cut in (16, 45, 65) if low < cut < high]:
                attributes[name] = {"column": name, "cuts": cuts}
    return attributes
