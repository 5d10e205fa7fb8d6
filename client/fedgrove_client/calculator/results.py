"""How the calculator words each type of outcome. Every figure is one of the program's outputs."""

import math
from collections.abc import Mapping, Sequence
from functools import singledispatch
from typing import NamedTuple

from fedgrove_client.model.cautions import Caution
from fedgrove_shared.amounts import with_unit
from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.binary import BinaryOutcome
from fedgrove_shared.outcomes.count import CountOutcome
from fedgrove_shared.outcomes.family import Family
from fedgrove_shared.outcomes.number import NumberOutcome
from fedgrove_shared.outcomes.ordinal import OrdinalOutcome
from fedgrove_shared.outcomes.prediction_interval import COVERAGE
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting.titles import title_in_sentence, title_of
from fedgrove_shared.study.definition import Study


class Line(NamedTuple):
    label: str
    columns: tuple[str, ...]
    """These are a prediction column, and then the ends of its interval if it has one."""
    interval: str = ""
    """This is the label of the interval."""
    why_blank: str = ""


class Result(NamedTuple):
    """This is one outcome's card."""

    lines: list[Line]
    explained: dict[str, tuple[str, ...]]
    """These are figures whose drivers can be shown, each with the columns that add up to it. The
    form takes the one nearest to a half."""
    is_probability: bool = True
    decimals: int | None = 1
    """A probability's are of a percentage. None is for three significant digits."""
    unit: str | None = "%"
    notes: tuple[str, ...] = ()


def result_data(
    study: Study, name: str, nuisance: Floats, steps: Mapping[str, str], cautions: Sequence[Caution]
) -> dict[str, object]:
    """Return an outcome's card as `results.js` reads it. `steps` is by prediction column."""
    result = _result(study.outcomes[name], name, nuisance, study)
    measured_in = "percentage points" if result.unit == "%" else result.unit
    return {
        "title": title_of(study, name),
        "lines": [
            line._asdict() | {"columns": [(column, steps[column]) for column in line.columns]}
            for line in result.lines
        ],
        "explained": [
            {"words": words, "steps": [steps[column] for column in columns]}
            for words, columns in result.explained.items()
        ],
        "is_probability": result.is_probability,
        "decimals": result.decimals,
        "suffix": with_unit("", result.unit),
        "measured_in": f", in {measured_in}" if measured_in else "",
        "notes": result.notes,
        "warning": " ".join(each.text for each in cautions if each.outcome in (name, None)),
    }


@singledispatch
def _result(outcome: Family, name: str, nuisance: Floats, study: Study) -> Result:
    """A type with no wording of its own lists its prediction columns."""
    columns = outcome.prediction_columns(name)
    lines = [Line(column, (column,)) for column in columns]
    return Result(lines, {columns[0]: columns[:1]}, is_probability=False, decimals=None, unit=None)


@_result.register
def _binary(outcome: BinaryOutcome, name: str, nuisance: Floats, study: Study) -> Result:
    words = outcome.risk_word
    if (event := outcome.level_words[1]) != outcome.levels[1]:
        words = f"{words} of “{event}”"
    return Result([Line(_capitalised(words), (name,))], {f"the {words}": (name,)})


@_result.register
def _ordinal(outcome: OrdinalOutcome, name: str, nuisance: Floats, study: Study) -> Result:
    """One level's own chance can fall as a patient gets either better or worse, so what is
    explained is that of reaching a level."""
    columns = outcome.prediction_columns(name)
    levels = outcome.level_words
    lines = [Line(level, (column,)) for level, column in zip(levels, columns, strict=True)]
    explained = {
        f"the {outcome.risk_word} of “{level}” or a later level": columns[place:]
        for place, level in enumerate(levels[1:-1], start=1)
    }
    explained[f"the {outcome.risk_word} of “{levels[-1]}”"] = columns[-1:]
    return Result(lines, explained, notes=("Each figure is the probability of that level.",))


@_result.register
def _number(outcome: NumberOutcome, name: str, nuisance: Floats, study: Study) -> Result:
    """The decimals are those that give the interval's width three significant digits."""
    line = Line(
        "Predicted", outcome.prediction_columns(name), f"{COVERAGE:.0%} prediction interval"
    )
    decimals = max(2 - math.floor(math.log10(outcome.printing_scale(nuisance))), 0)
    return Result(
        [line],
        {"the prediction": (name,)},
        is_probability=False,
        decimals=decimals,
        unit=outcome.unit,
        notes=(f"About {COVERAGE:.0%} of patients have a value within their interval.",),
    )


@_result.register
def _count(outcome: CountOutcome, name: str, nuisance: Floats, study: Study) -> Result:
    words = "expected count"
    notes = list[str]()
    if outcome.exposure:
        words = f"rate {outcome.per_exposure}"
        own = f"the patient's own {outcome.exposure_words}"
        notes.append(f"For an expected count, multiply by {own}.")
    return Result(
        [Line(_capitalised(words), (name,))],
        {f"the {words}": (name,)},
        is_probability=False,
        decimals=None,
        unit=outcome.unit,
        notes=tuple(notes),
    )


@_result.register
def _survival(outcome: SurvivalOutcome, name: str, nuisance: Floats, study: Study) -> Result:
    """What is explained is the last horizon that has a figure."""

    def time_words(time: float) -> str:
        return outcome.time_words(time) if outcome.unit else f"{time:.10g} ({outcome.time})"

    start = outcome.start(nuisance)
    blank = outcome.blank_horizons(nuisance)
    lines = []
    explained: dict[str, tuple[str, ...]] = {}
    for horizon, column in zip(outcome.horizons, outcome.prediction_columns(name), strict=True):
        words = f"{outcome.risk_word} by {time_words(horizon)}"
        why_blank = ""
        if horizon not in blank:
            explained = {f"the {words}": (column,)}
        elif horizon <= start:
            why_blank = f"Not given: too few people were observed before {time_words(start)}."
        else:
            end = time_words(outcome.end(nuisance))
            why_blank = f"Not given: too few people were observed after {end}."
        lines.append(Line(_capitalised(words), (column,), why_blank=why_blank))
    notes = []
    if outcome.has_entry:
        notes.append(
            f"This is counted from {time_words(start)}, for someone who is free of the event then, "
            "and not from the time at which this patient is seen."
        )
    if outcome.competing:
        rival = title_in_sentence(study, outcome.competing)
        notes.append(f"This allows for a competing event ({rival}), which rules it out.")
    return Result(lines, explained, notes=tuple(notes))


def _capitalised(words: str) -> str:
    return words[0].upper() + words[1:]
