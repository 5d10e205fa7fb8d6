import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear, minimize
from scipy.special import logsumexp

from cohorts import sites_of, small_study, small_table
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods.hier import leaf, objective
from fedgrove_shared.methods.hier.settings import Settings
from fedgrove_shared.stages.subgroups import licence
from fedgrove_shared.stages.subgroups.profiles import CellProfile
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.comparison.metrics import score
from fedgrove_simulation.comparison.models import run_model
from fedgrove_simulation.comparison.splits import random_split
from fedgrove_simulation.simulate import simulate
from fedgrove_simulation.synthetic import stroke_cohort
from runs import fit

SYMPTOMS = ["ache", "cough", "fever"]
ENVIRONMENTS = {"north": ["a", "b"], "south": ["c", "d"]}


def symptom_study(method, features=SYMPTOMS, **settings):
    fields = {
        "name": "symptoms",
        "environments": ENVIRONMENTS,
        "features": {name: {"type": "binary"} for name in [*features, "old", "male"]},
        "population": {name: {"column": name} for name in ("old", "male")},
        "outcomes": {"flu": {"type": "binary"}},
        "privacy": {"noise": False},
    }
    return Study.model_validate(fields).with_method(method, **settings)


@pytest.fixture(scope="module")
def symptoms():
    """Sites e and f are in no environment."""
    random, rows = np.random.default_rng(0), 1500
    site, old, male = (random.integers(0, levels, rows) for levels in (6, 2, 2))
    flu = random.random(rows) < 0.15 + 0.08 * site + 0.15 * old
    rates = np.array([0.1 * male, 0.06 * site, 0.5 - 0.3 * old]) * flu + 0.3
    table = pd.DataFrame(dict(zip(SYMPTOMS, random.random((3, rows)) < rates, strict=True)))
    table = table.assign(old=old, male=male, flu=flu).astype(int)
    return table.assign(site=np.array(list("abcdef"))[site])


@pytest.mark.parametrize("method", ["hier-pop", "hier"])
def test_federated_fit_reaches_the_minimum_that_powell_finds(symptoms, method):
    def predictive(rows):
        return np.array([rows.flu[rows[name] == 1].mean() for name in SYMPTOMS])

    groups = list(itertools.product(["male", "old"], [0, 1])) if method == "hier-pop" else []
    priors = {"root": predictive(symptoms)}
    priors |= {group: predictive(symptoms[symptoms[group[0]] == group[1]]) for group in groups}
    environments = ENVIRONMENTS | {"rest": ["e", "f"]}
    at_sites = {site: predictive(rows) for site, rows in symptoms.groupby("site")}
    edges = [(group, "root") for group in groups]
    edges += itertools.product(environments, groups or ["root"])
    edges += [(site, name) for name, sites in environments.items() for site in sites]
    names = [*priors, *environments, *at_sites]
    children, parents = ([names.index(edge[end]) for edge in edges] for end in (0, 1))
    centres, f = np.array(list(priors.values())), np.array(list(at_sites.values()))

    def printed(flat):
        theta = flat.reshape(-1, 3)
        data = np.log(np.exp(theta[-6:]).sum(axis=1)).sum() - ((f + 1) * theta[-6:]).sum()
        divergence = ((theta[children] - theta[parents]) ** 2).sum()
        return data + 0.2 * divergence + ((theta[: len(centres)] - centres) ** 2).sum()

    options = {"xtol": 1e-7, "ftol": 1e-14}
    oracle = minimize(printed, np.zeros(3 * len(names)), method="Powell", options=options)

    study = symptom_study(method, borrowed_records=0, absences=False)
    sites = sites_of(symptoms.astype(str), study)
    fitted = fit(study, sites)
    hierarchy = fitted.parameters.hierarchy
    leaves = [
        leaf.site_theta(hierarchy, rows.for_methods(study, None).labelled, environment)
        for rows, environment in zip(sites.values(), [0, 0, 1, 1, None, None], strict=True)
    ]
    theta = np.concatenate([fitted.parameters.population, hierarchy.environments, leaves])[:, 0]
    assert fitted.converged
    assert printed(theta) <= oracle.fun + 1e-9
    np.testing.assert_allclose(theta.ravel(), oracle.x, atol=1e-3)


@pytest.mark.parametrize("coupling", [0.01, 0.2, 1000])
def test_a_leaf_is_optimal_at_any_coupling(coupling):
    random = np.random.default_rng(0)
    parent, f = random.normal(0, 5, (4, 6)), random.random((4, 6))
    theta = objective.leaf(parent, f, Settings(coupling=coupling))
    shares = np.exp(theta - logsumexp(theta, axis=1, keepdims=True))
    np.testing.assert_allclose(f + 1 - shares, 2 * coupling * (theta - parent), atol=1e-7)


def test_influences_are_non_negative_least_squares_under_the_licence():
    random = np.random.default_rng(0)
    scores, cell = random.normal(size=(209, 3)), np.repeat([0, 1, 2], [100, 100, 9])
    labels = (scores @ [1, 1, -1] + random.normal(size=209) > 0).astype(float)
    gamma = leaf.influences(scores, labels, cell, np.array([False, True, True, False]))

    def oracle(rows, sources):
        terms = np.c_[np.ones(209), scores[:, :sources]][rows]
        return np.pad(lsq_linear(terms, labels[rows], (0, np.inf), "bvls").x, (0, 3 - sources))

    expected = [oracle(cell == 0, 3), oracle(cell == 1, 1), *[oracle(cell >= 0, 3)] * 2]
    np.testing.assert_allclose(gamma, expected, atol=1e-9)
    assert gamma[0, 2] > 0.1 and gamma[0, 3] == 0


@pytest.fixture(scope="module")
def small_fit():
    study, table = small_study(method="hier-pop"), small_table()
    table.loc[::13, "sex"] = None
    sites = sites_of(table, study)
    return study, sites, fit(study, sites)


def test_shap_values_equal_a_sum_over_every_coalition(small_fit):
    study, sites, fitted = small_fit
    values = sites["a"].values
    scorer = leaf.site_scorer(fitted.parameters, sites["a"].for_methods(study, 0).labelled, 0)
    found = scorer.with_background(values).shap_values(values[:14])
    orders = list(itertools.permutations(range(5)))
    for row, phi in zip(values, found.values, strict=False):
        worth = {
            own: scorer.scores(np.where(own, row, values)).mean(axis=0)
            for own in itertools.product((False, True), repeat=5)
        }
        expected = [
            np.mean([worth[tuple(o <= o[v])] - worth[tuple(o < o[v])] for o in np.array(orders)], 0)
            for v in range(5)
        ]
        np.testing.assert_allclose(phi, expected, atol=1e-10)
    np.testing.assert_allclose(found.base, scorer.scores(values).mean(axis=0))
    assert (np.abs(found.values).max(axis=(0, 2)) > 1e-3).all()


def test_the_default_beats_each_site_alone_where_a_yes_can_lower_the_risk():
    study, table = stroke_cohort()
    split = random_split(read_sites(table, study), 20, 0)
    default, alone = (
        score(study, split, run_model(name, study, split.training).probabilities)["auc"][0]
        for name in ("hier-pop", "target-only")
    )
    assert default > alone


def test_a_solver_that_runs_out_of_steps_says_so(symptoms, monkeypatch, caplog):
    monkeypatch.setattr(objective, "MAX_STEPS", 1)
    study = symptom_study("hier")
    assert not fit(study, sites_of(symptoms.astype(str), study)).converged
    assert "did not converge" in caplog.text


def test_a_site_with_no_labels_still_ranks_its_people(symptoms):
    study, table = symptom_study("hier-pop"), symptoms.astype(str)
    table.loc[table.site == "d", "flu"] = None
    sites = sites_of(table, study)
    scorer = leaf.site_scorer(
        fit(study, sites).parameters, sites["d"].for_methods(study, 1).labelled, 1
    )
    scores, flu = scorer.scores(sites["d"].values)[:, 0], symptoms.flu[symptoms.site == "d"]
    assert np.corrcoef(scores, flu)[0, 1] > 0.2 and -0.2 < scores.min() < scores.max() < 1.2


def test_only_population_attributes_is_refused(symptoms):
    study = symptom_study("hier", features=[])
    with pytest.raises(UserError, match="needs a feature"):
        fit(study, sites_of(symptoms.astype(str), study))


@pytest.mark.parametrize(
    ("labelled", "positives", "delta", "local"),
    [
        (9, 9, 0.1, False),
        (20, 5, 0.1, True),
        (20, 5, 0.6, False),
        (20, 19, 0.6, True),
        (20, 0, np.nan, False),
    ],
)
def test_theorem_one(labelled, positives, delta, local):
    def profile(*figures):
        return CellProfile(
            **dict(zip(CellProfile.model_fields, np.array(figures)[:, None], strict=False))
        )

    verdict = licence.verdicts(profile(labelled, positives, delta), profile(1000, 100, 0.4))
    assert licence.IS_LOCAL[verdict] == local


@pytest.mark.parametrize("method", ["hier-pop", "joint"])
def test_subgroup_table_gives_delta_prevalence_and_what_to_label(symptoms, tmp_path, method):
    study, table = symptom_study(method), symptoms.astype({"flu": float})
    here = table.site == "c"
    table.loc[here & (table.old == 1) & (table.male == 0), "flu"] = np.nan
    table.loc[here & (table.old == 0) & (table.index % 5 == 0), "flu"] = np.nan
    simulate(study, sites_of(table, study), tmp_path / "run")
    found = pd.read_csv(tmp_path / "run/sites/c/subgroups.csv", index_col="subgroup")
    cell = (table.old == 0) & (table.male == 1)
    row = found.loc["male yes, old no"]
    for where, rows in {"here": table[cell & here], "all_sites": table[cell]}.items():
        present = rows.loc[rows.flu == 1, SYMPTOMS].mean()
        delta, prevalence = (present - (1 - present)).abs().mean(), rows.flu.mean()
        if where == "all_sites":  # δ is cut to hundredths, and counts are rounded to tens
            delta = np.floor(100 * delta) / 100
            prevalence = round(rows.flu.sum(), -1) / round(rows.flu.count(), -1)
        assert row[f"delta_{where}"] == pytest.approx(delta, abs=1e-4)
        assert row[f"prevalence_{where}"] == pytest.approx(prevalence, abs=1e-4)
    assert (row.served_by == "local") == (row.delta_here < row.delta_all_sites)
    assert found.label_next["male no, old yes"] == 1
    assert np.isnan(found.label_next["male yes, old yes"])


def test_figures_for_all_sites_are_blank_where_noise_would_swamp_them(small_fit):
    study, sites, fitted = small_fit
    table = pd.DataFrame(
        licence.subgroup_table(fitted.parameters.subgroups, sites["a"].for_methods(study, 0))
    )
    assert table[["delta_all_sites", "prevalence_all_sites"]].isna().all(axis=None)
    assert table.prevalence_here.notna().all() and (table.served_by == "shared").all()
