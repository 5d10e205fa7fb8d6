"""Every level of `joint`'s hierarchy, on the real influenza study."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import fedgrove
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.reader import read_rows, read_sites
from fedgrove_shared.methods.joint.messages import JointModel
from fedgrove_simulation.comparison.models import run_model
from fedgrove_simulation.comparison.splits import random_split


@pytest.fixture(scope="module")
def flu(shared):
    fields = tomllib.loads((shared / "studies/flu.toml").read_text())
    return fields, pd.read_csv(shared / "data/flu.csv")


def run_with(flu, percent_labelled, folder=None, noise=True, **settings):
    fields, table = flu
    study = fedgrove.Study.model_validate(fields | {"privacy": {"noise": noise}})
    training = table.assign(flu=table.flu.where(table.draw < percent_labelled))
    return fedgrove.simulate(study.with_method("joint", **settings), training, folder)


def held_out_loss(flu, run, leaves=False):
    """On the last 30% of the rows."""
    table = flu[1]
    test = table[(table.draw >= 70) & table.flu.notna()].sort_values("site")
    model, risks = run.coordinator_model.stored, []
    for site, rows in test.groupby("site"):
        if leaves:
            risks.extend(run.models[site].predict(rows).flu)
        else:
            shared = SiteModel.public(model, model.environments.index(site.partition("-")[0]))
            risks.extend(shared.task_means(read_rows(rows, model.study).values)[:, 0])
    return log_loss(test.flu, risks)


def test_each_level_improves_the_risks_of_people_who_were_held_out(flu):
    root = run_with(flu, 70, noise=False, environments=False, population=False)
    environments = run_with(flu, 70, noise=False, population=False)
    population = run_with(flu, 70, noise=False, environments=False)
    whole = run_with(flu, 70, noise=False)
    assert held_out_loss(flu, environments) < held_out_loss(flu, root)
    assert held_out_loss(flu, population) < held_out_loss(flu, root)
    assert held_out_loss(flu, whole, leaves=True) < held_out_loss(flu, whole)
    assert root.summary.chosen["population nodes"] == "Not fitted: the study file turns them off."


def test_with_noise_and_every_label_both_levels_are_fitted(flu):
    run = run_with(flu, 100)
    model = run.coordinator_model.stored.parameters.unpack(JointModel)
    assert model.tree == ("population", "environment", "site")
    assert model.nodes.environments.any() and model.nodes.population.any()
    assert run.summary.chosen["environment nodes"].startswith("Fitted")


def test_with_few_labels_the_report_says_why_a_level_was_not_fitted(flu, tmp_path):
    run = run_with(flu, 20, tmp_path / "run")
    page = (tmp_path / "run/coordinator/report.html").read_text("utf-8")
    for level in ("environment nodes", "population nodes"):
        assert run.summary.chosen[level].startswith("Not fitted: too few people have an outcome")
        assert run.summary.chosen[level] in page


def test_joining_costs_the_sites_no_more_than_chance(flu):
    """Chance moves one site's AUC on one split by 0.02 or more."""
    study = fedgrove.Study.model_validate(flu[0])
    sites, gains = read_sites(flu[1], study), []
    for split in (random_split(sites, seed=seed) for seed in range(8)):
        joined, alone = (
            run_model(name, study, split.training).probabilities
            for name in ("joint", "target-only")
        )
        for site, is_test in split.test.items():
            truth = sites[site].outcomes[is_test, 0]
            aucs = [roc_auc_score(truth, risks[site][is_test]) for risks in (joined, alone)]
            gains.append(aucs[0] - aucs[1])
    by_site = np.reshape(gains, (8, -1)).mean(axis=0)
    assert by_site.min() > -0.01
    assert by_site.mean() > -0.003
