"""What a site's report concludes holds at its stated rate, and agrees with its tables."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fedgrove
from fedgrove_client.report.conclusions import gain_verdict, standing_of
from fedgrove_shared.metrics.intervals import Estimate
from planted_sites import OLDEST, OUTCOMES, asked_of, judged
from site_pages import assert_sound, exhibit, text_of, top_box


@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_right_model_is_seldom_faulted_and_no_part_exceeds_its_total(kind):
    alarms = 0
    for seed in range(40):
        standing, checks, groups = judged(kind, 300, seed)
        alarms += bool(standing.missed or standing.lagging)
        ((name, everyone),) = checks.items()
        bands = [group.check for group in groups[name] if group.is_band]
        ages = [group.check for group in groups[name] if group.name.startswith("Age")]
        for parts in filter(None, (bands, ages)):
            assert sum(part.records for part in parts) == everyone.records
            assert sum(part.events or 0 for part in parts) == (everyone.events or 0)
    assert alarms <= 4  # At the stated 5%, more would come once in twenty such samples.


def test_a_group_predicted_at_13_and_observed_at_32_per_cent_leads_the_findings():
    standings = [judged("common", 300, seed, oldest_shift=1.3)[0] for seed in range(30)]
    assert sum(any(miss.group == OLDEST for miss in own.missed) for own in standings) >= 21
    for own in standings:
        sizes = [abs(miss.check.relative_error) for miss in own.missed]
        assert sizes == sorted(sizes, reverse=True)
        assert own.missed or own.suspect


def test_predictions_that_are_too_extreme_are_found_in_a_band():
    standing, *_ = judged("common", 3000, 0, slope=0.5)
    bands = {miss.check.miss for miss in standing.missed if miss.group.startswith("Predicted risk")}
    assert bands == {"too high", "too low"}


@pytest.mark.parametrize(
    ("gain", "verdict"),
    [
        ((0.05, 0.01, 0.09), "Yes."),
        ((0.004, 0.001, 0.007), "A little."),
        ((0.003, 0.0002, 0.006), "It made little difference."),
        ((0.03, -0.01, 0.07), "It seems so, but we cannot be sure."),
        ((0.05, -0.38, 0.48), "We cannot tell."),
        ((-0.03, -0.05, -0.01), "No: our own records alone did better."),
    ],
)
def test_the_answer_to_whether_joining_helped_goes_by_the_printed_gain(gain, verdict):
    value, low, high = gain
    assert gain_verdict(Estimate(value=value, low=low, high=high)) == verdict


def test_only_a_site_that_measures_better_than_the_study_overrules_its_doubt():
    doubtful = {"y": Estimate(value=0.56, low=0.5, high=0.62)}
    for size, is_useful in ((400, False), (3000, True)):
        found, checks, groups = judged("common", size, 1)
        assert found.useful == ["y"]
        study, asked = asked_of("common", size)
        standing = standing_of(study, asked, checks, groups, doubtful)
        assert standing.study_doubts
        assert (standing.useful, standing.useless) == (["y"] * is_useful, ["y"] * (not is_useful))


def test_a_study_too_noisy_to_tell_is_noted_but_condemns_nothing():
    _, checks, groups = judged("common", 60, 1)
    noisy = {"y": Estimate(value=0.62, low=0.48, high=0.76)}
    standing = standing_of(*asked_of("common", 60), checks, groups, noisy)
    assert standing.study_doubts and not standing.useless


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """One outcome is noise, one is good, and one patient in fifty has a level that is deadly."""
    random = np.random.default_rng(0)
    size = 3000
    age = random.integers(40, 100, size)
    state = random.choice(["F", "U", "X"], size, p=[0.976, 0.02, 0.004])
    signs = {f"sign{place}": random.integers(0, 2, size) for place in range(9)}
    severity = (age - 70) / 20 + 0.5 * (sum(signs.values()) - 4.5) + 3 * (state == "U")
    table = pd.DataFrame(
        {
            "id": range(size),
            "site": random.choice(list("abcd"), size, p=[0.6, 0.3, 0.08, 0.02]),
            "age": age,
            "state": state,
            **signs,
            "dead": random.random(size) < expit(severity - 2),
            "well": random.random(size) < expit(-severity),
            "luck": random.random(size) < 0.2,
        }
    )
    labels = {"F": "alert", "U": "unconscious", "X": "sedated"}
    study = {
        "name": "words",
        "columns": {"id": "id", "site": "site"},
        "features": {
            "age": {"type": "number", "range": [16, 110], "label": "Age", "unit": "years"},
            "state": {"type": "category", "levels": [*labels], "label": "State", "labels": labels},
            **{name: {"type": "binary"} for name in signs},
        },
        "population": {"age": {"column": "age", "cuts": [70]}, "state": {"column": "state"}},
        "outcomes": {
            "dead": {"type": "binary", "label": "Death"},
            "well": {"type": "binary", "label": "Recovery", "good": True},
            "luck": {"type": "binary", "label": "Relapse"},
        },
        "model": {"method": "logistic"},
        "privacy": {"noise": False},
    }
    out = tmp_path_factory.mktemp("words") / "run"
    fedgrove.simulate(fedgrove.Study.model_validate(study), table, out)
    return [out / "sites" / name for name in "abcd"]


def test_an_outcome_with_no_signal_in_the_study_is_flagged_at_every_site(sites):
    for site in sites:
        assert "Do not rely on it for relapse. In the whole study" in top_box(site)
        assert_sound(site)


def test_a_rare_large_effect_is_shown_and_a_barely_measured_one_is_unsure(sites):
    rare = r"State: unconscious instead of alert \(2% of our patients\) takes the risk from"
    assert re.search(rare, text_of(sites[0]))
    for site in sites:
        rows = exhibit(site, "effects_dead").set_index("If only this changes")
        assert "State: unconscious instead of alert" in rows.index
    assert not re.search("sedated instead of alert [^.]*takes", text_of(sites[0]))


def test_labels_units_and_good_outcomes_reach_each_table(sites):
    site = sites[0]
    groups = exhibit(site, "groups").set_index("Group")["Group of patients"]
    assert {"Age: under 70 years", "State: unconscious"} <= set(groups["Death"])
    assert groups["Recovery"].str.startswith("Predicted chance").any()
    assert exhibit(site, "accuracy").Outcome.tolist() == ["Death", "Recovery", "Relapse"]
    assert "Age, per 10 years" in exhibit(site, "coefficients").Predictor.tolist()
    assert exhibit(site, "effects_dead").iloc[:, 0].str.match(r"Age: \d+ years").any()
    text = text_of(site)
    assert "chance of recovery" in text and "Chance at which to act" in text
    assert "risk of recovery" not in text
