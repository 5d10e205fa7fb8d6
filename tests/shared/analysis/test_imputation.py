"""Imputation undoes the bias of leaving rows out, and Rubin's rules are the textbook's."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from fedgrove_shared.metrics.wald import Estimates
from protocols import analysed, hospitals, of

TABLE = hospitals(2400)
RANDOM = np.random.default_rng(0)


def test_rubins_rules_and_the_pooled_test():
    values = RANDOM.normal(0.3, 0.1, (20, 2))
    within = np.array([[0.04, 0.01], [0.01, 0.03]])
    estimates = Estimates.over_imputations([Estimates.of(each, within) for each in values])
    between = 1.05 * np.cov(values.T)
    total = within[0, 0] + between[0, 0]
    student = stats.t(19 * (total / between[0, 0]) ** 2, values[:, 0].mean(), np.sqrt(total))
    assert estimates.wald(0).interval[1:] == pytest.approx(student.interval(0.95))
    assert estimates.wald(0).p_value == pytest.approx(2 * student.cdf(0))
    increase = np.trace(between @ np.linalg.inv(within)) / 2
    mean = values.mean(axis=0)
    f = mean @ np.linalg.inv(within) @ mean / (2 * (1 + increase))
    freedom = 4 + 34 * (1 + (1 - 2 / 38) / increase) ** 2
    assert estimates.joint_test(np.eye(2)) == pytest.approx((2 * f, stats.f.sf(f, 2, freedom)))


@pytest.mark.parametrize(("outcome", "bad"), [("ill", "ill == 1"), ("death", "stop < 2")])
def test_blanks_that_depend_on_the_outcome_bias_only_the_complete_cases(outcome, bad):
    chances = expit(3 * (TABLE.eval(bad) & (TABLE.treated == 1)) - 2)
    random = np.random.default_rng(1)
    table = TABLE.assign(
        age=TABLE.age.mask(random.random(len(TABLE)) < chances),
        stage=TABLE.stage.mask(random.random(len(TABLE)) < 0.2),
    )
    keys = {"formula": f"{outcome} ~ treated + age + stage", "effect": "treated"}
    whole = analysed(TABLE, keys)
    result = analysed(table, keys | {"missing": "impute"}, keys)
    truth = of(whole.coefficients, "a0")
    imputed, complete = (of(result.coefficients, name) for name in ("a0", "a1"))
    assert ((imputed.coefficient - truth.coefficient).abs() < imputed.standard_error).all()
    assert (complete.coefficient - truth.coefficient).iloc[0] < -4 * truth.standard_error.iloc[0]
    assert 1.03 < imputed.standard_error.age / truth.standard_error.age < 1.6
    effect = result.effects.iloc[0]
    assert abs(effect.value - whole.effects.value[0]) < (effect.high - effect.value) / 2
    assert result.analyses.analysed.tolist()[0] == len(TABLE)


def test_a_u_shape_survives_imputation():
    random = np.random.default_rng(2)
    table = TABLE.assign(ill=random.random(len(TABLE)) < expit(((TABLE.age - 60) / 12) ** 2 - 2))
    blanked = table.assign(age=table.age.mask(random.random(len(table)) < 0.4))
    keys = {"formula": "ill ~ spline(age, 2) + treated", "missing": "impute"}
    whole, imputed = (
        analysed(each, keys).coefficients.coefficient[:2] for each in (table, blanked)
    )
    assert imputed.to_numpy() == pytest.approx(whole.to_numpy(), rel=0.15)


def test_a_site_that_never_recorded_a_feature_is_left_out():
    table = TABLE.assign(age=TABLE.age.mask(TABLE.hospital == "york"))
    imputed = analysed(table, {"formula": "ill ~ treated + age", "missing": "impute"})
    complete = analysed(table, "ill ~ treated + age")
    assert imputed.coefficients.equals(complete.coefficients)
    assert imputed.analyses.analysed[0] == 1600


@pytest.mark.parametrize("people", [25, 60])
def test_small_sites_leave_no_confounding_behind(people):
    random = np.random.default_rng(3)
    table = TABLE.head(25 * people)
    age = random.normal(60, 12, len(table)).clip(0, 120)
    table = table.assign(
        hospital=(table.index // people).astype(str),
        age=np.where(random.random(len(table)) < 0.35, np.nan, age),
        treated=random.random(len(table)) < expit((age - 60) / 8),
        score=(age - 60) / 4 + random.normal(size=len(table)),
    )
    got = analysed(table, {"formula": "score ~ treated + age", "missing": "impute"}).coefficients
    assert (np.abs(got.coefficient - [0, 0.25]) < 2.5 * got.standard_error).all()
