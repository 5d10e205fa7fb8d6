"""A first study file. The tables from which it is drafted pass `check` against it."""

import textwrap
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from fedgrove_client.tables.dictionary import ExportedField
from fedgrove_client.tables.drafting.counts import exposure_keys, has_whole_levels
from fedgrove_client.tables.drafting.guess import Guess
from fedgrove_client.tables.drafting.hindsight import known_too_late
from fedgrove_client.tables.drafting.layout import find_entry
from fedgrove_client.tables.drafting.outcomes import Outcomes
from fedgrove_client.tables.drafting.roles import find_roles
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.drafting.variables import guess_column, guess_time
from fedgrove_client.tables.drafting.wishes import (
    Wish,
    follow_up_columns,
    likeliest_wish,
    parse_wish,
)
from fedgrove_client.tables.drafting.wording import without_repeated_labels
from fedgrove_client.tables.findings import Problem, TableError
from fedgrove_client.tables.headings import words_of
from fedgrove_client.tables.mapping import SiteMapping, table_name
from fedgrove_client.tables.reader import inspect
from fedgrove_shared.errors import UserError
from fedgrove_shared.files.toml_file import in_plain_words, refusal
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import study_text

NOT_PRIVATE = (
    "This draft comes from this site's rows, and the privacy guarantee does not cover it. "
    "Read it through before you share it."
)
_TO_DO = (
    "Remove any feature that is not known when the prediction is made, and set each range to what "
    "is plausible."
)


class Draft(NamedTuple):
    text: str
    """TOML."""
    assumptions: list[str]
    """Sentences that the user must see. The text has them too, as comments."""
    codes: dict[str, dict[str, str]]
    """The `[codes]` that each table's mapping needs, for numbers written as "> 89" is."""
    tables: list[Path]


def draft_study(
    path: Path,
    mapping: SiteMapping | None = None,
    outcomes: Sequence[str] = (),
    site: str | None = None,
    dictionary: dict[str, ExportedField] | None = None,
    group: str | None = None,
    censored: Sequence[str] = (),
) -> Draft:
    """Draft a study from a table or a folder of them, by the options of `fedgrove init`."""
    if site is not None and path.is_dir():
        raise UserError("In a folder, each table's name is its site. Leave out --site.")
    source = Source(path, mapping, dictionary)
    roles = find_roles(source, site and source.named(site), group and source.named(group))
    drafter = _Drafter(source, roles, censored)
    drafter.add_outcomes([parse_wish(source, outcome) for outcome in outcomes])
    while True:
        draft = drafter.draft()
        study = Study.model_validate(tomllib.loads(draft.text))
        problems: list[Problem] = []
        for table, settings in source.mappings.items():
            with_codes = settings.model_copy(update={"codes": draft.codes})
            problems += inspect(table, study, with_codes)[1].problems
        if not problems:
            return draft
        if not drafter.give_way(problems):
            raise TableError(problems)


class _Drafter:
    def __init__(self, source: Source, roles: dict[str, str], censored: Sequence[str]) -> None:
        self._source = source
        self._roles = roles
        self._guesses = {
            name: guess_column(source, name) for name in source if name not in roles.values()
        }
        self._guesses |= {name: Guess(None, reason) for name, reason in source.unusable.items()}
        self._outcomes = Outcomes(source, roles, censored)

    def add_outcomes(self, wishes: list[Wish]) -> None:
        """Add the outcomes that were asked for, or with none, the likeliest."""
        if not wishes:
            wishes = [likeliest_wish(self._source, self._guesses)]
            self._outcomes.assumptions.append(f"The outcome is a guess: {wishes[0]}.")
        for wish in wishes:
            self._outcomes.add(wish)
        for name in (*self._outcomes.read, *self._roles.values()):
            self._guesses.pop(name, None)
        for ending in self._outcomes.endings:
            for name, reason in known_too_late(self._source, self._features(), ending):
                self._guesses[name] = Guess(None, reason)
        for wish in wishes:
            read = self._outcomes.read[wish.column]
            if read.levels or read.type == "count":
                self._leave_out_follow_up(wish)

    def give_way(self, problems: Sequence[Problem]) -> bool:
        """Take back the guesses that the table does not bear out. False if there are none."""
        if self._source.is_redcap and "id" in self._roles and "group" not in self._roles:
            self._roles["group"] = self._roles.pop("id")
            return True
        features = self._features()
        blamed = {
            self._source.find(problem.column or ""): problem for problem in problems if problem.rows
        }
        unread = [name for name in features if name in blamed]
        for name in unread:
            row = blamed[name].rows[0]
            self._guesses[name] = Guess(None, f"its cell in row {row} cannot be read")
        return bool(unread)

    def draft(self) -> Draft:
        outcomes = self._outcomes
        used = self._features() | outcomes.read
        codes = {name: guess.codes for name, guess in used.items() if guess.codes}
        assumptions = [*dict.fromkeys(outcomes.assumptions)]
        for name, outcome in _variables(outcomes.outcomes).items():
            if outcome.get("good"):
                assumptions.append(
                    f"{name!r} is taken to be a good outcome, so reports will speak of its chance. "
                    "If it is a risk, remove `good = true`. That changes no figure."
                )
        if "site" not in self._roles and not self._source.path.is_dir():
            assumptions.append(
                "No column is taken as the site. To simulate, name one with --site, or put each "
                "site's table in one folder."
            )
        guesses = self._guesses | outcomes.inputs | outcomes.outcomes
        left_out = [
            f"#   {name!r}: {guess.remark}\n"
            for name, guess in guesses.items()
            if not guess.variable
        ]
        parts = [
            *map(_comment, [f"{NOT_PRIVATE} {_TO_DO}", *assumptions]),
            study_text(self._study(), {name: guess.remark for name, guess in guesses.items()}),
            "\n# Sites of one kind share a node in the model:\n",
            '# [environments]\n# hospital = ["site-a", "site-b"]\n',
            "\n# Left out:\n" if left_out else "",
            *left_out,
        ]
        return Draft("".join(parts), assumptions, codes, [*self._source.mappings])

    def _study(self) -> Study:
        path = self._source.path
        outcomes = self._outcomes
        features = _variables(self._features())
        worded = without_repeated_labels(features | _variables(outcomes.outcomes))
        fields = {
            "name": (path.resolve().name if path.is_dir() else table_name(path)) or "study",
            "columns": self._roles,
            "features": {name: worded[name] for name in features},
            "inputs": _variables(outcomes.inputs),
            "derived": outcomes.derived,
            "population": _population(features),
            "outcomes": {name: worded[name] for name in outcomes.outcomes},
            "cohort": {"where": " AND ".join(dict.fromkeys(outcomes.conditions)) or None},
        }
        try:
            return Study.model_validate(fields)
        except ValidationError as error:
            problems = in_plain_words(error, Study)
            raise refusal(f"The study drafted from {path}", problems) from None

    def _features(self) -> dict[str, Guess]:
        return {name: guess for name, guess in self._guesses.items() if guess.variable}

    def _leave_out_follow_up(self, wish: Wish) -> None:
        source = self._source
        for time in (name for name in follow_up_columns(source) if name in self._guesses):
            self._guesses[time] = Guess(None, "it may be follow-up time")
            times = source.values(time, guess_time(source, time))
            entry = find_entry(source, time, times, self._outcomes.people)
            if entry in self._guesses:
                self._guesses[entry] = Guess(None, "it may be the start of follow-up")
            if wish.time is None:
                self._outcomes.assumptions.append(
                    f"{time!r} may be follow-up time, for which {wish.column!r} alone does not "
                    f"allow. {self._ways_to_allow(wish, time)}"
                )

    def _ways_to_allow(self, wish: Wish, time: str) -> str:
        """Say how an outcome can allow for a time: as a count's exposure, or as survival."""
        read = self._outcomes.read[wish.column]
        exposure = exposure_keys(self._source, time)
        if read.type == "count":
            return f"For a rate, add to the outcome: {exposure}"
        survival = f"For survival, give {wish._replace(time=time)}."
        if wish.event_codes is None and has_whole_levels(read):
            return f"{survival} If it is a count, its rate needs: {exposure}"
        return survival


def _comment(text: str) -> str:
    lines = textwrap.wrap(text, 98, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines) + "\n"


def _variables(guesses: dict[str, Guess]) -> dict[str, dict[str, Any]]:
    return {name: guess.variable for name, guess in guesses.items() if guess.variable}


def _population(features: dict[str, dict[str, Any]]) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for name, feature in features.items():
        if words_of(name) in ("sex", "gender", "age band", "age group") and "range" not in feature:
            attributes[name] = {"column": name}
        elif words_of(name) == "age" and "range" in feature:
            low, high = feature["range"]
            if cuts := [cut for cut in (16, 45, 65) if low < cut < high]:
                attributes[name] = {"column": name, "cuts": cuts}
    return attributes
