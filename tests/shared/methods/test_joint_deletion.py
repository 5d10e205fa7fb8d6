"""Taking a person or a site back out of the nodes, against a run that never had their labels."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.methods.joint import hierarchy, leaf, posterior
from fedgrove_shared.methods.joint.site import held_out
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.train import FIT
from fedgrove_simulation.simulate import convene

PEOPLE = 2400
NUMBERS = ["x1", "x2", "x3", "x4"]
SITES = [f"site-{number:02}" for number in range(16)]
SITE = SITES[1]


def fitted(study, table, folder):
    """The coordinator's model under fixed priors, as deletion assumes, and the data of `SITE`."""
    delivered = {}

    def on_delivery(site):
        return lambda model, rows, data, took_part: delivered.update({site: data})

    federation = convene(study, read_sites(table, study), folder, on_delivery=on_delivery)
    with (
        patch.object(hierarchy, "tuned", lambda prior, *_: prior),
        patch.object(posterior, "likeliest_scale", lambda *_, **__: 1.0),
    ):
        fit = workflow_of(federation.plan).run(federation)[FIT]
    return fit.parameters, delivered[SITE]


@pytest.fixture(scope="module", params=["environments", "population"])
def run(request, tmp_path_factory):
    """The outcome is a number, whose fit is a linear smoother. One level has nodes."""
    random = np.random.default_rng(7)
    x = random.normal(size=(PEOPLE, len(NUMBERS))).clip(-4, 4)
    site = np.arange(PEOPLE) % len(SITES)
    band = random.integers(0, 4, PEOPLE)
    node = site % 4 if request.param == "environments" else band
    effects = 1 + random.normal(0, 0.6, (4, len(NUMBERS)))
    y = np.vecdot(x, effects[node]) + random.normal(0, 3, PEOPLE)
    table = pd.DataFrame(x, columns=NUMBERS).assign(site=np.take(SITES, site), band=band, y=y)

    features = {name: {"type": "number", "range": [-4, 4]} for name in NUMBERS}
    levels = {
        "environments": {f"region-{first}": SITES[first::4] for first in range(4)},
        "population": {"band": {"column": "band"}},
    }
    study = Study.model_validate(
        {
            "name": "deletion",
            "columns": {"site": "site"},
            "features": features | {"band": {"type": "category", "levels": [0, 1, 2, 3]}},
            "outcomes": {"y": {"type": "number", "range": [-25, 25]}},
            "privacy": {"noise": False},
            request.param: levels[request.param],
        }
    ).with_method("joint", interactions=False)
    return study, table, *fitted(study, table, tmp_path_factory.mktemp("all"))


def predictions(model, nodes, data):
    """These are in the outcome's scale, since a score's unit moves with the labels' variance."""
    scores = nodes.scorer(data.environment).scores(data.labelled.values)
    return (model.response.step.loss.units * scores)[:, 0]


def slope_on(true, approximate):
    return true @ approximate / (approximate @ approximate)


def test_a_person_is_taken_out_of_their_nodes(run, tmp_path):
    study, table, model, data = run
    inside = predictions(model, model.nodes, data)
    approximate = (model.response.step.loss.units * held_out(model, data))[:, 0] - inside
    people = np.argsort(-np.abs(approximate))[:20]
    true = []
    for person in people:
        x1 = data.labelled.values[person, study.feature_names.index("x1")]
        is_person = (table.site == SITE) & np.isclose(table.x1, x1)
        blanked = table.assign(y=table.y.mask(is_person))
        refitted, _ = fitted(study, blanked, tmp_path / str(person))
        true.append(predictions(refitted, refitted.nodes, data)[person] - inside[person])
    assert slope_on(np.array(true), approximate[people]) == pytest.approx(1, abs=0.25)


def test_a_site_is_taken_out_of_its_nodes(run, tmp_path):
    study, table, model, data = run
    inside = predictions(model, model.nodes, data)
    blanked = table.assign(y=table.y.mask(table.site == SITE))
    refitted, _ = fitted(study, blanked, tmp_path)
    true = predictions(refitted, refitted.nodes, data) - inside
    cavity = leaf._cavity(model, data, took_part=True)
    approximate = predictions(model, cavity.nodes, data) - inside
    assert slope_on(true, approximate) == pytest.approx(1, abs=0.25)
