"""With exact sums, each regression is the pooled fit of statsmodels."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import fedgrove
from cohorts import sites_of, small_study, small_table
from confounded import TERMS, Scenario, coefficients, study_of, table_of
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.methods import settings_of
from fedgrove_shared.methods.regression.equations.efron import efron_profile
from fedgrove_shared.methods.regression.site import held_out
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import load_study
from regression_cases import CASES, estimates
from runs import fit

EXACT = {"noise": False}
SMALL = Scenario(rows=400, sites=3)
OWN = "(this site's intercept)"


def regressors(table, terms):
    """What the table's own words describe, built from the raw cells."""
    x = pd.DataFrame(index=table.index)
    for term, row in terms[
        terms.coefficient.notna() | terms.note.str.match("not shown")
    ].iterrows():
        if term.endswith(" missing"):
            x[term] = table[term.removesuffix(" missing")].isna()
        elif " = " in term:
            name, level = term.split(" = ")
            hit = table[name].isin(["1", 1] if level == "yes" else [level])
            x[term] = hit.astype(float).mask(table[name].isna(), row.blank_counts_as)
        elif not term.startswith("("):
            x[term] = pd.to_numeric(table[term]).fillna(row.blank_counts_as)
    return x.loc[:, x.any()].astype(float)


def pooled(method, table, terms, y, by_site=True, groups=None):
    intercepts = table.site if by_site else pd.Series("(intercept)", table.index)
    x = regressors(table, terms).join(pd.get_dummies(intercepts, dtype=float))
    robust = {} if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    if method == "linear":
        fit = sm.OLS(y, x, missing="drop").fit(**robust)
        errors = fit.bse if robust else np.maximum(fit.bse, fit.HC1_se)
        return SimpleNamespace(params=fit.params, bse=errors)
    model = sm.GLM(y, x, sm.families.Binomial(), missing="drop")
    return model.fit(tol=1e-12, tol_criterion="params", **robust)


def pooled_cox(table, terms, event="died"):
    x, (days, died) = regressors(table, terms), table[["days", event]].astype(float).T.to_numpy()
    model = sm.PHReg(days, x, died, strata=table.site.to_numpy(str), ties="efron")
    # Its Newton steps are never shortened, so it needs a start that is roughly right.
    oracle = model.fit(
        start_params=0.7 * terms.coefficient[x.columns].fillna(0).to_numpy(), tol=1e-12
    )
    return pd.Series(oracle.params, x.columns), pd.Series(oracle.bse, x.columns)


def assert_matches(terms, values, errors):
    shared = terms.coefficient.dropna().index.intersection(values.index)
    assert len(shared) >= terms.coefficient.count() - 2
    np.testing.assert_allclose(terms.coefficient[shared], values[shared], rtol=0, atol=1e-6)
    np.testing.assert_allclose(terms.standard_error[shared], errors[shared], rtol=0, atol=1e-6)


def site_table(study, table, fitted, site):
    data = read_sites(table, study)[site].for_methods(study, None)
    return pd.DataFrame(fitted.parameters.coefficient_table(study, data)).set_index("term")


@pytest.mark.parametrize("visits", [1, 3])
@pytest.mark.parametrize("by_site", [True, False])
@pytest.mark.parametrize("method", ["logistic", "linear"])
def test_coefficients_and_errors_are_statsmodels(method, by_site, visits):
    scenario = SMALL._replace(visits=visits)
    study = study_of(method, scenario, EXACT, site_intercepts=by_site)
    table = table_of(method, scenario, 0)
    terms, fitted = coefficients(study, table)
    oracle = pooled(method, table, terms, table.y, by_site, table.person if visits > 1 else None)
    assert fitted.converged and len(fitted.progress) <= 8
    is_raised = method == "linear" and visits == 1
    if is_raised and not by_site:
        # An intercept is a sum of several terms, each of whose errors may have been raised.
        intercept = terms.loc["(intercept)"]
        assert intercept.standard_error == pytest.approx(oracle.bse["(intercept)"], rel=0.02)
        oracle.bse["(intercept)"] = intercept.standard_error
    assert_matches(terms, oracle.params, oracle.bse)
    if by_site:
        own = site_table(study, table, fitted, "s1").loc[OWN]
        assert own.coefficient == pytest.approx(oracle.params["s1"], abs=1e-6)
        tolerance = 0.02 if visits > 1 or is_raised else 1e-6
        assert own.standard_error == pytest.approx(oracle.bse["s1"], rel=tolerance)


def test_a_number_that_varies_more_in_the_exposed_gets_intervals_that_cover():
    case = CASES["linear, wider with z"]._replace(rows=1500)
    errors, standard_errors, _ = estimates(case, 30, noise=False)
    assert (errors.abs() < 1.96 * standard_errors)["z = yes"].mean() >= 0.85


def test_a_small_level_whose_outcomes_are_all_zero_is_not_taken_as_known():
    random = np.random.default_rng(0)
    z = np.arange(3000) < 20
    y = np.where(~z & (random.random(3000) < 0.04), random.uniform(0, 10, 3000), 0)
    _, terms, _ = two_features(random.random(3000), z, y, method="linear")
    assert terms.low["z = yes"] < 0 < terms.high["z = yes"]


def test_the_typical_intercept_predicts_the_mean_outcome():
    table = table_of("logistic", SMALL, 1)
    terms, _ = coefficients(study_of("logistic", privacy=EXACT), table)
    linear = regressors(table, terms) @ terms.coefficient.drop("(intercept)")
    assert expit(linear + terms.coefficient["(intercept)"]).mean() == pytest.approx(table.y.mean())


@pytest.mark.parametrize(("tick", "ties"), [(1e-6, "auto"), (120, "efron")])
def test_cox_is_statsmodels_with_ties_and_times_of_zero(tick, ties):
    table = table_of("cox", SMALL._replace(tick=tick), 2)
    assert tick < 1 or (table.days == 0).sum() > 50
    terms, fitted = coefficients(study_of("cox", privacy=EXACT, ties=ties), table)
    oracle = pooled_cox(table, terms)
    assert fitted.converged and list(terms.index.sort_values()) == sorted(TERMS)
    assert_matches(terms, *oracle)
    np.testing.assert_allclose(terms.hazard_ratio, np.exp(terms.coefficient))


def test_cox_with_a_group_has_the_sandwich_of_lin_and_wei():
    """With no ties, a row's score residual has a plain form (Lin and Wei, 1989)."""
    scenario = Scenario(rows=120, sites=2, visits=2, tick=1e-9)
    table = table_of("cox", scenario, 3)
    table["days"] += np.arange(len(table)) * 1e-6
    terms, _ = coefficients(study_of("cox", scenario, EXACT), table)
    values, _ = pooled_cox(table, terms)
    x, days, site = (
        regressors(table, terms).to_numpy(),
        table.days.to_numpy(),
        table.site.to_numpy(),
    )
    residuals, information = np.zeros(x.shape), 0
    for row in np.flatnonzero(table.died):
        shares = np.exp(x @ values.to_numpy()) * (days >= days[row]) * (site == site[row])
        shares /= shares.sum()
        centred = x - shares @ x
        residuals += centred * ((np.arange(len(x)) == row) - shares)[:, None]
        information += centred.T * shares @ centred
    moves = pd.DataFrame(residuals @ np.linalg.inv(information), columns=values.index)
    assert_matches(terms, values, (moves.groupby(table.person).sum() ** 2).sum() ** 0.5)


def test_score_residuals_under_ties_are_the_derivatives_in_a_rows_weight():
    """With Efron's rule written out."""
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(12, 2)), np.array([0.5, -0.3])
    times, events = random.integers(0, 3, 12) * 1.0, (random.random(12) < 0.7) * 1.0

    def score(mass):
        risk, total = mass * np.exp(x @ weights), (mass * events) @ x
        for time in np.unique(times[events == 1]):
            tied = (times == time) & (events == 1)
            for gone in np.arange(tied.sum()) / tied.sum():
                left = risk * (times >= time) * (1 - gone * tied)
                total = total - mass[tied].mean() * (left @ x) / left.sum()
        return total

    spells = Spells(np.full(12, -1.0), times, events.astype(int))
    found = efron_profile(x, spells, events == 1, weights).gradients
    expected = [(score(1 + step) - score(1 - step)) / 2e-5 for step in 1e-5 * np.eye(12)]
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_a_competing_event_censors_and_has_an_equation_of_its_own():
    table = table_of("cox", SMALL, 4)
    table["moved"] = table.died * (table.x3 + np.resize([-1, 0, 1], len(table)) > 0.8)
    table["died"] -= table.moved
    study = study_of("cox", privacy=EXACT, outcome={"competing": "moved"})
    rows = pd.DataFrame(coefficients(study, table)[1].parameters.coefficient_table(study))
    for task, event in {"y": "died", "y_competing": "moved"}.items():
        terms = rows[rows.task == task].set_index("term")
        oracle = pooled_cox(table, terms, event=event)
        assert_matches(terms, *oracle)


def test_blanks_ordinal_tasks_and_a_site_with_one_class():
    study, table = small_study(noise=False, method="logistic"), small_table()
    table.loc[::17, "ward"] = None
    table.loc[(table.site == "d") & table.ill.notna(), "ill"] = "0"
    fitted = fit(study, sites_of(table, study))
    rows = pd.DataFrame(fitted.parameters.coefficient_table(study)).set_index("term")
    assert rows.loc["ward missing", "coefficient"].all()
    grade, others = pd.to_numeric(table.grade), table[table.site != "d"]
    for task, part, y in (
        ("ill", others, pd.to_numeric(others.ill)),
        ("grade>=3", table, (grade // 3)),
    ):
        oracle = pooled("logistic", part, rows[rows.task == task], y)
        assert_matches(rows[rows.task == task], oracle.params, oracle.bse)
    own = site_table(study, table, fitted, "d").loc[OWN].iloc[0]
    assert "lacks a class" in own.note and np.isfinite(own.coefficient)


@pytest.mark.parametrize(
    ("name", "method"),
    [("heart", "logistic"), ("hip-scores", "linear"), ("stroke-survival", "cox")],
)
def test_real_studies(shared, name, method):
    study = load_study(shared / f"studies/{name}.toml").with_method(method)
    study = Study.model_validate(study.model_dump() | {"privacy": EXACT})
    table = pd.read_csv(shared / f"data/{name}.csv", dtype=str).dropna(subset="sex")
    table = table[table.site.isin(table.site.unique()[:4])]
    terms, fitted = coefficients(study, table)
    for column, feature in study.features.items():
        table[column] = table[column].mask(table[column].isin(feature.missing))
        if feature.type == "binary":
            table[column] = table[column].replace({"Y": "1"})
    assert fitted.converged
    if method == "cox":
        oracle = pooled_cox(table.dropna(subset=["days", "died"]), terms)
        assert_matches(terms, *oracle)
    else:
        oracle = pooled(method, table, terms, pd.to_numeric(table[study.tasks[0].name]))
        assert_matches(terms, oracle.params, oracle.bse)


def two_features(x, z, y, high=10, method="logistic", **settings):
    features = {"x": {"type": "number", "range": [-high, high]}, "z": {"type": "binary"}}
    outcome = (
        {"type": "number", "range": [-high, high]} if method == "linear" else {"type": "binary"}
    )
    fields = {"name": "two", "columns": {"site": "site"}, "features": features, "privacy": EXACT}
    study = Study.model_validate(fields | {"outcomes": {"y": outcome}})
    table = pd.DataFrame({"site": np.resize(["a", "b"], len(x)), "x": x, "z": 1 * z, "y": 1 * y})
    return table, *coefficients(study.with_method(method, **settings), table)


@pytest.mark.parametrize(
    ("method", "high", "base", "effect"),
    [("logistic", 1e6, 0, 1), ("linear", 1e6, 0, 1), ("logistic", 20, -6, 6)],
)
def test_a_far_too_wide_range_and_a_rare_strong_effect_stay_exact(method, high, base, effect):
    random = np.random.default_rng(1)
    x, z = random.uniform(5, 7, 4000), random.random(4000) < 0.02
    y = base + effect * z + (x - 6) / 2 + random.logistic(size=4000)
    table, terms, fitted = two_features(x, z, y if method == "linear" else y > 0, high, method)
    oracle = pooled(method, table, terms, table.y)
    assert fitted.converged and len(fitted.progress) <= 10 and not terms.note.any()
    assert_matches(terms, oracle.params, oracle.bse)


@pytest.mark.parametrize("by", ["x", "z = yes", "(intercept)"])
def test_separation_gives_finite_coefficients_and_is_named(by, caplog):
    random = np.random.default_rng(2)
    x, z = random.uniform(0, 10, 600), random.random(600) < 0.05
    y = {"x": x > 4, "z = yes": ~z & (random.random(600) < 0.4), "(intercept)": x < 0}[by]
    _, terms, fitted = two_features(x, z, y, site_intercepts=by != "(intercept)")
    assert fitted.converged and fitted.chosen == {"tasks with separation": "y"} and not caplog.text
    assert "separates" in terms.note[by] and terms.coefficient.abs().max() < 30
    assert by != "z = yes" or (not terms.note["x"] and terms.high[by] < 1)


def test_terms_that_one_person_tells_apart_are_not_said_to_separate():
    table = table_of("logistic", SMALL, 8)
    table["z1"] = table.z0
    table.loc[table.query("z0 == 0 and y == 1").index[:1], "z1"] = 1
    table.loc[table.z2 == 1, "y"] = 1
    terms, fitted = coefficients(study_of("logistic", privacy=EXACT), table)
    assert list(terms.index[terms.note.str.contains("separates")]) == ["z2 = yes"]
    assert list(terms.index[terms.note.str.contains("apart")]) == ["z0 = yes", "z1 = yes"]
    assert fitted.converged and terms.coefficient.abs().max() < 10


@pytest.mark.parametrize("copy", ["of x", "of the site"])
def test_a_column_that_others_fix_is_not_estimable(copy):
    random = np.random.default_rng(3)
    z = random.random(400) < 0.5 if copy == "of x" else np.resize([True, False], 400)
    x = 3.0 * z if copy == "of x" else random.random(400)
    table, terms, _ = two_features(x, z, random.random(400) < 0.3 + 0.3 * z)
    assert "not estimable" in terms.note["z = yes"] and np.isnan(terms.coefficient["z = yes"])
    oracle = pooled("logistic", table, terms, table.y)
    assert_matches(terms, oracle.params, oracle.bse)


def test_a_ridge_is_on_standardised_weights():
    table = table_of("linear", SMALL, 5)
    terms, _ = coefficients(study_of("linear", privacy=EXACT, ridge=300), table)
    x = regressors(table, terms)
    within = x - x.groupby(table.site).transform("mean")
    expected = np.linalg.solve(within.T @ within + 300 * np.diag(x.var(ddof=0)), within.T @ table.y)
    np.testing.assert_allclose(terms.coefficient[x.columns], expected, atol=0.003)


def test_the_reference_is_the_commonest_level_unless_chosen_and_is_named():
    table = table_of("linear", SMALL, 6)
    table["arm"] = table.arm.map({"a": "b", "b": "a", "c": "c"})
    usual, _ = coefficients(study_of("linear", privacy=EXACT, reference={}), table)
    chosen, _ = coefficients(
        study_of("linear", privacy=EXACT, reference={"arm": "c", "z0": 1}), table
    )
    assert list(usual.reference[["arm = a", "arm = c", "z0 = yes"]]) == ["b", "b", "no"]
    assert list(chosen.reference[["arm = a", "arm = b", "z0 = no"]]) == ["c", "c", "yes"]
    assert chosen.coefficient["arm = b"] == pytest.approx(-usual.coefficient["arm = c"])


@pytest.mark.parametrize(
    ("reference", "words"),
    [({"arms": "a"}, "not a feature"), ({"x0": 1}, "a number"), ({"arm": "d"}, "one of a, b, c")],
)
def test_a_reference_that_is_no_level_is_refused_before_any_round(reference, words):
    with pytest.raises(UserError, match=words):
        settings_of(study_of("linear", reference=reference))


@pytest.mark.parametrize("people", [1, 9, 10])
def test_a_rare_level_is_never_merged_and_under_ten_people_leave_no_figure(people):
    table = table_of("linear", SMALL, 9)
    table["arm"] = np.where(table.index < people, "c", table.arm.replace("c", "a"))
    table.loc[table.arm == "c", "y"] += 7
    terms, fitted = coefficients(study_of("linear", privacy=EXACT), table)
    oracle = pooled("linear", table, terms, table.y)
    assert "arm = c" in oracle.params
    assert_matches(terms, oracle.params, oracle.bse)

    model = fitted.parameters
    column = [each.name for each in model.encoder.columns].index("arm = c")
    stored = model.equations[0]
    traces = np.r_[
        model.weights[column],
        stored.estimates[1 + column],
        stored.covariance[1 + column],
        stored.response[:, 1 + column],
    ]
    hidden = people < 10
    assert np.isnan(terms.coefficient["arm = c"]) == hidden != traces.any()
    assert model.scorer().unsure_terms == (["arm = c"] if hidden else [])


def test_a_reference_of_under_ten_people_gives_no_figure():
    table = table_of("logistic", SMALL, 9)
    table["z0"] = 1 * (table.index >= 4)
    terms, _ = coefficients(study_of("logistic", privacy=EXACT), table)
    assert terms.coefficient[["z0 = yes", "(intercept)"]].isna().all()
    table["arm"] = np.where(table.index < 4, "a", table.arm.replace("a", "b"))
    with pytest.raises(UserError, match="Choose another reference"):
        coefficients(study_of("logistic", privacy=EXACT), table)


@pytest.mark.parametrize("method", ["logistic", "linear", "cox"])
def test_a_held_out_score_is_that_of_a_fit_without_the_person(method):
    scenario = Scenario(rows=200, sites=2, visits=2)
    study, table = study_of(method, scenario, EXACT), table_of(method, scenario, 7)
    sites = read_sites(table, study)
    model, data = fit(study, sites).parameters, sites["s0"].for_methods(study, None)
    change = (held_out(model, data) - model.scorer().scores(data.labelled.values))[:, 0]
    for row in np.argsort(np.abs(change))[[-1, -10]]:
        values = data.labelled.values[row]
        own = sites["s0"].split_keys[(sites["s0"].values == values).all(axis=1)][0]
        without = fit(study, sites | {"s0": sites["s0"].take(sites["s0"].split_keys != own)})
        moved = (without.parameters.weights - model.weights)[:, 0]
        assert change[row] == pytest.approx(model.encoder.encode(values[None])[0] @ moved, rel=0.3)


def test_running_out_of_steps_is_a_failure_that_leaves_no_model(monkeypatch, tmp_path):
    monkeypatch.setattr("fedgrove_shared.methods.regression.exact.MAX_STEPS", 2)
    with pytest.raises(UserError, match="did not converge"):
        fedgrove.simulate(study_of("cox", privacy=EXACT), table_of("cox", SMALL, 0), tmp_path)
    assert not [*tmp_path.rglob("model.json"), *tmp_path.rglob("coefficients.csv")]
