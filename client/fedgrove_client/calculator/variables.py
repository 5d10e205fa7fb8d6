"""The form's fields, and what the calculator knows of each variable that it reads or derives."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.program.steps import Program
from fedgrove_shared.amounts import amount, with_unit
from fedgrove_shared.reporting.specification.typical import typical_values
from fedgrove_shared.reporting.titles import heading_of, title_of, unit_of
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Levelled, Number


class Field(NamedTuple):
    """A field has options for levels, a range for a number, and neither for a date."""

    name: str
    heading: str
    options: tuple[tuple[str, str], ...] = ()
    """Each is a level and its words."""
    range: str = ""
    keypad: str = ""
    is_converted: bool = False
    """The site's own table then has another unit, in which a clinician may well think."""


def fields_of(study: Study, converted: Container[str]) -> list[Field]:
    """Return the fields in the order of the study file, with a derived feature's in its place."""
    declared = list(study.variables)
    names = (
        source
        for feature in study.features
        for source in sorted(study.derivation.sources([feature]), key=declared.index)
    )
    return [
        _field(study, name)._replace(is_converted=name in converted)
        for name in dict.fromkeys(names)
    ]


def _field(study: Study, name: str) -> Field:
    variable = study.variables[name]
    heading = heading_of(study, name)
    if isinstance(variable, Number):
        low, high = variable.range
        keypad = "text" if low < 0 else "decimal"  # A phone's decimal keypad has no minus sign.
        span = f"{amount(low, None)} to {amount(high, None)}"
        return Field(name, heading, range=span, keypad=keypad)
    if isinstance(variable, Levelled):
        return Field(name, heading, tuple(zip(variable.levels, variable.level_words, strict=True)))
    return Field(name, heading)


def field_data(study: Study, program: Program, fields: list[Field]) -> list[dict[str, str]]:
    """Return each field's title, the step that takes its cell, and the step that is its value."""
    cells = {source.column: step for step, source in program.sources.items()}
    return [
        {
            "title": title_of(study, field.name),
            "cell": cells[field.name],
            "step": program.variables[field.name].value,
        }
        for field in fields
    ]


def variable_data(
    model: SiteModel, program: Program, fields: list[Field]
) -> list[dict[str, object]]:
    """Return the variables that are read, and then those derived ones that the study declares."""
    study = model.study
    encoder = model.scorer.structure().encoder
    typical = typical_values([study.features[name] for name in study.feature_names], encoder)
    references = dict(zip(study.feature_names, typical, strict=True))
    unsure = {
        name: [None if np.isnan(value) else value for value in values]
        for name, values in model.unsure_values.items()
    }
    places = {field.name: place for place, field in enumerate(fields)}
    derived = [name for name in program.variables if name in study.variables.keys() - places.keys()]
    return [
        {
            "name": name,
            "title": title_of(study, name),
            "step": program.variables[name].value,
            "check": program.checks[name].value if name in program.checks else None,
            "refusal": _refusal(study, name),
            "fields": [places[source] for source in study.derivation.sources([name])],
            "is_derived": name not in places,
            "levels": getattr(study.variables[name], "level_words", ()),
            "suffix": with_unit("", unit_of(study, name)),
            "suffix_of_one": with_unit("1", unit_of(study, name)).removeprefix("1"),
            "reference": references.get(name),
            "unsure": unsure.get(name, ()),
        }
        for name in (*places, *derived)
    ]


def _refusal(study: Study, name: str) -> str:
    variable = study.variables[name]
    if isinstance(variable, Number):
        low, high = variable.range
        return f"It must be from {amount(low, None)} to {amount(high, variable.unit)}."
    return f"This gives {title_of(study, name)} a value that is none of its levels."
