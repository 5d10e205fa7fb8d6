"""With noise: unbiased estimates, honest intervals, and terms that depend on one person alone."""

import numpy as np
import pandas as pd
import pytest

import fedgrove
from confounded import (
    OUTCOMES,
    TERMS,
    Scenario,
    coefficients,
    operating_characteristics,
    study_of,
    table_of,
)
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.methods.regression.equations import equations_of
from fedgrove_shared.methods.regression.noisy.pooling import PRIOR_CORRELATION, level_mixing
from fedgrove_shared.methods.regression.site import SITE
from fedgrove_shared.metrics.discrimination import auc
from fedgrove_shared.privacy.contribution import Outer
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.plan import Member, Plan
from fedgrove_shared.study.definition import Study
from runs import fit

ORDINAL = {"type": "ordinal", "levels": [0, 1, 2]}
every_method = pytest.mark.parametrize("method", OUTCOMES)


@every_method
def test_intervals_cover_and_are_little_wider_than_exact_ones(method):
    """A short run of benchmarks/regression.py, so its bias is pooled over the terms."""
    scenario = Scenario(sites=4)
    terms = operating_characteristics(method, scenario, 16, exact_studies=2)
    assert (terms.estimated == 1).all() and 0.9 <= terms.coverage.mean() < 1
    # Cox's intervals also allow for the errors in the centres and levels over time.
    assert 1 < terms.width.mean() < (1.3 if method == "cox" else 1.25)
    assert abs((terms.bias * np.sign(scenario.truth)).mean()) < 0.25
    assert abs(terms.bias["x3"]) < 0.75  # it has no effect, and goes with the sites' intercepts


@pytest.mark.parametrize("method", ["logistic", "linear"])
@pytest.mark.parametrize("by_site", [True, False])
def test_with_many_people_the_noisy_fit_is_the_exact_one(method, by_site):
    table = table_of(method, Scenario(rows=12_000, sites=3), 0)
    noisy, exact = (
        coefficients(study_of(method, privacy=privacy, site_intercepts=by_site), table)[0]
        for privacy in ({}, {"noise": False})
    )
    assert ((noisy.coefficient - exact.coefficient).abs() < 2 * noisy.standard_error).all()
    assert (noisy.standard_error / exact.standard_error)[TERMS].between(0.9, 1.3).all()


def test_repeating_every_row_of_a_person_does_not_narrow_the_intervals():
    table = table_of("logistic", Scenario(rows=4000, sites=3), 1)
    once, _ = coefficients(study_of("logistic"), table)
    thrice, _ = coefficients(study_of("logistic", Scenario(visits=3)), pd.concat([table] * 3))
    assert (thrice.standard_error / once.standard_error)[TERMS].between(0.8, 1.25).all()


def test_a_level_in_which_everyone_has_the_outcome_has_a_large_effect_or_a_wide_interval():
    """Noise cannot show that no one lacks the outcome, so nothing is said to separate."""
    for seed in range(4):
        table = table_of("logistic", Scenario(sites=4), seed)
        table["z2"] = 1 * (np.arange(len(table)) < 46)
        table.loc[table.z2 == 1, "y"] = 1
        terms, _ = coefficients(study_of("logistic"), table, seed)
        assert terms.odds_ratio["z2 = yes"] > 10 and terms.high["z2 = yes"] > 100
        assert "separates" not in terms.note["z2 = yes"] and not terms.note.drop("z2 = yes").any()


def test_a_feature_that_is_constant_within_sites_is_not_estimated():
    table = table_of("logistic", Scenario(sites=4), 0)
    table["z1"] = 1 * table.site.isin(["s2", "s3"])
    terms, _ = coefficients(study_of("logistic"), table)
    assert "not estimable" in terms.note["z1 = yes"] and not terms.note["x4"]


@every_method
def test_too_little_budget_gives_wide_intervals_and_sane_predictions(method, tmp_path):
    table = table_of(method, Scenario(rows=900, sites=2), 0)
    train, fresh = table[:300], table[300:].query("site == 's1'")
    study = study_of(method, privacy={"epsilon": 1})
    run = fedgrove.simulate(study, train, tmp_path / "run")
    terms = pd.read_csv(tmp_path / "run/coordinator/coefficients.csv")
    terms = terms.set_index("term").loc[TERMS]
    assert not ((terms.coefficient - Scenario().truth).abs() > 3 * terms.standard_error).any()
    assert terms.note.notna().mean() > 0.7
    predicted = run.models["s1"].predict(fresh).iloc[:, 0].to_numpy()
    truth = fresh.died * (fresh.days <= 90) if method == "cox" else fresh.y
    assert ((truth - predicted) ** 2).mean() < 1.15 * truth.var()


@every_method
def test_a_number_that_never_varied_does_not_sway_a_new_patients_risk(method):
    study, table = study_of(method), table_of(method, Scenario(rows=3000, sites=2), 0)
    model = fit(study, read_sites(table.assign(x4=0), study)).parameters
    usual, other = (read_sites(table.assign(x4=x4), study)["s0"].values for x4 in (0, 1))
    assert np.abs(model.scorer().scores(other) - model.scorer().scores(usual)).max() < 1


def test_risks_follow_the_features_where_coefficients_are_lost_in_noise():
    """Forty features share one cause, and six outcomes share the budget."""
    random, study = np.random.default_rng(0), study_of("logistic").model_dump()
    cause = random.normal(size=1500)
    x = pd.DataFrame(cause[:, None] + random.normal(size=(1500, 40))).add_prefix("x").clip(-8, 8)
    y = pd.DataFrame(1 * (random.logistic(cause[:, None], size=(1500, 6)) > 0)).add_prefix("y")
    study["features"] = dict.fromkeys(x, study["features"]["x0"])
    study |= {"outcomes": dict.fromkeys(y, OUTCOMES["logistic"]), "model": {"method": "logistic"}}
    study = Study.model_validate(study)
    sites = read_sites(x.join(y).assign(site=np.resize(["a", "b"], 1500)), study)
    scores = fit(study, sites).parameters.scorer().scores(sites["a"].values)
    assert scores.std(axis=0).min() > 0.5  # it is truly 1


def test_a_rare_level_borrows_its_neighbours_weights():
    table, found = table_of("linear", Scenario(rows=4000, sites=2), 0), []
    table["y"] = np.digitize(table.y, table.y.quantile([0.5, 0.997]))
    study = study_of("logistic", privacy={"epsilon": 1}, outcome=ORDINAL)
    sites = read_sites(table, study)
    for seed in range(3):
        scores = fit(study, sites, seed).parameters.scorer().scores(sites["s1"].values)
        found.append([auc(study.labels(sites["s1"].outcomes)[:, 1], own) for own in scores.T])
    by_neighbour, by_own = np.array(found).T
    assert by_own.min() > 0.75 and (by_own > by_neighbour - 0.03).all()


def test_pooled_levels_are_the_posterior_mean_of_a_normal_model():
    equations = equations_of(study_of("logistic", outcome=ORDINAL))
    estimates, variances = np.array([0.7, -2]), np.array([0.3, 40])
    prior, kept = np.where(np.eye(2), 1, PRIOR_CORRELATION), 1 / (1 + variances)
    expected = np.linalg.solve(np.linalg.inv(prior) + np.diag(1 / variances), estimates / variances)
    assert level_mixing(equations, kept) @ (kept * estimates) == pytest.approx(expected)


def test_a_number_with_a_far_too_wide_range_reaches_the_end_of_a_run(tmp_path):
    fields = study_of("logistic").model_dump()
    fields["features"]["x4"]["range"] = (-1e6, 1e6)
    table = table_of("logistic", Scenario(rows=4000, sites=2), 0)
    fedgrove.simulate(Study.model_validate(fields), table, tmp_path / "run")
    terms = pd.read_csv(tmp_path / "run/coordinator/coefficients.csv", index_col="term")
    assert terms.coefficient["x0"] == pytest.approx(0.6, abs=3 * terms.standard_error["x0"])


@pytest.mark.parametrize(("outcome", "levels"), [(None, 2), (ORDINAL, 3)])
def test_held_out_scores_know_nothing_of_a_coin_flip(outcome, levels):
    study, found = study_of("logistic", privacy={"epsilon": 50}, outcome=outcome), []
    for seed in range(30):
        table = table_of("logistic", Scenario(rows=300, sites=2, strength=0), seed)
        table["y"] = np.random.default_rng(seed).integers(0, levels, len(table))
        sites = read_sites(table, study)
        model = fit(study, sites, seed).parameters
        data = sites["s1"].for_methods(study, None)
        for _ in answers(study, [model.last_step.survey, *steps_up_to(model.last_step)], data):
            pass
        scores = SITE.held_out(model, data), model.scorer().scores(data.labelled.values)
        found.append([auc(data.labelled.labels[:, 0], own[:, 0]) for own in scores])
    held, fitted = np.mean(found, axis=0)
    assert held < 0.53 and fitted > held + 0.04


def steps_up_to(step):
    return [step.model_copy(update={"number": number}) for number in range(step.number + 1)]


def answers(study, requests, data):
    """Each statistic with its contribution. A total that the site lacks is kept without noise."""
    roster = [Member(name=name, masking_key=name * 64) for name in "ab"]
    for request in requests:
        statistics = request.statistics(Plan(study=study, roster=tuple(roster)))
        for name, terms in SITE.handlers[type(request)](request, data):
            if statistics[name].scope == "kept":
                total = Total(terms.exact().reshape(statistics[name].shape), 1.0, 1.0)
                data.kept.setdefault(name, total)
            yield name, statistics[name], terms


@every_method
def test_a_person_adds_a_term_of_their_own_that_the_gate_need_not_clip(method):
    scenario = Scenario(rows=400, sites=2, visits=2, strength=2)
    study, table, requests = study_of(method, scenario), table_of(method, scenario, 0), []
    table.loc[::50, ["x0", "x1"]] = [8, -8]
    sites = read_sites(table, study)
    fit(study, sites, 0, lambda number, request: requests.append(request))
    requests = [request for request in requests if type(request) in SITE.handlers]
    rows = sites["s1"]
    data = rows.for_methods(study, None)
    whole = list(answers(study, requests, data))
    for name, statistic, terms in whole:
        if name.startswith(("gradient", "information")) and isinstance(terms, Outer):
            clipped = terms.person_norms() > statistic.bound * 1.000001
            # A number's residual has no bound of its own, so its tail is the gate's to clip.
            assert not clipped.any() or (method, name) == ("linear", "gradient: y"), name

    chosen, sums = rows.split_keys % 3 == 0, []
    for part in (chosen, ~chosen, chosen & ~chosen):
        own = rows.take(part).for_methods(study, None)
        own.kept.update(data.kept)
        sums.append([terms.exact() for _, _, terms in answers(study, requests, own)])
    for (name, _, terms), *parts in zip(whole, *sums, strict=True):
        np.testing.assert_allclose(terms.exact(), sum(parts), atol=1e-8, err_msg=name)


def test_a_site_with_noise_does_not_score_by_exact_terms():
    table, study = table_of("logistic", Scenario(rows=300, sites=2), 0), study_of("logistic")
    model = coefficients(study_of("logistic", privacy={"noise": False}), table)[1].parameters
    data = read_sites(table, study)["s0"].for_methods(study, None)
    plain = model.scorer().scores_by(data.labelled.values, rowwise)
    np.testing.assert_array_equal(SITE.held_out(model, data), plain)
    assert not SITE.site_level(model, data).any()
