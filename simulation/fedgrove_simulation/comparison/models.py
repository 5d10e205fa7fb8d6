"""Running a method, a variant or a baseline by its name."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from fedgrove_client.model.site_model import SiteModel, fit_site
from fedgrove_client.tables.rows import Rows
from fedgrove_server.aggregation.federation import OnRound
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.extras import has_extra, require_extra
from fedgrove_shared.methods import METHODS, method_named, settings_of
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.train import FIT
from fedgrove_simulation.baselines import BASELINES
from fedgrove_simulation.simulate import assembled
from fedgrove_simulation.sites import simulated_plan, without_refits

VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "joint-no-population": ("joint", {"population": False}),
    "joint-no-environments": ("joint", {"environments": False}),
    "joint-no-low-rank": ("joint", {"low_rank": False}),
    "hier-pop-paper": (
        "hier-pop",
        {"absences": False, "borrowed_records": 0, "borrowed_labels": 0},
    ),
}
"""These are methods with a setting changed. The first three are the ablations of `joint`."""


class Attempt(NamedTuple):
    probabilities: dict[str, Floats]
    """Each site has rows × tasks."""
    seconds: float
    rounds: int | None = None
    bytes: int | None = None
    converged: bool = True


def model_names() -> list[str]:
    return [*METHODS, *VARIANTS, *BASELINES]


def is_pooled(name: str) -> bool:
    return name in BASELINES and BASELINES[name].pooled


def title_of(name: str) -> str:
    """The name, marked if the model needs every row in one place."""
    return f"{name} *" if is_pooled(name) else name


def choose_models(given: Sequence[str], study: Study) -> list[str]:
    """The models that a user named, once each. Commas separate names, and `all` adds the rest."""
    usable = [n for n in model_names() if has_extra(_extra_of(n)) and not unfittable(n, study)]
    words = [word.strip() for part in given for word in part.split(",")]
    names = [name for word in words for name in (usable if word == "all" else [word])]
    check_models(names, study)
    return list(dict.fromkeys(names))


def check_models(names: Sequence[str], study: Study) -> None:
    """Refuse, before any is run, a model that could not be."""
    if unknown := [name for name in names if name not in model_names()]:
        raise UserError(
            f"There is no method {', '.join(map(repr, unknown))}. "
            f"Choose from: {', '.join(model_names())}."
        )
    if problems := [problem for name in names if (problem := unfittable(name, study))]:
        able = [name for name in model_names() if not unfittable(name, study)]
        raise UserError(" ".join([*problems, f"Choose from: {', '.join(able)}."]))
    for name in names:
        require_extra(_extra_of(name), name)
        if name not in BASELINES:
            settings_of(_study_for(name, study))


def unfittable(name: str, study: Study) -> str:
    """Why the model cannot fit the study's outcomes, or nothing if it can."""
    model = BASELINES.get(name) or method_named(_study_for(name, study).model.method)
    for outcome, family in study.outcomes.items():
        if family.type not in model.outcome_types:
            return f"{name} cannot fit {outcome!r}, which is of type {family.type!r}."
    return ""


def _extra_of(name: str) -> str:
    return BASELINES[name].extra if name in BASELINES else name


def run_model(
    name: str,
    study: Study,
    sites: Mapping[str, Rows],
    seed: int = 0,
    on_round: OnRound | None = None,
) -> Attempt:
    """Train on the rows that have an outcome, and predict every row. No report is written."""
    if name in BASELINES:
        predict = BASELINES[name].predict
        start = time.perf_counter()
        with threadpool_limits(1, user_api="blas"):
            return Attempt(predict(study, sites, seed), time.perf_counter() - start)
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        plan = simulated_plan(without_refits(_study_for(name, study)), sites, seed)
        with assembled(plan, sites, Path(scratch), seed, task_means, on_round) as (
            federation,
            last,
        ):
            fit = federation.conduct(workflow_of(plan))[FIT]
            means = last()
    costs = time.perf_counter() - start, federation.rounds, max(federation.bytes_sent.values())
    return Attempt({site: means[site] for site in sites}, *costs, fit.converged)


def task_means(
    site: str, shared: CoordinatorModel, rows: Rows, data: SiteData, took_part: bool
) -> Floats:
    model = SiteModel.of(site, shared, fit_site(shared, data, took_part=took_part), data, None)
    return model.task_means(rows.values)


def _study_for(name: str, study: Study) -> Study:
    method, settings = VARIANTS.get(name, (name, {}))
    return study.with_method(method, **settings)
