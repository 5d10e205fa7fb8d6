"""The same patients, in each form that a hospital may hold them, give the same predictions."""

import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_equal

from consortium import fedgrove
from databases import sqlite_database
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.study_file import load_study
from omop_patients import STUDY_TEXT, by_hand, random_tables

DERIVED = """
[derived]
high = "sbp >= 140 OR diabetes"

[cohort]
where = "admitted > '2020-02-03'"

[features]
high = { type = "binary" }
"""
BINARY = ["diabetes", "statin", "stent", "bleed", "relapsed", "cut", "died"]
FOLLOW_UP = ["bleed", "t", "relapsed", "cut", "death_day", "died"]


def as_csv(folder, table, omop):
    table.to_csv(folder / "ward.csv", index=False)
    return folder / "ward.csv"


def as_excel(folder, table, omop):
    table.to_excel(folder / "ward.xlsx", index=False)
    return folder / "ward.xlsx"


def as_parquet(folder, table, omop):
    table.to_parquet(folder / "ward.parquet")
    return folder / "ward.parquet"


def as_spss(folder, table, omop):
    coded = table.assign(sex=table.sex.map({"male": 1, "female": 2}), **(2 - table[BINARY]))
    labels = {"sex": {1: "Male", 2: "Female"}} | {name: {1: "Yes", 2: "No"} for name in BINARY}
    pyreadstat.write_sav(coded, folder / "ward.sav", variable_value_labels=labels)
    return folder / "ward.sav"


def as_sql(folder, table, omop):
    database = sqlite_database(folder)
    table.to_sql("patients", database.engine, index=False)
    return database.query_file("SELECT * FROM patients ORDER BY id")


def as_omop(folder, table, omop):
    return sqlite_database(folder).omop_file(omop)


def as_redcap(folder, table, omop):
    events = {
        "baseline_arm_1": table.drop(columns=FOLLOW_UP),
        "end_arm_1": table[["id", *FOLLOW_UP]],
    }
    long = pd.concat(part.assign(redcap_event_name=event) for event, part in events.items())
    return as_csv(folder, long.sort_values("id", kind="stable"), omop)


@pytest.fixture(scope="module")
def patients():
    omop = random_tables(200, seed=1)
    return by_hand(omop).loc[:, :"died"].astype(dict.fromkeys(BINARY, float)), omop


@pytest.fixture(scope="module")
def trained(tmp_path_factory, patients):
    """A run's folder. Its site `ward` gave a CSV file."""
    folder = tmp_path_factory.mktemp("same")
    (data := folder / "data").mkdir()
    (folder / "study.toml").write_text(STUDY_TEXT.replace("[features]\n", DERIVED))
    patients[0][::2].to_csv(data / "other.csv", index=False)
    as_csv(data, *patients)
    fedgrove("simulate", folder / "study.toml", data, "--out", folder / "run")
    return folder


@pytest.mark.parametrize("save", [as_excel, as_parquet, as_spss, as_sql, as_omop, as_redcap])
def test_each_form_gives_the_rows_and_predictions_of_the_csv_file(
    trained, patients, tmp_path, save
):
    source, site = save(tmp_path, *patients), trained / "run/sites/ward"
    expected = (site / "predictions.csv").read_text()
    assert len({line.split(",")[1] for line in expected.splitlines()}) > 20
    fedgrove("predict", site, source, "--out", tmp_path / "predicted.csv")
    assert (tmp_path / "predicted.csv").read_text() == expected

    # Training sees only these, so it gives the same model too.
    study = load_study(trained / "study.toml")
    rows, from_csv = (read_rows(table, study) for table in (source, trained / "data/ward.csv"))
    of_the_source = {"mapping": None, "outside": None, "attrition_steps": None}
    assert_equal(*(vars(own) | {"ids": list(own.ids)} | of_the_source for own in (rows, from_csv)))
