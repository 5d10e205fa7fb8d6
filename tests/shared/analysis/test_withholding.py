"""An analysis gives no figure for a few people, and none that its rows cannot fix."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from pydantic import ValidationError

import fedgrove
from protocols import analysed, hospitals, of, protocol

TABLE = hospitals().assign(age=lambda table: table.age + np.linspace(0, 0.9, len(table)))
OLDEST = TABLE.age.nlargest(40).to_numpy()


def notes(result):
    return result.analyses.set_index("analysis").note.to_dict()


def test_no_result_singles_out_a_few_people():
    table = TABLE.assign(stage=TABLE.stage.mask(TABLE.index < 3))
    wheres = {
        "a few": f"age >= {OLDEST[4]}",
        "all but a few": f"age < {OLDEST[4]}",
        "under 60": "age < 60",
        "a few more": f"age <= {np.sort(TABLE.age[TABLE.age >= 60])[2]}",
        "all but a few of the rest": f"age >= 60 AND age < {OLDEST[2]}",
        "the rest": "age >= 60",
    }
    keys = [{"name": name, "formula": "score ~ treated", "where": wheres[name]} for name in wheres]
    crude, adjusted = ({"name": name, "formula": f"ill ~ {name}"} for name in ("treated", "stage"))
    result = analysed(table, *keys, crude, adjusted)
    withheld = {name for name, note in notes(result).items() if "fewer than 10" in note}
    assert withheld == {*wheres, "stage"} - {"under 60", "the rest"}
    assert "the analysis treated" in notes(result)["stage"]
    has_figures = result.coefficients.groupby("analysis").coefficient.count() > 0
    assert set(has_figures.index[~has_figures]) == withheld
    assert not withheld & set(result.covariance.analysis)


def test_a_rare_level_is_adjusted_for_and_not_shown():
    stage = TABLE.stage.where((TABLE.stage != "III") | ((TABLE.stage == "III").cumsum() <= 6), "I")
    table = TABLE.assign(stage=stage)
    result = analysed(table, {"formula": "score ~ stage + age", "effect": "stage"})
    got = of(result.coefficients, "a0")
    assert got.note["stage = III"].startswith("not shown")
    oracle = smf.ols("score ~ stage + age + hospital", table).fit()
    assert got.coefficient.age == pytest.approx(oracle.params.age, abs=1e-8)
    assert got.coefficient.isna().tolist() == [False, True, False]
    assert result.arms.value.isna().all()
    assert result.effects.value.isna().tolist() == [False, True]
    assert "stage = III" not in set(result.covariance.term)


def test_an_empty_reference_or_a_feature_of_the_site_has_no_estimate():
    table = TABLE.assign(stage=TABLE.stage.replace("I", "II"), treated=TABLE.hospital == "york")
    keys = {"formula": "ill ~ treated + stage + age", "effect": "treated"}
    result = analysed(table, keys)
    got = of(result.coefficients, "a0")
    assert got.coefficient.isna().tolist() == [True, True, True, False]
    oracle = smf.logit("ill ~ stage + age + hospital", table).fit(disp=0)
    assert got.coefficient.age == pytest.approx(oracle.params.age, abs=1e-7)
    assert result.effects.value.isna().all()
    assert "the first level of stage" in notes(result)["a0"]


def test_an_analysis_that_fails_costs_the_others_nothing(monkeypatch):
    monkeypatch.setattr("fedgrove_shared.analysis.exact.MOST_STEPS", 2)
    table = TABLE.assign(died=TABLE.index < 5)
    result = analysed(table, "ill ~ age", "score ~ age", "death ~ age")
    assert "did not converge" in notes(result)["a0"]
    assert "fewer than 10" in notes(result)["a2"]
    assert result.coefficients.coefficient.notna().tolist() == [False, True, False]


def test_a_model_too_large_for_its_people_is_not_fitted():
    keys = {"formula": "score ~ treated * stage * age", "where": f"age >= {OLDEST[29]}"}
    assert "needs at least 36 people" in notes(analysed(TABLE, keys))["a0"]


def test_no_two_points_of_a_curve_differ_by_a_few_events():
    table = TABLE.head(240).assign(stop=5.0)
    table.loc[table.died == 1, "stop"] = TABLE.stop.head(240)
    curves = analysed(table, {"formula": "death ~ treated", "effect": "treated"}).curves
    for arm, (_, curve) in enumerate(curves.groupby("group")):
        events = np.diff(curve.risk) * (table.treated == arm).sum()
        steps = events[events > 1e-6].round(6)
        assert len(steps) > 2
        assert steps.min() >= 10


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"formula": "ill ~ __import__('os').system('true')"}, "a0"),
        ({"formula": "ill ~ agee"}, "did you mean 'age'"),
        ({"formula": "ill ~ " + " + ".join(["age"] * 500)}, "limit is 2,000"),
        ({"formula": "ill ~ age", "effect": "age"}, "is a number"),
        ({"formula": "ill ~ age", "effect": "treated"}, "not on the right"),
        ({"formula": "ill ~ age", "where": "height > 2"}, "not a feature or an outcome"),
        ({"formula": "ill ~ age", "where": "age >"}, "where"),
        ({"formula": "ill ~ age", "where": "1 + LN(age) > 5"}, "cannot use LN"),
        ({"formula": "death ~ age", "site_intercepts": False}, "stratum"),
    ],
)
def test_a_mistake_is_refused_with_the_study(keys, words):
    with pytest.raises(ValidationError, match=words):
        protocol(keys)


def test_an_oversized_formula_or_a_repeated_name_is_refused():
    wide = {name: {"type": "category", "levels": list(range(20))} for name in "ab"}
    with pytest.raises(ValidationError, match="399 coefficients"):
        protocol("ill ~ a * b", features=wide, population={})
    with pytest.raises(ValidationError, match="two have this name"):
        protocol(*[{"name": "main", "formula": "ill ~ age"}] * 2)


def test_imputation_with_noise_is_refused_with_the_other_two_rules():
    with pytest.raises(fedgrove.UserError, match=r'exact sums.*"complete" or "indicator"'):
        analysed(TABLE, {"formula": "ill ~ age", "missing": "impute"}, noise=True)


def shown_measures(result):
    lines = [*result.arms.itertuples(), *result.effects.itertuples()]
    return {line.measure for line in lines if not np.isnan(line.value) and not line.subgroup}


def test_no_mean_gives_back_the_few_whom_table_1_has_and_the_analysis_lacks():
    table = TABLE.assign(stage=TABLE.stage.mask(TABLE.index == 0))
    keys = {"formula": "score ~ treated * stage", "effect": "treated", "site_intercepts": False}
    result = analysed(table, keys)
    assert shown_measures(result) == {"mean_difference"}
    assert result.arms.value.isna().all()
    assert result.coefficients.coefficient.isna().tolist() == [True] + [False] * 5
    assert shown_measures(analysed(TABLE, keys)) == {"mean", "mean_difference"}

    table = TABLE.assign(ill=TABLE.ill.where((TABLE.age < 70) | (TABLE.index % 40 == 0), 0))
    assert 0 < table.ill[table.age >= 70].sum() < 10
    keys = {"formula": "ill ~ treated", "effect": "treated", "where": "age < 70"}
    assert shown_measures(analysed(table, keys)) == {"risk_difference"}


def test_an_arm_with_a_few_events_hides_the_other_arms_risk_too():
    is_kept = (TABLE.treated == 0) | ((TABLE.ill * TABLE.treated).cumsum() <= 4)
    result = analysed(
        TABLE.assign(ill=TABLE.ill * is_kept), {"formula": "ill ~ treated", "effect": "treated"}
    )
    assert shown_measures(result) == set()


def test_a_curve_does_not_give_back_the_few_events_after_it():
    late = (TABLE.died == 0) & (TABLE.treated == 1)
    late &= late.cumsum() <= 2
    table = TABLE.assign(stop=TABLE.stop.where(TABLE.died == 1, 6), died=TABLE.died.mask(late, 1))
    curves = analysed(table, {"formula": "death ~ treated", "effect": "treated"}).curves
    assert curves.groupby("group").time.max().tolist()[0] == 5
    last = curves[curves.group == "treated = yes"].iloc[-1]
    treated = table[table.treated == 1]
    assert treated.died.sum() - last.risk * len(treated) > 9.99


def test_a_spline_of_a_number_that_its_range_hides_has_no_result():
    result = analysed(TABLE.assign(age=60 + TABLE.age / 1e4), "ill ~ spline(age, 3)", "score ~ age")
    assert "too few distinct values" in notes(result)["a0"]
    assert result.coefficients.coefficient.notna().tolist() == [False] * 3 + [True]
