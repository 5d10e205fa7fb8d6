"""The attrition table, and the same flow through the gate."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedgrove
from databases import sqlite_database
from fedgrove_client.guard.totals import own_totals
from fedgrove_client.state.snapshot import digest_of, load_snapshot, save_snapshot
from fedgrove_client.tables import blocks
from fedgrove_client.tables.attrition import attrition
from fedgrove_client.tables.reader import read_rows, read_sites
from fedgrove_shared.privacy.mechanism import GaussianMechanism
from fedgrove_shared.stages.describe.flow import flow_counts, flow_statistics, left_out_by_rule
from fedgrove_shared.stages.describe.messages import CountMarginals
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.simulate import convene
from omop_patients import STUDY, attrition_by_hand, by_hand, random_tables

ADULTS = {
    "name": "adults",
    "features": {"age": {"type": "number", "range": [0, 110]}},
    "outcomes": {"died": {"type": "binary"}},
    "cohort": {"where": "age >= 18", "only": {"consent": ["yes"]}},
}


def test_a_redcap_export_goes_from_its_rows_to_the_people_with_an_outcome(tmp_path):
    (tmp_path / "export.csv").write_text(
        "record_id,redcap_event_name,age,consent,died\n"
        "1,baseline_arm_1,50,1,\n1,end_arm_1,,,0\n"
        "2,baseline_arm_1,12,1,\n2,end_arm_1,,,0\n"
        "3,baseline_arm_1,60,0,\n3,end_arm_1,,,1\n"
        "4,baseline_arm_1,70,1,\n"
        "5,baseline_arm_1,80,1,\n5,end_arm_1,,,1\n"
    )
    study = Study.model_validate(ADULTS | {"columns": {"id": "record_id"}})
    assert attrition(study, read_rows(tmp_path / "export.csv", study)) == [
        ("rows in the file", 9),
        ("records, once REDCap's rows are joined", 5),
        ("people in the table", 5),
        ("age >= 18", 4),
        ("consent is yes", 3),
        ("has an outcome", 2),
    ]


def test_a_person_is_left_while_any_of_their_rows_is():
    random = np.random.default_rng(0)
    visits = pd.DataFrame(
        {
            "patient": random.integers(0, 150, 300),
            "age": random.integers(0, 40, 300),
            "consent": random.choice(["yes", "no"], 300),
            "died": random.choice([0, 1, np.nan], 300),
        }
    )
    study = Study.model_validate(ADULTS | {"columns": {"group": "patient"}})
    adults = visits[visits.age >= 18]
    consenting = adults[adults.consent == "yes"]
    expected = [
        part.patient.nunique() for part in (visits, adults, consenting, consenting.dropna())
    ]
    assert [left for _, left in attrition(study, read_rows(visits, study))] == expected


OVER_40 = Study.model_validate(
    STUDY.model_dump() | {"cohort": {"where": "age >= 40"}, "privacy": {"noise": False}}
)


@pytest.fixture(scope="module")
def tables():
    """The first ten people have no observation period."""
    tables = random_tables()
    return tables | {"observation_period": tables["observation_period"].query("person_id > 10")}


@pytest.fixture(scope="module")
def cohort(tables):
    return by_hand(tables)


@pytest.fixture(scope="module")
def left(tables, cohort):
    counts = [*attrition_by_hand(tables), int((cohort.age >= 40).sum())]
    assert (np.diff(counts) < 0).all()
    return counts


@pytest.fixture(scope="module")
def omop_rows(tables, tmp_path_factory):
    return read_rows(sqlite_database(tmp_path_factory.mktemp("omop")).omop_file(tables), OVER_40)


def test_an_omop_database_goes_from_all_its_people_to_the_cohort(database, tables, left):
    steps = attrition(OVER_40, read_rows(database.omop_file(tables), OVER_40))
    assert [words for words, _ in steps] == [
        "people in the database",
        "has an index condition record",
        "is under observation on its date",
        "has 10 days of observation before it",
        "is alive on its date",
        "age >= 40",
        "has an outcome",
    ]
    assert [count for _, count in steps] == [*left, left[-1]]


def test_an_ordinary_table_in_an_omop_study_starts_with_its_own_people(cohort, left):
    steps = attrition(OVER_40, read_rows(cohort, OVER_40))
    assert steps[:2] == [("people in the table", len(cohort)), ("age >= 40", left[-1])]


@pytest.mark.parametrize("block_rows", [7, 4096])
def test_each_person_adds_one_to_one_cell_whatever_the_blocks(
    omop_rows, left, block_rows, monkeypatch
):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", block_rows)
    mechanism, statistics = GaussianMechanism(2, 0, 1.0), flow_statistics(OVER_40)
    totals = own_totals(flow_counts, blocks.Blocks(omop_rows, OVER_40), mechanism, statistics)
    people = dict(totals)["flow"] * mechanism.step(statistics["flow"])
    assert people.tolist() == [left[-1], *-np.diff(left)]


def test_whom_a_sample_holds_does_not_decide_whether_those_with_no_row_count(omop_rows, tmp_path):
    """Otherwise one person, by being left out of a sample, would move a sum by millions."""
    rows = replace(omop_rows, outside=(10**6, 0, 0, 0))
    counted = []
    for share in (0.5, 1 - 1e-9):
        federation = convene(STUDY, {"a": rows, "b": rows}, tmp_path / str(share))
        flow = federation.ask(CountMarginals(), 1, share)["flow"]
        counted.append(flow.value[1] > 10**5)
    assert counted[0] == counted[1]


def test_the_approved_copy_and_its_digest_hold_those_who_have_no_row(omop_rows, tmp_path):
    save_snapshot(tmp_path / "rows", omop_rows)
    loaded = load_snapshot(tmp_path / "rows", omop_rows.mapping)
    assert loaded.outside == omop_rows.outside and digest_of(loaded) == digest_of(omop_rows)
    one_more = replace(loaded, outside=(loaded.outside[0] + 1, *loaded.outside[1:]))
    assert digest_of(one_more) != digest_of(loaded)


def test_a_run_with_both_kinds_of_site_reports_the_flow(tables, cohort, left, tmp_path):
    (sites := tmp_path / "sites").mkdir()
    sqlite_database(sites).omop_file(tables)
    cohort.to_csv(sites / "clinic.csv", index=False)
    run = fedgrove.simulate(OVER_40, sites, tmp_path / "run")
    *entry, too_young = -np.diff(left)
    expected = 2 * left[-1], *entry, 2 * too_young
    federation = convene(OVER_40, read_sites(sites, OVER_40), tmp_path / "opened")
    assert tuple(federation.ask(CountMarginals(), 0)["flow"].value) == expected
    # An exact run stores them rounded, and without those that are small.
    stored = tuple(round(count, -1) if count >= 10 else 0 for count in expected)
    assert run.coordinator_model.stored.description.flow == stored
    assert len(pd.read_csv(tmp_path / "run/sites/ward/predictions.csv")) == len(cohort)
    page = (tmp_path / "run/coordinator/report.html").read_text(encoding="utf-8")
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())
    assert "is under observation on its date" in text
    assert "that of their first condition record with concept 100 or a descendant" in text
    assert "bleed was the first condition record with concept 600" in text
    assert "All records supplied were included" not in text


def test_a_flow_stored_without_the_entry_rules_keeps_its_labels():
    assert left_out_by_rule(OVER_40, (150.0, 30.0)) == [("age >= 40", 30.0)]


def test_a_person_whom_the_person_table_lists_often_is_counted_once(database, tables, omop_rows):
    person = tables["person"]
    repeated = tables | {"person": pd.concat([person, person[:20], person[:20]])}
    assert read_rows(database.omop_file(repeated), OVER_40).outside == omop_rows.outside
