"""`joint` against oracles, and against studies whose true risks are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import fedgrove
from cohorts import sites_of, small_study, small_table
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.site import held_out
from fedgrove_shared.workflows import train, workflow_of
from fedgrove_shared.workflows.train import FIT
from fedgrove_simulation.simulate import convene
from known_truth import KINDS, Kind, World, judge, true_auc

ROOT_ONLY = {"population": False, "environments": False, "interactions": False}


def trained(study, table, folder):
    """The coordinator's model, and each site's data."""
    data = {}
    federation = convene(
        study,
        sites_of(table, study),
        folder,
        on_delivery=lambda site: lambda model, rows, own, *_: data.update({site: own}),
    )
    fit = workflow_of(federation.plan).run(federation)[FIT]
    assert fit.converged
    return fit.parameters, data


def test_with_exact_sums_the_root_minimises_the_pooled_loss_and_its_penalty(tmp_path):
    study = small_study(noise=False, **ROOT_ONLY)
    study = study.model_copy(update={"outcomes": {"ill": study.outcomes["ill"]}})
    model, data = trained(
        type(study).model_validate(study.model_dump()), small_table((600,) * 4), tmp_path
    )
    nodes, loss, basis = model.nodes, model.response.step.loss, model.response.basis
    x, y = [], []
    for own in data.values():
        centre = nodes.encoder.encode(own.everyone.values).mean(axis=0)
        x.append((nodes.encoder.encode(own.labelled.values) - centre) * nodes.scales)
        y.append(own.labelled.labels[:, 0])
    x, y, p, gap = np.vstack(x), np.concatenate(y), loss.means, loss.gaps
    a, b, margin = loss.centres + (1 - p) * gap, loss.centres - p * gap, 2 - 2 * p * (1 - p) * gap

    def objective(entries):
        scores = x @ basis @ entries * model.task_factors[0]
        short = np.where(y == 1, margin + a - scores, margin + scores - b).clip(0)
        return (np.where(y == 1, 1 - p, p) @ short**2) / 4 + entries @ entries / 2

    best = basis @ minimize(objective, np.zeros(len(basis))).x * model.task_factors[0]
    assert x @ nodes.root[:, 0] == pytest.approx(x @ best, abs=0.005)


def test_a_held_out_score_is_near_that_of_a_run_without_the_person(tmp_path):
    study, table = small_study(noise=False, **ROOT_ONLY), small_table((70,) * 4, labelled=1)
    model, data = trained(study, table, tmp_path / "all")
    rows, table_rows = data["a"].labelled, sites_of(table, study)["a"]
    inside, left_out = model.nodes.scorer(None).scores(rows.values), held_out(model, data["a"])
    moves = []
    for person in np.argsort(-np.abs(inside - left_out).sum(axis=1))[:3]:
        own = np.flatnonzero(
            (np.nan_to_num(table_rows.values - rows.values[person]) == 0).all(axis=1)
        )
        blanked = table.copy()
        blanked.loc[own, ["ill", "grade"]] = None
        refitted = trained(study, blanked, tmp_path / str(person))[0].nodes.scorer(None)
        moves.append(
            [refitted.scores(rows.values)[person] - inside[person], (left_out - inside)[person]]
        )
    true, approximate = np.swapaxes(moves, 0, 1)
    assert np.linalg.norm(true - approximate) < 0.5 * np.linalg.norm(true)


@pytest.mark.parametrize("noise", [True, False])
def test_repeating_every_person_changes_no_risk(noise):
    once = small_table().assign(person=lambda table: table["id"])
    thrice = pd.concat([once] * 3, ignore_index=True).assign(id=lambda table: table.index)
    fields = small_study(noise).model_dump()
    study = fedgrove.Study.model_validate(
        fields | {"columns": fields["columns"] | {"group": "person"}}
    )
    first, second = (fedgrove.simulate(study, table) for table in (once, thrice))
    assert second.summary.auc == pytest.approx(first.summary.auc, abs=1e-3)
    risks = [run.models["a"].predict(once).to_numpy() for run in (first, second)]
    assert risks[1] == pytest.approx(risks[0], abs=0.01)
    assert noise or np.abs(risks[1] - risks[0]).mean() < 1e-3


def test_a_rank_limit_holds_and_a_retired_setting_is_ignored(tmp_path):
    model, _ = trained(small_study(rank=1, max_rounds=40), small_table(), tmp_path)
    assert model.task_factors.shape == (3, 1)
    assert np.linalg.matrix_rank(model.nodes.root) == 1


def mean_figures(kind, noise, seeds, folder):
    figures = [judge(World(kind, seed, noise), folder / str(seed), seed) for seed in seeds]
    return pd.DataFrame(figures).mean()


@pytest.mark.parametrize("noise", [True, False])
def test_a_wide_study_delivers_risks_that_are_right(noise, tmp_path):
    figures = mean_figures(KINDS["wide"], noise, [500], tmp_path)
    assert figures["risk over cases"] == pytest.approx(1, abs=0.1)
    assert figures["slope"] == pytest.approx(1, abs=0.25)
    assert figures["AUC"] > figures["alone"] + 0.01


def test_pure_noise_is_reported_as_chance_and_no_site_is_told_that_it_gained(tmp_path):
    figures = mean_figures(replace(KINDS["pure noise"], flags=60), False, range(500, 506), tmp_path)
    assert figures["error in reported AUC"] == pytest.approx(0, abs=0.035)
    assert figures["told it helped"] < 0.12


def test_noise_that_drowns_the_curvature_leaves_pure_noise_reported_near_chance(tmp_path):
    figures = mean_figures(KINDS["pure noise"], True, range(500, 506), tmp_path)
    assert figures["error in reported AUC"] == pytest.approx(0, abs=0.07)


def test_the_largest_of_unlike_sites_loses_nothing_and_the_smallest_gains(tmp_path):
    figures = mean_figures(KINDS["unlike sites"], True, [500, 501], tmp_path)
    assert figures["gain at the largest site"] > -0.002
    assert figures["gain at the smallest"] > 0.01


def test_nodes_learn_how_environments_and_subgroups_differ(tmp_path):
    world = World(Kind((1200,) * 8, node_spread=0.6), 500)
    runs = [
        fedgrove.simulate(
            world.study.with_method("joint", population=on, environments=on), world.table
        )
        for on in (True, False)
    ]
    fresh = world.fresh["site"] == "site-01"
    errors = [
        fedgrove.adapt(run, world.fresh[fresh].assign(y0=None), name="site-01")
        .predict(world.fresh[fresh])
        .to_numpy()
        - world.risks[fresh]
        for run in runs
    ]
    assert errors[0].var() < errors[1].var() / 2


def _one_product(x):
    return 0.6 * x[:, 0] * x[:, 1]


@pytest.mark.parametrize("noise", [True, False])
def test_a_product_is_found_though_neither_variable_matters_alone(noise, tmp_path):
    world = World(Kind((2500,) * 3, 8, 4, (0.15,), signal=0, bends=_one_product), 500, noise)
    model, _ = trained(world.study, world.table, tmp_path)
    scores = model.nodes.scorer(None).scores(read_rows(world.fresh, world.study).values)[:, 0]
    risks = world.risks[:, 0]
    assert true_auc(risks, scores) > true_auc(risks, risks) - 0.02 > 0.62
    assert scores.mean() == pytest.approx(0, abs=0.03)


def test_screening_costs_little_where_no_product_matters(tmp_path):
    world = World(Kind((2500,) * 3, 8, 4, (0.15,)), 500)
    values, risks = read_rows(world.fresh, world.study).values, world.risks[:, 0]
    models = [
        trained(world.study.with_method("joint", interactions=on), world.table, tmp_path / str(on))
        for on in (True, False)
    ]
    aucs = [true_auc(risks, model.nodes.scorer(None).scores(values)[:, 0]) for model, _ in models]
    assert not np.array_equal(*(model.nodes.root for model, _ in models))
    assert aucs[0] > aucs[1] - 0.003


def test_early_rounds_on_a_sample_end_where_whole_ones_do(tmp_path, monkeypatch):
    world = World(Kind((2000,) * 3), 500, noise=True)
    study = world.study.with_method("joint", interactions=False)
    # Only a run with noise samples. Its draws are left out, so that sampling alone differs.
    monkeypatch.setattr("fedgrove_simulation.sites.seeded", lambda _: lambda _, n: np.zeros(n, int))
    study = study.model_copy(update={"privacy": study.privacy.model_copy(update={"epsilon": 50})})
    monkeypatch.setattr(train, "ROUNDS_WITH_NOISE", train.ROUNDS_WITH_EXACT_SUMS)
    values, scores = read_rows(world.fresh, study).values, []
    for information in (np.inf, 250):
        monkeypatch.setattr(constants, "ENOUGH_INFORMATION", information)
        model, _ = trained(study, world.table, tmp_path / str(information))
        scores.append(model.nodes.scorer(None).scores(values)[:, 0])
    assert 1e-6 < 1 - np.corrcoef(scores)[0, 1] < 3e-4


def test_one_case_with_several_rare_values_does_not_take_over_its_task(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "FALSE_DISCOVERIES", 2)  # so that every product joins
    random = np.random.default_rng(0)
    flags = random.random((3000, 6)) < [0.4, 0.4, *[0.005] * 4]
    flags[0] = True
    table = pd.DataFrame(flags * 1).add_prefix("x").assign(site=np.resize(list("abc"), 3000))
    table["common"] = 1 * (random.logistic(size=3000) < flags.sum(axis=1) - 1)
    table["rare"] = 1 * (table.index < 5)
    binary = {"type": "binary"}
    fields = {
        "name": "one case",
        "columns": {"site": "site"},
        "features": {f"x{place}": binary for place in range(6)},
        "outcomes": {"common": binary, "rare": binary},
        "privacy": {"noise": False},
    }
    model, _ = trained(fedgrove.Study.model_validate(fields), table, tmp_path)
    assert model.nodes.encoder.products
    assert model.nodes.scorer(None).scores(flags * 1.0).std(axis=0)[1] < 0.5
