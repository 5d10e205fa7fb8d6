"""A model's calculator, for a report to include or as a page of its own."""

import json
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from fedgrove_client.calculator.results import result_data
from fedgrove_client.calculator.script import script, script_source, style
from fedgrove_client.calculator.serial import serialised
from fedgrove_client.calculator.variables import Field, field_data, fields_of, variable_data
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.program.steps import Program
from fedgrove_client.program.translation import program_of
from fedgrove_shared.model.scorer import TermScorer
from fedgrove_shared.reporting.page import rendered
from fedgrove_shared.spelling import PLAIN_NUMBER


class Calculator(NamedTuple):
    fields: list[Field]
    model: Markup
    """This is JSON: the program, and the words for what goes into it and comes out."""
    script: Markup
    style: Markup
    policy: Markup
    """These directives let a page run the script, and keep the form from being sent anywhere."""


def calculator_of(model: SiteModel) -> Calculator | None:
    """Return the fact `calculator` of a report, which is None if the model cannot be exported."""
    if not isinstance(model.scorer, TermScorer):
        return None
    return _calculator(model, program_of(model, arrays=True))


def as_html(model: SiteModel, program: Program, notice: str, environment: str | None) -> str:
    shared = f"the shared model, in {environment}" if environment else "the shared model"
    return rendered(
        "fedgrove_client.calculator",
        "calculator_page.html",
        study=model.study,
        calculator=_calculator(model, program),
        whose=model.site or shared,
        notice=notice,
    )


def _calculator(model: SiteModel, program: Program) -> Calculator:
    study = model.study
    fields = fields_of(study, model.mapping.units if model.mapping else ())
    # The form says which value it refuses, so each check becomes a step.
    program.checks = {name: program.define(name, check) for name, check in program.checks.items()}
    outputs = {column: step.value for column, step in program.outputs.items()}
    data = {
        "steps": [(name, serialised(term)) for name, term in program.steps.items()],
        "faults": program.faults.value,
        "plain_number": PLAIN_NUMBER,
        "fields": field_data(study, program, fields),
        "variables": variable_data(model, program, fields),
        "results": [
            result_data(study, name, model.nuisance.get(name, np.zeros(0)), outputs, model.cautions)
            for name in study.outcomes
        ],
    }
    # Without a "<", no label can end the element that holds this.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    policy = Markup(f"{script_source()}; form-action 'none'; base-uri 'none'")
    return Calculator(fields, Markup(text), script(), style(), policy)
