"""Poisson regression: statsmodels' with exact sums, and with noise it covers overdispersion."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import fedgrove
from confounded import coefficients
from fedgrove_client.tables.reader import read_sites
from regression_cases import CASES, Case, judged, study_of, table_of

SMALL = Case("poisson", rows=600, sites=3, level=0.4)
TERMS = {"x": "x", "z = yes": "z"}


def pooled(table, by_site=True, groups=None):
    intercepts = table.site if by_site else pd.Series("(intercept)", table.index)
    x = table[["x", "z"]].join(pd.get_dummies(intercepts, dtype=float))
    robust = {"cov_type": "HC0"}
    if groups is not None:
        robust = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    model = sm.GLM(table.y, x, sm.families.Poisson(), exposure=table.time)
    return model.fit(tol=1e-12, tol_criterion="params", **robust)


def assert_matches(row, oracle, name):
    assert row.coefficient == pytest.approx(oracle.params[name], abs=1e-6)
    assert row.standard_error == pytest.approx(oracle.bse[name], abs=1e-6)
    assert row.rate_ratio == pytest.approx(np.exp(oracle.params[name]), rel=1e-5)


@pytest.mark.parametrize("visits", [1, 3])
@pytest.mark.parametrize("by_site", [True, False])
@pytest.mark.parametrize("time_unit", [1e-3, 3e7])
def test_exact_coefficients_and_robust_errors_are_statsmodels(time_unit, by_site, visits):
    case = SMALL._replace(time_unit=time_unit, visits=visits)
    study = study_of(case, noise=False, site_intercepts=by_site)
    table, _ = table_of(case, 0)
    terms, fitted = coefficients(study, table)
    oracle = pooled(table, by_site, table.person if visits > 1 else None)
    for term, name in TERMS.items():
        assert_matches(terms.loc[term], oracle, name)
    if not by_site:
        assert_matches(terms.loc["(intercept)"], oracle, "(intercept)")
    elif visits == 1:
        data = read_sites(table, study)["s1"].for_methods(study, None)
        at_site = pd.DataFrame(fitted.parameters.coefficient_table(study, data)).set_index("term")
        assert_matches(at_site.loc["(this site's intercept)"], oracle, "s1")


def test_a_site_with_no_events_and_a_long_tailed_feature_leave_it_exact():
    table, _ = table_of(SMALL, 1)
    table["x"] = (np.exp(table.x) / 2).clip(0, 8)
    table["y"] = np.random.default_rng(1).poisson(table.time * np.exp(0.9 * table.x - 1))
    table["y"] = table.y.clip(0, 2000).where(table.site != "s0", 0)
    terms, _ = coefficients(study_of(SMALL, noise=False), table)
    oracle = pooled(table[table.site != "s0"])
    for term, name in TERMS.items():
        assert_matches(terms.loc[term], oracle, name)


@pytest.mark.parametrize("name", ["poisson", "poisson, rare, in seconds"])
def test_with_noise_intervals_cover(name):
    figures = judged(CASES[name], 10)
    assert figures.estimated == 1 and figures.coverage >= 0.85 and figures.worst < 4
    assert figures.width < 1.7


@pytest.mark.parametrize("noise", [False, True])
def test_a_whole_run_gives_rate_ratios_and_rates(noise, tmp_path):
    case = SMALL._replace(rows=3000)
    table, truth = table_of(case, 2)
    run = fedgrove.simulate(study_of(case, noise=noise), table, tmp_path)
    terms = pd.read_csv(tmp_path / "coordinator/coefficients.csv", index_col="term")
    np.testing.assert_allclose(terms.rate_ratio[truth.index], np.exp(truth), rtol=0.15)
    for page in ("coordinator/report.html", "sites/s1/report.html"):
        assert "Rate ratio" in (tmp_path / page).read_text()
    here = table[table.site == "s1"]
    expected = run.models["s1"].predict(here).y.to_numpy() @ here.time
    assert expected == pytest.approx(here.y.sum(), rel=0.1)
