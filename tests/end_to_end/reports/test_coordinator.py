"""What the coordinator's report says, read from the page and from the files beside it."""

import re
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score

import fedgrove
from cohorts import mixed_study, mixed_table, small_study, small_table
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.reader import read_rows
from fedgrove_server.reporting.participants import Count, apportioned
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.reporting.findings import IdealCheck, departures
from printed_model import Page


def exhibit(folder, name):
    return pd.read_csv(folder / f"coordinator/report_files/{name}.csv", keep_default_na=True)


def page_of(folder):
    return Page((folder / "coordinator/report.html").read_text("utf-8"))


def changed(study, **fields):
    return fedgrove.Study.model_validate(study.model_dump() | fields)


def test_every_figure_describes_the_public_model(tmp_path):
    """Pulse matters at each site, in a direction of its own. Only a site's own model can use it."""
    table, random = mixed_table((2000,) * 4, labelled=1), np.random.default_rng(1)
    pulse = (
        (table.pulse.astype(float).fillna(80) - 80)
        / 12
        * np.where(table.index % 4000 < 2000, 1, -1)
    )
    age = (table.age.astype(int) - 54) / 20
    table["ill"] = (age + 2 * pulse + random.logistic(size=len(table)) > 1).astype(int)
    table["score"] = (24 + 3 * age + 5 * pulse + 3 * random.normal(size=len(table))).clip(0, 48)
    table["relapsed"] = (random.random(len(table)) < expit(age + 2 * pulse)).astype(int)
    table["days"] = np.where(table.relapsed, random.uniform(1, 300, len(table)), 400)
    relapse = {"type": "survival", "time": "days", "event": "relapsed", "horizons": [365]}
    outcomes = {"ill": {"type": "binary"}, "score": {"type": "number", "range": [0, 48]}}
    study = changed(
        mixed_study(noise=False), outcomes=outcomes | {"relapse": relapse}, report={"by_site": True}
    )
    run = fedgrove.simulate(study, table, tmp_path)
    values = read_rows(table, study).values
    north, south = (
        SiteModel.public(run.coordinator_model.stored, n).probabilities(values) for n in (0, 1)
    )
    public = np.where((table.site < "c").to_numpy()[:, None], north, south)
    public = pd.DataFrame(public, columns=study.prediction_columns)
    own = pd.concat(pd.read_csv(tmp_path / f"sites/{site}/predictions.csv") for site in "abcd")

    def figures(predicted):
        """By the exhibit, its row and its column."""
        ill, risk = table.ill.to_numpy(), predicted.ill.to_numpy()
        errors, later = table.score - predicted.score.to_numpy(), predicted.relapse_365.to_numpy()
        days, event = table.days.to_numpy()[::4], table.relapsed.to_numpy()[::4] == 1
        ranked = (later[::4][event, None] > later[::4])[days[event, None] < days]
        found = {
            ("discrimination_auc", "ill", "AUC"): roc_auc_score(ill, risk),
            ("discrimination_r2", "score", "R²"): r2_score(table.score, predicted.score),
            ("discrimination_c", "relapse", "C"): ranked.mean(),
            ("accuracy_of_risks", "ill", "Brier score"): brier_score_loss(ill, risk),
            ("accuracy_of_numbers", "score", "Typical error"): np.sqrt(np.mean(errors**2)),
            ("accuracy_of_numbers", "score", "Its mean width"): np.mean(
                predicted.score_high - predicted.score_low
            ),
            ("accuracy_over_time", "relapse", "Brier score"): brier_score_loss(
                table.relapsed, later
            ),
        }
        parts = {
            ("by_subgroup", "sex: male", "AUC for ill"): table.sex == "male",
            ("by_subgroup", "age: under 50", "AUC for ill"): table.age.astype(int) < 50,
            ("by_environment", "south", "AUC for ill"): table.site >= "c",
            ("by_site_ill_auc", "b", "AUC"): table.site == "b",
        }
        return found | {key: roc_auc_score(ill[rows], risk[rows]) for key, rows in parts.items()}

    def reported(name, row, column):
        lines = exhibit(tmp_path, name)
        return lines.set_index(lines.columns[0]).loc[row, column]

    theirs = figures(own)
    for key, expected in figures(public).items():
        assert reported(*key) == pytest.approx(expected, rel=0.02, abs=0.015), key
        assert abs(theirs[key] - expected) > 0.05, key
    slope = sm.Logit(table.ill, sm.add_constant(logit(public.ill))).fit(disp=0).params.iloc[1]
    assert reported("accuracy_of_risks", "ill", "Calibration slope") == pytest.approx(
        slope, abs=0.04
    )
    for site, rows in table.groupby("site"):
        ratio = reported("by_site_ill_observed_expected", site, "Observed ÷ expected")
        assert ratio == pytest.approx(rows.ill.sum() / public.ill[rows.index].sum(), abs=0.01)

    drawn = (tmp_path / "coordinator/report_files/curves_ill.svg").read_text("utf-8")
    curve = re.search('class="curve" points="([^"]+)"', drawn.split("ROC curve")[-1])[1]
    x, y = np.array([point.split(",") for point in curve.split()], float)[::-1].T
    area = np.trapezoid((y - y[0]) / (y[-1] - y[0]), (x - x[0]) / (x[-1] - x[0]))
    assert area == pytest.approx(roc_auc_score(table.ill, public.ill), abs=0.01)


def test_the_page_its_files_and_run_json_agree(mixed_folder):
    summary = pd.read_json(mixed_folder / "coordinator/run.json", typ="series", precise_float=True)
    text = page_of(mixed_folder).text
    for name, key, column in (("ill", "auc", "AUC"), ("relapse", "c", "C")):
        found = summary.performance[name][key]
        assert "{value:.2f} ({low:.2f} to {high:.2f})".format(**found) in text
        line = exhibit(mixed_folder, f"discrimination_{key}").set_index("Outcome").loc[name]
        ends = line[[column, f"{column} (low)", f"{column} (high)"]].tolist()
        assert ends == pytest.approx([found["value"], found["low"], found["high"]], abs=1e-12)
    assert summary.performance["ill"]["slope"]
    assert f"{datetime.now(UTC):%B %Y} with fedgrove {version('fedgrove')}" in text


def test_the_checklist_has_every_item_in_order(mixed_folder):
    parts = {3: 3, 5: 2, 6: 3, 8: 3, 9: 3, 12: 7, 18: 6, 20: 3, 23: 2, 27: 3}
    items = [f"{n}{own}" for n in range(1, 28) for own in "abcdefg"[: parts.get(n, 0)] or [""]]
    lines = exhibit(mixed_folder, "tripod_ai_checklist").set_index("Item")
    assert list(lines.index) == items
    where = lines["In this report"]
    assert list(where[["11", "12b", "12c", "21", "22", "17"]]) == [
        "Methods: missing data",
        "Methods: outcomes and predictors",
        "Methods: model",
        "Sample size",
        "Specification",
        "No",
    ]
    assert set(lines["The authors must supply"][where == "No"]) == {"All of it"}


@pytest.mark.parametrize(
    ("method", "settings", "said"),
    [
        ("joint", {}, "Continuous predictors entered as penalised linear splines"),
        ("logistic", {"site_intercepts": False, "ridge": 2}, "all sites, and a ridge penalty of 2"),
        ("hier-pop", {"coupling": 0.5}, "The coupling was fixed at 0.5"),
        ("low-rank-auc", {}, "The ridge was chosen by marginal likelihood"),
    ],
)
def test_the_methods_say_what_the_run_did(tmp_path, method, settings, said):
    study = changed(small_study(method=method, **settings), privacy={"epsilon": 3})
    run = fedgrove.simulate(study, small_table((400, 300), labelled=1), tmp_path)
    text = page_of(tmp_path).text
    facts = said, "ε = 3 and", f"took {run.summary.rounds} rounds", "simulated on one machine"
    assert [fact for fact in facts if fact not in text] == []


def test_participants_are_one_table_whose_totals_agree(mixed_folder):
    lines, table = exhibit(mixed_folder, "participants"), mixed_table()
    everyone = lines.Everyone[0]
    by_name = lines.set_index(["Characteristic", "Level"])
    values, margins = by_name.Everyone, by_name["Everyone (within)"]
    missing = exhibit(mixed_folder, "missing").set_index("Variable")

    def require_the_rest_are_missing(name, known):
        if limits := re.search(r"\(0 to (\d+)\)", str(missing["Everyone (withheld)"][name])):
            assert 0 <= everyone - known <= int(limits[1])
        else:
            assert known + missing.Everyone[name] == everyone

    for name in ("sex", "ward", "ill", "grade"):
        require_the_rest_are_missing(name, values[name].sum())
    for name in ("sex", "ward"):
        for level, truth in table[name].value_counts().items():
            assert abs(values[name, level] - truth) <= margins[name, level]
    for name in ("age", "pulse", "score"):
        line = name, "median (quartiles)"
        assert abs(values[line] - table[name].astype(float).median()) <= margins[line] < 8
    sizes = exhibit(mixed_folder, "sample_size").set_index("Outcome")
    for name in ("ill", "score"):
        require_the_rest_are_missing(name, sizes["With it known"][name])
    *settings, total = exhibit(mixed_folder, "sites").iloc[:, 2:].to_numpy()
    assert list(sum(settings)) == list(total)
    assert total[0] == everyone
    assert total[1] >= sizes["With it known"].max()


def test_a_coarse_histogram_claims_no_more_digits_than_it_has(tmp_path):
    table = small_table((600, 600))
    table["dose"] = np.random.default_rng(0).choice([0, 0.5, 1.5, 3], 1200, p=[0.3, 0.3, 0.3, 0.1])
    study = changed(
        small_study(noise=False),
        features={"dose": {"type": "number", "range": [0, 5]}},
        population={},
        environments={"north": ["a", "b"]},
    )
    fedgrove.simulate(study, table, tmp_path)
    rows = page_of(tmp_path).tables["Characteristics of the participants"]
    assert "0.5 (0.0 to 1.5)" in [row["Everyone"].split(" ±")[0] for row in rows]


@given(st.lists(st.floats(0, 500), min_size=1, max_size=12))
def test_rounded_parts_add_up_to_their_rounded_whole(parts):
    whole = Count.of(sum(parts))
    found = apportioned(whole, parts)
    assert sum(own.rounded for own in found) == whole.rounded
    assert all(abs(own.rounded - part) <= 10 for own, part in zip(found, parts, strict=True))


def test_noise_in_many_empty_levels_does_not_eat_a_full_one():
    full, *empty = apportioned(Count.of(1000), [1000] + [16] * 40, noise=40)
    assert full.rounded >= 980
    assert not any(own.is_clear for own in empty)


def test_table_1s_shares_add_up_despite_the_noise(tmp_path):
    fedgrove.describe(small_study(), small_table((1500, 1200, 400, 300)), tmp_path)
    lines = exhibit(tmp_path, "participants_by_environment").query("Characteristic == 'ward'")
    shares = lines[["Everyone (percent)", "north (percent)", "south (percent)"]]
    assert shares.sum().tolist() == pytest.approx([100] * 3)
    assert shares.to_numpy() == pytest.approx(33, abs=10)


def test_an_auc_from_18_events_is_withheld_and_sways_no_mean(tmp_path):
    table = small_table((400, 300), labelled=1)
    table["rare"] = (table.index % 39 == 0).astype(int)
    outcomes = {name: {"type": "binary"} for name in ("ill", "rare")}
    run = fedgrove.simulate(changed(small_study(noise=False), outcomes=outcomes), table, tmp_path)
    assert table.rare.sum() == 18
    assert run.summary.auc == run.summary.performance["ill"].auc.value
    line = exhibit(tmp_path, "discrimination_auc").set_index("Outcome").loc["rare"]
    assert np.isnan(line.AUC)
    assert line["AUC (withheld)"] == "too imprecise"
    assert "AUC for rare" not in exhibit(tmp_path, "by_subgroup")
    assert not (tmp_path / "coordinator/report_files/curves_rare.svg").exists()
    assert "would be too imprecise: rare" in page_of(tmp_path).text


def test_chance_alone_rarely_makes_a_finding():
    def findings(seed, shift):
        values = np.random.default_rng(seed).normal(size=30) + np.eye(30)[0] * shift
        estimates = (Estimate.around(value, 1, -np.inf, np.inf) for value in values)
        return departures([IdealCheck(own, 0, "low", "high") for own in estimates])

    assert sum(bool(findings(seed, 0)) for seed in range(100)) <= 10
    assert sum("high" in findings(seed, 6) for seed in range(20)) == 20
