"""init, check, simulate and demo, as a user runs them."""

import json
import runpy
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from cohorts import STUDY_TEXT, small_table
from fedgrove import progress
from fedgrove.cli import main
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.study_file import load_study
from fedgrove_simulation import simulate as simulation
from survival_tables import one_row_each

EXAMPLE = Path(__file__).parents[3] / "examples" / "three-settings"
QUICK_RUN = ("simulate", "study.toml", "ward.csv", "--out", "run", "--method", "logistic")


@pytest.fixture
def fedgrove(tmp_path, monkeypatch, capsys):
    """Runs a command beside study.toml and ward.csv. Gives its failure, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(STUDY_TEXT)
    small_table().to_csv("ward.csv", index=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedgrove", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_a_draft_fits_its_own_table(fedgrove):
    _, draft, _ = fedgrove("init", "ward.csv", "--outcome", "ill", "--outcome", "grade")
    fields, written = tomllib.loads(draft), tomllib.loads(STUDY_TEXT)
    assert fields["columns"] == written["columns"]
    for table in ("features", "outcomes"):
        kinds = [{name: it["type"] for name, it in one[table].items()} for one in (fields, written)]
        assert kinds[0] == kinds[1]
    Path("draft.toml").write_text(draft)
    assert "No problems: 700 rows at 4 sites" in fedgrove("check", "draft.toml", "ward.csv")[1]


@pytest.mark.parametrize("size", [8, 350])
def test_a_draft_holds_nothing_about_one_person(fedgrove, size):
    table = small_table(sizes=(size, size))
    rows = np.arange(len(table))
    secrets = {
        "Surname": np.array(["Quartz", "Basalt"])[rows % 2],
        "a": np.array(["Rose Quartz", "Red Jasper"])[rows % 2],
        "b": [f"person{row % 4}@example.org" for row in rows],
        "c": [f"seen again on the ward after lunch {row % 2}" for row in rows],
        "d": 9434765919 + rows % 3,
        "e": [f"1961-03-0{1 + row % 2}" for row in rows],
        "f": [f"MRN{8800 + row % 4}" for row in rows],
        "g": ["Feldspar" + chr(97 + row % 26) + chr(97 + row // 26) for row in rows // 2],
        "patient": np.array(["Quartz", "Basalt"])[rows % 2],
    }
    table = table.assign(**secrets, arm=["Gneiss", *(["left", "right"] * size)[1:]])
    table.loc[0, "pulse"] = "187.3"
    table.to_csv("ward.csv", index=False)
    failure, draft, _ = fedgrove("init", "ward.csv")
    assert not failure
    assert "list them with 'left', 'right'" in draft
    assert not {*secrets, "arm"} & set(tomllib.loads(draft)["features"])
    for secret in ("Quartz", "@", "lunch", "9434", "1961", "8800", "Feldspar", "Gneiss", "187"):
        assert secret not in draft


def test_a_named_outcome_may_be_a_long_scale(fedgrove):
    table = small_table()
    table.assign(mRS=table.index % 7).to_csv("ward.csv", index=False)
    outcomes = tomllib.loads(fedgrove("init", "ward.csv", "--outcome", "mrs")[1])["outcomes"]
    assert outcomes == {"mRS": {"type": "ordinal", "levels": list("0123456")}}


def test_init_writes_a_new_file_and_says_that_it_is_not_private(fedgrove):
    small_table().rename(columns={"site": "Région"}).to_csv("ward.csv", index=False)
    failure, _, errors = fedgrove("init", "ward.csv", "--site", "région", "--out", "draft.toml")
    assert not failure
    assert "the privacy guarantee does not cover it" in errors
    assert "at 4 sites" in fedgrove("check", "draft.toml", "ward.csv")[1]
    assert "already exists" in fedgrove("init", "ward.csv", "--out", "study.toml")[0]
    assert Path("study.toml").read_text() == STUDY_TEXT


def test_check_warns_of_repeated_people_and_of_a_range_that_is_too_wide(fedgrove):
    assert "Warning" not in fedgrove("check", "study.toml", "ward.csv")[1]
    table = small_table(sizes=(200, 200))
    table = table.loc[table.index.repeat(5)].assign(id=range(2000))
    table.assign(pulse=table.pulse.astype(float) / 100 + 50).to_csv("ward.csv", index=False)
    Path("study.toml").write_text(STUDY_TEXT.replace("[20, 220]", "[-1e6, 1e6]"))
    failure, printed, _ = fedgrove("check", "study.toml", "ward.csv")
    assert not failure
    assert "as `group`" in printed
    assert "as `group`" in fedgrove("simulate", "study.toml", "ward.csv", "--out", "run")[2]
    assert "pulse: the range -1e+06 to 1e+06 is too wide to resolve" in printed
    table.assign(pulse=table.pulse.astype(float) - 80).to_csv("ward.csv", index=False)
    assert "too wide" not in fedgrove("check", "study.toml", "ward.csv")[1]


def test_init_refuses_a_table_without_a_header(fedgrove):
    small_table().to_csv("ward.csv", index=False, header=False)
    assert "Add a header" in fedgrove("init", "ward.csv")[0]


def test_check_lists_problems_as_text_and_as_json(fedgrove):
    assert json.loads(fedgrove("check", "study.toml", "ward.csv", "--json")[1])["ok"]
    table = small_table()
    table.loc[[3, 5], "ward"], table.loc[9, "age"] = "north", "140"
    table.to_csv("ward.csv", index=False)
    failure, _, _ = fedgrove("check", "study.toml", "ward.csv")
    assert "ward.csv, column 'ward', rows 5, 7: 'north'" in failure
    failure, printed, _ = fedgrove("check", "study.toml", "ward.csv", "--json")
    problems = [(it["column"], it["rows"]) for it in json.loads(printed)["problems"]]
    assert (failure, problems) == (1, [("age", [11]), ("ward", [5, 7])])
    assert "row 11" in fedgrove(*QUICK_RUN)[0]
    assert sorted(path.name for path in Path().iterdir()) == ["study.toml", "ward.csv"]


def test_simulate_is_quiet_in_a_pipe_and_keeps_an_earlier_run(fedgrove):
    failure, printed, errors = fedgrove(*QUICK_RUN, "--json")
    stored = Path("run/coordinator/run.json").read_text()
    assert (failure, errors) == (0, "")
    assert json.loads(printed).items() >= json.loads(stored).items()
    assert "already exists" in fedgrove(*QUICK_RUN, "--seed", "1")[0]
    assert Path("run/coordinator/run.json").read_text() == stored


def test_simulate_warns_of_a_far_site_and_of_no_convergence(fedgrove, monkeypatch):
    table, real = small_table(), simulation.simulate
    table.loc[table.site == "b", "pulse"] = "200"
    table.to_csv("ward.csv", index=False)
    monkeypatch.setattr(
        simulation,
        "simulate",
        lambda *a, **k: real(*a, **k).model_copy(update={"converged": False}),
    )
    _, printed, errors = fedgrove(*QUICK_RUN)
    assert "grade ≥ 3" in printed
    assert "site 'b', pulse: the median is 200" in errors
    assert "NOT CONVERGE" in errors


def test_a_terminal_gets_a_bar_with_text_as_typed(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert list(progress.track([1, 2], "Reading [/bold]")) == [1, 2]
    printed, errors = capsys.readouterr()
    assert (printed, "Reading [/bold]" in errors) == ("", True)


def test_the_demo_picks_a_fresh_folder_and_reports_its_own_predictions(fedgrove):
    from fedgrove_simulation.synthetic import flu_cohort

    Path("fedgrove-demo").mkdir()
    failure, printed, errors = fedgrove("demo")
    assert (failure, errors) == (0, "")
    assert "synthetic" in printed
    means = [line.split()[1:] for line in printed.splitlines() if line.startswith("  mean")]
    assert [float(federated) > float(alone) for alone, federated in means] == [True, True]

    folder = Path("fedgrove-demo-2/flu")
    given = pd.read_csv(folder / "synthetic.csv", index_col="id")
    withheld = given.query("site == 'citizen-1' and flu.isna()").index
    risks = pd.read_csv(folder / "run/sites/citizen-1/predictions.csv", index_col="id").flu
    auc = roc_auc_score(flu_cohort()[1].set_index("id").flu[withheld], risks[withheld])
    assert next(line for line in printed.splitlines() if "citizen-1" in line).endswith(f"{auc:.3f}")


@pytest.mark.parametrize("method", ["joint", "logistic"])
def test_the_example_predicts_an_outcome_where_it_was_never_measured(fedgrove, method):
    shutil.copytree(EXAMPLE, "example", ignore=shutil.ignore_patterns("run"))
    people = runpy.run_path("example/make_tables.py")["write_tables"](Path("example/sites"))
    failure, _, errors = fedgrove(
        "simulate", "example/study.toml", "example/sites", "--out", "run", "--method", method
    )
    assert (failure, errors) == (0, "")
    for site, truth in people.items():
        predictions = pd.read_csv(f"run/sites/{site}/predictions.csv", dtype={"id": str})
        assert predictions.id.tolist() == truth.id.tolist()
        assert roc_auc_score(truth.admitted, predictions.admitted) > 0.7


def intensive_care_stays(size=600):
    random = np.random.default_rng(0)
    people = random.integers(size // 2, size=size)
    risks = random.beta(2, 6, size).round(4)
    died = random.random(size) < risks
    ages = (20 + people % 80).astype(str)
    return pd.DataFrame(
        {
            "patientunitstayid": 141_000 + np.arange(size) * 7,
            "patienthealthsystemstayid": 128_000 + people * 3 + random.integers(2, size=size),
            "age": np.where(ages.astype(int) > 89, "> 89", ages),
            "hospitalid": 50 + people % 3,
            "wardid": 80 + people % 9,
            "predictedhospitalmortality": np.where(random.random(size) < 0.1, -1, risks),
            "hospitaldischargeoffset": random.integers(100, 9000, size),
            "hospitaldischargelocation": np.where(died, "Death", "Home"),
            "hospitaldischargestatus": np.where(died, "Expired", "Alive"),
            "uniquepid": [f"002-{person}" for person in people],
        }
    )


def test_a_draft_of_intensive_care_stays_runs_and_reads_them_rightly(fedgrove):
    stays = intensive_care_stays()
    stays.to_csv("stays.csv", index=False)
    options = ("--outcome", "hospitaldischargestatus", "--out", "draft.toml")
    failure, _, errors = fedgrove("init", "stays.csv", *options)
    assert not failure
    assert "Wrote stays.mapping.toml, which reads '> 89' as 90 in 'age'" in errors
    study = load_study(Path("draft.toml"))
    roles = {"id": "patientunitstayid", "site": "hospitalid", "group": "uniquepid"}
    assert study.columns.roles == roles
    assert study.feature_names == ("age", "predictedhospitalmortality")
    rows = read_rows(Path("stays.csv"), study)
    np.testing.assert_array_equal(rows.values[:, 0], stays.age.replace("> 89", "90").astype(int))
    np.testing.assert_array_equal(np.isnan(rows.values[:, 1]), stays.predictedhospitalmortality < 0)
    np.testing.assert_array_equal(rows.outcomes[:, 0], stays.hospitaldischargestatus == "Expired")
    assert not fedgrove("simulate", "draft.toml", "stays.csv", "--out", "run")[0]


def test_init_never_changes_a_mapping(fedgrove):
    intensive_care_stays().to_csv("stays.csv", index=False)
    mapping = Path("stays.mapping.toml")
    mapping.write_text('decimal = "."\n')
    _, _, errors = fedgrove("init", "stays.csv")
    assert mapping.read_text() == 'decimal = "."\n'
    addition = errors.partition("add this to stays.mapping.toml:")[2].partition("This draft")[0]
    assert tomllib.loads(addition) == {"codes": {"age": {"> 89": "90"}}}
    mapping.write_text(addition)
    assert "stays.mapping.toml" not in fedgrove("init", "stays.csv")[2]


def test_a_folders_draft_fits_every_sites_table(fedgrove):
    table = one_row_each(600).rename(columns={"cause": "status"})
    north, south = table[:300], table[300:]
    Path("sites").mkdir()
    north.assign(stage=["I", "II"] * 150, pulse=north.age + 0.5).to_csv(
        "sites/north.csv", index=False
    )
    south = south.assign(id=south.id - 300, age=south.age + 20, stage=["II", "III"] * 150)
    south.rename(columns=str.title).to_parquet("sites/south.parquet")
    failure, draft, errors = fedgrove("init", "sites", "--outcome", "time:status=2")
    assert not failure
    assert "'0' is taken as censored, and '2' as the event" in errors
    assert "'pulse': it is not in 'south.parquet'" in draft
    fields = tomllib.loads(draft)
    assert fields["columns"] == {"id": "id"}
    assert fields["features"]["stage"]["levels"] == ["I", "II", "III"]
    Path("draft.toml").write_text(draft)
    assert "No problems: 600 rows at 2 sites" in fedgrove("check", "draft.toml", "sites")[1]
    assert not fedgrove("simulate", "draft.toml", "sites", "--out", "run")[0]
    assert "Leave out --site" in fedgrove("init", "sites", "--site", "stage")[0]
    assert "not in 'south.parquet'" in fedgrove("init", "sites", "--outcome", "pulse")[0]
