"""Time each Python call, and print JSON. Each is the first of its kind, and pays for its imports.

python benchmarks/speed_calls.py STUDY TABLE
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from speed_cohort import EFFECT, FORMULA
from speed_process import CPU_TIME

import fedgrove


def main(study_file: Path, table_file: Path) -> None:
    figures, clock = {}, (lambda: sum(os.times()[:4])) if CPU_TIME else time.perf_counter

    def timed(name: str, call: Callable[[], Any]) -> Any:
        start, result = clock(), call()
        figures[name] = clock() - start
        return result

    table, out = pd.read_csv(table_file, engine="pyarrow"), study_file.parent
    alone = table.drop(columns="site")
    study = timed("load_study", lambda: fedgrove.load_study(study_file))
    timed("describe", lambda: fedgrove.describe(study, table, out / "described"))
    synopsis = timed("load_synopsis", lambda: fedgrove.load_synopsis(out / "described"))
    timed("explore", lambda: fedgrove.explore(synopsis, FORMULA, effect=EFFECT))
    timed("synthesise", lambda: fedgrove.synthesise(synopsis, rows=len(table)))
    timed("forecast", lambda: fedgrove.forecast(synopsis, rehearsals=1))
    timed("analyse", lambda: fedgrove.analyse(study, table))
    timed("simulate", lambda: fedgrove.simulate(study, table, out / "run"))
    run = timed("load_run", lambda: fedgrove.load_run(out / "run"))
    timed("Run._repr_html_", run._repr_html_)
    timed("validate", lambda: fedgrove.validate(run, table))
    model = timed("adapt", lambda: fedgrove.adapt(run, alone))
    timed("export", lambda: fedgrove.export(model, out / "risk.sql", format="sql"))
    timed("Model.save", lambda: model.save(out / "model"))
    timed("load_model", lambda: fedgrove.load_model(out / "model"))
    timed("Model.predict", lambda: model.predict(alone))
    timed("Model.predict_curve", lambda: model.predict_curve(alone))
    timed("Model.explain", lambda: model.explain(alone, "event0"))
    timed("Classifier.score", lambda: model.classifier("grade").score(alone, alone["grade"]))
    timed("Regressor.score", lambda: model.regressor().score(alone, alone["score"]))
    timed("SurvivalEstimator.score", lambda: model.survival().score(alone, alone))
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
