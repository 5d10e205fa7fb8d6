"""Every operator of `[derived]` has the same value in an export as in fedgrove."""

from random import Random

import numpy as np
import pandas as pd
import pytest

from fedgrove_client.export.pmml import as_pmml
from fedgrove_client.export.sql import as_sql
from fedgrove_client.program.steps import Program
from fedgrove_client.program.variables import values_of
from shared.study import test_expressions as cases

RANDOM = Random(1)
FORMULAS = {
    "listed": [*cases.SAME_IN_SQLITE, *cases.SPELLED_OTHERWISE],
    "random": [cases.grown(RANDOM, kind, 3) for kind in "#?" * 15],
    "awkward": [
        "1 / 0",
        "LN(-1) + x",
        "POWER(0, x)",
        "FLOOR(LOG10(1000 + 0 * x))",
        "ROUND(x * 1.07, 2)",
        "ROUND(x * 1234.5678912 + 5000, 6)",
        "FLOOR(x * 1e10 + 0.5) - CEIL(x * 1e10 - 2.5)",
        "MOD(x * 1e10, 3)",
        "LEAST(x, NULL)",
        " + ".join(["x", "y * flag"] * 40),
        "(x - " * 20 + "y" + ")" * 20,
    ],
}


def assert_same_values(engine, formulas, values):
    study = cases.study_with({f"line {number}": text for number, text in enumerate(formulas)})
    program, names = Program(study), list(study.derived)
    terms, _ = values_of(program, study, names)
    program.outputs = {
        name: program.define(name, it) for name, it in zip(names, terms, strict=True)
    }
    table = pd.DataFrame(
        {
            name: [cases.shown(it, cases.INPUTS.get(name, {})) for it in values[name]]
            for name in values
        }
    )
    found = engine.run({"sql": as_sql, "pmml": as_pmml}[engine.format](program, "Test"), table)
    for name, text in study.derived.items():
        expected = study.derivation.formulas[name].evaluate(values, len(table))
        np.testing.assert_allclose(found[name].astype(float), expected, 1e-12, 1e-12, err_msg=text)


@pytest.mark.parametrize("kind", FORMULAS)
def test_formulas(engine, kind):
    assert_same_values(engine, FORMULAS[kind], cases.VALUES)


def test_the_calendar(engine):
    years = ["1600", "1899", "1900", "1970", "2000", "2023", "2024", "2100", "2400"]
    days = [
        np.datetime64(year, "D").astype(float) + np.r_[-1:1, 57:62, 150:340:31] for year in years
    ]
    formulas = ["YEAR(born)", "MONTH(born)", "DAY(born)", "born - '1970-01-01'"]
    assert_same_values(engine, formulas, {"born": np.concatenate(days)})
