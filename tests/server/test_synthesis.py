"""Made-up tables pass `check` with their own study, whatever it asks of a table."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedgrove
from explored_people import as_site_table, every_outcome, people
from fedgrove.cli import app
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import study_text

DATE = {"type": "date"}
BINARY = {"type": "binary"}


def number(low, high):
    return {"type": "number", "range": [low, high]}


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def synthesised(study, table, folder, rows=2000):
    """Return what the command said, its table, and the values that a site reads from that."""
    fedgrove.describe(study, table, folder / "run")
    (folder / "study.toml").write_text(study_text(study))
    out = folder / "made-up.csv"
    said = run("synthesise", folder / "run", "--out", out, "--rows", rows)
    assert f"No problems: {rows:,} rows" in run("check", folder / "study.toml", out)
    return said, pd.read_csv(out), as_read(study, out)


def as_read(study, source):
    sites = read_sites(source, study).values()
    values = np.vstack(
        [np.hstack([rows.values, rows.outcomes])[rows.in_cohort(study)] for rows in sites]
    )
    return pd.DataFrame(values, columns=[*study.feature_names, *study.outcome_columns])


def assert_alike(made_up, real):
    assert (abs(made_up.mean() - real.mean()) < 0.2 * real.std()).all()
    assert (abs(made_up.isna().mean() - real.isna().mean()) < 0.05).all()


def test_every_outcome_type_with_ids_groups_and_environments(tmp_path):
    study = every_outcome(
        columns={"site": "hospital", "id": "record", "group": "person"},
        environments={"north": ["leeds", "york"], "south": ["bath", "kent"]},
    )
    table = as_site_table(people(2000))
    table["record"] = table["person"] = table.index
    table["hospital"] = np.where(table.age < 60, ["leeds", "york"] * 1000, ["bath", "kent"] * 1000)
    said, made_up, read = synthesised(study, table, tmp_path)
    assert "too narrow" in said
    assert "guarantee" not in said
    assert (made_up.synthetic == 1).all()
    assert made_up.hospital.str.startswith("made-up").all()
    assert (made_up.groupby("hospital").environment.nunique() == 1).all()
    ages = made_up.groupby("environment").age.mean()
    assert ages["south"] > ages["north"] + 10
    assert_alike(read, as_read(study, table))


def test_inputs_are_found_that_give_the_derived_variables_and_meet_the_cohort(tmp_path):
    study = Study.model_validate(
        {
            "name": "Derived",
            "columns": {"site": "site"},
            "privacy": {"noise": False},
            "inputs": {
                **dict.fromkeys(["born", "seen", "last_seen", "died_on"], DATE),
                "weight": number(20, 300),
                "height": number(100, 230),
                "pressure": number(50, 300),
                "smoking": {"type": "category", "levels": ["never", "former", "current"]},
                "consent": BINARY,
                "unused": BINARY,
            },
            "features": {
                "age": number(18, 110),
                "bmi": number(10, 70),
                "raised": BINARY,
                "smoked": BINARY,
            },
            "derived": {
                "age": "floor((seen - born) / 365.25)",
                "bmi": "weight / power(height / 100, 2)",
                "raised": "pressure >= 140",
                "smoked": "smoking <> 'never'",
                "days": "coalesce(died_on, last_seen) - seen",
                "died": "died_on IS NOT NULL",
            },
            "outcomes": {
                "death": {"type": "survival", "time": "days", "event": "died", "horizons": [365]}
            },
            "cohort": {
                "where": "age >= 40 AND seen >= '2015-01-01'",
                "only": {"consent": ["yes"], "ward": ["B"]},
                "complete": ["form"],
            },
        }
    )
    random = np.random.default_rng(0)
    rows = 1500
    seen = np.datetime64("2016-01-01") + random.integers(1000, size=rows)
    age = random.uniform(30, 90, rows)
    days = np.ceil(random.exponential(800 * np.exp((60 - age) / 20))).astype(int)
    table = pd.DataFrame(
        {
            "site": random.choice(list("abc"), rows),
            "born": seen - (365.25 * age).astype(int),
            "seen": seen,
            "last_seen": seen + days.clip(max=400),
            "died_on": np.where(days <= 400, seen + days, np.datetime64("NaT")),
            "weight": np.where(random.random(rows) < 0.1, np.nan, random.uniform(55, 110, rows)),
            "height": random.uniform(155, 190, rows),
            "pressure": random.uniform(100, 160, rows),
            "smoking": random.choice(["never", "former", "current"], rows),
        }
    ).assign(consent="yes", unused="no", ward="B", form="done")
    said, made_up, read = synthesised(study, table, tmp_path)
    assert "no guarantee of privacy" in said
    assert "no inputs were found" not in said
    assert len(read) == len(made_up)
    assert made_up.unused.isna().all()
    real = as_read(study, table)
    real["died"] *= real.days <= 365
    real["days"] = real.days.clip(upper=365)
    read["died"] *= read.days <= 365
    read["days"] = read.days.clip(upper=365)
    assert_alike(read, real)
    assert read.age.corr(read.died) == pytest.approx(real.age.corr(real.died), abs=0.1)


def test_omitted_variables_awkward_names_and_sites_that_were_told_apart(tmp_path):
    levels = ["-ve", "+ve", "NA"]
    study = every_outcome(
        features={
            "age": number(0, 120),
            "Synthetic": BINARY,
            "test": {"type": "category", "levels": levels},
            "treated": BINARY,
        },
        report={"by_site": True},
        synopsis={"omit": ["treated", "relapse", "visits", "grade", "score"]},
    )
    table = as_site_table(people(1500))
    table["Synthetic"] = table.treated
    table["test"] = np.resize(levels, len(table))
    said, made_up, read = synthesised(study, table, tmp_path)
    assert "left out treated" in said
    assert (made_up.synthetic_2 == 1).all()
    assert made_up[["treated", "until", "visits"]].isna().all(axis=None)
    assert not {*made_up.hospital} & {*table.hospital}
    assert not made_up.test.str.match("[-+]").any()
    assert_alike(read[["Synthetic", "test"]], as_read(study, table)[["Synthetic", "test"]])


@pytest.fixture(scope="module")
def synopsis(tmp_path_factory):
    study = every_outcome(outcomes={"ill": BINARY})
    out = tmp_path_factory.mktemp("described") / "run"
    fedgrove.describe(study, as_site_table(people()), out)
    return fedgrove.load_synopsis(out)


def test_the_seed_fixes_the_people_and_the_default_is_the_studys_size(synopsis):
    first = fedgrove.synthesise(synopsis)
    assert len(first) == pytest.approx(600, abs=30)
    assert first.equals(fedgrove.synthesise(synopsis))
    assert not first.equals(fedgrove.synthesise(synopsis, seed=1))
    assert len(fedgrove.synthesise(synopsis, rows=1)) == 1


def test_a_rule_that_no_one_can_meet_is_named(synopsis):
    study = every_outcome(outcomes={"ill": BINARY}, cohort={"where": "age > 119"})
    with pytest.raises(fedgrove.UserError, match="age > 119"):
        fedgrove.synthesise(synopsis.model_copy(update={"study": study}))


def test_a_variable_that_cannot_be_matched_is_named(synopsis):
    study = every_outcome(
        outcomes={"ill": BINARY}, inputs={"months": number(0, 600)}, derived={"age": "months / 12"}
    )
    with pytest.warns(UserWarning, match="no inputs were found that give age"):
        fedgrove.synthesise(synopsis.model_copy(update={"study": study}))


def test_bad_requests_are_refused_and_lose_nothing(synopsis, tmp_path):
    out = tmp_path / "mine.csv"
    out.write_text("mine")
    for options, message in (
        ({"out": out}, "already exists"),
        ({"out": out, "overwrite": True, "rows": 10**12}, "must be from 1 to"),
        ({"rows": 0}, "must be from 1 to"),
        ({"seed": -1}, "negative"),
        ({"out": tmp_path / "people.dta"}, r"\.csv"),
    ):
        with pytest.raises(fedgrove.UserError, match=message):
            fedgrove.synthesise(synopsis, **options)
    assert out.read_text() == "mine"
    fedgrove.synthesise(synopsis, out, rows=5, overwrite=True)
    assert len(pd.read_csv(out)) == 5
