"""Standardised effects and curves on real rows, against statsmodels and finite differences."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight
from statsmodels.miscmodels.ordinal_model import OrderedModel

from explored_people import cohort_of, every_outcome, people
from fedgrove_server.explore.curves import curves
from fedgrove_server.explore.effects import effect_lines
from fedgrove_server.explore.grouping import arms, subgrouping
from fedgrove_server.explore.regression import regression
from fedgrove_server.explore.support import Scope
from fedgrove_shared.estimation.weighted_survival import aalen_johansen
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.study.formula import parse_formula
from fedgrove_shared.synopsis.cohort import Cohort

STUDY = every_outcome()
SCOPE = Scope(STUDY)
TABLE = people()
X = ["treated", "age"]


def effects(text, table=TABLE, by=None, scope=SCOPE, effect="treated", **cohort):
    fitted = regression(cohort_of(table, **cohort), scope, parse_formula(text, STUDY))
    lines = effect_lines(fitted, arms(effect, scope), by and subgrouping(by, scope))
    frame = pd.DataFrame(lines).astype(dict.fromkeys(("value", "low", "high"), float))
    return frame.set_index(["subgroup", "task", "measure", "level"]).sort_index()


def both_arms(predict, table=TABLE):
    return [np.asarray(predict(table.assign(treated=arm))) for arm in (0.0, 1.0)]


def test_risks_are_the_mean_predictions_overall_and_in_each_band():
    oracle = smf.logit("ill ~ treated * age + C(stage)", TABLE).fit(disp=0)
    got = effects("ill ~ treated * age + stage", by="ages").value
    for subgroup, rows in {
        "": TABLE,
        "ages = under 60": TABLE.query("age < 60"),
        "ages = 60 and over": TABLE.query("age >= 60"),
    }.items():
        no, yes = (risks.mean() for risks in both_arms(oracle.predict, rows))
        assert got[subgroup, "ill", "risk", "no"] == pytest.approx(no)
        assert got[subgroup, "ill", "risk_difference", "yes"] == pytest.approx(yes - no)
        assert got[subgroup, "ill", "risk_ratio", "yes"] == pytest.approx(yes / no)


def test_with_no_other_term_the_intervals_are_those_of_a_two_by_two_table():
    risks = TABLE.groupby("treated").ill.mean()
    sizes = TABLE.groupby("treated").size()
    got = effects("ill ~ treated").loc["", "ill"]
    difference = got.loc["risk_difference", "yes"]
    assert difference.high - difference.value == pytest.approx(
        Z * np.sqrt((risks * (1 - risks) / sizes).sum())
    )
    ratio = got.loc["risk_ratio", "yes"]
    assert np.log(ratio.high / ratio.value) == pytest.approx(
        Z * np.sqrt(((1 - risks) / risks / sizes).sum())
    )


def test_means_rates_and_the_chances_of_each_level():
    no, yes = both_arms(smf.ols("score ~ treated * age", TABLE).fit().predict)
    got = effects("score ~ treated * age").value
    assert got["", "score", "mean_difference", "yes"] == pytest.approx((yes - no).mean())

    counts = smf.poisson("visits ~ treated * age", TABLE, exposure=TABLE.years).fit(disp=0)
    no, yes = (rates @ TABLE.years / TABLE.years.sum() for rates in both_arms(counts.predict))
    got = effects("visits ~ treated * age").value
    assert got["", "visits", "rate_difference", "yes"] == pytest.approx(yes - no)
    assert got["", "visits", "rate_ratio", "yes"] == pytest.approx(yes / no)

    ordered = OrderedModel(TABLE.grade, TABLE[X], distr="logit").fit(method="newton", disp=0)
    no, yes = both_arms(lambda rows: ordered.predict(rows[X]))
    got = effects("grade ~ treated + age").value
    expected = (yes - no)[:, 2:].sum(axis=1).mean()
    assert got["", "grade>=2", "risk_difference", "yes"] == pytest.approx(expected, 1e-4)
    odds_ratio = np.exp(ordered.params["treated"])
    assert got["", "grade", "odds_ratio", "yes"] == pytest.approx(odds_ratio, 1e-4)


def cause_specific_hazards(time, event, entry, rows):
    """Return rows × the times of all rows, of the jumps in Breslow's cumulative hazard."""
    beta = sm.PHReg(TABLE[time], TABLE[X], TABLE[event], entry).fit().params
    times = np.sort(TABLE[time].to_numpy())
    at_risk = (entry[:, None] < times) & (times <= TABLE[[time]].to_numpy())
    happened = np.isin(times, TABLE[time][TABLE[event] == 1])
    baseline = happened / (np.exp(TABLE[X].to_numpy() @ beta) @ at_risk)
    return np.outer(np.exp(rows[X] @ beta), baseline), times


def test_the_risk_by_a_horizon_is_that_of_each_persons_own_curve():
    treated = TABLE.assign(treated=1)
    jumps, times = cause_specific_hazards("stop", "died", np.zeros(len(TABLE)), treated)
    got = effects("death ~ treated + age").value
    expected = 1 - np.exp(-jumps[:, times <= 2].sum(axis=1)).mean()
    assert got["", "death_2", "risk", "yes"] == pytest.approx(expected)

    entry = TABLE.start.to_numpy()
    jumps, times = cause_specific_hazards("until", "relapsed", entry, treated)
    either = jumps + cause_specific_hazards("until", "left", entry, treated)[0]
    expected = (np.exp(either / 2 - either.cumsum(axis=1)) * jumps).sum(axis=1).mean()
    got = effects("relapse ~ treated + age").value
    assert got["", "relapse_5", "risk", "yes"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("outcome", STUDY.outcomes)
def test_an_effects_influence_is_its_derivative_in_the_weights(outcome, monkeypatch):
    random = np.random.default_rng(3)
    weights = random.uniform(0.5, 3, len(TABLE))
    move = 1e-3 * random.normal(size=len(TABLE))
    text = f"{outcome} ~ treated * stage + age"
    up, down = (effects(text, by="stage", weights=weights + sign * move) for sign in (1, -1))

    # With this one error in the weights and no sampling, a standard error is the move it makes.
    monkeypatch.setattr(Cohort, "covariance", Cohort.synopsis_covariance)
    got = effects(text, by="stage", weights=weights, errors=move[:, None])
    measures = got.index.get_level_values("measure")
    for suffix, scale in (("_difference", lambda x: x), ("_ratio", np.log)):
        chosen = measures.str.endswith(suffix)
        moved = (scale(up.value[chosen]) - scale(down.value[chosen])).abs() / 2
        errors = (scale(got.high[chosen]) - scale(got.value[chosen])) / Z
        np.testing.assert_allclose(errors, moved, rtol=1e-3)
    assert measures.str.endswith("_difference").sum() >= 4


def test_a_subgroup_with_no_one_treated_has_no_effect_and_nor_has_everyone():
    table = TABLE.query("not (stage == 2 and treated == 1)")
    got = effects("ill ~ treated * stage", table, by="stage").xs("risk_difference", level="measure")
    assert got.value.dropna().index.get_level_values("subgroup").tolist() == [
        "stage = I",
        "stage = II",
    ]


def test_an_arm_with_no_events_has_a_difference_but_no_ratio():
    got = effects("ill ~ treated + age", TABLE.assign(ill=TABLE.ill * (1 - TABLE.treated)))
    assert got.note["", "ill", "risk_difference", "yes"].startswith("unsure")
    assert np.isnan(got.value["", "ill", "risk_ratio", "yes"])


def test_with_exact_sums_a_few_people_have_no_effect_and_no_curve():
    exact = Scope(STUDY, is_exact=True)
    weights = np.where(TABLE.stage == 2, 8 / (TABLE.stage == 2).sum(), 1)
    got = effects("ill ~ treated * stage", by="stage", scope=exact, weights=weights)
    assert got.value["stage = III"].isna().all()
    assert got.value["stage = II"].notna().all()
    got = effects("ill ~ stage", effect="stage", scope=exact, weights=weights)
    assert got.value.isna().tolist() == (got.index.get_level_values("level") == "III").tolist()

    *shown, few = curves(cohort_of(TABLE, weights), exact, "death", arms("stage", exact))
    assert [line["risk"] for line in few.lines()] == [None]
    assert all(len(curve.times) and not (curve.at_risk % 10).any() for curve in shown)


def test_a_horizon_that_no_one_reaches_has_no_risk():
    table = TABLE.assign(stop=TABLE.stop.clip(upper=3), died=TABLE.died * (TABLE.stop < 3))
    got = effects("death ~ treated", table).value
    assert got["", "death_2"].notna().all()
    assert got["", "death_5"].isna().all()
    (curve,) = curves(cohort_of(table), SCOPE, "death", None)
    assert 2.5 < curve.times[-1] <= 3


def test_kaplan_meier_with_greenwoods_interval():
    table = TABLE.assign(stop=np.ceil(TABLE.stop * 10) / 10)
    for arm, curve in enumerate(curves(cohort_of(table), SCOPE, "death", arms("treated", SCOPE))):
        rows = table[table.treated == arm]
        oracle = SurvfuncRight(rows.stop, rows.died)
        for horizon in (2, 5):
            step = np.searchsorted(oracle.surv_times, horizon, side="right") - 1
            surviving = oracle.surv_prob[step]
            error = oracle.surv_prob_se[step] / surviving / -np.log(surviving)
            point = curve.times.tolist().index(horizon)
            expected = 1 - surviving ** np.exp(Z * error * np.array([0, -1, 1]))
            np.testing.assert_allclose(curve.risks[point], expected, rtol=1e-8)
            assert curve.at_risk[point] == (rows.stop >= horizon).sum()


def test_aalen_johansen_and_delayed_entry():
    (curve,) = curves(cohort_of(TABLE.assign(start=0)), SCOPE, "relapse", None)
    oracle = CumIncidenceRight(TABLE.until, TABLE.relapsed + 2 * TABLE.left)
    assert curve.risks[-1, 0] == pytest.approx(oracle.cinc[0][-1])

    (curve,) = curves(cohort_of(TABLE.assign(left=0)), SCOPE, "relapse", None)
    oracle = SurvfuncRight(TABLE.until, TABLE.relapsed, entry=TABLE.start)
    assert curve.risks[-1, 0] == pytest.approx(1 - oracle.surv_prob[-1])


def test_risks_are_counted_from_when_enough_people_have_entered():
    late = TABLE.assign(start=TABLE.start + 1, until=TABLE.until + 1)
    late.loc[0, ["start", "until", "relapsed", "left"]] = 0, 0.5, 1, 0
    (curve,) = curves(cohort_of(late), SCOPE, "relapse", None)
    assert curve.times[0] == pytest.approx(1)
    assert curve.risks[1, 0] < 0.1


def test_a_curve_with_no_events_yet_still_has_a_band():
    (curve,) = curves(cohort_of(TABLE.assign(died=0)), SCOPE, "death", None)
    assert (curve.risks[1:, 2] > 3 / len(TABLE)).all()


def test_a_curves_influence_is_its_derivative_in_the_weights():
    outcome = STUDY.outcomes["relapse"]
    table = TABLE.assign(until=np.ceil(TABLE.until * 10) / 10)
    spells = outcome.spells(table[list(outcome.columns("relapse"))].to_numpy())
    random = np.random.default_rng(4)
    weights = random.uniform(0.5, 3, len(TABLE))
    move = 1e-4 * random.normal(size=len(TABLE))
    up, down = (aalen_johansen(spells, weights + sign * move, outcome.edges)[0] for sign in (1, -1))
    _, influence = aalen_johansen(spells, weights, outcome.edges)
    np.testing.assert_allclose(move @ influence, (up - down) / 2, rtol=1e-5, atol=1e-14)
