"""Tasks, variables, values and subgroups in the study's own words and units.

Names and codes stay in data files, where programs read them. All that a person reads comes from
here.
"""

import math
import re

from fedgrove_shared.amounts import amount, singular
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import Column, Subgroup
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Declared, Number

BLANK = "not recorded"
_STEPS_IN_RANGE = 5
"""A ratio's step is the largest power of ten that fits in the declared range so many times."""


def task_titles(study: Study) -> list[str]:
    return [task.title for task in study.tasks]


def variable_titles(study: Study) -> list[str]:
    """Return the titles in the order of `Study.feature_names`."""
    return [title_of(study, name) for name in study.feature_names]


def title_of(study: Study, name: str) -> str:
    """Return the label of an outcome, a feature or an input, or else its name."""
    declared = study.outcomes.get(name) or study.variables.get(name)
    return (declared and declared.label) or name


def title_in_sentence(study: Study, name: str) -> str:
    """Return a title as the middle of a sentence has it. A name with no label keeps its case."""
    title = title_of(study, name)
    return title if title == name else in_sentence(title)


def in_sentence(label: str) -> str:
    """Return "age" for the label "Age".

    A label keeps its case if it starts with an abbreviation or a possessive, or has other
    capitalised words: "NIHSS", "Crohn's disease" and "Glasgow Coma Scale".
    """
    first, *others = re.findall(r"[\w'\N{RIGHT SINGLE QUOTATION MARK}]+", label) or [""]
    is_ordinary = first.isalpha() and first.istitle() and (len(first) > 1 or first == "A")
    is_proper = any(word.istitle() and len(word) > 1 for word in others)
    return label[0].lower() + label[1:] if is_ordinary and not is_proper else label


def unit_of(study: Study, name: str) -> str:
    """Return the unit that an outcome, a feature or an input declares, if any."""
    declared = study.outcomes.get(name) or study.variables.get(name)
    return getattr(declared, "unit", None) or ""


def heading_of(study: Study, name: str) -> str:
    """Return a title with its unit, such as "Age (years)", for a table's row or an axis."""
    title = title_of(study, name)
    unit = unit_of(study, name)
    return f"{title} ({unit})" if unit and f"({unit})" not in title else title


def level_title(study: Study, name: str, level: str) -> str:
    """Return the words for one of a variable's levels, given as the study declares it."""
    labels: dict[str, str] = getattr(study.variables.get(name), "labels", {})
    return labels.get(level, level)


def value_words(variable: Declared, value: float) -> str:
    """Return a value as a model holds it (a number, a level's position or NaN) in words."""
    if math.isnan(value):
        return BLANK
    if isinstance(variable, Number):
        return amount(value, variable.unit)
    return variable.level_words[int(value)]


def indicator_title(study: Study, column: Column) -> str:
    """Return the level or blank at which a column is highest, such as "Conscious state: drowsy"."""
    name = study.feature_names[column.variable]
    return f"{title_of(study, name)}: {value_words(study.features[name], column.highest_at)}"


def ratio_step(number: Number) -> float:
    """Return the difference in a number for which an odds, rate or hazard ratio is shown.

    It is a power of ten that comes from the declared range alone: 10 for ages from 16 to 110.
    """
    low, high = number.range
    return float(10 ** math.floor(math.log10((high - low) / _STEPS_IN_RANGE)))


def per_step(number: Number) -> str:
    """Return "per 10 years" or "per year" for the `ratio_step`."""
    step = ratio_step(number)
    if step == 1:
        return f"per {singular(number.unit or 'unit')}" if number.unit != "%" else "per 1%"
    return f"per {amount(step, number.unit or 'units')}"


def subgroup_words(study: Study, subgroup: Subgroup) -> str:
    """Return a subgroup's level or band alone, such as "drowsy" or "65 to under 75 years"."""
    name = study.feature_names[subgroup.variable]
    feature = study.features[name]
    if not isinstance(feature, Number):
        return level_title(study, name, subgroup.name)
    if subgroup.name.endswith(" and over"):
        return f"{amount(subgroup.low, feature.unit)} and over"
    upper = f"under {amount(subgroup.high, feature.unit)}"
    if subgroup.name.startswith("under "):
        return upper
    return f"{amount(subgroup.low, None)} to {upper}"


def attribute_title(study: Study, attribute: str) -> str:
    """Return the title of an entry under `[population]`: its feature's label, or its own name."""
    return study.features[study.population[attribute].column].label or attribute


def subgroup_title(study: Study, subgroup: Subgroup) -> str:
    """Return a subgroup with its variable, such as "Age: 65 to under 75 years"."""
    feature = study.features[study.feature_names[subgroup.variable]]
    return f"{feature.label or subgroup.attribute}: {subgroup_words(study, subgroup)}"


def subgroup_titles(study: Study) -> list[str]:
    """Return the titles in the order of `declared_subgroups`."""
    return [subgroup_title(study, subgroup) for subgroup in declared_subgroups(study)]
