"""Scores with a person's own term taken out rank no better than on people who took no part."""

import numpy as np
import pandas as pd
import pytest

from cohorts import sites_of
from fedgrove_shared.methods import method_named
from fedgrove_shared.metrics.discrimination import auc
from fedgrove_shared.study.definition import Study
from runs import fit

FEATURES, OUTCOMES = [f"x{n}" for n in range(30)], ["y0", "y1", "y2"]


def coin_flips(seed, copies):
    names = [*FEATURES, *OUTCOMES]
    table = pd.DataFrame(
        np.random.default_rng(seed).integers(0, 2, (450, len(names))), columns=names
    )
    table = table.assign(site=np.resize(list("abc"), 450), person=table.index)
    return pd.concat([table] * copies).astype(str)


@pytest.mark.parametrize(("noise", "copies"), [(False, 1), (True, 1), (False, 3)])
@pytest.mark.parametrize("method", ["low-rank-auc", "hier-pop"])
def test_coin_flips_are_ranked_at_chance(method, noise, copies):
    fields = {
        "name": "coins",
        "columns": {"group": "person"},
        "features": {name: {"type": "binary"} for name in FEATURES},
        "population": {"x0": {"column": "x0"}},
        "outcomes": {name: {"type": "binary"} for name in OUTCOMES},
        "privacy": {"noise": noise},
    }
    study, part = Study.model_validate(fields).with_method(method), method_named(method).site
    found = []
    for seed in range(4):
        sites = sites_of(coin_flips(seed, copies), study)
        model = fit(study, sites, seed).parameters
        for data in (rows.for_methods(study, None) for rows in sites.values()):
            rows = data.labelled
            both = part.held_out(model, data), part.public(model, None).scores(rows.values)
            found += [[auc(rows.labels[:, t], own[:, t]) for own in both] for t in range(3)]
    held_out, in_sample = np.mean(found, axis=0)
    assert abs(held_out - 0.5) < 0.035 and in_sample > 0.56, (held_out, in_sample)
