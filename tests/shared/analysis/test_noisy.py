"""With noise, each figure lies as near to the exact one as its interval says."""

import json

import numpy as np
import pandas as pd
import pytest

import fedgrove
from explored_people import every_outcome
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.privacy.accountant import mu_of
from fedgrove_shared.privacy.budget import DEFAULT_CAP
from protocols import analysed, hospitals, protocol

TABLE = hospitals(9000)
OUTCOMES = {
    name: outcome.model_dump()
    for name, outcome in every_outcome().outcomes.items()
    if name != "relapse"
}
ONLY_ILL = {"outcomes": {"ill": OUTCOMES["ill"]}}
KEYS = {
    "coefficients": ["analysis", "term"],
    "effects": ["analysis", "task", "measure"],
    "subgroups": ["analysis", "subgroup", "task", "measure"],
    "arms": ["analysis", "subgroup", "task", "level"],
    "site_effects": ["analysis", "site"],
    "curves": ["analysis", "group", "time"],
}


def spent(folder):
    lines = (folder / "sites/york/sent.jsonl").read_text(encoding="utf-8").splitlines()
    sums = [each for line in map(json.loads, lines) for each in line["sums"]]
    return sum((each["sensitivity"] / each["noise"]) ** 2 for each in sums)


def record(folder):
    return json.loads((folder / "coordinator/run.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy") / "run"
    keys = [
        {"name": name, "formula": f"{name} ~ treated * stage + age", "effect": "treated"}
        for name in OUTCOMES
    ]
    more = {"outcomes": OUTCOMES, "report": {"by_site": True}}
    return (
        analysed(TABLE, *keys, **more),
        analysed(TABLE, *keys, noise=True, out=folder, **more),
        folder,
    )


@pytest.mark.parametrize("name", KEYS)
def test_the_intervals_widen_by_as_much_as_the_noise_moves_the_figures(pair, name):
    def figures(result):
        frame = getattr(result, name).set_index(KEYS[name]).rename(columns={"risk": "value"})
        if name == "coefficients":
            return frame.coefficient, frame.standard_error
        return frame.value, (frame.high - frame.low) / (2 * Z)

    (exact, exact_error), (noisy, error) = map(figures, pair[:2])
    widths = (error / exact_error).dropna()
    moves = ((noisy - exact) / error).dropna()
    assert len(moves) >= (0.85 * len(noisy) if name != "curves" else 4)
    assert 1.05 < widths.median() < 3
    # Of an estimate's variance, the noise has the share 1 − 1 ÷ width².
    ratio = np.sqrt((moves**2).sum() / (1 - widths**-2).clip(0).sum())
    assert moves.abs().max() < 3.5
    assert 0.2 < ratio < 1.5


def test_a_count_has_its_rate_ratio_and_no_rates(pair):
    _, result, _ = pair
    (effect,) = result.effects[result.effects.analysis == "visits"].itertuples()
    assert effect.measure == "rate_ratio"
    assert "visits" not in set(result.arms.analysis)


def test_one_budget_pays_for_all_in_six_rounds(pair):
    _, result, folder = pair
    assert spent(folder) == pytest.approx(mu_of(4) ** 2)
    assert record(folder)["rounds"] == 6
    assert {"treated=no", "treated=yes"} < set(result.table1.columns)
    assert fedgrove.explore(folder, "ill ~ age").coefficients is not None


@pytest.fixture(scope="module")
def synopsis(tmp_path_factory):
    folder = tmp_path_factory.mktemp("described") / "run"
    fedgrove.describe(every_outcome(**ONLY_ILL), TABLE, folder)
    return fedgrove.load_synopsis(folder)


def test_from_an_earlier_synopsis_it_costs_an_epsilon_of_1_unless_the_study_says(
    synopsis, tmp_path
):
    keys = {"formula": "ill ~ treated + spline(age, 3)", "where": "stage <> 'III'"}
    exact = analysed(TABLE, keys, **ONLY_ILL).coefficients.iloc[0]
    for epsilon, privacy in {1: {}, 4: {"epsilon": 4}}.items():
        out = tmp_path / str(epsilon)
        result = analysed(TABLE, keys, synopsis=synopsis, out=out, privacy=privacy, **ONLY_ILL)
        assert spent(out) == pytest.approx(mu_of(epsilon) ** 2)
        assert record(out)["rounds"] == 5
        got = result.coefficients.iloc[0]
        assert (
            abs(got.coefficient - exact.coefficient)
            < 2 * got.standard_error
            < 3 * exact.standard_error
        )
    assert 3 * mu_of(4) ** 2 + 20 * mu_of(1) ** 2 < mu_of(DEFAULT_CAP) ** 2


def test_a_synopsis_of_a_third_of_the_people_still_starts_it(tmp_path):
    fedgrove.describe(every_outcome(**ONLY_ILL), TABLE.head(3000), tmp_path / "early")
    keys = {"formula": "ill ~ treated + age", "effect": "treated"}
    exact = analysed(TABLE, keys, **ONLY_ILL).effects.iloc[0]
    result = analysed(TABLE, keys, synopsis=tmp_path / "early", noise=True, **ONLY_ILL)
    got = result.effects.iloc[0]
    assert got.low < exact.value < got.high
    assert 1 < (got.high - got.low) / (exact.high - exact.low) < 1.4
    assert result.analyses.analysed[0] == pytest.approx(len(TABLE), rel=0.05)


def test_it_says_beforehand_when_the_epsilon_is_too_little(synopsis):
    keys = {"formula": "ill ~ treated * stage + age", "where": "age >= 78"}
    with pytest.warns(UserWarning, match=r"too little for a0.*set epsilon = "):
        analysed(TABLE, keys, synopsis=synopsis, noise=True, **ONLY_ILL)


def test_a_synopsis_of_other_people_or_variables_is_refused(synopsis, tmp_path):
    def refusal(table=TABLE, earlier=synopsis, noise=True, **more):
        with pytest.raises(fedgrove.UserError) as error:
            analysed(table, "ill ~ age", synopsis=earlier, noise=noise, **ONLY_ILL | more)
        return str(error.value)

    features = protocol("ill ~ age").model_dump()["features"]
    features["age"]["range"] = (0, 110)
    assert "did not measure age" in refusal(features=features)
    assert "[cohort]" in refusal(cohort={"where": "age > 30"})
    assert "the site york" in refusal(TABLE[TABLE.hospital != "york"])
    assert "need no synopsis" in refusal(noise=False)
    exact = every_outcome(privacy={"noise": False}, **ONLY_ILL)
    fedgrove.describe(exact, TABLE.head(300), tmp_path / "exact")
    assert "no guarantee" in refusal(earlier=tmp_path / "exact")


def test_an_analysis_of_no_one_or_without_a_converged_step_has_no_estimate(synopsis, monkeypatch):
    nobody = {"formula": "ill ~ treated", "where": "age > 115"}
    with pytest.warns(UserWarning, match="a1, which would probably have no result"):
        result = analysed(TABLE, "ill ~ age", nobody, synopsis=synopsis, noise=True, **ONLY_ILL)
    assert result.coefficients.coefficient.notna().tolist() == [True, False]
    monkeypatch.setattr("fedgrove_shared.methods.regression.noisy.estimator.LEAST_KEPT", 2)
    with pytest.warns(UserWarning, match="a0, which would probably have no result"):
        result = analysed(TABLE, "ill ~ age", synopsis=synopsis, noise=True, **ONLY_ILL)
    assert pd.isna(result.coefficients.coefficient[0])
    assert "did not converge" in result.findings["a0"]
