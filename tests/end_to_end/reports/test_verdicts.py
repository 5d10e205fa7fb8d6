"""The sentences in which a report passes judgement must be true of the model."""

import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup

import fedgrove
from counts import COUNT, with_counts
from outcome_studies import people, study_of


def text_of(folder):
    return Markup((folder / "report.html").read_text("utf-8")).striptags()


def test_a_good_model_of_a_count_is_described_as_one(tmp_path):
    random = np.random.default_rng(0)
    run = fedgrove.simulate(study_of(COUNT), with_counts(2000, random, frailty=2), tmp_path / "run")
    assert "Its deviance explained" in text_of(tmp_path / "run/coordinator")
    sizes = pd.read_csv(tmp_path / "run/coordinator/report_files/sample_size.csv", dtype=str)
    assert "not used" in sizes.iloc[0].tolist()

    fresh = with_counts(3000, random, frailty=2)
    checked = fedgrove.validate(run, fresh, tmp_path / "fresh")
    assert checked.performance["y"]["deviance_explained"].high < 0.2
    assert "better than chance" not in text_of(tmp_path / "fresh")
    assert "not clearly better" not in text_of(tmp_path / "fresh")

    fedgrove.validate(run, fresh.assign(x=random.permutation(fresh.x)), tmp_path / "shuffled")
    assert "not clearly better" in text_of(tmp_path / "shuffled")


def test_a_figure_lost_to_noise_is_not_blamed_on_the_records_alone(tmp_path):
    random = np.random.default_rng(0)
    table = people(300, random).assign(y=random.binomial(1, 0.1, 300))
    fedgrove.simulate(study_of({"type": "binary"}, noise=True), table, tmp_path)
    text = text_of(tmp_path / "coordinator")
    assert "The noise for privacy was too large, for this many records, to tell how well" in text
    assert "too few records to tell" not in text


def test_a_site_is_not_warned_off_a_good_model_of_a_count_that_is_mostly_zero(tmp_path):
    random = np.random.default_rng(0)
    table = people(6000, random, "ab")
    table["years"] = random.exponential(1.1, 6000).clip(0.01, 5)
    rates = np.exp(0.4 * table.x + 0.3 * table.z)
    table["y"] = random.poisson(rates * table.years * random.gamma(0.5, 2, 6000)).clip(0, 200)
    fedgrove.simulate(study_of(COUNT), table, tmp_path)
    for site in "ab":
        text = text_of(tmp_path / "sites" / site)
        assert "Do not rely" not in text and "It tells our patients apart" in text


@pytest.mark.parametrize("seed", range(4))
def test_no_site_is_warned_off_a_good_model_of_a_skewed_cost(tmp_path, seed):
    """A rare operation triples the cost, and one site is too small to tell."""
    random = np.random.default_rng(seed)
    table = people(2000, random, "aaaabbbbbc").assign(z=random.binomial(1, 0.15, 2000))
    table["y"] = ((3 + 6 * table.z) * random.lognormal(-0.5, 1, 2000)).clip(0, 300)
    fedgrove.simulate(study_of({"type": "number", "range": [0, 300]}), table, tmp_path)
    assert not [site for site in "abc" if "Do not rely" in text_of(tmp_path / "sites" / site)]


@pytest.mark.parametrize(
    "outcome", [{"type": "binary"}, {"type": "number", "range": [0, 1]}, COUNT]
)
def test_a_model_of_pure_noise_has_no_slope(outcome, tmp_path):
    random = np.random.default_rng(0)
    table = people(2000, random).assign(y=random.binomial(1, 0.3, 2000), years=1)
    run = fedgrove.simulate(study_of(outcome), table, tmp_path)
    assert run.summary.performance["y"].slope is None
    text = text_of(tmp_path / "coordinator")
    assert "near chance" in text and "Predictions were too" not in text
    assert "Do not rely" in text_of(tmp_path / "sites/a")
