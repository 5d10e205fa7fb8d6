"""With exact sums, every model and figure is that of statsmodels on the pooled table."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import chi2
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from fedgrove_shared.metrics.intervals import Z
from protocols import HOSPITALS, analysed, hospitals, of

TABLE = hospitals(1500)
RIGHT = "treated * stage + age"
OUTCOMES = ["ill", "grade", "score", "visits", "death", "relapse"]
TERMS = [
    *("treated = yes", "stage = II", "stage = III", "age"),
    *("treated = yes : stage = II", "treated = yes : stage = III"),
]


def close(expected):
    return pytest.approx(np.asarray(expected), abs=1e-6, rel=0)


def design(table, sites=True):
    two, three = table.stage == "II", table.stage == "III"
    columns = [table.treated, two, three, table.age, table.treated * two, table.treated * three]
    columns += [table.hospital == name for name in HOSPITALS] if sites else [table.age * 0 + 1]
    return np.column_stack(columns).astype(float)


def ordered_fit(table, x):
    """Return the estimates, their covariance, and the chances of reaching each level under them."""
    model = OrderedModel(table.grade, x[:, :-1], distr="logit")
    fit = model.fit(method="newton", disp=0)
    # Its own Hessian is a forward difference, which is too rough for six digits.
    scales = np.r_[1 / x[:, :-1].std(axis=0), np.ones(3)]
    hessian = approx_hess3(fit.params.to_numpy(), model.loglike, 2e-4 * scales)

    def reaching(parameters, rows):
        return model.predict(parameters, rows[:, :-1])[:, :0:-1].cumsum(axis=1)[:, ::-1]

    return fit.params.to_numpy(), np.linalg.inv(-hessian), reaching


def oracle(outcome, table=TABLE, sites=True, **covariance):
    x = design(table, sites)
    if outcome == "grade":
        return ordered_fit(table, x)[:2]
    if outcome in ("death", "relapse"):
        follow_up = {"death": ("stop", "died", None), "relapse": ("until", "relapsed", table.start)}
        time, event, entry = follow_up[outcome]
        fit = sm.PHReg(
            table[time], x[:, :6], table[event], entry, table.hospital, ties="efron"
        ).fit()
    elif outcome == "visits":
        model = sm.GLM(table.visits, x, sm.families.Poisson(), exposure=table.years)
        fit = model.fit(tol=1e-12, **covariance or {"cov_type": "HC0"})
    elif outcome == "score":
        fit = sm.OLS(table.score, x).fit(**covariance or {"cov_type": "HC1"})
    else:
        fit = sm.Logit(table.ill, x).fit(disp=0, **covariance)
    return np.asarray(fit.params), np.asarray(fit.cov_params())


def means(outcome, parameters, table):
    """Return the mean prediction with and without treatment, as targets × arms."""
    by_arm = []
    for arm in (0, 1):
        x = design(table.assign(treated=arm))
        if outcome == "grade":
            by_arm.append(REACHING(parameters, x).mean(axis=0))
        elif outcome == "visits":
            by_arm.append([np.average(np.exp(x @ parameters), weights=table.years)])
        else:
            by_arm.append([(expit(x @ parameters) if outcome == "ill" else x @ parameters).mean()])
    return np.transpose(by_arm)


REACHING = ordered_fit(TABLE, design(TABLE))[2]


def by_the_delta_method(figure, parameters, *covariances):
    slopes = approx_fprime(parameters, figure, 1e-6, centered=True)
    return figure(parameters), max(np.sqrt(slopes @ each @ slopes) for each in covariances)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exact") / "run"
    keys = [
        {"name": name, "formula": f"{name} ~ {RIGHT}", "effect": "treated"} for name in OUTCOMES
    ]
    result = analysed(TABLE, *keys, report={"by_site": True}, out=folder)
    return result, folder / "coordinator"


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_coefficients_their_covariance_and_joint_tests(found, outcome):
    result, _ = found
    parameters, covariance = oracle(outcome)
    accounts = [covariance, *([oracle("score", cov_type="nonrobust")[1]] * (outcome == "score"))]
    got = of(result.coefficients, outcome)
    assert list(got.index) == TERMS
    assert got.coefficient.to_numpy() == close(parameters[:6])
    errors = np.sqrt(np.max([each.diagonal()[:6] for each in accounts], axis=0))
    assert got.standard_error.to_numpy() == close(errors)
    assert got.p_value.to_numpy() == close(chi2.sf((parameters[:6] / errors) ** 2, 1))
    matrix = of(result.covariance, outcome, ["term", "other_term"]).covariance.unstack()
    assert matrix.loc[TERMS, TERMS].to_numpy() == close(covariance[:6, :6])

    tests = of(result.tests, outcome)
    for title, places in {
        "treated:stage": [4, 5],
        "stage, with its interactions": [1, 2, 4, 5],
    }.items():
        chosen = parameters[places]
        statistic = min(
            chosen @ np.linalg.solve(c[np.ix_(places, places)], chosen) for c in accounts
        )
        assert tests.chi_square[title] == pytest.approx(statistic, rel=1e-5)
        assert tests.p_value[title] == close(chi2.sf(statistic, len(places)))


@pytest.mark.parametrize("subgroup", ["", "stage = II"])
@pytest.mark.parametrize("outcome", ["ill", "grade", "score", "visits"])
def test_standardised_effects_and_their_intervals(found, outcome, subgroup):
    result, _ = found
    parameters, covariance = oracle(outcome)
    accounts = [covariance, *([oracle("score", cov_type="nonrobust")[1]] * (outcome == "score"))]
    table = TABLE[TABLE.stage == "II"] if subgroup else TABLE
    lines = result.subgroups if subgroup else result.effects
    got = of(lines[lines.subgroup == subgroup], outcome, ["task", "measure"])
    quantity = {"score": "mean", "visits": "rate"}.get(outcome, "risk")
    task, target = ("grade>=2", 1) if outcome == "grade" else (outcome, 0)

    def difference(at):
        return np.diff(means(outcome, at, table)[target])[0]

    def log_ratio(at):
        return np.diff(np.log(means(outcome, at, table)[target]))[0]

    value, error = by_the_delta_method(difference, parameters, *accounts)
    ends = got.loc[(task, f"{quantity}_difference"), ["low", "value", "high"]].to_numpy(float)
    assert ends == close(value + Z * error * np.array([-1, 0, 1]))
    if outcome != "score":
        value, error = by_the_delta_method(log_ratio, parameters, covariance)
        ends = got.loc[(task, f"{quantity}_ratio"), ["low", "value", "high"]].to_numpy(float)
        assert np.log(ends) == close(value + Z * error * np.array([-1, 0, 1]))

    arm = of(result.arms[result.arms.subgroup == subgroup], outcome, ["task", "level"]).loc[
        task, "yes"
    ]
    value, error = by_the_delta_method(
        lambda at: means(outcome, at, table)[target, 1], parameters, *accounts
    )
    assert arm.value == close(value)
    if outcome == "score":
        assert arm.high == close(value + Z * error)
    if outcome == "visits":
        assert arm.high == close(value * np.exp(Z * error / value))


def test_a_subgroups_hazard_ratio_is_the_sum_of_two_terms(found):
    parameters, covariance = oracle("death")
    got = of(found[0].subgroups, "death", "subgroup").loc["stage = III"]
    assert np.log(got.value) == close(parameters[0] + parameters[5])
    assert np.log(got.high / got.value) == close(
        Z * np.sqrt(covariance[np.ix_([0, 5], [0, 5])].sum())
    )


def test_each_sites_effect_and_tau_squared(found):
    result, _ = found
    parameters, _ = oracle("ill")
    pooled = np.diff(
        [design(TABLE.assign(treated=arm)).mean(axis=0) @ parameters for arm in (0, 1)]
    )
    fits = [
        sm.GLM(
            at.ill,
            sm.add_constant(at.treated),
            sm.families.Binomial(),
            offset=design(at) @ parameters,
        ).fit(tol=1e-12)
        for _, at in TABLE.groupby("hospital")
    ]
    values = pooled + [fit.params.treated for fit in fits]
    errors = np.array([fit.bse.treated for fit in fits])
    got = of(result.site_effects, "ill", "site")
    assert np.log(got.value.to_numpy()) == close(values)
    assert np.log(got.high / got.value).to_numpy() == close(Z * errors)
    meta = combine_effects(values, errors**2, method_re="pm")
    got = of(result.heterogeneity, "ill", "level").loc["yes"]
    assert [got.tau_squared, got.q, np.log(got.value)] == close(
        [meta.tau2, meta.q, meta.mean_effect_re]
    )


def test_sites_whose_effects_differ_have_a_tau_squared():
    table = TABLE.assign(
        score=TABLE.score + TABLE.treated * TABLE.hospital.map({"hull": 4, "leeds": 0, "york": -4})
    )
    result = analysed(
        table, {"formula": "score ~ treated + age", "effect": "treated"}, report={"by_site": True}
    )
    assert np.diff(result.site_effects.value) == pytest.approx([-4, -4], abs=1.2)
    assert result.heterogeneity.tau_squared[0] == pytest.approx(
        result.site_effects.value.var(), rel=0.05
    )


def test_curves_are_kaplan_meiers_and_aalen_johansens_where_times_lie_on_the_grid():
    table = TABLE.assign(stop=np.ceil(TABLE.stop), until=np.ceil(TABLE.until), start=0.0)
    outcomes = {
        "death": {"type": "survival", "time": "stop", "event": "died", "horizons": [2, 3, 4, 5]},
        "relapse": {
            "type": "survival",
            "time": "until",
            "event": "relapsed",
            "competing": "left",
            "horizons": [1, 2, 3, 4, 5],
        },
    }
    keys = [
        {"name": name, "formula": f"{name} ~ treated", "effect": "treated"} for name in outcomes
    ]
    curves = analysed(table, *keys, outcomes=outcomes).curves.set_index(
        ["analysis", "group", "time"]
    )
    treated = table[table.treated == 1]
    meier = SurvfuncRight(treated.stop, treated.died)
    johansen = CumIncidenceRight(treated.until, treated.relapsed + 2 * treated.left)
    for name, times, risks, errors in (
        ("death", meier.surv_times, 1 - meier.surv_prob, meier.surv_prob_se),
        ("relapse", johansen.times, johansen.cinc[0], johansen.cinc_se[0]),
    ):
        for time in (2, 4):
            got = curves.loc[name, "treated = yes", time]
            risk, error = risks[times == time].item(), errors[times == time].item()
            assert got.risk == close(risk)
            hazard = -np.log1p(-risk)
            assert got.high == close(-np.expm1(-hazard * np.exp(Z * error / (1 - risk) / hazard)))
    assert curves.at_risk["death", "treated = yes", 2] == round((treated.stop >= 2).sum(), -1)


def test_table_1_is_by_arm(found):
    table1 = found[0].table1.set_index(["variable", "level", "statistic"])
    assert (
        table1.loc[("stage", "II", "count"), "treated=yes"]
        == ((TABLE.stage == "II") & (TABLE.treated == 1)).sum()
    )
    assert table1.loc[("age", "", "mean"), "treated=no"] == close(
        TABLE.age[TABLE.treated == 0].mean()
    )


def test_one_intercept_a_where_and_a_spline_with_the_knots_that_are_reported():
    result = analysed(
        TABLE,
        {
            "formula": f"ill ~ {RIGHT}",
            "site_intercepts": False,
            "where": "age >= 55",
            "effect": "treated",
        },
        {"formula": "score ~ spline(age, 3) * treated", "site_intercepts": False},
        {"formula": f"grade ~ {RIGHT}", "site_intercepts": False},
    )
    older = TABLE[TABLE.age >= 55]
    parameters, covariance = oracle("ill", older, sites=False)
    got = of(result.coefficients, "a0").loc[[*TERMS, "(intercept)"]]
    assert got.coefficient.to_numpy() == close(parameters)
    assert got.standard_error.to_numpy() == close(np.sqrt(covariance.diagonal()))

    def difference(at):
        return np.diff(
            [expit(design(older.assign(treated=arm), False) @ at).mean() for arm in (0, 1)]
        )[0]

    value, error = by_the_delta_method(difference, parameters, covariance)
    assert of(result.effects, "a0", "measure").high.risk_difference == close(value + Z * error)

    knots = np.array(result.analyses.knots[1].split()[1:], float)
    assert knots == pytest.approx(np.quantile(TABLE.age, [0.05, 0.35, 0.65, 0.95]), abs=1)
    cubes = (TABLE.age.to_numpy()[:, None] - knots).clip(0) ** 3
    *_, before, last = knots
    curves = [
        cubes[:, j]
        - (cubes[:, 2] * (last - knots[j]) - cubes[:, 3] * (before - knots[j])) / (last - before)
        for j in (0, 1)
    ]
    basis = np.column_stack([TABLE.age, np.transpose(curves) / np.ptp(knots) ** 2])
    x = np.column_stack(
        [np.ones(len(TABLE)), basis, TABLE.treated, basis * TABLE[["treated"]].to_numpy()]
    )
    assert of(result.coefficients, "a1").coefficient.to_numpy() == close(
        sm.OLS(TABLE.score, x).fit().params
    )

    parameters, _ = oracle("grade", sites=False)
    cut_points = parameters[6] + np.r_[0, np.exp(parameters[7:]).cumsum()]
    assert of(result.coefficients, "a2").coefficient.to_numpy() == close(
        np.r_[-cut_points, parameters[:6]]
    )


def test_a_group_clusters_the_errors_of_coefficients_and_effects():
    table = TABLE.assign(ward=TABLE.hospital + (np.arange(len(TABLE)) // 9).astype(str))
    result = analysed(
        table,
        {"formula": f"ill ~ {RIGHT}", "effect": "treated"},
        columns={"site": "hospital", "group": "ward"},
    )
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(table.ward)[0]}}
    parameters, covariance = oracle("ill", **clusters)
    assert result.coefficients.standard_error.to_numpy() == close(
        np.sqrt(covariance.diagonal()[:6])
    )
    value, error = by_the_delta_method(
        lambda at: np.diff(means("ill", at, table)[0])[0], parameters, covariance
    )
    assert result.effects.high[0] == close(value + Z * error)


def test_blanks_are_left_out_or_have_a_term():
    random = np.random.default_rng(0)
    table = TABLE.assign(
        age=TABLE.age.mask(random.random(len(TABLE)) < 0.2),
        stage=TABLE.stage.mask(random.random(len(TABLE)) < 0.1),
    )
    result = analysed(
        table, f"ill ~ {RIGHT}", {"formula": "ill ~ age + stage", "missing": "indicator"}
    )
    assert of(result.coefficients, "a0").coefficient.to_numpy() == close(
        oracle("ill", table.dropna())[0][:6]
    )
    got = of(result.coefficients, "a1")
    assert list(got.index) == ["age", "age missing", "stage = II", "stage = III", "stage missing"]
    x = design(table.fillna({"age": got.blank_counts_as.age}))
    x = np.column_stack([x[:, 3], table.age.isna(), x[:, 1:3], table.stage.isna(), x[:, 6:]])
    assert got.coefficient.to_numpy() == close(sm.Logit(table.ill, x).fit(disp=0).params[:5])
    assert of(result.tests, "a1").degrees_of_freedom.to_dict() == {"stage": 2}


def test_many_analyses_take_the_rounds_of_the_slowest(found, tmp_path):
    def rounds(folder):
        return json.loads((folder / "run.json").read_text(encoding="utf-8"))["rounds"]

    alone = []
    for name in OUTCOMES:
        analysed(TABLE, {"formula": f"{name} ~ {RIGHT}", "effect": "treated"}, out=tmp_path / name)
        alone.append(rounds(tmp_path / name / "coordinator"))
    assert min(alone) < rounds(found[1]) == max(alone)


def test_a_calendar_year_in_an_interaction_costs_no_digits():
    random = np.random.default_rng(0)
    year = random.integers(2010, 2024, len(TABLE))
    table = TABLE.assign(year=year, ph=random.normal(7.4, 0.08, len(TABLE)))
    features = {
        "treated": {"type": "binary"},
        "ph": {"type": "number", "range": (6, 8)},
        "year": {"type": "number", "range": (1900, 2100)},
    }
    tests = analysed(table, "ill ~ treated * ph * year", features=features, population={}).tests
    centred = table.assign(ph=(table.ph - 7.4) / 0.08, year=(table.year - 2016) / 4)
    fit = sm.Logit.from_formula("ill ~ treated * ph * year + hospital", centred).fit(disp=0)
    held = np.eye(len(fit.params))[fit.params.index.str.contains("treated")]
    assert tests.chi_square[0] == close(fit.wald_test(held, scalar=True).statistic)


@pytest.mark.parametrize("noise", [False, True])
def test_those_censored_at_a_whole_time_were_at_risk_for_its_events(noise):
    table = hospitals(6000).assign(stop=lambda rows: np.floor(rows.stop))
    keys = {"formula": "death ~ treated", "effect": "treated"}
    outcomes = {"death": {"type": "survival", "time": "stop", "event": "died", "horizons": [4]}}
    privacy = {"noise": noise, "epsilon": 50}
    last = analysed(table, keys, outcomes=outcomes, privacy=privacy).curves.iloc[-1]
    meier = SurvfuncRight(*table[table.treated == 1][["stop", "died"]].to_numpy().T)
    expected = 1 - meier.surv_prob[meier.surv_times == 4].item()
    assert last.risk == pytest.approx(expected, abs=0.005 if noise else 1e-6)
