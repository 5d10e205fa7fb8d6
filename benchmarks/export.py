"""An exported model against `predict`, in each engine, with that engine's default settings.

python benchmarks/export.py STUDY TABLE

The databases score 20,000 rows drawn from the pooled table, and the PMML engines 1,000.
"""

import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fedgrove

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from export_engines import pmml_engine
from postgres_server import find_programs, running

SQL_ROWS = 20_000
PMML_ROWS = 1_000


def main(study_file: str, table_file: str) -> None:
    table = pd.read_csv(table_file, dtype=str, keep_default_na=False, na_values="")
    model = next(iter(fedgrove.simulate(fedgrove.load_study(study_file), table).models.values()))
    patients = table[list(model.study.feature_sources)].sample(
        SQL_ROWS, replace=True, random_state=0, ignore_index=True
    )
    expected = model.predict(patients)[list(model.study.prediction_columns)]
    with tempfile.TemporaryDirectory() as folder:
        query, document = (
            fedgrove.export(model, Path(folder, kind), format=kind).model.read_text("utf-8")
            for kind in ("sql", "pmml")
        )
    print(f"SQL: {len(query) / 1000:,.0f} kB. PMML: {len(document) / 1000:,.0f} kB.")

    with closing(sqlite3.connect(":memory:")) as sqlite:
        patients.to_sql("patients", sqlite, index=False)
        measure("SQLite", lambda: sqlite.execute(query).fetchall(), expected)
    with running(find_programs()) as server, server.engine().connect() as connection:
        patients.to_sql("patients", connection, index=False)
        execute = connection.connection.execute
        execute("ANALYZE patients")
        [[can_compile]] = execute("SELECT pg_jit_available()")
        name = f"PostgreSQL (JIT {'on' if can_compile else 'not installed'})"
        measure(name, lambda: execute(query).fetchall(), expected)
    for name in ("jpmml", "pypmml"):
        with pmml_engine(name) as score:
            loaded_and_scored = partial(score, document, patients.head(PMML_ROWS))
            measure(f"{name}, with loading", loaded_and_scored, expected.head(PMML_ROWS))


def measure(name: str, score: Callable[[], Any], expected: pd.DataFrame) -> None:
    start = time.perf_counter()
    predictions = score()
    seconds = time.perf_counter() - start
    difference = np.abs(np.array(predictions, float) - expected.to_numpy()).max()
    print(
        f"{name}: {len(expected):,} rows in {seconds:.1f} s, largest difference {difference:.0e}",
        flush=True,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
