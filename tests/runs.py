"""Fitting a method through the real gate, without the rounds that follow it."""

import tempfile
from pathlib import Path

from fedgrove_shared.methods import method_named, settings_of
from fedgrove_shared.stages.describe.coordinator import run
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.simulate import convene


def fit(study, sites, seed=0, on_round=None):
    with tempfile.TemporaryDirectory() as folder:
        federation = convene(study, sites, Path(folder), seed=seed, on_round=on_round)
        description = run(federation)
        allowance = workflow_of(federation.plan).allowance(federation)
        method = method_named(study.model.method)
        return method.fit(federation, description, settings_of(study), allowance)
