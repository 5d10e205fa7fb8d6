"""A site's model as a program, from the columns of a table to each prediction."""

from functools import partial

import numpy as np

from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.program.algebra import TermAlgebra
from fedgrove_client.program.scores import linear_predictors
from fedgrove_client.program.steps import Program
from fedgrove_client.program.terms import BLANK, case
from fedgrove_client.program.variables import values_of
from fedgrove_shared.errors import UserError
from fedgrove_shared.model.terms import TermTable


def program_of(model: SiteModel, *, arrays: bool = False) -> Program:
    """Return the model as steps. A row that `predict` would refuse gets blanks.

    With `arrays`, the table of terms stays in the operators of `arrays.py`. That is far smaller
    and quicker to make, but SQL and PMML have no such operators.
    """
    study = model.study
    table = model.scorer.structure()
    if not isinstance(table, TermTable):
        raise UserError(
            f"A {study.model.method} model cannot be exported. Use `fedgrove predict`, or train "
            "with another method."
        )
    program = Program(study)
    features, program.faults = values_of(program, study, study.feature_names)
    linear = linear_predictors(program, study, table.rescaled(model.line), features, arrays=arrays)
    for name, outcome in study.outcomes.items():
        predictors = [linear[task] for task in study.task_positions(name)]
        nuisance = model.nuisance.get(name, np.zeros(0))
        terms = outcome.formula(TermAlgebra(partial(program.define, name)), predictors, nuisance)
        for column, term in zip(outcome.prediction_columns(name), terms, strict=True):
            checked = case((program.faults > 0, BLANK), otherwise=term)
            program.outputs[column] = program.define(column, checked)
    return program
