"""The training methods. Adding one takes a package and an entry here."""

import pkgutil
from typing import Any

from pydantic import ValidationError

from fedgrove_shared.errors import UserError
from fedgrove_shared.limits import MAX_ROUNDS
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.method import Method
from fedgrove_shared.study.definition import Study


def _in_package(
    package: str, summary: str, settings: str = "Settings", fit: str = "fit", **traits: Any
) -> Method:
    parts = (f"settings:{settings}", f"coordinator:{fit}", "site:SITE")
    settings_path, fit_path, site_path = (f"{__name__}.{package}.{part}" for part in parts)
    return Method(summary, settings_path, fit_path, site_path, **traits)


def _regression(summary: str, settings: str = "Settings", **traits: Any) -> Method:
    """With exact sums each Newton step is a round, and separation can need many."""
    return _in_package(
        "regression",
        summary,
        settings,
        further_exact_rounds=lambda _: MAX_ROUNDS,
        budget_part=_regression_part,
        **traits,
    )


def _regression_part(study: Study) -> float:
    equations_of = pkgutil.resolve_name(f"{__name__}.regression.equations:equations_of")
    return float(min(equation.budget_part for equation in equations_of(study)))


METHODS = {
    "joint": _in_package(
        "joint",
        "a low-rank multi-task AUC model with population, environment and site nodes",
        outcome_types=("binary", "ordinal", "number", "count", "survival"),
        leaves_site_out=True,
    ),
    "hier-pop": _in_package("hier", "population-aware hierarchical domain adaptation"),
    "hier": _in_package(
        "hier",
        "hierarchical domain adaptation without population nodes",
        fit="fit_without_population",
    ),
    "logistic": _regression("logistic regression"),
    "linear": _regression("linear regression", outcome_types=("number",)),
    "poisson": _regression("Poisson regression, with robust errors", outcome_types=("count",)),
    "cox": _regression(
        "Cox regression, stratified by site",
        "CoxSettings",
        outcome_types=("survival",),
    ),
    "low-rank-auc": _in_package("low_rank_auc", "one low-rank multi-task AUC model for all sites"),
    "transformer": _in_package(
        "transformer",
        "a Transformer encoder under the low-rank AUC head",
        private=False,
        survives_forking=False,
        is_cross_validated=False,
        further_exact_rounds=lambda settings: settings.max_rounds,
    ),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise UserError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]


def settings_of(study: Study, name: str | None = None) -> Schema:
    """The study's `[model.<name>]` table, checked. By default, that of its own method."""
    name = name or study.model.method
    try:
        table = study.model.settings_for(name)
        return method_named(name).settings_type.model_validate(table, context=study)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise UserError(f"[model.{name}] " + "; ".join(problems)) from None
