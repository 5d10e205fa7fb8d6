"""What a synopsis gives back of the rows that it measured, with the default noise."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import fedgrove
from fedgrove_shared.study.definition import Study

BINARY = {"type": "binary"}
COUNTS = ("count", "missing")


def number(low, high):
    return {"type": "number", "range": [low, high]}


def study_of(features, **more):
    fields = {"name": "s", "columns": {"site": "site"}, "outcomes": {"y": BINARY}}
    return Study.model_validate(fields | {"features": features} | more)


def people(rows, random):
    x = random.normal(0, 1, rows)
    columns = {"site": random.choice(list("abcd"), rows), "x": x, "a": random.integers(0, 2, rows)}
    return pd.DataFrame(columns).assign(y=1 * (random.random(rows) < expit(x - 1)))


def described(study, table, out=None, seed=0):
    lines = fedgrove.describe(study, table, out, seed=seed).fillna({"level": ""})
    return lines.set_index(["variable", "level", "statistic"]).sort_index()


def holds(lines, line, truth, column="all"):
    """Say whether the truth is within one and a half times the interval's margin."""
    value, low, high = (lines[column][*line[:2], line[2] + end] for end in ("", "_low", "_high"))
    return 1.5 * (low - value) - 1e-9 <= truth - value <= 1.5 * (high - value) + 1e-9


def assert_coherent(lines, *splits):
    counts = lines[lines.index.isin(COUNTS, level="statistic")]
    totals = counts.groupby("variable").sum()
    assert (totals - totals.loc["(records)"]).abs().max().max() < 1
    for columns in splits:
        assert (counts[columns].sum(axis=1) - counts["all"]).abs().max() < 1


@pytest.mark.parametrize("seed", range(3))
def test_a_small_studys_cells_agree_and_show_no_false_blanks(seed):
    random = np.random.default_rng(seed)
    table = people(700, random).assign(ward=random.choice(list("pqr"), 700, p=[0.8, 0.19, 0.01]))
    table["part"] = np.where(random.random(700) < 0.3, np.nan, random.normal(50, 9, 700))
    features = {"x": number(-9, 9), "a": BINARY, "part": number(0, 100)}
    features["ward"] = {"type": "category", "levels": list("pqrs")}
    study = study_of(features, environments={"north": ["a", "b"]}, report={"by_site": True})
    lines = described(study, table, seed=seed)
    assert_coherent(lines, ["y=no", "y=yes"], list("abcd"), ["north", "(other sites)"])
    assert not any(lines["all"][name, "", "missing"] for name in ("x", "a", "ward", "y"))
    assert holds(lines, ("part", "", "missing"), table.part.isna().sum())
    assert holds(lines, ("x", "", "mean"), table.x[table.y == 1].mean(), "y=yes")
    assert holds(lines, ("(records)", "", "count"), (table.site == "c").sum(), "c")
    means, sizes = lines.loc["x", "", "mean"], lines.loc["(records)", "", "count"]
    pooled = np.average(means[["y=no", "y=yes"]], weights=sizes[["y=no", "y=yes"]])
    assert means["all"] == pytest.approx(pooled, abs=1e-3)  # counts have one decimal


@pytest.mark.parametrize("rows", [4000, 60_000])
def test_skewed_and_mostly_zero_numbers_are_right_at_every_size(rows):
    random = np.random.default_rng(rows)
    table = people(rows, random).assign(
        marker=random.lognormal(2.5, 2, rows).clip(max=90_000),
        oxygen=(100 - random.lognormal(1, 0.6, rows)).round(),
        dose=np.where(random.random(rows) < 0.05, random.gamma(3, 4, rows), 0),
    )
    features = {"marker": number(0, 90_000), "oxygen": number(50, 100), "dose": number(0, 400)}
    found = described(study_of(features), table)["all"]
    for statistic, share in {"q1": 0.25, "median": 0.5, "q3": 0.75}.items():
        assert found["marker", "", statistic] == pytest.approx(table.marker.quantile(share), 0.1)
        assert found["oxygen", "", statistic] == pytest.approx(table.oxygen.quantile(share), abs=1)
        assert found["dose", "", statistic] == 0
    assert found["dose", "", "mean"] == pytest.approx(table.dose.mean(), rel=0.2)


def test_a_group_counts_once_and_is_named(tmp_path):
    random = np.random.default_rng(0)
    homes = people(2000, random).assign(home=range(2000), age=random.normal(60, 5, 2000))
    table = pd.concat([homes, *[homes[:500].assign(age=10)] * 4])
    study = study_of({"age": number(0, 110)}, columns={"site": "site", "group": "home"})
    lines = described(study, table, tmp_path / "out")
    assert holds(lines, ("(records)", "", "count"), 2000)
    assert holds(lines, ("age", "", "mean"), table.groupby("home").age.mean().mean())
    assert "groups by home" in (tmp_path / "out/coordinator/report.html").read_text("utf-8")


def test_a_crossed_feature_keeps_its_interaction(tmp_path):
    random = np.random.default_rng(0)
    table = people(6000, random)
    table["y"] = 1 * (random.random(6000) < expit(table.x * (1 - 1.2 * table.a) - 0.5))
    study = study_of({"x": number(-9, 9), "a": BINARY}, synopsis={"cross": ["a"]})
    fedgrove.describe(study, table, tmp_path / "out")
    found = fedgrove.explore(tmp_path / "out", "y ~ a * x").coefficients.iloc[-1]
    exact = smf.logit("y ~ a * x", table).fit(disp=0)
    assert found.coefficient == pytest.approx(exact.params["a:x"], abs=1.5 * exact.bse["a:x"])
    assert 1 < found.standard_error / exact.bse["a:x"] < 1.6


def test_pure_noise_is_seldom_significant(tmp_path):
    features = {f"x{place}": number(-9, 9) for place in range(6)}
    p_values = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        table = people(800, random).assign(**{name: random.normal(size=800) for name in features})
        fedgrove.describe(study_of(features), table, tmp_path / str(seed), seed=seed)
        answer = fedgrove.explore(tmp_path / str(seed), "y ~ " + " + ".join(features))
        p_values += [*answer.coefficients.p_value[1:]]
    assert np.mean(np.array(p_values) < 0.05) <= 0.1
    assert 0.35 < np.mean(p_values) < 0.7


def test_a_study_past_the_limit_has_a_coherent_table_and_is_told_what_to_omit(tmp_path):
    random = np.random.default_rng(0)
    levels = list("pqrstuvwxy")
    features = {f"c{place}": {"type": "category", "levels": levels} for place in range(10)}
    table = people(8000, random).assign(**{name: random.choice(levels, 8000) for name in features})
    lines = described(study_of(features | {"x": number(-9, 9)}), table, tmp_path / "out")
    assert_coherent(lines, ["y=no", "y=yes"])
    assert holds(lines, ("x", "", "mean"), table.x[table.y == 1].mean(), "y=yes")
    with pytest.raises(fedgrove.UserError, match="under `omit`"):
        fedgrove.explore(tmp_path / "out", "y ~ c0 + c9")


def test_it_is_stored_with_a_format_and_without_what_was_omitted(tmp_path):
    study = study_of({"x": number(-9, 9), "a": BINARY}, synopsis={"omit": ["a"]})
    lines = described(study, people(900, np.random.default_rng(0)), tmp_path / "out")
    assert "a" not in lines.index.get_level_values("variable")
    again = fedgrove.explore(tmp_path / "out").table1
    assert sorted(again["y=yes"]) == pytest.approx(sorted(lines["y=yes"]))
    file = tmp_path / "out/coordinator/synopsis/synopsis.json"
    fields = json.loads(file.read_text("utf-8"))
    file.write_text(json.dumps(fields | {"format": fields["format"] + 1}), "utf-8")
    with pytest.raises(fedgrove.UserError, match="format"):
        fedgrove.load_synopsis(tmp_path / "out")


def assert_agrees(found, exact):
    for term, name in zip(found.itertuples(), exact.index, strict=True):
        assert abs(term.coefficient - exact[name]) < 2.5 * term.standard_error, name


def test_a_baseline_that_all_but_fixes_the_outcome_is_adjusted_for(tmp_path):
    random = np.random.default_rng(0)
    table = people(50_000, random)
    table["before"] = 130 + 20 * table.x
    table["y"] = 130 + 19.4 * table.x - 3 * table.a + random.normal(0, 4.9, len(table))
    features = {"before": number(0, 300), "a": BINARY}
    study = study_of(features, outcomes={"y": number(0, 300)})
    fedgrove.describe(study, table, tmp_path / "out")
    found = fedgrove.explore(tmp_path / "out", "y ~ before + a").coefficients
    assert found.coefficient[1:].tolist() == pytest.approx([0.97, -3], rel=0.1)


def test_a_confounder_with_blanks_is_wholly_adjusted_for(tmp_path):
    random = np.random.default_rng(0)
    table = people(40_000, random)
    table["a"] = 1 * (random.random(len(table)) < expit(1.5 * table.x))
    table["y"] = 1 * (random.random(len(table)) < expit(1.5 * table.x - 1))
    table.loc[random.random(len(table)) < 0.4, "x"] = np.nan
    fedgrove.describe(study_of({"x": number(-9, 9), "a": BINARY}), table, tmp_path / "out")
    found = fedgrove.explore(tmp_path / "out", "y ~ x + a").coefficients
    assert_agrees(found, smf.logit("y ~ x + a", table).fit(disp=0).params)


def test_a_cox_models_intervals_allow_for_what_pairs_miss_of_strong_effects(tmp_path):
    random = np.random.default_rng(0)
    table = people(30_000, random).assign(z=random.normal(size=30_000))
    truth = pd.Series({"x": 0.7, "z": 0.7, "a": -0.5})
    death = random.exponential(np.exp(-table[truth.index] @ truth))
    table = table.assign(years=death.clip(0.001, 5), died=1 * (death < 5))
    outcome = {"type": "survival", "time": "years", "event": "died", "horizons": [5]}
    features = {"x": number(-9, 9), "z": number(-9, 9), "a": BINARY}
    fedgrove.describe(study_of(features, outcomes={"death": outcome}), table, tmp_path / "out")
    answer = fedgrove.explore(tmp_path / "out", "death ~ x + z + a", effect="a")
    assert_agrees(answer.coefficients, truth)
    assert answer.coefficients.p_value.max() < 0.001
    assert answer.effects.low[0] == pytest.approx(answer.coefficients.low[2], rel=1e-4)


def test_years_in_a_range_to_9999_are_refused_and_not_flattened(tmp_path):
    random = np.random.default_rng(0)
    table = people(2000, random)
    table = table.assign(year=(2015 + 3 * table.x).round(), sodium=(139 + 6 * table.x).round())
    study = study_of({"year": number(0, 9999), "sodium": number(0, 1000)})
    lines = described(study, table, tmp_path / "out")
    assert np.isnan(lines["all"]["year", "", "sd"])
    with pytest.raises(fedgrove.UserError, match="declare a narrower one"):
        fedgrove.explore(tmp_path / "out", "y ~ year")
    found = fedgrove.explore(tmp_path / "out", "y ~ sodium").coefficients
    assert_agrees(found, smf.logit("y ~ sodium", table).fit(disp=0).params)


def curves_by_arm(table, folder, horizons):
    outcome = {"type": "survival", "time": "days", "event": "died", "horizons": horizons}
    fedgrove.describe(study_of({"a": BINARY}, outcomes={"death": outcome}), table, folder)
    return fedgrove.explore(folder, by="a").curves.set_index(["group", "time"])


def test_early_harm_shows_at_an_early_horizon(tmp_path):
    random = np.random.default_rng(0)
    table = people(8000, random)
    late = random.exponential(np.where(table.a, 2500, 1200))
    death = np.where(random.random(8000) < 0.08 * table.a, random.uniform(0, 30, 8000), late)
    table = table.assign(days=np.ceil(death.clip(max=650)), died=1 * (death < 650))
    curves = curves_by_arm(table, tmp_path / "out", [30, 365, 650])
    truth = (table.days <= 30).groupby(table.a).mean().tolist()
    assert curves.risk.xs(30, level="time").tolist() == pytest.approx(truth, abs=0.008)


def test_a_curve_ends_with_its_own_groups_follow_up(tmp_path):
    random = np.random.default_rng(0)
    table = people(8000, random)
    death = random.exponential(1500, 8000)
    leaving = np.where(table.a, random.uniform(30, 500, 8000), random.uniform(1000, 2000, 8000))
    table = table.assign(days=np.ceil(np.minimum(death, leaving)), died=1 * (death < leaving))
    curves = curves_by_arm(table, tmp_path / "out", [180, 365, 1095])
    assert curves.loc["a = no"].index.max() == 1095
    assert 365 <= curves.loc["a = yes"].index.max() < 550


@pytest.mark.parametrize("rows", [100, 400])
def test_a_small_cohorts_skewed_mean_is_withheld_or_holds_the_truth(rows):
    shown = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        table = people(rows, random).assign(
            crp=random.lognormal(2, 1, rows).round(1),
            oxygen=(100 - random.lognormal(1, 0.6, rows)).round(),
        )
        features = {"crp": number(0, 500), "oxygen": number(50, 100), "x": number(-9, 9)}
        lines = described(study_of(features | {"a": BINARY}), table, seed=seed)
        for name in ("crp", "oxygen"):
            shown.append(not np.isnan(lines["all"][name, "", "mean"]))
            assert not shown[-1] or holds(lines, (name, "", "mean"), table[name].mean())
    assert all(shown) == (rows == 400)


@pytest.mark.parametrize("blanks", [25, 35, 45, 60])
def test_a_few_blanks_are_counted_whichever_round_sees_them(blanks):
    table = people(3000, np.random.default_rng(blanks))
    table["x"] = np.exp(table.x / 2).where(table.index >= blanks)
    lines = described(study_of({"x": number(0, 20), "a": BINARY}), table, seed=blanks)
    assert lines["all"]["x", "", "missing_high"] < blanks + 30
    assert holds(lines, ("x", "", "mean"), table.x[table.y == 1].mean(), "y=yes")
