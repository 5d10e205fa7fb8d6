"""Train one prediction model across sites that cannot pool their records.

    study = fedgrove.load_study("flu.toml")
    run = fedgrove.simulate(study, table)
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
    "Study",
    "UserError",
    "adapt",
    "analyse",
    "describe",
    "explore",
    "export",
    "forecast",
    "load_model",
    "load_study",
    "load_synopsis",
    "simulate",
    "synthesise",
    "validate",
]

if TYPE_CHECKING:
    from fedgrove.analysing import Analyses, analyse
    from fedgrove.api import (
        Model,
        Run,
        adapt,
        describe,
        export,
        load_model,
        load_study,
        simulate,
        validate,
    )
    from fedgrove.exploring import Exploration, explore, forecast, load_synopsis, synthesise
    from fedgrove_shared.study.definition import Study
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'fedgrove' has no attribute {name!r}")
        of_a_synopsis = ("Exploration", "explore", "forecast", "load_synopsis", "synthesise")
        module = "fedgrove.exploring" if name in of_a_synopsis else "fedgrove.api"
        if name in ("Analyses", "analyse"):
            module = "fedgrove.analysing"
        return getattr(importlib.import_module(module), name)

    def __dir__():
        return __all__
