"""Studies of one outcome and two features, run through the gate but without their reports."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from cohorts import sites_of
from fedgrove_client.model.site_model import SiteModel, fit_site
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.simulate import convene

FEATURES = {"x": {"type": "number", "range": [-4, 4]}, "z": {"type": "binary"}}


def study_of(outcome, noise=False):
    fields = {"name": "one", "columns": {"site": "site"}, "features": FEATURES}
    return Study.model_validate(fields | {"outcomes": {"y": outcome}, "privacy": {"noise": noise}})


def people(rows, random, sites="abc"):
    """Sorted by site."""
    return pd.DataFrame(
        {
            "site": np.sort(random.choice(list(sites), rows)),
            "x": random.normal(size=rows).clip(-4, 4),
            "z": random.integers(0, 2, rows),
        }
    )


def trained(study, table, seed=0):
    """The stages' results, and each site's own model."""
    models = {}

    def on_delivery(site):
        def deliver(shared, rows, data, took_part):
            fitted = fit_site(shared, data, took_part=took_part)
            models[site] = SiteModel.of(site, shared, fitted, data)

        return deliver

    with tempfile.TemporaryDirectory() as folder:
        sites = sites_of(table, study)
        federation = convene(study, sites, Path(folder), seed=seed, on_delivery=on_delivery)
        return workflow_of(federation.plan).run(federation), models


def predicted(models, table):
    """Each row by its site's model."""
    parts = table.groupby("site")
    return np.vstack([models[s].probabilities(own[["x", "z"]].to_numpy(float)) for s, own in parts])
