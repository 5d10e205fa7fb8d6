"""Train one prediction model across sites that cannot pool their records.

    run = fedgrove.simulate("flu.toml", table)
    risks = run.models["leeds"].predict(new_patients)

The names below load on first use, so that the command line starts at once.
"""

import importlib
from typing import TYPE_CHECKING

from fedgrove_shared.errors import UserError

__all__ = [
    "Analyses",
    "Exploration",
    "Model",
    "Run",
    "SharedModel",
    "Study",
    "TableOne",
    "UserError",
    "Validation",
    "adapt",
    "analyse",
    "describe",
    "explore",
    "export",
    "forecast",
    "load_model",
    "load_run",
    "load_study",
    "load_synopsis",
    "simulate",
    "synthesise",
    "validate",
]

_MODULES = {
    "fedgrove.analysing": ("Analyses", "analyse"),
    "fedgrove.api": ("adapt", "export", "simulate", "validate"),
    "fedgrove.arguments": ("Study", "load_study"),
    "fedgrove.describing": ("TableOne", "describe", "load_synopsis"),
    "fedgrove.exploring": ("Exploration", "explore", "forecast", "synthesise"),
    "fedgrove.models": ("Model", "SharedModel", "load_model"),
    "fedgrove.runs": ("Run", "Validation", "load_run"),
}

if TYPE_CHECKING:
    from fedgrove.analysing import Analyses, analyse
    from fedgrove.api import adapt, export, simulate, validate
    from fedgrove.arguments import load_study
    from fedgrove.describing import TableOne, describe, load_synopsis
    from fedgrove.exploring import Exploration, explore, forecast, synthesise
    from fedgrove.models import Model, SharedModel, load_model
    from fedgrove.runs import Run, Validation, load_run
    from fedgrove_shared.study.definition import Study
else:

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module 'fedgrove' has no attribute {name!r}")

    def __dir__():
        return __all__
