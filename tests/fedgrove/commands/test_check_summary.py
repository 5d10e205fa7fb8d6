"""What `check` shows of the table that it read."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fedgrove.commands.check import app
from redcap_files import RAW

STUDY = """
name = "wards"
columns = { site = "site" }
[features]
age = { type = "number", range = [0, 110], unit = "years", missing = [999] }
sex = { type = "category", levels = ["male", "female", "other"] }
urea = { type = "number", range = [0, 50] }
[outcomes]
died = { type = "binary" }
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(study, table, *options):
        Path("study.toml").write_text(study)
        table.to_csv("ward.csv", index=False)
        return CliRunner().invoke(app, ["study.toml", "ward.csv", *options]).stdout

    return run


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    site = np.repeat(["leeds", "york", "hull"], 40)
    return pd.DataFrame(
        {
            "site": site,
            "age": np.where(np.arange(120) % 10 == 0, 999, random.integers(18, 100, 120)),
            "sex": np.where(site == "york", "male", random.choice(["male", "female"], 120)),
            "urea": np.where(site == "hull", np.nan, random.gamma(4, 2, 120).round(1)),
            "died": random.choice(["yes", "no", ""], 120),
        }
    )


def test_the_figures_are_those_of_pandas(check, table):
    report = json.loads(check(STUDY, table, "--json"))
    assert report.keys() >= {"ok", "sites", "problems", "warnings", "notes"}
    variables = report["variables"]
    for name, column in {"age": table.age.replace(999, np.nan), "urea": table.urea}.items():
        shown = [variables[name][key] for key in ("median", "minimum", "maximum", "blank")]
        assert shown == [column.median(), column.min(), column.max(), column.isna().sum()]
    assert variables["sex"]["levels"] == {"other": 0, **table.sex.value_counts()}
    died = table.died.value_counts()
    assert variables["died"]["levels"] == {"no": died["no"], "yes": died["yes"]}
    assert variables["died"]["blank"] == died[""]

    printed = check(STUDY, table)
    ages = table.age[table.age != 999]
    assert f"12  median {ages.median():g} years, from {ages.min()} to {ages.max()}\n" in printed
    assert f"{died['']}  no ({died['no']}), yes ({died['yes']})\n" in printed


def test_a_variable_that_is_constant_or_empty_at_a_site_is_named(check, table):
    remarks = [line for line in check(STUDY, table).splitlines() if line.endswith("'.")]
    assert remarks == ["sex is always 'male' at 'york'.", "urea is empty at 'hull'."]
    variables = json.loads(check(STUDY, table, "--json"))["variables"]
    assert variables["sex"]["constant_at"] == {"york": "male"}
    assert variables["urea"]["empty_at"] == ["hull"]
    assert "sex is always 'male'.\n" in check(STUDY, table[table.site == "york"])


def test_rows_outside_the_cohort_are_not_summarised(check, table):
    report = json.loads(check(STUDY + '[cohort]\nwhere = "age >= 60"', table, "--json"))
    ages = table.age[table.age.between(60, 110)]
    assert report["variables"]["age"]["minimum"] == ages.min()
    assert sum(report["variables"]["sex"]["levels"].values()) == len(ages)


def test_many_sites_and_levels_take_a_few_lines(check, table):
    table = pd.concat([table] * 5).assign(site=np.arange(600) % 49, sex=np.arange(600) % 200)
    table["urea"] = table.site / 2
    study = STUDY.replace('["male", "female", "other"]', str(list(range(300))))
    printed = check(study, table)
    lines = printed[: printed.index("urea is constant at every site.")].splitlines()
    assert len(lines) < 10
    assert max(map(len, lines)) <= 100
    assert "291 other levels (573), 100 of them unused" in " ".join(printed.split())
    assert len(json.loads(check(study, table, "--json"))["variables"]["sex"]["levels"]) == 300


def test_a_studys_text_cannot_act_on_the_terminal(check, table):
    printed = check(STUDY.replace('"other"', '"other\\u0007"'), table)
    assert "'other\\x07' (0)" in printed


def test_a_refused_table_has_no_summary(check, table):
    assert "Variable" not in check(STUDY, table.assign(age=200))
    assert json.loads(check(STUDY, table.assign(age=200), "--json"))["variables"] == {}


def test_the_attrition_table_sums_the_sites(check, table):
    study = STUDY + '[cohort]\nwhere = "age >= 60"'
    old = table[table.age.between(60, 110)]
    steps = (
        f" 120  people in the table\n  {len(old)}  age >= 60\n  {(old.died != '').sum()}  has an"
    )
    assert steps in check(study, table)
    york = json.loads(check(study, table, "--json"))["attrition"]["york"]
    assert york[1] == {"step": "age >= 60", "left": (old.site == "york").sum()}


@pytest.mark.parametrize("role", ["id", "group"])
def test_redcaps_attrition_starts_from_all_its_records(check, role):
    study = f"""
    name = "registry"
    columns.{role} = "record_id"
    features.age = {{ type = "number", range = [0, 110] }}
    outcomes.died.type = "binary"
    cohort.where = "age > 50"
    """
    report = json.loads(check(study, pd.read_csv(io.StringIO(RAW), dtype=str), "--json"))
    assert [step["left"] for step in report["attrition"]["ward"]] == [8, 3, 3, 2, 1]


def test_inputs_are_shown_too_and_a_date_as_a_date(check, table):
    inputs = '[inputs]\nseen = { type = "date" }\nkg = { type = "number", range = [0, 300] }\n'
    table = table.assign(seen=["01/02/2024", "13/02/2024", "05/03/2024"] * 40, kg=[70, 90, ""] * 40)
    shown = " ".join(check(STUDY + inputs, table).split())
    assert "seen 0 median 2024-02-13, from 2024-02-01 to 2024-03-05" in shown
    assert "kg 40 median 80, from 70 to 90" in shown
