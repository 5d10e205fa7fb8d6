"""The tutorial, and the researcher's guides that go on from it, followed as they are written."""

import contextlib
import json
import re
import runpy
import shlex
import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import pytest
from matplotlib import pyplot

from consortium import fedgrove
from fedgrove import load_study
from manual_pages import ROOT, blocks

INSTALLING = ("python3", "source", "pip", "make")


def follow(page):
    """Save each file that the page shows, and run each command. Return its Python's names."""
    names = {}
    for language, text in blocks(ROOT / page):
        if language == "python":
            exec(text, names)
        elif language == "console":
            line, printed = text.removeprefix("$ ").split("\n", 1)
            assert run(line) == " ".join(printed.split())
        elif language == "sh":
            for line in text.splitlines():
                run(line)
        else:
            heading = r"(?:#|--) (add to )?(\S+)\n(.*)"
            adds, name, content = re.fullmatch(heading, text, re.DOTALL).groups()
            with Path(name).open("a" if adds else "w", encoding="utf-8") as file:
                file.write(content)
    return names


def run(line):
    match shlex.split(line, comments=True):
        case ["fedgrove", *arguments]:
            return fedgrove(*arguments)
        case ["python", script]:
            runpy.run_path(script, run_name="__main__")
        case ["cd", example]:
            shutil.copy(ROOT / example / "make_spreadsheets.py", ".")
        case [program, *_]:
            assert program in INSTALLING, line
    return None


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    with contextlib.chdir(folder):
        follow("docs/tutorial.md")
    return folder


@pytest.fixture(autouse=True)
def in_its_folder(tutorial, monkeypatch):
    monkeypatch.chdir(tutorial)


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def test_the_tutorial_ends_in_the_reports_and_risks_that_it_describes():
    text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    assert [Path(name).exists() for name in re.findall(r"`(\S+/report.html)`", text)] == [True] * 4
    effects = pd.read_csv("paper/coordinator/effects.csv", index_col="measure")
    assert effects.low["risk_difference"] > 0, "the tutorial says that confusion raises the risk"
    assert "Oxygen saturation" in Path("calculator.html").read_text(encoding="utf-8")
    low, high = map(float, re.search(r"between (\S+) and (\S+),", " ".join(text.split())).groups())
    assert low < read_json("run/coordinator/run.json")["auc"] < high
    gain = read_json("run/sites/elstow/summary.json")["benefit"]["overall"]["gain"]
    assert gain["low"] < 0 < gain["high"], "the tutorial says that the answer is not firm"
    assert pd.read_csv("risks.csv").intensive_care.between(0, 1).tolist() == [True] * 5


def test_the_readme_goes_from_an_unedited_draft_to_a_calculator(tutorial, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tutorial / "patients.xlsx", ".")
    follow("README.md")
    assert len(pd.read_csv("run/sites/elstow/predictions.csv")) == 150
    assert "<form" in Path("calculator.html").read_text(encoding="utf-8")


def test_writing_a_study():
    follow("docs/guides/study.md")
    Path("hip.csv").write_text(
        "hospital,patient,age,kg,cm,operated,last_seen,mobility,pain,revised,died\n"
        "ashford,1,70,80,?,2021-03-01,2022-06-01,good,5,no,no\n"
    )
    Path("spells.csv").write_text("patient,start,stop,treated,died\n17,0,90,0,0\n17,90,200,1,1\n")
    assert "No problems: 2 rows" in fedgrove("check", "spells.toml", "spells.csv")
    assert "No problems: 1 row" in fedgrove("check", "hip.toml", "hip.csv")
    assert load_study("words.toml").features["conscious"].level_words == ("alert", "drowsy")
    odds = pd.read_csv("odds/coordinator/coefficients.csv").set_index("term").odds_ratio
    assert odds["age"] > 1 > odds["oxygen"]


def test_preparing_data():
    follow("docs/guides/data.md")
    assert "2 rows" in fedgrove("check", "study.toml", "ward.csv")


def test_reading_a_database():
    with contextlib.closing(sqlite3.connect("ward.db")) as database:
        pd.read_excel("patients.xlsx", engine="calamine").to_sql("admissions", database)
    follow("docs/guides/databases.md")
    assert "150 rows" in fedgrove("check", "study.toml", "admissions.sql")


def test_describing_and_validating():
    follow("docs/guides/describe-validate.md")
    assert Path("table1/coordinator/report.html").exists()
    compared = read_json("validation/validation.json")["comparison"]["intensive_care"]
    assert compared["difference"]["low"] > 0


def test_using_a_model():
    follow("docs/guides/model.md")
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        pd.read_excel("today.xlsx", engine="calamine").to_sql("patients", database)
        exported = pd.read_sql(Path("risk.sql").read_text(encoding="utf-8"), database)
    predicted = pd.read_csv("today.csv").intensive_care
    assert exported.intensive_care.tolist() == pytest.approx(predicted.tolist())
    assert len(pd.read_csv("why/shap.csv")) == 5
    assert len(pd.read_csv("farrow/predictions.csv")) == 200


def test_comparing():
    follow("docs/guides/compare.md")
    for path in ("comparison/compare.md", "few-labels/few-labels.md", "multi-task/multi-task.md"):
        assert "joint" in Path(path).read_text(encoding="utf-8")


def test_working_from_python():
    names = follow("docs/guides/python.md")
    pyplot.close("all")
    assert names["recalibrated"].predict_proba(names["later"]).shape == (150, 2)
