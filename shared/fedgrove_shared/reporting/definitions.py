"""A study's outcomes and cohort rules, as a paper's methods would define them.

The terms that a site approves name its real columns and codes. These use labels and units.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedgrove_shared.amounts import amount
from fedgrove_shared.outcomes.count import CountOutcome
from fedgrove_shared.outcomes.family import Family
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting.cells import listed
from fedgrove_shared.reporting.titles import (
    BLANK,
    level_title,
    title_in_sentence,
    title_of,
    unit_of,
)
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.expression import Expression
from fedgrove_shared.variables import Binary, Levelled, Number, Ordinal

_COMPARISONS = {
    "=": "is",
    "<>": "is not",
    "<": "is under",
    "<=": "is at most",
    ">": "is over",
    ">=": "is at least",
}


def outcomes_in_words(study: Study) -> str:
    """Return a sentence for each kind of outcome. Those that are defined alike share one."""
    alike = defaultdict(list)
    for name, outcome in study.outcomes.items():
        alike[_definition(study, outcome)].append(name)
    if len(alike) == 1:
        ((definition, names),) = alike.items()
        titles = listed(title_in_sentence(study, name) for name in names)
        if len(names) == 1:
            return f"The outcome, {titles}, was {definition}."
        return f"The outcomes were {titles}. Each was {definition}."

    sentences = [f"There were {len(study.outcomes)} outcomes."]
    for definition, (first, *others) in alike.items():
        subjects = [title_of(study, first), *(title_in_sentence(study, name) for name in others)]
        sentences.append(f"{listed(subjects)} {'were each' if others else 'was'} {definition}.")
    return " ".join(sentences)


def _definition(study: Study, outcome: Family) -> str:
    if isinstance(outcome, SurvivalOutcome):
        return _time_to_event(study, outcome)
    if isinstance(outcome, CountOutcome):
        counted = f"a count of {outcome.unit}" if outcome.unit else "a count"
        if outcome.exposure is None:
            return f"{counted}, modelled by the logarithm of its mean"
        return f"{counted}, modelled by the logarithm of its rate {outcome.per_exposure}"
    if isinstance(outcome, Number):
        low, high = outcome.range
        return f"continuous, on a scale from {amount(low, None)} to {amount(high, outcome.unit)}"
    if isinstance(outcome, Ordinal):
        levels = ", ".join(outcome.level_words)
        return f"ordinal ({levels}), modelled by the {outcome.risk_word} of each level or higher"
    if isinstance(outcome, Binary):
        absent, present = outcome.level_words
        return f"binary ({present} or {absent})"
    return outcome.summary


def _time_to_event(study: Study, outcome: SurvivalOutcome) -> str:
    *earlier, last = outcome.horizons
    horizons = listed([*(amount(time, None) for time in earlier), outcome.time_words(last)])
    if not outcome.unit:
        horizons = f"times {horizons}" if earlier else f"time {horizons}"
    allowances = []
    if outcome.competing:
        allowances.append(f"a competing event ({title_in_sentence(study, outcome.competing)})")
    if outcome.entry:
        allowances.append("delayed entry")
    allowing = f", allowing for {' and for '.join(allowances)}" if allowances else ""
    return f"a time to an event, whose {outcome.risk_word} was predicted at {horizons}{allowing}"


def rules_in_words(study: Study) -> list[str]:
    """Return `Study.cohort_rules` in words. A condition with arithmetic stays as it was written."""
    entry_rules = study.omop.entry_rules if study.omop else ()
    rules = [
        text if text in entry_rules else _condition(study, criterion) or text
        for text, criterion in study.derivation.criteria.items()
    ]
    for name, codes in study.cohort.only.items():
        rules.append(_is_one_of(study, name, [level_title(study, name, code) for code in codes]))
    return rules + [
        f"{title_in_sentence(study, name)} is recorded" for name in study.cohort.complete
    ]


def _condition(study: Study, condition: Expression) -> str | None:
    """Return a condition in words, or None if it is not made of plain comparisons."""
    operands = condition.operands
    if len(condition.columns) == 1:
        (name,) = condition.columns
        variable = study.variables.get(name)
        if isinstance(variable, Levelled):
            values = np.r_[np.arange(len(variable.levels)), np.nan]
            is_met = condition.evaluate({name: values}, len(values)) == 1
            met = np.array([*variable.level_words, BLANK])[is_met].tolist()
            return _is_one_of(study, name, met) if met else None
        if condition.operator in _COMPARISONS and isinstance(variable, Number):
            column, literal = operands
            if (column.operator, literal.operator) != ("column", "literal") or literal.is_blank:
                return None
            limit = amount(literal.value, unit_of(study, name))
            return f"{title_in_sentence(study, name)} {_COMPARISONS[condition.operator]} {limit}"
    if condition.operator not in ("and", "or"):
        return None
    parts = []
    for operand in operands:
        if not (part := _condition(study, operand)):
            return None
        parts.append(f"({part})" if operand.operator in ("and", "or") else part)
    return f" {condition.operator} ".join(parts)


def _is_one_of(study: Study, name: str, levels: Sequence[str]) -> str:
    return f"{title_in_sentence(study, name)} is {' or '.join(levels)}"
