"""Fitting a method through the real gate, without the rounds that follow it."""

import tempfile
from pathlib import Path

from fedgrove_shared.methods import method_named, settings_of
from fedgrove_shared.stages.describe.coordinator import run
from fedgrove_shared.stages.stage import Results
from fedgrove_simulation.simulate import convene


def fit(study, sites, seed=0, on_round=None):
    with tempfile.TemporaryDirectory() as folder:
        federation = convene(study, sites, Path(folder), seed=seed, on_round=on_round)
        description = run(federation, Results())
        return method_named(study.model.method).fit(federation, description, settings_of(study))
