"""Drafting a study's outcomes, with the inputs and derived variables that they need."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedgrove_client.tables.drafting import counts, layout, status, wording
from fedgrove_client.tables.drafting.guess import MAX_NUMERIC_GRADES, Guess
from fedgrove_client.tables.drafting.hindsight import Ending
from fedgrove_client.tables.drafting.roles import numbered_within_sites
from fedgrove_client.tables.drafting.site_codings import refuse_mixed_codings
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.drafting.variables import guess_column, guess_time
from fedgrove_client.tables.drafting.wishes import Wish
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.headings import words_of
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.errors import UserError
from fedgrove_shared.spelling import level_codebook
from fedgrove_shared.study.sql_parser import sql_code, sql_name


@dataclass
class Outcomes:
    source: Source
    roles: dict[str, str]
    """The study's `[columns]`. Start-stop rows can show a group that no heading names."""
    censored: Sequence[str]
    """The codes that the user has named as censoring."""
    outcomes: dict[str, Guess] = field(default_factory=dict)
    inputs: dict[str, Guess] = field(default_factory=dict)
    derived: dict[str, str] = field(default_factory=dict)
    conditions: list[str] = field(default_factory=list)
    """These are the conditions of `[cohort] where`."""
    read: dict[str, Guess] = field(default_factory=dict)
    """Each column of the table that the outcomes use."""
    endings: list[Ending] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)

    @property
    def people(self) -> Ints | None:
        """Each row has the number of its group, from 0."""
        if "group" not in self.roles:
            return None
        return numbered_within_sites(self.source, self.roles["group"], self.roles.get("site"))

    def add(self, wish: Wish) -> None:
        name = wish.column
        guess = guess_column(self.source, name, MAX_NUMERIC_GRADES)
        if guess.variable is None or not self.source.varies(name, guess):
            reason = "it has one value" if guess.variable else guess.remark
            raise UserError(f"{name!r} cannot be an outcome: {reason}.")
        variable = guess.variable
        if wish.time is not None or wish.event_codes is not None:
            guess = self._without_unknown_codes(wish, guess)
        self.read[name] = guess
        is_alive_or_dead = len(guess.levels) == 2 and status.is_vital_status(guess.levels)
        if wish.time is not None:
            self._add_survival(wish, wish.time, guess)
        elif wish.event_codes is not None or is_alive_or_dead:
            self._add_binary(wish, guess)
        elif count := counts.as_count(self.source, name, guess):
            self.outcomes[name] = count
            self.read[name] = count
        elif guess.type == "category":
            remark = "levels must run from lowest to highest"
            if counts.has_whole_levels(guess):
                remark += '. For a count, give type = "count" and a range'
            self.outcomes[name] = Guess(variable | {"type": "ordinal"}, remark)
        elif guess.type == "binary":
            words = wording.event_wording(name, guess, ["yes"])
            self.outcomes[name] = guess._replace(variable=variable | words)
        else:
            self.outcomes[name] = guess
        if wish.time is None and guess.type == "binary":
            self._note_ending(name, guess, ["yes"], None)

    def _without_unknown_codes(self, wish: Wish, guess: Guess) -> Guess:
        """A status of −1 is missing, unless the user has named it as an event or as censoring."""
        name = wish.column
        named = self._levels_named(wish, guess)
        named += [level for code in self.censored if (level := self._level(name, guess, code))]
        unknown = status.unknown_codes(self._meanings(name, guess))
        unknown = [level for level in unknown if level not in named]
        if unknown and guess.variable:
            levels = [level for level in guess.levels if level not in unknown]
            labels = wording.level_labels(levels, guess.variable.get("labels", {}))
            missing = [*guess.missing, *unknown]
            variable = guess.variable | {"levels": levels, "labels": labels, "missing": missing}
            guess = guess._replace(variable=variable)
        if guess.levels and guess.missing:
            self.assumptions.append(f"In {name!r}, {_either(guess.missing)} is taken as not known.")
        return guess

    def _add_binary(self, wish: Wish, guess: Guess) -> None:
        events = self._levels_named(wish, guess) or self._coding(wish, guess).events[0]
        name = self._flag(wish.column, guess, events)
        remark = f"yes where {wish.column!r} is {_either(events)}"
        words = wording.event_wording(wish.column, guess, events)
        self.outcomes[name] = Guess({"type": "binary", **words}, remark)
        self._note_ending(wish.column, guess, events, None)

    def _add_survival(self, wish: Wish, time: str, guess: Guess) -> None:
        """With several kinds of event, each is an outcome with which the others compete."""
        times = self._times(time)
        coding = self._coding(wish, guess)
        site = self.roles.get("site")
        refuse_mixed_codings(self.source, site, wish.column, guess, coding, bool(self.censored))
        people = self.people
        entry = wish.entry or layout.find_entry(self.source, time, times, people)
        if entry is not None:
            self._add_entry(entry, time, times)
        elif people is not None:
            self._choose_rows(times, people)
        earliest = np.fmin.reduce(self._times(entry)) if entry is not None else 0
        known = ~np.isnan(self.source.values(wish.column, guess))
        if np.any(known & np.isnan(times)):
            self.conditions.append(f"{sql_name(time)} IS NOT NULL")
            self.assumptions.append(f"Some rows have no {time!r}, so [cohort] leaves them out.")
        # An outcome's `missing` applies to each column that it reads from the table. So it holds
        # the time's codes, and a column with other codes is an input from which one is derived.
        missing = self.read[time].missing
        if entry is not None and set(self.read[entry].missing) != set(missing):
            entry = self._derive(entry, self.read[entry], f"{entry} known", sql_name(entry))
        as_input = set(guess.missing) != set(missing)
        for events in coding.events:
            others = [level for level in guess.levels if level not in (*events, *coding.censored)]
            event = self._flag(wish.column, guess, events, as_input)
            survival: dict[str, Any] = {
                "type": "survival",
                "entry": entry,
                "time": time,
                "event": event,
                "competing": self._flag(wish.column, guess, others) if others else None,
                "competing_label": wording.competing_label(guess, others),
                "horizons": _horizons(times[known], earliest),
                "missing": missing,
                "unit": wording.time_unit(self.source, time),
                **wording.event_wording(wish.column, guess, events),
            }
            self.outcomes[event] = Guess(survival, "set the horizons that matter")
            self._note_ending(wish.column, guess, events, times)
        self.assumptions.append(_reading_of(wish, guess, coding))

    def _add_entry(self, entry: str, time: str, times: Floats) -> None:
        starts = self._times(entry)
        if "group" not in self.roles:
            person = layout.find_person(self.source, starts, times, self.roles.get("site"))
            if person is not None and person not in self.read:
                self.roles["group"] = person
        sentence = f"Each row is taken to be at risk after {entry!r}, up to {time!r}."
        if "group" in self.roles:
            sentence += f" Rows with the same {self.roles['group']!r} count as one person."
        else:
            sentence += " If a person has several rows, give --group."
        self.assumptions.append(sentence)
        if np.any(starts == times):
            self.conditions.append(f"{sql_name(entry)} <> {sql_name(time)}")
            self.assumptions.append(
                "A row that stops as it starts is never at risk, so [cohort] leaves it out, with "
                "any event in it. To keep it, give it a length, such as half a day."
            )

    def _choose_rows(self, times: Floats, people: Ints) -> None:
        choice = layout.choose_rows(self.source, set(self.read), times, people)
        if choice is not None:
            self.conditions.append(choice.where)
            self.inputs[choice.column] = choice.guess._replace(remark="")
            self.read[choice.column] = choice.guess
            self.assumptions.append(
                f"{choice.reason}, so only the rows where {choice.where!r} are used. "
                "Change that under [cohort]."
            )

    def _times(self, name: str) -> Floats:
        guess = guess_time(self.source, name)
        if guess.type != "number":
            reason = guess.remark if guess.variable is None else "it is not a number"
            raise UserError(
                f"{name!r} cannot be a time of follow-up: {reason}. Correct it, or give another "
                "--outcome."
            )
        self.read[name] = guess
        if guess.remark:
            self.assumptions.append(f"In {name!r}, {guess.remark}")
        return self.source.values(name, guess)

    def _coding(self, wish: Wish, guess: Guess) -> status.Coding:
        name = wish.column
        if not guess.levels:
            raise UserError(
                f"{name!r} cannot be a status, since it has more than {MAX_NUMERIC_GRADES} "
                "different numbers. For survival, give --outcome TIME:STATUS, in that order."
            )
        meanings = self._meanings(name, guess)
        events = self._levels_named(wish, guess)
        named = (self._level(name, guess, code) for code in self.censored)
        censored = [level for level in named if level is not None and level not in events]
        if self.censored and not censored:
            raise UserError(f"--censored must name a code of {name!r} that is not the event.")
        if coding := status.read_coding(name, meanings, events, censored):
            return coding
        codes = _codes(guess)
        if len(codes) == 2:
            options = [str(wish._replace(event_codes=code)) for code in codes]
            remedy = f"is the event? Give {' or '.join(options)}."
        else:
            remedy = "means that follow-up ended with no event? Give it with --censored CODE."
        raise UserError(f"{name!r} holds {some([*map(quoted, codes)])}. Which {remedy}")

    def _meanings(self, name: str, guess: Guess) -> dict[str, str]:
        """Each level has its label in the dictionary, or else the level itself."""
        choices = self.source.fields[name].choices if name in self.source.fields else {}
        return {level: choices.get(level, level) for level in guess.levels}

    def _levels_named(self, wish: Wish, guess: Guess) -> list[str]:
        if (typed := wish.event_codes) is None:
            return []
        whole = typed in guess.levels
        levels = []
        for code in [typed] if whole else typed.split(","):
            if (level := self._level(wish.column, guess, code)) is None:
                codes = some([*map(quoted, _codes(guess))]) or "it is a number"
                raise UserError(f"{code!r} is not a code of {wish.column!r} ({codes}).")
            levels.append(level)
        if set(levels) == set(guess.levels):
            raise UserError(f"Every code of {wish.column!r} is given as the event. Leave one out.")
        return levels

    def _level(self, name: str, guess: Guess, code: str) -> str | None:
        """The level for a code, or for its value label."""
        book = level_codebook(guess.levels)
        position = book.get(self.source.value_labels(name).get(code, code))
        position = book.get(code) if position is None else position
        return None if position is None else guess.levels[position]

    def _flag(self, column: str, guess: Guess, levels: list[str], as_input: bool = False) -> str:
        """The name of a yes-or-no variable that says whether the column holds one of the levels.

        That may be the column itself, unless it is to be read `as_input`.
        """
        if guess.type == "binary" and levels == ["yes"]:
            if not as_input:
                return column
            formula = sql_name(column)
        elif guess.type == "binary":
            formula = f"NOT {sql_name(column)}"
        elif len(levels) == 1:
            formula = f"{sql_name(column)} = {sql_code(levels[0])}"
        else:
            formula = f"{sql_name(column)} IN ({', '.join(map(sql_code, levels))})"
        without_brackets = (re.sub(r"\(.*\)", "", part) for part in (column, *levels))
        title = re.sub(r" -(?=\d)", " minus ", " ".join(without_brackets))
        return self._derive(column, guess, title, formula)

    def _derive(self, column: str, guess: Guess, title: str, formula: str) -> str:
        """Declare the column as an input, and name a variable that is derived from it."""
        name = words_of(title).replace(" ", "_") or "event"
        while self.source.find(name) or self.derived.get(name, formula) != formula:
            name += "_flag"
        self.inputs[column] = guess._replace(
            remark=guess.remark.removeprefix("or a number?").strip()
        )
        self.derived[name] = formula
        return name

    def _note_ending(
        self, name: str, guess: Guess, events: list[str], times: Floats | None
    ) -> None:
        positions = [guess.levels.index(level) for level in events]
        happened = np.isin(self.source.values(name, guess), positions)
        self.endings.append(Ending(happened, status.is_vital_status([name, *events]), times))


def _horizons(times: Floats, earliest_entry: float) -> list[float]:
    """The quartiles, each cut to one digit of its time since the earliest entry.

    So none is a person's own time, and none comes before everyone's entry.
    """
    later = times[times > earliest_entry]
    if not len(later):
        return [1.0]
    quartiles = np.quantile(later, [0.25, 0.5, 0.75])
    steps = 10 ** np.floor(np.log10(quartiles - earliest_entry))
    return sorted({float(f"{horizon:.12g}") for horizon in quartiles // steps * steps})


def _reading_of(wish: Wish, guess: Guess, coding: status.Coding) -> str:
    """A sentence on how the status is read, and the option that would read it otherwise."""
    codes = dict(zip(guess.levels, _codes(guess), strict=True))
    events = [codes[level] for levels in coding.events for level in levels]
    censored = [codes[level] for level in coding.censored]
    competing = [code for code in codes.values() if code not in (*events, *censored)]
    start = f"In {wish.column!r}, {_either(censored)} is taken as censored"
    if len(coding.events) > 1:
        return (
            f"{start}. Each other code is an outcome, with which the rest compete. For one "
            f"outcome, give its codes, as in {wish._replace(event_codes=events[-1])}."
        )
    sentence = f"{start}, and {_either(events)} as the event."
    if competing:
        sentence += f" {_either(competing)} is a competing event, unless you give it as --censored."
    elif wish.event_codes is None and len(codes) == 2:
        sentence += f" For the reverse, give {wish._replace(event_codes=censored[0])}."
    return sentence


def _codes(guess: Guess) -> tuple[str, ...]:
    """Give the codes as a user would type them. Every yes-or-no column takes 0 and 1."""
    return ("0", "1") if guess.type == "binary" else guess.levels


def _either(codes: Sequence[str]) -> str:
    return " or ".join(map(quoted, codes))
