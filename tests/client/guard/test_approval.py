"""What an operator is shown at approval, and what stops one."""

import math

import numpy as np
import pandas as pd
import pytest

from cohorts import small_study, small_table
from consortium import Consortium, attempt, fedgrove, refused
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.tables.mapping import mapping_path
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.accountant import epsilon_of, mu_of
from fedgrove_shared.study.definition import Study
from sites import with_top_bit

TABLE = small_table((200, 30, 30, 30, 30, 30))
OWN = TABLE[TABLE["site"] == "a"]


@pytest.fixture
def sites(tmp_path):
    return Consortium(tmp_path, dict(list(TABLE.groupby("site"))), cap=200)


def changed(**fields):
    return Study.model_validate(small_study().model_dump() | fields)


def approving(sites, plan, table=OWN):
    table.to_csv(sites.table("a"), index=False)
    return "site", "approve", sites.folder / "a", plan, "--data", sites.table("a")


def plan_of(sites, study=None):
    return sites.propose(study or small_study(), approving="").plan_file


def fingerprint_of(sites, name):
    return SiteDirectory(sites.folder / name).secrets.public.fingerprint


def test_the_terms_name_the_protected_unit(sites):
    by_row = fedgrove("site", "show", sites.folder / "a", plan_of(sites))
    assert "The protected unit is one row" in by_row
    assert "has ε = 8.9, and someone in five has ε = 28" in by_row
    households = changed(columns={"id": "id", "group": "household"})
    shown = fedgrove("site", "show", sites.folder / "a", plan_of(sites, households))
    assert "The protected unit is all the rows with one household" in shown


@pytest.mark.parametrize(
    ("heading", "group"),
    [("PatientID", None), ("mrn", None), ("patient", "id"), ("patient", "household")],
)
def test_a_person_in_two_units_stops_approval_until_it_is_answered(heading, group, sites):
    table = OWN.assign(**{heading: np.arange(200) % 190, "household": np.arange(200) // 4})
    plan = plan_of(sites, changed(columns={"id": "id", "group": group}))
    words = approving(sites, plan, table)
    said = refused(*words, "--yes")
    assert f"{heading!r} has 10 values" in said and "--accept-repeats" in said
    refused(*words, typed="n\ny\n")
    assert not SiteDirectory(sites.folder / "a").approvals()
    assert attempt(*words, typed="y\ny\n").ok
    fedgrove(*words, "--yes", "--accept-repeats")


def test_five_visits_each_stop_it_with_no_identifier_at_all(sites):
    people = small_table((120,), labelled=1)
    visits = people.loc[people.index.repeat(5)].assign(id=range(600))
    assert "near copy" in refused(*approving(sites, plan_of(sites), visits), "--yes")
    by_visit = plan_of(sites, changed(columns={"group": "id"}))
    assert "near copy" in refused(*approving(sites, by_visit, visits), "--yes")


def test_repeats_within_the_group_and_flags_stop_nothing(sites):
    table = OWN.assign(patient=np.arange(200) // 2, participant=np.arange(200) % 2, mrn="")
    plan = plan_of(sites, changed(columns={"id": "id", "group": "patient"}))
    assert "WARNING" not in fedgrove(*approving(sites, plan, table), "--yes")


def test_the_date_order_and_the_decimal_mark_are_shown_and_kept(sites):
    study = changed(inputs={"seen": {"type": "date"}})
    dates = pd.date_range("2024-01-01", periods=200).strftime("%d/%m/%Y")
    table = OWN.assign(seen=dates, pulse=["80,125", "72,5"] * 100)
    run = sites.propose(study, approving="")
    said = fedgrove(*approving(sites, run.plan_file, table), "--yes")
    assert "seen is read with the day first" in said
    assert "pulse is read with the decimal comma" in said
    mapping = SiteDirectory(sites.folder / "a").approval(run.name).mapping
    assert mapping.conventions == {"pulse": "decimal comma", "seen": "day first"}


def test_a_range_that_leaves_a_patient_out_need_not_keep_the_site_from_approving(sites):
    features = small_study().model_dump()["features"]
    features["age"]["range"] = (0, 96)
    table = OWN.assign(age=["97", *OWN["age"][1:]])
    words = approving(sites, plan_of(sites, changed(features=features)), table)
    assert "--blank-invalid" in refused(*words, "--yes")
    assert "is taken as blank" in fedgrove(*words, "--yes", "--blank-invalid")


def test_the_terms_name_each_key_that_is_new_changed_or_unconfirmed(sites):
    folder, first = sites.folder / "a", plan_of(sites)
    fedgrove("site", "confirm", folder, "b", fingerprint_of(sites, "b").upper().replace("-", " "))
    said = fedgrove(*approving(sites, first), "--yes")
    assert "b (north; confirmed)" in said and "New: c, d, e, f" in said
    # With b dropped, each of five sites adds a third of the variance, and only a's is secret.
    assert f"ε would be {epsilon_of(mu_of(4) * math.sqrt(3)):.3g}" in said

    fedgrove("coordinator", "revoke", sites.hub, "c", "--yes")
    (sites.folder / "c").rename(sites.folder / "old c")
    sites.enrol("c")
    second = plan_of(sites)
    shown = fedgrove("site", "show", folder, second)
    assert "Changed: c" in shown and "d (south; as before, but not confirmed)" in shown
    assert "--new-key" in refused(*approving(sites, second), "--yes")
    fedgrove(*approving(sites, second), "--yes", "--new-key", "c")
    for name in "def":
        fedgrove("site", "confirm", folder, name, fingerprint_of(sites, name))
    assert "confirmed every other site's key" in fedgrove("site", "show", folder, second)


def test_a_plan_with_another_key_than_the_confirmed_one_is_refused_from_the_first(sites):
    fedgrove("site", "confirm", sites.folder / "a", "b", fingerprint_of(sites, "c"))
    assert "The key of b is not" in refused(*approving(sites, plan_of(sites)), "--yes")
    assert "no fingerprint" in refused("site", "confirm", sites.folder / "a", "b", "1234")


@pytest.mark.parametrize("tampering", [with_top_bit, lambda key: "00" * 32, lambda key: "ff" * 32])
def test_a_key_that_fedgrove_would_never_make_is_refused(tampering, sites, tmp_path):
    proposal = sites.propose(small_study(), approving="").proposal
    *honest, last = proposal.sites
    forged = last.model_copy(update={"masking_key": tampering(honest[1].masking_key)})
    storage.save(
        plan := tmp_path / "forged.json", proposal.model_copy(update={"sites": (*honest, forged)})
    )
    assert "tampered" in refused(*approving(sites, plan), "--yes")
    storage.save(request := tmp_path / "request.json", forged.model_copy(update={"name": "g"}))
    assert "not one that fedgrove makes" in refused(
        "coordinator", "admit", sites.hub, request, "--yes"
    )


def test_yes_does_not_vouch_for_a_cell_of_several_lines(sites):
    words = approving(sites, plan_of(sites), OWN.assign(note="seen,\nand sent home"))
    refusal = refused(*words, "--yes")
    assert "multiline_cells = true" in refusal
    assert "--blank-invalid" not in refusal
    mapping_path(sites.table("a")).write_text("multiline_cells = true")
    assert "matches: 200 rows" in fedgrove(*words, "--yes")
