"""Cox's model under delayed entry: exact against oracles, and with noise against the truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from cohorts import sites_of
from confounded import coefficients
from delayed_entry import TRUTH, Cohort, cut, operating_characteristics, study_of, table_of
from runs import fit

COLUMNS = ["x", "z", "treated"]


def with_ties(table, tick):
    """On a coarse clock, on which many rows enter at just the time of another's event."""
    rounded = table.assign(start=np.ceil(table.start / tick), stop=np.ceil(table.stop / tick))
    rounded[["start", "stop"]] *= tick
    return rounded[rounded.start < rounded.stop].reset_index(drop=True)


def statsmodels_fit(table, event):
    """It counts a row as at risk at its entry time, so that is moved just past it."""
    model = sm.PHReg(
        table.stop.to_numpy(),
        table[COLUMNS].to_numpy(float),
        table[event].to_numpy(),
        entry=table.start.to_numpy() + 1e-6,
        strata=table.site.to_numpy(str),
        ties="efron",
    )
    return model.fit(tol=1e-12)


def robust_errors(table, event, weights):
    """The sandwich of each person's score residuals, with Efron's rule written out."""
    x = table[COLUMNS].to_numpy(float)
    residuals, information = np.zeros(x.shape), 0
    for (site, time), tied in table[table[event] == 1].groupby(["site", "stop"]):
        at_risk = ((table.site == site) & (table.start < time) & (time <= table.stop)).to_numpy()
        is_tied = table.index.isin(tied.index)
        for gone in np.arange(len(tied)) / len(tied):
            shares = np.exp(x @ weights) * at_risk * (1 - gone * is_tied)
            shares /= shares.sum()
            centred = x - shares @ x
            residuals += centred * (is_tied / len(tied) - shares)[:, None]
            information += centred.T * shares @ centred
    moves = pd.DataFrame(residuals @ np.linalg.inv(information)).groupby(table.person).sum()
    return np.sqrt((moves**2).sum())


def equations(study, table):
    rows = pd.DataFrame(fit(study, sites_of(table, study)).parameters.coefficient_table(study))
    by_task = rows.set_index(["task", "term"])
    return {"ill": by_task.loc["y"].loc[TRUTH.index], "died": by_task.loc["y_competing"]}


@pytest.mark.parametrize("group", [False, True])
@pytest.mark.parametrize("tick", [1e-3, 2])
@pytest.mark.parametrize("switching", [False, True])
def test_exact_coefficients_and_errors_match_the_oracles(switching, tick, group):
    cohort = Cohort(people=400, sites=2, age_scale=True, switching=switching, competing=1)
    table = with_ties(table_of(cohort, 0), tick)
    study = study_of(cohort, group=group).with_method("cox", ties="efron" if tick > 1 else "auto")
    for event, terms in equations(study, table).items():
        oracle, terms = statsmodels_fit(table, event), terms.loc[TRUTH.index]
        errors = robust_errors(table, event, oracle.params) if group else oracle.bse
        np.testing.assert_allclose(terms.coefficient, oracle.params, rtol=0, atol=1e-6)
        np.testing.assert_allclose(terms.standard_error, errors, rtol=0, atol=1e-6)


def test_with_exact_sums_overlapping_rows_and_later_events_all_count():
    cohort = Cohort(people=400, sites=2, switching=False)
    table = table_of(cohort, 1)
    table["person"] = table.site + (table.index // 3).astype(str)
    terms, _ = coefficients(study_of(cohort, group=True), table)
    oracle = statsmodels_fit(table, "ill").params
    np.testing.assert_allclose(terms.coefficient[TRUTH.index], oracle, rtol=0, atol=1e-6)
    errors = robust_errors(table, "ill", oracle)
    np.testing.assert_allclose(terms.standard_error[TRUTH.index], errors, rtol=0, atol=1e-6)


@pytest.mark.parametrize("noise", [False, True])
def test_cutting_follow_up_into_more_rows_changes_nothing(noise):
    cohort = Cohort(people=1500, sites=3, switching=False)
    table = pieces = table_of(cohort, 2)
    for day in (50, 200, 365, 500):
        pieces = cut(pieces, day)
    assert len(pieces) > 3 * len(table)
    study = study_of(cohort, noise=noise, group=True)
    whole, split = (coefficients(study, rows)[0] for rows in (table, pieces))
    for column in ("coefficient", "standard_error"):
        np.testing.assert_allclose(split[column], whole[column], atol=1e-3 if noise else 1e-8)


def test_with_noise_nothing_after_a_persons_first_event_counts():
    cohort = Cohort(people=1500, sites=3, switching=False)
    table = table_of(cohort, 3)
    again = table[table.ill == 1].assign(start=lambda rows: rows.stop)
    recurrent = pd.concat([table, again.assign(stop=again.start + 30)])
    study = study_of(cohort, noise=True, group=True)
    first, every = (coefficients(study, rows)[0] for rows in (table, recurrent))
    np.testing.assert_allclose(every.coefficient, first.coefficient, atol=1e-3)


def test_intervals_cover_a_treatment_that_starts_during_follow_up():
    """A short run of benchmarks/regression.py, so coverage is pooled over the terms."""
    terms = operating_characteristics(Cohort(age_scale=True), 16, exact_studies=1)
    assert (terms.estimated == 1).all() and terms.coverage.mean() >= 0.88
    assert terms["hazard ratio"]["treated = yes"] == pytest.approx(0.5, abs=0.05)
    assert terms.width.mean() < 1.5
