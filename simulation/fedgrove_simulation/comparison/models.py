"""Running a method, an ablation or a baseline by its name."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from fedgrove_client.rows import Rows
from fedgrove_client.site_model import SiteModel
from fedgrove_shared import storage
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods import METHODS, settings_of
from fedgrove_shared.records import Floats
from fedgrove_shared.study import Study
from fedgrove_simulation.baselines import BASELINES
from fedgrove_simulation.simulate import simulate

ABLATIONS = {
    "joint-no-population": "population",
    "joint-no-environments": "environments",
    "joint-no-low-rank": "low_rank",
}
"""Each turns one setting of `joint` off."""


class Attempt(NamedTuple):
    probabilities: dict[str, Floats]
    """For each site, rows × tasks."""
    seconds: float
    rounds: int | None = None
    bytes: int | None = None
    converged: bool = True


def model_names() -> list[str]:
    return [*METHODS, *ABLATIONS, *BASELINES]


def is_pooled(name: str) -> bool:
    return name in BASELINES and BASELINES[name].pooled


def check_models(names: Sequence[str], study: Study) -> None:
    """Refuse, before any is run, a model that could not be."""
    if unknown := [name for name in names if name not in model_names()]:
        raise UserError(
            f"There is no method {', '.join(map(repr, unknown))}. "
            f"Choose from: {', '.join(model_names())}."
        )
    for name in names:
        if name not in BASELINES:
            settings_of(_study_for(name, study))
        elif not BASELINES[name].available:
            extra = BASELINES[name].extra
            raise UserError(f"{name} needs an optional package: pip install 'fedgrove[{extra}]'")


def run_model(name: str, study: Study, sites: Mapping[str, Rows], seed: int = 0) -> Attempt:
    """Train on the rows that have an outcome, and predict every row."""
    if name in BASELINES:
        predict, start = BASELINES[name].predict, time.perf_counter()
        with threadpool_limits(1, user_api="blas"):
            return Attempt(predict(study, sites, seed), time.perf_counter() - start)
    with tempfile.TemporaryDirectory() as scratch:
        out, start = Path(scratch, "run"), time.perf_counter()
        summary = simulate(_study_for(name, study), sites, out, seed=seed)
        seconds, probabilities = time.perf_counter() - start, {}
        for site, rows in sites.items():
            model = SiteModel.load(out / "sites" / storage.path_name(site) / "model")
            probabilities[site] = model.calibrated(model.scorer.scores(rows.values))
    return Attempt(probabilities, seconds, summary.rounds, summary.bytes, summary.converged)


def _study_for(name: str, study: Study) -> Study:
    if name in ABLATIONS:
        return study.with_method("joint", **{ABLATIONS[name]: False})
    return study.with_method(name)
