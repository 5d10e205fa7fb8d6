"""Rare, skewed and coarsely timed studies with noise. The worst run counts, as well as the mean."""

import numpy as np
import pytest

import fedgrove
from confounded import coefficients
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.methods.regression.equations.time_grid import (
    candidate_ticks,
    coarsest_ticks,
    tick_of,
)
from fedgrove_shared.methods.regression.noisy.bounds import tail_bound
from fedgrove_shared.methods.regression.site import SITE
from fedgrove_shared.privacy.statistic import Total
from outcome_studies import people
from outcome_studies import study_of as outcome_study
from regression_cases import CASES, Case, judged, study_of, table_of


@pytest.mark.parametrize(
    "name",
    [
        "rare exposure",
        "rare outcome",
        "linear, mostly zero",
        "linear, lognormal",
        "cox, rare exposure",
        "cox, whole years",
        "cox, years rounded down",
        "cox, one site stops early",
    ],
)
def test_intervals_are_given_cover_and_are_not_much_wider_than_exact_ones(name):
    figures = judged(CASES[name], 10)
    assert figures.estimated == 1 and figures.coverage >= 0.8 and figures.worst < 4
    assert figures.widest < 1.7


def test_negative_noise_in_empty_bands_does_not_hide_a_tail():
    counts = np.array([1100.0, 1100, 520, 260, 60, 0, 0])
    clean, noisy = (
        tail_bound(Total(counts + noise, 17**2, 1), 8, 1) for noise in (0, [0] * 5 + [-25, -30])
    )
    assert noisy == clean and clean > 1


def test_a_rare_term_that_triples_a_skewed_cost_has_intervals_that_cover():
    study = outcome_study({"type": "number", "range": [0, 300]}, noise=True).with_method("linear")
    errors = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        table = people(4000, random).assign(z=random.binomial(1, 0.15, 4000))
        table["y"] = ((3 + 6 * table.z) * random.lognormal(-0.5, 1, 4000)).clip(0, 300)
        term = coefficients(study, table, seed)[0].loc["z = yes"]
        errors.append(abs(term.coefficient - 6) / term.standard_error)
    assert np.mean(np.less(errors, 1.96)) >= 0.85 and max(errors) < 4


def test_sixteen_people_who_nearly_all_die_keep_their_own_term_and_are_unsure(tmp_path):
    case = Case(rows=3000, level=-2, exposed=0, rare_levels=2)
    table, _ = table_of(case, 0)
    table["z"] = table.index % 2
    table["kind"] = np.select([table.index < 16, table.index < 600], ["k2", "k1"], "k0")
    table.loc[:15, "y"] = [1] * 15 + [0]
    for seed in range(5):
        terms, _ = coefficients(study_of(case), table, seed)
        assert terms.low["kind = k2"] < 100 < terms.high["kind = k2"]
        assert terms.high["kind = k1"] < 2
    model = fedgrove.simulate(study_of(case), table, tmp_path).models["s1"]
    assert "unsure" in (tmp_path / "sites/s1/predictions.csv").read_text().splitlines()[0]
    with pytest.warns(UserWarning, match="kind: k2"):
        model.predict(table[:20])


@pytest.mark.parametrize(("sites", "uneven"), [(3, False), (40, True)])
def test_a_feature_of_the_site_is_never_found_to_matter(sites, uneven):
    case = Case(rows=6000, sites=sites, uneven=uneven)
    for seed in range(6):
        table, _ = table_of(case, seed)
        table["z"] = 1 * (table.site.str[1:].astype(int) > 0.6 * sites)
        terms, _ = coefficients(study_of(case), table, seed)
        assert not abs(terms.coefficient["z = yes"]) > 2 * terms.standard_error["z = yes"]
        assert not terms.note["x"]


def test_a_copy_of_a_feature_is_named_as_one_that_cannot_be_told_apart():
    case = Case(rows=8000, others=2)
    table, _ = table_of(case, 0)
    terms, _ = coefficients(study_of(case), table.assign(x1=table.x0))
    assert terms.note[["x0", "x1"]].str.contains("told apart").all()
    assert terms.coefficient["x"] == pytest.approx(0.6, abs=3 * terms.standard_error["x"])


@pytest.mark.parametrize(
    ("tick", "horizon"), [(1, 5), (365, 1825), (365.25, 1000), (90, 365), (0.5, 3), (0, 5)]
)
def test_the_clocks_tick_is_found(tick, horizon):
    random = np.random.default_rng(0)
    times = random.uniform(0, horizon, 600)
    times = np.ceil(times / tick) * tick if tick else times
    ticks = candidate_ticks(horizon)
    votes = np.bincount(coarsest_ticks(times, ticks), minlength=len(ticks) + 1)
    assert tick_of(Total(random.normal(votes, 12), 144, 1), horizon) == tick


@pytest.mark.parametrize("method", ["logistic", "cox"])
def test_a_site_that_missed_the_later_steps_still_scores_its_people(method):
    case = Case(method, rows=1000)
    study = study_of(case)
    table, _ = table_of(case, 0)
    model = coefficients(study, table)[1].parameters
    data = read_sites(table, study)["s0"].for_methods(study, None)
    plain = model.scorer().scores(data.labelled.values)
    assert np.abs(SITE.held_out(model, data) - plain).max() < 0.3
