"""`joint` on counts, skewed numbers and unevenly recorded outcomes, against pooled fits."""

from itertools import cycle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import delayed_entry
from cohorts import sites_of
from counts import COUNT, true_rates, with_counts
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods.joint import observations
from fedgrove_shared.study.definition import Study
from outcome_studies import people, study_of
from runs import fit

SECONDS_IN_A_YEAR = 31_557_600
with_and_without_noise = pytest.mark.parametrize("noise", [True, False], ids=["noise", "exact"])


def linear_predictor(study, table, fresh, seed=0):
    """As the fit alone guesses it, before calibration. It is rows × tasks."""
    result = fit(study, sites_of(table, study), seed)
    values = fresh[list(study.feature_names)].to_numpy(float)
    return result.intercept + result.slope * result.parameters.nodes.scorer(None).scores(values)


def terms(table):
    return sm.add_constant(table[["x", "z"]].astype(float))


def pooled_log_rates(table, fresh):
    model = sm.GLM(table.y, terms(table), sm.families.Poisson(), exposure=table.years).fit()
    return terms(fresh) @ model.params


@with_and_without_noise
@pytest.mark.parametrize(
    ("level", "frailty"), [(1.5, 0.5), (1.5, 3), (20, 0)], ids=["usual", "overdispersed", "large"]
)
def test_a_count_is_fitted_nearly_as_by_a_pooled_poisson_model(level, frailty, noise):
    random = np.random.default_rng(0)
    table = with_counts(6000, random, level, frailty)
    fresh = people(2000, random)
    pooled = pooled_log_rates(table, fresh)
    linear = linear_predictor(study_of(COUNT, noise), table, fresh)[:, 0]
    assert np.corrcoef(linear, pooled)[0, 1] > 0.98
    assert np.polyfit(linear, pooled, 1)[0] == pytest.approx(1, abs=0.15 if noise else 0.05)


@with_and_without_noise
def test_the_unit_of_exposure_changes_only_the_intercept(noise):
    random = np.random.default_rng(1)
    table, fresh = with_counts(6000, random), people(500, random)
    in_seconds = table.assign(years=table.years * SECONDS_IN_A_YEAR)
    first, second = (
        linear_predictor(study_of(COUNT, noise), rows, fresh) for rows in (table, in_seconds)
    )
    assert np.std(first - second) < (0.05 if noise else 1e-3)
    assert np.mean(first - second) == pytest.approx(np.log(SECONDS_IN_A_YEAR), abs=0.1)


def test_an_exposure_that_grows_with_a_feature_does_not_bias_its_effect():
    random = np.random.default_rng(2)
    table, fresh = people(8000, random), people(500, random)
    table["years"] = np.exp(0.7 * table.x.clip(-2, 2) + 1.2 * table.z - 0.6)
    table["y"] = random.poisson(true_rates(table) * table.years)
    linear = linear_predictor(study_of(COUNT), table, fresh)[:, 0]
    effects = sm.OLS(linear, terms(fresh)).fit().params
    assert effects[["x", "z"]].tolist() == pytest.approx([0.4, -0.5], abs=0.04)


@with_and_without_noise
def test_a_count_and_other_outcomes_do_not_crowd_each_other_out(noise):
    random = np.random.default_rng(3)
    table, fresh = with_counts(6000, random, level=20), people(2000, random)
    table["ill"] = 1 * (random.random(6000) < expit(table.z - 0.6 * table.x - 2))
    table["score"] = (50 + 4 * table.x + 9 * table.z + random.normal(0, 10, 6000)).clip(0, 100)
    outcomes = {
        "y": COUNT,
        "ill": {"type": "binary"},
        "score": {"type": "number", "range": [0, 100]},
    }
    study = Study.model_validate(study_of(COUNT, noise).model_dump() | {"outcomes": outcomes})
    truths = {
        "y": pooled_log_rates(table, fresh),
        "ill": fresh.z - 0.6 * fresh.x,
        "score": (4 * fresh.x + 9 * fresh.z) / 100,
    }
    for task, linear in zip(study.tasks, linear_predictor(study, table, fresh).T, strict=True):
        assert np.corrcoef(linear, truths[task.name])[0, 1] > 0.97
        assert np.polyfit(linear, truths[task.name], 1)[0] == pytest.approx(1, abs=0.2)


def test_a_number_that_is_nearly_always_zero_keeps_the_effect_that_lies_in_its_tail():
    random = np.random.default_rng(4)
    table, fresh = people(30_000, random), people(500, random)
    sizes = random.gamma(2, 3 + 6 * table.z).round()
    table["y"] = np.where(random.random(30_000) < 0.04, sizes, 0)
    study = study_of({"type": "number", "range": [0, 365]}, noise=True)
    means = 365 * linear_predictor(study, table, fresh)[:, 0]
    pooled = sm.OLS(table.y, terms(table)).fit().params.z
    assert sm.OLS(means, terms(fresh)).fit().params.z == pytest.approx(pooled, rel=0.2)


def test_effects_are_whole_where_only_some_kinds_of_people_have_a_label():
    random = np.random.default_rng(5)
    table, fresh = people(12_000, random), people(500, random)
    table["y"] = 1.0 * (random.random(12_000) < expit(0.5 * table.x + table.z - 1.5))
    table.loc[random.random(12_000) > 0.15 + 0.8 * table.z, "y"] = np.nan
    linear = linear_predictor(study_of({"type": "binary"}), table, fresh)[:, 0]
    known = table.dropna()
    pooled = sm.Logit(known.y, terms(known)).fit(disp=False).params.z
    assert sm.OLS(linear, terms(fresh)).fit().params.z == pytest.approx(pooled, rel=0.1)


def test_a_treatment_that_starts_during_follow_up_keeps_its_effect_in_every_interval():
    cohort = delayed_entry.Cohort(people=12_000, sites=3, site_spread=0)
    table = delayed_entry.table_of(cohort, 0)
    pair = table.head(2).assign(x=0, z=0, treated=[0, 1])
    untreated, treated = linear_predictor(delayed_entry.study_of(cohort, "joint"), table, pair)
    assert treated - untreated == pytest.approx(np.log(0.5), abs=0.15)


@with_and_without_noise
def test_a_fit_that_never_settles_is_an_error_and_gives_no_model(noise, monkeypatch):
    random = np.random.default_rng(6)
    table = people(6000, random)
    table["y"] = 1 * (random.random(6000) < expit(table.x))
    honest, columns = observations.evaluation_of, cycle([0, -1])

    def erratic(*arguments):
        evaluation = honest(*arguments)
        destination = np.zeros(evaluation.point.shape)
        destination[next(columns)] = 3
        return evaluation._replace(gradient=arguments[-1].gram @ (destination - evaluation.point))

    monkeypatch.setattr(observations, "evaluation_of", erratic)
    monkeypatch.setattr(observations, "round_weights", lambda errors: np.eye(len(errors))[-1])
    with pytest.raises(UserError, match=r"did not converge.*no model"):
        linear_predictor(study_of({"type": "binary"}, noise), table, table)


def test_products_do_not_wreck_a_steep_count_with_collinear_features():
    random = np.random.default_rng(7)
    x = (3 * random.normal(size=(15_000, 1)) + random.normal(size=(15_000, 5))) / 10**0.5
    table = pd.DataFrame(x).add_prefix("x").assign(site=random.choice(list("abc"), 15_000))
    log_rates = 1.35 * x.mean(axis=1)
    table["y"] = random.poisson(np.exp(log_rates.clip(max=4)))
    fields = study_of({"type": "count", "range": [0, 500]}, noise=True).model_dump()
    features = {f"x{column}": {"type": "number", "range": [-5, 5]} for column in range(5)}
    study = Study.model_validate(fields | {"features": features})
    assert np.corrcoef(linear_predictor(study, table, table)[:, 0], log_rates)[0, 1] > 0.95
