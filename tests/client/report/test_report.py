"""A site's report: each figure is held against the saved model, through its public predictions."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedgrove
from cohorts import mixed_table, small_study, small_table
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables import blocks
from fedgrove_client.tables.reader import read_rows
from known_truth import Kind, World
from site_pages import exhibit, text_of

MAIN = {
    "ill": lambda found: found.ill,
    "grade": lambda found: found.grade_2 + found.grade_3,
    "score": lambda found: found.score,
    "relapse": lambda found: found.relapse_365,
}


def verdict_of(site):
    """The first conclusion's tone, and its words."""
    page = (site / "report.html").read_text(encoding="utf-8")
    tone, words = re.search('<div class="conclusion (.*?)">(.*?)</div>', page, re.S).groups()
    return tone, " ".join(re.sub("<[^>]+>", "", words).split())


def panels_of(site, name):
    figure = ElementTree.parse(site / "report_files" / f"{name}.svg").getroot()
    return figure.findall("{*}g")


def typical_patient(site):
    listed = re.search(r"(?:our records|few records)\. (age: .*?ward: \w+)", text_of(site))[1]
    return dict(re.findall(r"(\w+): ([\w.]+)", listed))


def changed(patient, words):
    if found := re.fullmatch(r"(\w+): not recorded", words):
        return patient | {found[1]: None}
    if found := re.fullmatch(r"(\w+): (\w+) instead of (\w+)", words):
        name, after, before = found.groups()
    else:
        pattern = r"(\w+): ([\d.]+) (?:\w+ )?(higher|lower) \((\S+) to (\S+)\)"
        name, step, way, before, after = re.fullmatch(pattern, words).groups()
        assert float(after) - float(before) == pytest.approx(
            float(step) * (1 if way == "higher" else -1)
        )
    assert patient[name] == before or float(patient[name]) == float(before)
    return patient | {name: after}


def assert_effects_are_the_models(site):
    model, patient = fedgrove.load_model(site), typical_patient(site)
    for outcome in model.study.outcomes:
        table = exhibit(site, f"effects_{outcome}")
        patients = [patient, *(changed(patient, words) for words in table.iloc[:, 0])]
        predictions = model.predict(pd.DataFrame(patients))
        before, *after = MAIN[outcome](predictions)
        assert len(table) >= 3
        np.testing.assert_allclose(table["Prediction (before)"], before, atol=1e-9)
        np.testing.assert_allclose(table["Prediction"], after, atol=1e-9)
        assert (table["Prediction"] - before).abs().is_monotonic_decreasing
        if outcome == "ill":
            moved = f"takes? the risk from {before:.0%} to {after[0]:.0%}"
            assert re.search(f"{re.escape(table.iloc[0, 0])}[^.]* {moved}", text_of(site))
        if outcome == "grade":
            for level, panel in zip("123", panels_of(site, "levels_grade"), strict=True):
                words = [own.text.replace("−", "-") for own in panel.iterfind(".//{*}text")]
                moves = [float(own) for own in words if re.fullmatch(r"[+-][\d.]+", own)]
                first, *rest = 100 * predictions[f"grade_{level}"]
                np.testing.assert_allclose(moves, np.array(rest) - first, atol=0.051)


def test_effects_are_the_saved_models_for_every_type_of_outcome(mixed_folder):
    site = mixed_folder / "sites/a"
    assert_effects_are_the_models(site)
    # Each outcome has its own order: pulse matters to the grade alone.
    grade, score = (exhibit(site, f"effects_{name}").iloc[:, 0] for name in ("grade", "score"))
    assert grade.str.match("pulse: 10").argmax() < score.str.match("pulse: 10").argmax()


@pytest.mark.parametrize("method", ["hier-pop", "low-rank-auc", "logistic", "transformer"])
def test_effects_are_the_saved_models_for_every_method(table, tmp_path, method):
    settings = {}
    if method == "transformer":
        pytest.importorskip("torch")
        settings = {"max_rounds": 6}
    fields = small_study(False, method, **settings).model_dump()
    fields["features"]["age"]["unit"] = "years"
    fedgrove.simulate(fedgrove.Study.model_validate(fields), table, tmp_path)
    assert_effects_are_the_models(tmp_path / "sites/a")
    assert ("ill. Higher with age" in text_of(tmp_path / "sites/a")) == (method == "logistic")
    fresh, row = small_table((4000,), 1, 9), exhibit(tmp_path / "sites/a", "accuracy").loc[0]
    risk = fedgrove.load_model(tmp_path / "sites/a").predict(fresh).ill
    assert row["Concordance (low)"] < roc_auc_score(fresh.ill, risk) < row["Concordance (high)"]
    error = risk.std() / row["With the outcome (of)"] ** 0.5
    assert row["Predicted"] == pytest.approx(risk.mean(), abs=3 * error)
    assert ("set aside from training" in text_of(tmp_path / "sites/a")) == (method == "transformer")
    assert "age: 20 years higher" in text_of(tmp_path / "sites/a")
    headings = re.findall("<(?:h[1-4]|th)[ >][^<]*", (tmp_path / "sites/a/report.html").read_text())
    assert not re.search(r"\.csv|δ|delta|served by", " ".join(headings))


@pytest.mark.parametrize("outcome", ["ill", "score"])
def test_a_curve_read_off_its_axes_is_the_saved_models(mixed_folder, outcome):
    site = mixed_folder / "sites/a"
    panel = panels_of(site, f"curves_{outcome}")[0]
    title, *labels = panel.iterfind(".//{*}text")

    def read_off(pixels, anchor, axis, shift):
        ticks = [own for own in labels if own.get("text-anchor") == anchor and own.text]
        ticks = [own for own in ticks if re.fullmatch(r"[\d.]+%?", own.text)]
        values = [float(own.text.strip("%")) / (100 if "%" in own.text else 1) for own in ticks]
        line = np.polyfit([float(own.get(axis)) - shift for own in ticks], values, 1)
        return np.polyval(line, pixels)

    points = panel.find(".//{*}polyline").get("points").replace(",", " ").split()
    across, down = np.array(points, float).reshape(-1, 2).T
    patients = pd.DataFrame(
        typical_patient(site) | {title.text: read_off(across, "middle", "x", 0)}
    )
    expected = MAIN[outcome](fedgrove.load_model(site).predict(patients))
    np.testing.assert_allclose(read_off(down, "end", "y", 4), expected, atol=np.ptp(expected) / 50)


def test_performance_holds_on_fresh_rows(mixed_folder):
    site, fresh = mixed_folder / "sites/a", mixed_table((8000,), labelled=1, seed=9)
    model, table = fedgrove.load_model(site), exhibit(site, "accuracy").set_index("Outcome")
    said, ill, grade = model.predict(fresh), fresh.ill == "1", fresh.grade.astype(int)
    early = (fresh.relapsed == "1") & (fresh.days.astype(int) <= 30)
    score = fresh.score.astype(int)
    truths = {
        "ill": (roc_auc_score(ill, said.ill), said.ill, ill),
        "grade ≥ 3": (roc_auc_score(grade >= 3, said.grade_3), said.grade_3, grade >= 3),
        "score": (None, said.score, score),
        "relapse by 30 (days)": (None, said.relapse_30, early),
        "relapse by 365 (days)": (model.survival().score(fresh, fresh), said.relapse_365, None),
    }
    for title, (concordance, predicted, observed) in truths.items():
        row = table.loc[title]
        assert row["Predicted"] == pytest.approx(predicted.mean(), abs=predicted.std() / 8)
        if concordance:
            assert row["Concordance (low)"] < concordance < row["Concordance (high)"]
        if observed is not None:
            assert row["Observed (low)"] < observed.mean() < row["Observed (high)"]
    error, inside = re.search(r"square\) is (\S+), .* held (\d+)% of", text_of(site)).groups()
    assert float(error) == pytest.approx(np.sqrt(((score - said.score) ** 2).mean()), rel=0.06)
    covered = score.between(said.score_low, said.score_high).mean()
    assert int(inside) / 100 == pytest.approx(covered, abs=0.03)

    groups = exhibit(site, "groups").set_index(["Group", "Group of patients"]).loc["ill"]
    young = fresh.age.astype(int) < 50
    assert groups.Concordance["Everyone"] == table.Concordance["ill"]
    for name, inside in {"age: under 50": young, "sex: male": fresh.sex == "male"}.items():
        row, concordance = groups.loc[name], roc_auc_score(ill[inside], said.ill[inside])
        assert row["Concordance (low)"] < concordance < row["Concordance (high)"]
        assert row["Predicted"] == pytest.approx(said.ill[inside].mean(), abs=0.02)
    compared = json.loads((site / "summary.json").read_text())["benefit"]["tasks"]
    assert list(compared) == ["ill", "grade>=2", "grade>=3", "score", "relapse"]
    assert compared["ill"]["federated"] == pytest.approx(table.Concordance["ill"])


def test_a_sites_own_counts_are_exact(run, run_folder, table):
    own, text = table[table.site == "b"], text_of(run_folder / "sites/b")
    known, ill = own.ill.notna().sum(), (own.ill == "1").sum()
    assert known % 10 and ill % 10
    assert f"160 records, {known} with a known outcome" in text
    assert f"ill {ill} of {known}" in text
    assert "Counts are rounded" not in text


def adapted(command, run_folder, table, folder):
    table.drop(columns="site").to_csv(folder / "new.csv", index=False)
    command("adapt", run_folder, folder / "new.csv", "--out", folder / "new")
    return folder / "new"


def test_after_adapt_both_models_are_shown_and_named(command, run, run_folder, tmp_path):
    new = small_table((900,), labelled=1, seed=3)
    new.loc[np.random.default_rng(0).random(len(new)) < 0.4, "ill"] = "1"
    site, cases = adapted(command, run_folder, new, tmp_path), (new.ill == "1").sum()
    shared = SiteModel.public(run.coordinator_model.stored)
    delivered = cases / shared.probabilities(read_rows(new, shared.study).values)[:, 0].sum()
    refitted = cases / fedgrove.load_model(site).predict(new).ill.sum()
    pattern = r"expected is (\S+) as delivered, and (\S+) as refitted"
    said = [*map(float, re.search(pattern, text_of(site)).groups())]
    assert delivered > 1.3
    assert said == pytest.approx([delivered, refitted], abs=0.012)
    assert exhibit(site, "as_delivered")["Observed ÷ expected"][0] == pytest.approx(delivered)


def test_a_useless_risk_never_sits_beside_a_green_yes(command, tmp_path):
    world = World(Kind((1500, 1500), 30, 1, (0.4, 0.4), signal=2.5, active=1), 0, noise=False)
    fedgrove.simulate(world.study, world.table, tmp_path / "run")
    new, verdicts = world.fresh[:150].copy(), []
    for shuffled in (None, "y0", "y1"):
        if shuffled:
            new[shuffled] = np.random.default_rng(len(verdicts)).permutation(new[shuffled])
        (folder := tmp_path / str(shuffled)).mkdir()
        verdicts.append(verdict_of(adapted(command, tmp_path / "run", new, folder)))
    tones, (both, one, neither) = zip(*verdicts, strict=True)
    assert tones == ("good", "caution", "bad")
    assert "help us? Yes." in both
    assert "the study names no groups" in text_of(folder / "new")
    assert one.startswith("Can we trust it? Only in part. Do not rely on it for y0.")
    assert neither.startswith("Can we trust it? No.") and "help us? Not enough" in neither


def test_a_very_large_site_is_told_of_its_sample(command, run_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "SAMPLE_ROWS", 200)
    text = text_of(adapted(command, run_folder, small_table((503,), labelled=1), tmp_path))
    assert "503 records, 503 with a known outcome" in text
    assert "rest on a random 200 of those with an outcome" in text


def test_a_tiny_site_is_told_what_is_left_out_and_why(command, run_folder, tmp_path):
    site = adapted(command, run_folder, small_table((6,), labelled=1, seed=2), tmp_path)
    text = text_of(site)
    assert "help us? We cannot measure it here" in verdict_of(site)[1]
    assert "Too few records to draw predictions against what happened for ill and grade ≥ 2" in text
    assert "We have too few for ill and grade ≥ 2" in text
    assert "in the whole study, since we have so few records" in text
    assert_effects_are_the_models(site)


ODD = {
    "one record": lambda table: table[:1],
    "one outcome for all": lambda table: table.assign(ill="0", score="48", relapsed="0"),
    "short follow-up": lambda table: table.assign(days="3", relapsed="0", died="0"),
    "alike": lambda table: table.assign(age="40", sex="male", cough="1", ward="east", pulse="80"),
    "blank": lambda table: table.assign(age=None, sex=None, cough=None, ward=None, pulse=None),
    "at the ends": lambda table: table.assign(age=np.where(table.index % 2, "0", "110")),
    "perfect": lambda table: table.assign(ill=table.age.astype(int) > 50),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", ODD)
def test_an_odd_site_still_gets_a_whole_report(command, mixed_folder, tmp_path, kind):
    site = adapted(command, mixed_folder, ODD[kind](mixed_table((120,), 1, 1)), tmp_path)
    page = (site / "report.html").read_text(encoding="utf-8")
    assert page.count('<div class="conclusion') == page.count("<h2") == 5
    assert not re.search(r"\b(nan|inf|None)\b(?! of our)", page)


def test_validating_on_one_table_shows_its_exact_counts(run, tmp_path):
    new = small_table((307,), labelled=1, seed=8)
    fedgrove.validate(run.models["a"], new, tmp_path / "out")
    assert "307" in text_of(tmp_path / "out")
    assert "Counts are rounded" not in text_of(tmp_path / "out")
