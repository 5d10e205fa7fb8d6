"""Programs that run an exported model, and share no code with fedgrove."""

import json
import multiprocessing
import os
import sqlite3
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager

import pandas as pd


def in_sqlite(query, table):
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("patients", database, index=False)
        return pd.read_sql(query, database)


def in_postgres(engine, query, table, types=None, date_style=None):
    with engine.connect() as connection:
        table.to_sql("patients", connection, index=False, if_exists="replace", dtype=types)
        if date_style:
            connection.exec_driver_sql(f"SET DateStyle = '{date_style}'")
        result = connection.connection.execute(query)
        return pd.DataFrame(result.fetchall(), columns=[it.name for it in result.description])


@contextmanager
def pmml_engine(name):
    """In a process of its own, since a Java machine does not survive the simulation's forks."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_quickly) as process:
        score = {"jpmml": _in_jpmml, "pypmml": _in_pypmml}[name]
        yield lambda document, table: process.submit(score, document, table).result()


def _start_quickly():
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def _in_jpmml(document, table):
    from jpmml_evaluator import make_evaluator

    evaluator = make_evaluator(document.encode()).verify()
    cells = table.astype(object).where(table.notna(), None)
    with warnings.catch_warnings(action="ignore"):
        found = evaluator.evaluateAll(cells)
    if "errors" in found:  # a refused cell is an answer, and any other error is ours
        errors = set(found["errors"].dropna()) - {"None"}
        assert all("ValueCheck" in error for error in errors), errors
    return found[[field.getName() for field in evaluator.getOutputFields()]]


def _in_pypmml(document, table):
    from pypmml import Model, PMMLContext

    PMMLContext.getOrCreate(gateway="jpype")
    model = Model.fromString(document)
    found = json.loads(str(model.predict(table.to_json(orient="split", double_precision=15))))
    return pd.DataFrame(found["data"], columns=found["columns"])
