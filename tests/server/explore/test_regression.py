"""Regressions on real rows, against statsmodels, and what is said of terms that lack people."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.interpolate import CubicSpline
from statsmodels.miscmodels.ordinal_model import OrderedModel

from explored_people import cohort_of, every_outcome, people
from fedgrove_server.explore.coefficients import coefficient_lines, joint_test_lines
from fedgrove_server.explore.regression import regression
from fedgrove_server.explore.support import Scope
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation import weighted
from fedgrove_shared.study.formula import Factor, parse_formula

STUDY = every_outcome()
TABLE = people()
TERMS = "age + treated * stage"
NAMES = [
    "age",
    "treated = yes",
    "stage = II",
    "stage = III",
    "treated = yes : stage = II",
    "treated = yes : stage = III",
]


def fit(text, table=TABLE, scope=STUDY, **cohort):
    return regression(cohort_of(table, **cohort), scope, parse_formula(text, STUDY))


def lines(*arguments, **keys):
    return pd.DataFrame(coefficient_lines(fit(*arguments, **keys).fitted_terms)).set_index("term")


def design(table):
    stages = [table.stage == 1, table.stage == 2]
    columns = [table.age, table.treated, *stages, *(table.treated * stage for stage in stages)]
    return np.column_stack(columns).astype(float)


@pytest.mark.parametrize(
    ("outcome", "family", "exposure"),
    [
        ("ill", sm.families.Binomial(), None),
        ("score", sm.families.Gaussian(), None),
        ("visits", sm.families.Poisson(), TABLE.years),
    ],
)
def test_a_generalised_linear_model_and_its_sandwich(outcome, family, exposure):
    model = sm.GLM(TABLE[outcome], sm.add_constant(design(TABLE)), family, exposure=exposure)
    oracle = model.fit(cov_type="HC0", tol=1e-12)
    fitted = fit(f"{outcome} ~ {TERMS}")
    assert fitted.terms == ("(intercept)", *NAMES)
    np.testing.assert_allclose(fitted.estimates, oracle.params, rtol=1e-6)
    np.testing.assert_allclose(fitted.covariance, oracle.cov_params(), rtol=1e-5, atol=1e-10)

    got = pd.DataFrame(coefficient_lines(fitted.fitted_terms))
    ends = oracle.conf_int() if outcome == "score" else np.exp(oracle.conf_int())
    np.testing.assert_allclose(got[["low", "high"]], ends, rtol=1e-5)
    np.testing.assert_allclose(got.p_value, oracle.pvalues, rtol=1e-4)

    tests = {line["term"]: line for line in joint_test_lines(fitted.fitted_terms)}
    for title, positions in {
        "treated:stage": [5, 6],
        "stage, with its interactions": [3, 4, 5, 6],
    }.items():
        test = oracle.wald_test(np.eye(7)[positions], scalar=True)
        assert tests[title]["p_value"] == pytest.approx(test.pvalue, rel=1e-4)


def test_proportional_odds_and_its_sandwich():
    x = design(TABLE.assign(age=TABLE.age - 60))
    model = OrderedModel(TABLE.grade, x, distr="logit")
    oracle = model.fit(method="newton", disp=0, tol=1e-8)
    fitted = fit(f"grade ~ {TERMS}", TABLE.assign(age=TABLE.age - 60))
    assert fitted.terms[:3] == tuple(f"(intercept) grade>={level}" for level in (1, 2, 3))
    cuts = model.transform_threshold_params(oracle.params)[1:-1]
    np.testing.assert_allclose(fitted.estimates, np.r_[-cuts, oracle.params[:6]], atol=1e-5)
    influence = model.score_obs(oracle.params.to_numpy()) @ oracle.cov_params().to_numpy()
    np.testing.assert_allclose(fitted.influence[:, 3:], influence[:, :6], atol=1e-4)


@pytest.mark.parametrize(
    ("outcome", "time", "event", "entry"),
    [("death", "stop", "died", None), ("relapse", "until", "relapsed", "start")],
)
def test_cox_with_ties_and_delayed_entry(outcome, time, event, entry):
    table = TABLE.assign(stop=np.ceil(TABLE.stop * 10) / 10)
    model = sm.PHReg(table[time], design(table), table[event], entry and table[entry])
    oracle = model.fit()
    fitted = fit(f"{outcome} ~ {TERMS}", table)
    assert fitted.terms == tuple(NAMES)
    np.testing.assert_allclose(fitted.estimates, oracle.params, rtol=1e-6)
    if entry:  # statsmodels' score residuals are for times without ties
        influence = np.nan_to_num(oracle.score_residuals) @ oracle.cov_params()
        np.testing.assert_allclose(fitted.covariance, influence.T @ influence, atol=1e-7)


@pytest.mark.parametrize("outcome", STUDY.outcomes)
def test_a_weight_is_so_many_rows_and_influence_is_the_derivative_in_it(outcome):
    text = f"{outcome} ~ {TERMS}"
    random = np.random.default_rng(1)
    copies = random.integers(1, 5, len(TABLE))
    fitted = fit(text, weights=copies.astype(float))
    repeated = fit(text, TABLE.loc[TABLE.index.repeat(copies)])
    np.testing.assert_allclose(fitted.estimates, repeated.estimates, atol=1e-7)
    np.testing.assert_allclose(fitted.covariance, repeated.covariance, atol=1e-8)

    move = 1e-3 * random.normal(size=len(TABLE))
    up, down = (fit(text, weights=copies + sign * move).estimates for sign in (1, -1))
    np.testing.assert_allclose(move @ fitted.influence, (up - down) / 2, rtol=1e-4, atol=1e-10)


def test_the_synopsis_errors_add_the_variance_of_refitting_under_them():
    errors = np.random.default_rng(2).normal(0, 0.1, (len(TABLE), 20)).astype(np.float32)
    plain = fit("ill ~ age + stage")
    refits = [fit("ill ~ age + stage", weights=1.0 + error.astype(float)) for error in errors.T]
    squares = np.mean([(refit.estimates - plain.estimates) ** 2 for refit in refits], axis=0)
    added = fit("ill ~ age + stage", errors=errors).covariance - plain.covariance
    np.testing.assert_allclose(added.diagonal(), squares, rtol=0.03)


def test_a_spline_is_the_natural_cubic_one_and_its_terms_are_not_taken_as_unsure():
    fitted = fit("ill ~ spline(age, 4) + treated")
    knots = fitted.design.knots[Factor("age", 4)]
    quantiles = TABLE.age.quantile([0.05, 0.275, 0.5, 0.725, 0.95])
    np.testing.assert_allclose(knots, quantiles, atol=1)
    basis = CubicSpline(knots, np.eye(5), bc_type="natural")
    inside = TABLE.age.clip(knots[0], knots[-1]).to_numpy()
    x = basis(inside) + (TABLE.age.to_numpy() - inside)[:, None] * basis(inside, 1)
    model = sm.GLM(TABLE.ill, np.column_stack([x, TABLE.treated]), sm.families.Binomial())
    oracle = model.fit(cov_type="HC0")
    assert fitted.estimates[-1] == pytest.approx(oracle.params.iloc[-1])
    assert not any(fitted.standings)

    slopes = np.diff(np.eye(6)[:5], axis=0) / np.diff(knots)[:, None]
    straight = oracle.wald_test(np.diff(slopes, axis=0), scalar=True)
    tests = {line["term"]: line["p_value"] for line in joint_test_lines(fitted.fitted_terms)}
    assert tests["spline(age, 4), beyond a straight line"] == pytest.approx(straight.pvalue, 1e-4)


def test_a_mostly_zero_number_gets_distinct_knots_or_a_refusal():
    mostly_zero = TABLE.assign(age=np.where(TABLE.index % 10, 0, TABLE.age))
    (knots,) = fit("score ~ spline(age, 3)", mostly_zero).design.knots.values()
    assert len(np.unique(knots)) == 4
    with pytest.raises(UserError, match="too few distinct values"):
        fit("score ~ spline(age, 3)", TABLE.assign(age=TABLE.stage))


def test_only_complete_cases_are_fitted():
    table = TABLE.copy()
    table.loc[::7, "stage"] = np.nan
    table.loc[::11, "visits"] = np.nan
    table.loc[::13, ["years", "visits"]] = 0
    complete = table.dropna().query("years > 0")
    oracle = smf.poisson("visits ~ age + C(stage)", complete, exposure=complete.years).fit(disp=0)
    fitted = fit("visits ~ stage + age", table)
    assert fitted.people == len(complete)
    np.testing.assert_allclose(fitted.estimates, oracle.params, rtol=1e-6)


@pytest.mark.parametrize("outcome", ["ill", "grade", "score", "death"])
def test_an_empty_level_keeps_its_row_and_an_empty_reference_gives_no_contrast(outcome):
    got = lines(f"{outcome} ~ stage + age", TABLE.query("stage != 1"))
    assert got.coefficient.isna().tolist()[-3:] == [True, False, False]
    assert got.note["stage = II"].startswith("not estimable")
    got = lines(f"{outcome} ~ stage + age", TABLE.query("stage != 0"))
    assert got.coefficient.dropna().index.tolist() == ["age"]


def test_aliased_terms_have_no_figures_and_leave_the_others_as_they_are():
    table = TABLE.assign(treated=TABLE.stage == 2)
    got = lines("ill ~ age + stage + treated", table)
    assert got.index[got.coefficient.isna()].tolist() == ["stage = III", "treated = yes"]
    alone = lines("ill ~ age + stage", table)
    assert got.standard_error["stage = II"] == pytest.approx(alone.standard_error["stage = II"])


@pytest.mark.parametrize(
    ("outcome", "column"), [("ill",) * 2, ("grade",) * 2, ("visits",) * 2, ("death", "died")]
)
def test_a_level_with_no_events_is_unsure_and_wide(outcome, column):
    table = TABLE.copy()
    table.loc[table.stage == 2, column] = 0
    got = lines(f"{outcome} ~ age + stage", table)
    assert "weak prior" in got.note["stage = III"]
    assert -10 < got.coefficient["stage = III"] < -2
    assert got.standard_error["stage = III"] > 0.7
    assert got.note["age"] == got.note["stage = II"] == ""


def test_a_level_of_a_few_people_is_unsure_and_with_exact_sums_is_hidden():
    weights = np.where(TABLE.stage == 2, 8 / (TABLE.stage == 2).sum(), 1)
    assert lines("score ~ stage", weights=weights).note["stage = III"].startswith("unsure")
    exact = Scope(STUDY, is_exact=True)
    got = lines("score ~ stage", scope=exact, weights=weights)
    assert got.index[got.coefficient.isna()].tolist() == ["stage = III"]

    # The few are the reference within one level of another variable.
    few = (TABLE.stage == 1) & (TABLE.treated == 0)
    got = lines("score ~ treated * stage", scope=exact, weights=np.where(few, 8 / few.sum(), 1))
    assert got.index[got.coefficient.isna()].tolist() == [NAMES[2], NAMES[4]]


def test_a_level_that_noise_could_empty_is_unsure():
    errors = np.outer(TABLE.stage == 2, [-0.6, 0.6]).astype(np.float32)
    got = lines("ill ~ stage", errors=errors)
    assert got.note.str.startswith("unsure").tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("level", "shown"), [(2, ["(intercept)", "stage = II", "age"]), (0, ["age"])]
)
def test_no_figure_rests_on_a_level_that_was_not_measured(level, shown):
    got = lines("ill ~ stage + age", scope=Scope(STUDY, unmeasured={"stage": {level}}))
    assert got.coefficient.dropna().index.tolist() == shown


def test_what_has_no_answer_is_refused(monkeypatch):
    with pytest.raises(UserError, match="Too few people have ill = yes"):
        fit("ill ~ age", TABLE.assign(ill=0))
    with pytest.raises(UserError, match="Fewer than 10 people"):
        fit("ill ~ age", TABLE.assign(age=np.nan))
    with pytest.raises(UserError, match="fedgrove analyse"):
        fit("relapse ~ age", scope=every_outcome(columns={"group": "person"}))
    monkeypatch.setattr(weighted, "TOLERANCE", 0)
    with pytest.raises(UserError, match="did not converge"):
        fit("ill ~ age")
