"""Each step that the test in a browser leaves out, with its failures. Files carry the messages."""

import errno
import sqlite3
import threading
from contextlib import closing
from datetime import date, timedelta

import pandas as pd
import pytest

from console_study import SITES, STUDY, in_local_terms
from consortium import free_port, wait_until
from fedgrove.console import demo, pages
from fedgrove_client.guard.sent_log import Sent
from fedgrove_client.service import approving
from fedgrove_client.state.budget import log_of
from fedgrove_client.state.contact import Contact
from fedgrove_client.state.directory import Secrets
from fedgrove_client.state.snapshot import load_snapshot
from fedgrove_server.state.runs import Progress
from fedgrove_shared.protocol.codes import Code
from fedgrove_simulation.synthetic import flu_cohort


def approved_rows(visitor, run):
    directory = visitor.console.directory
    return load_snapshot(directory.snapshot_file(run), directory.approval(run).mapping)


def test_a_study_is_described_by_files_and_then_explored_and_analysed(consoles):
    hub = consoles.hub
    east, _ = consoles.enrol()
    east.get("/connection")
    east.sees("your request to be admitted", "connection-by-files")
    for path, text in (("/sent", "Nothing about"), ("/tables", "no table"), ("/budget", "Nothing")):
        east.get(path)
        east.sees(text, f"{path[1:]}-empty")
    run = consoles.propose(workflow="describe")
    east.get(f"/runs/{run}/print")
    east.sees("The board’s decision", "print")
    consoles.approve(run)
    consoles.exchange(run)
    hub.sees("Round 2 waits for east, north.", "hub-exchange")
    east.sees("Your latest reply", "site-exchange")
    east.get(f"/runs/{run}")
    east.sees("This site answered round 1", "site-running")
    consoles.finish(run)

    east.get(f"/runs/{run}/sent")
    east.sees("differentially private for each person, with ε = 4.00", "sent-in-run")
    east.get("/sent")
    east.sees("3 messages", "sent")
    east.get("/budget")
    east.sees("ε = 4.00 of a cap of 10")
    hub.get("/")
    hub.sees("Finished", "runs")
    hub.post(f"/runs/{run}/explore", {"formula": "ill ~ agee"})
    hub.sees("did you mean 'age'", "explore-failed")
    assert hub.form(f"/runs/{run}/explore")["formula"] == ["ill ~ agee"]
    hub.submit(f"/runs/{run}/explore", formula="ill ~ age + cough", effect="cough")
    assert "Written by fedgrove" in hub.text
    hub.get(f"/runs/{run}/explore")
    hub.sees("ill ~ age + cough, the effect of cough", "explore")
    effects = hub.get(f"/runs/{run}/results/explored/1/effects.csv").text
    assert "risk_difference" in effects

    analysis = '[[analysis]]\nname = "main"\nformula = "ill ~ age + cough"\n'
    hub.post("/study", {"text": STUDY + analysis})
    hub.get("/propose")
    hub.sees("Run the analyses", "propose-analyses")
    hub.submit("/propose", synopsis=run)
    hub.sees("Only the analyses start from a synopsis")
    hub.submit("/propose", workflow="analyse")
    hub.sees("Rehearsed on the synopsis", "cost-analyses")
    assert hub.console.preview.spending["east"].before == pytest.approx(4, abs=0.01)
    analysed = consoles.hand_out()
    east.sees("ε = 1 for each patient", "terms-analyses")
    consoles.approve(analysed)
    consoles.finish(analysed)
    hub.get(f"/runs/{analysed}")
    assert b"cough = yes" in dict(hub.downloads(".csv"))["coefficients.csv"]


def test_each_problem_is_shown_and_a_corrected_table_keeps_its_matches(consoles):
    east, _ = consoles.enrol()
    run = consoles.propose()
    table = in_local_terms(consoles.tables["east"]).rename(columns={"Swab": "ill"})
    table["Cough"] = consoles.tables["east"]["cough"]
    faulty = table.copy()
    faulty.iloc[3, 1] = "445"
    east.post(f"/runs/{run}/upload", files={"table": ("ward.csv", b"%PDF")})
    east.sees("it is a document", "table-failed")
    consoles.check("east", run, faulty)
    east.sees("Age at visit 5'445' is outside the range 0 to 110", "problems")
    east.submit(f"/runs/{run}/check", blank_invalid="yes")
    east.sees("has no problems")
    assert east.console.checks[run].variables["age"].blank == 1

    east.post(f"/runs/{run}/mapping", {"text": "[units]\nage = 3"})
    east.sees("The mapping: [units] age: must be a table", "mapping-failed")
    east.post(f"/runs/{run}/upload", files={"table": ("new.csv", table.to_csv(index=False))})
    assert "Suggested" not in east.text

    # A console that is started again has lost only the check, which one press repeats.
    again = consoles.open("east")
    again.get(f"/runs/{run}/check")
    again.sees("It approves nothing", "unchecked")
    again.submit(f"/runs/{run}/check")
    again.submit(f"/runs/{run}/approve")
    temperatures = approved_rows(again, run).values[:, 3]
    expected = consoles.tables["east"]["temperature"]
    pd.testing.assert_series_equal(pd.Series(temperatures), expected, check_names=False)


def test_a_yes_covers_only_what_its_own_page_showed(consoles, tmp_path):
    east, _ = consoles.enrol()
    run = consoles.propose()
    file = tmp_path / "ward.csv"
    consoles.tables["east"].to_csv(file, index=False)
    east.post(f"/runs/{run}/path", {"path": f'"{file}"'})
    stale_columns = east.form(f"/runs/{run}/columns")
    east.post(f"/runs/{run}/check")
    stale_approval = east.form(f"/runs/{run}/approve")

    east.post(f"/runs/{run}/mapping", {"text": 'not_collected = ["cough"]'})
    east.post(f"/runs/{run}/columns", stale_columns)
    east.sees("perhaps in another tab")
    east.post(f"/runs/{run}/approve", stale_approval)
    east.sees("Nothing was approved")
    assert not east.console.directory.approvals()

    consoles.tables["east"].head(50).to_csv(file, index=False)
    east.submit(f"/runs/{run}/approve")
    assert len(approved_rows(east, run)) == 120


def test_an_option_that_was_changed_but_not_checked_is_never_passed_over(consoles):
    east, _ = consoles.enrol()
    run = consoles.propose()
    consoles.check("east", run)
    assert "cohort" in east.form(f"/runs/{run}/approve")
    east.submit(f"/runs/{run}/approve", model_only="yes")
    east.sees("Nothing was approved yet")
    east.sees("will send no sum")
    assert not east.console.directory.approvals()
    east.submit(f"/runs/{run}/approve")
    assert east.console.directory.approval(run).model_only


def test_a_table_that_is_used_again_keeps_its_cohort_and_its_limit_on_rows(consoles):
    east, _ = consoles.enrol()
    first = consoles.propose()
    consoles.check("east", first).submit(f"/runs/{first}/check", cohort="kids", max_rows="5000")
    east.submit(f"/runs/{first}/approve")
    second = consoles.propose(workflow="describe")
    east.post(f"/runs/{second}/earlier", {"earlier": first})
    for step in ("columns", "codes", "approve"):
        east.submit(f"/runs/{second}/{step}")
    approval = east.console.directory.approval(second)
    assert (approval.cohort, approval.row_limit) == ("kids", 5000)


def test_a_site_that_is_not_in_a_plan_is_offered_only_its_model(consoles):
    *_, south = consoles.enrol(SITES)
    run = consoles.propose(sites=["east", "north"])
    south.sees("it can only receive the finished model")
    assert "What is the privacy risk?" not in south.text
    consoles.check("south", run).submit(f"/runs/{run}/approve")
    assert south.console.directory.approval(run).model_only


def test_no_conversion_is_lost_without_a_word(consoles):
    east, _ = consoles.enrol()
    run = consoles.propose()
    columns = f"/runs/{run}/columns"
    codes = f"/runs/{run}/codes"
    table = consoles.tables["east"].assign(temperature=98.6)
    consoles.check("east", run, table)
    for choice in ("none", "4"):
        east.get(columns)
        east.submit(columns, **{"column-4": choice})
    east.sees("A conversion is suggested")

    own_unit = {"ours-0-0": "0", "theirs-0-0": "1", "ours-0-1": "10", "theirs-0-1": "11"}
    east.submit(codes, **own_unit)
    east.sees("To use the values that you gave for age")
    east.submit(codes, **{"unit-0": "own"})
    east.get(codes)
    east.submit(codes, **{"unit-0": ""})
    assert [*east.console.checks[run].draft.mapping.units] == ["temperature"]


def test_exact_sums_and_repeated_people_each_need_an_answer_of_their_own(consoles):
    east, _ = consoles.enrol()
    run = consoles.propose(STUDY + "[privacy]\nnoise = false")
    east.sees("There is no guarantee", "terms-exact")
    table = consoles.tables["east"].assign(patient_id=[f"n{row // 3}" for row in range(120)])
    consoles.check("east", run, table).sees("more than once", "approve-exact-repeats")
    east.submit(f"/runs/{run}/approve", accept_repeats="yes")
    east.sees("its sums are exact and have no privacy guarantee. Nothing was approved.")
    east.submit(f"/runs/{run}/approve", allow_exact="yes", accept_repeats=[])
    east.sees("seem to be repeated, so nothing was approved")
    assert not east.console.directory.approvals()
    east.submit(f"/runs/{run}/approve", allow_exact="yes", accept_repeats="yes")
    assert run in east.console.directory.approvals()


def test_a_cap_or_a_peers_wrong_key_stops_approval(consoles):
    east, north = consoles.enrol()
    run = consoles.propose()
    east.post("/budget", {"cohort": "default", "cap": "3"})
    consoles.check("east", run).sees("raise the cap under Budget", "past-cap")
    east.post("/budget", {"cohort": "default", "cap": "nan"})
    east.sees("The cap must be a number")
    east.submit("/budget", cap="4")

    east.post(f"/runs/{run}/check")
    approval = east.form(f"/runs/{run}/approve")
    east.post("/peers", {"site": "north", "fingerprint": "0" * 32})
    east.sees("That is not the key which the plan gives north", "peers-wrong")
    east.post(f"/runs/{run}/approve", approval)
    east.sees("The key of north is not the one")
    east.get("/peers")
    east.submit("/peers", fingerprint=north.console.shown.secrets.public.fingerprint.upper())
    east.sees("the key of north is confirmed")
    east.post(f"/runs/{run}/approve", approval)
    east.sees(f"You have approved {run}")


def test_a_query_is_a_table_and_a_password_is_never_stored(consoles, tmp_path):
    east, _ = consoles.enrol()
    run = consoles.propose()
    with closing(sqlite3.connect(tmp_path / "ward.db")) as database:
        consoles.tables["east"].to_sql("visits", database, index=False)
    path = f"/runs/{run}/query"
    east.post(path, {"database": "sqlite://user:hunter2@/ward.db", "query": "SELECT 1"})
    east.sees("it holds a password")
    address = f"sqlite:///{tmp_path / 'ward.db'}"
    east.post(path, {"database": address, "query": "DELETE FROM visits"})
    east.sees("query.sql: ")
    east.post(path, {"database": address, "query": "SELECT * FROM visits LIMIT 70"})
    east.submit(f"/runs/{run}/columns")
    own_unit = {"ours-0-0": "0", "theirs-0-0": "1", "ours-0-1": "10", "theirs-0-1": "11"}
    east.submit(f"/runs/{run}/codes", **{"unit-0": "own"}, **own_unit)
    east.submit(f"/runs/{run}/approve")
    ages = consoles.tables["east"]["age"].astype(float)[:70]
    assert approved_rows(east, run).values[:, 0].tolist() == (ages + 1).tolist()


def test_a_run_is_declined_withdrawn_from_cancelled_resumed_and_dropped_from(consoles):
    hub = consoles.hub
    east, north, south = consoles.enrol(SITES)
    run = consoles.propose()
    stored = hub.console.run(run)
    south.submit(f"/runs/{run}/decline")
    south.sees("Declined", "declined")
    assert "A plan is waiting" not in south.html
    for name in ("east", "north"):
        consoles.check(name, run).submit(f"/runs/{run}/approve")
    consoles.exchange(run)
    hub.sees("south answered FG101")
    hub.get(f"/runs/{run}")
    hub.submit(f"/runs/{run}/cancel")
    hub.sees("Cancelled", "run-cancelled")
    hub.post(f"/runs/{run}/start")
    assert stored.state == "running"

    hub.get(f"/runs/{run}/drop")
    hub.sees("The run needs 2 sites, and has 3", "drop")
    hub.submit(f"/runs/{run}/drop", site="south")
    hub.post(f"/runs/{run}/drop", {"site": "east"})
    hub.sees("they approved a quorum of 2")
    assert stored.attendance.dropped() == ["south"]

    north.get(f"/runs/{run}")
    north.submit(f"/runs/{run}/withdraw")
    north.sees("You have withdrawn", "withdrawn")
    assert not north.console.directory.snapshot_file(run).exists()
    east.get("/tables")
    east.sees("ward.csv", "tables")


def test_a_standing_approval_is_granted_acts_and_is_ended(consoles):
    east, _ = consoles.enrol()
    first = consoles.propose()
    consoles.approve(first)
    until = str(date.today() + timedelta(days=9))
    east.submit(f"/runs/{first}/standing", epsilon="6", until="soon")
    east.sees("Give the last day as a date")
    east.submit(f"/runs/{first}/standing", epsilon="6", until=until)
    east.sees("may cost each person up to ε = 6", "standing")
    east.sees("These are the rows that you gave the console on")
    east.submit(f"/runs/{first}/grant")

    second = consoles.propose(STUDY.replace("logistic", "joint"))
    consoles.hub.post(f"/runs/{second}/exchange")
    files = [*consoles.hub.downloads(".request")]
    files.append(("plan.json", consoles.hub.get(f"/runs/{second}/plan.json").content))
    east.post("/exchange", files=[("requests", file) for file in files])
    east.sees(f"{second} is approved by standing-1")
    east.get("/budget")
    east.sees(f"{second}: ε = 4, approved at", "budget")
    east.submit("/standing/end")
    east.sees(f"keep their approval until you withdraw: {second}")

    third = consoles.propose(STUDY.replace("110", "120"))
    east.sees("Changed features.age.range", "terms-changed")
    east.get(f"/runs/{third}/table")
    east.submit(f"/runs/{third}/earlier")
    east.sees("ward.csv has 120 rows")


def test_a_change_is_told_in_words_and_a_default_with_its_value(consoles):
    east, _ = consoles.enrol()
    analysis = '[[analysis]]\nname = "{}"\nformula = "ill ~ {}"\n'.format
    earlier = STUDY + analysis("main", "age") + analysis("old", "sex")
    first = consoles.propose(earlier + "[privacy]\nepsilon = 1", workflow="describe")
    consoles.check("east", first).submit(f"/runs/{first}/approve")
    consoles.propose(STUDY + analysis("main", "age + sex") + analysis("new", "cough"))
    east.sees('Changed formula in the analysis "main". It was: Logistic regression of ill on age,')
    east.sees("It is now: Logistic regression of ill on age and sex,")
    east.sees('Added the analysis "new": Logistic regression of ill on cough,')
    east.sees('Removed the analysis "old": Logistic regression of ill on sex,')
    assert "{" not in east.text
    east.sees("Changed privacy.epsilon: from 1.0 to 4.0")
    east.sees('Changed workflow: from "describe" to "train"')


def test_a_long_check_shows_its_progress_and_holds_up_no_other_page(consoles, monkeypatch):
    east, _ = consoles.enrol()
    run = consoles.propose()
    consoles.check("east", run)
    may_end = threading.Event()

    def review(*_):
        may_end.wait()
        raise OSError(errno.ENOSPC, "No space left on device", "scratch")

    monkeypatch.setattr(approving, "review", review)
    monkeypatch.setattr(pages, "_PATIENCE_SECONDS", 0)
    try:
        waiting = east.send(f"/runs/{run}/check").url
        wait_until(lambda: "Step" in east.client.get(waiting).text, "the check to begin")
        east.get(waiting.path.removeprefix(f"/{east.console.secret}"))
        east.sees("Step 1 of 2, checking the 120 rows of ward.csv", "working")
        east.send(f"/runs/{run}/check")
        east.sees("still at work on that")
        east.send("/budget", {"cohort": "default", "cap": "7"})
        wait_until(lambda: len(east.console.jobs.unfinished()) == 1, "the cap")
        east.get("/budget")
        east.sees("of a cap of 7")
        east.sees("Checking the table is under way")
    finally:
        may_end.set()

    # Someone who closed the tab meanwhile still learns how it ended.
    wait_until(lambda: not east.console.jobs.unfinished(), "the check")
    east.get("/")
    east.sees("⚠ Checking the table failed")
    assert "scratch: No space left on device." in east.client.get(waiting).text


def test_a_failure_is_in_the_title_of_every_page(consoles):
    hub = consoles.hub
    hub.post("/set-up", {"host": "https://study.example", "port": "8443"})
    hub.sees("is not a host that sites can dial", "set-up-failed")
    assert not hub.folder.exists()
    east, _ = consoles.enrol()
    run = consoles.propose()
    east.post("/connection/way")
    east.console.serving.is_served = True
    Contact(state="lost", cause="Cannot reach the coordinator.").save(east.console.directory)
    east.get("/connection")
    east.sees("⚠ Not connected · Connection · east", "connection-lost")

    hub.post("/connection", {"host": "127.0.0.1", "port": "1"})
    hub.sees("Saved", "hub-connection")
    hub.console.serving.is_served = True
    stored = hub.console.run(run)
    stored.enqueue()
    stored.report(Progress(round=2, waiting=("north",), lost=("north",)))
    hub.get(f"/runs/{run}")
    hub.sees(f"● {run} is held up")
    hub.sees("north No word yet Not connected Yet to answer", "run-held-up")
    stored.report(Progress(round=2, problem="north answered FG101."))
    stored.dequeue()
    hub.get(f"/runs/{run}")
    hub.sees(f"⚠ {run} has paused", "run-paused")

    east.post("/connection/way", {"by_files": "yes"})
    consoles.check("east", run).submit(f"/runs/{run}/approve")
    refusal = Sent.refusing(Code.BAD_TABLE, "", "survey", 1)
    later = refusal.model_copy(update={"time": refusal.time + timedelta(seconds=1)})
    log_of(east.console.directory, run).append(later)
    east.get(f"/runs/{run}")
    east.sees("Round 1: FG104", "site-refused")
    east.get("/budget")
    east.sees("A run has stopped")

    east.console.directory.approval_file(run).write_text("{", encoding="utf-8")
    assert east.get("/").status_code == 500
    east.sees("Restore it from a backup", "damaged")


def test_a_study_with_mistakes_never_replaces_the_last_sound_one(consoles):
    hub = consoles.hub
    consoles.enrol(["east"])
    hub.get("/study")
    hub.sees("A study file names the variables", "study-empty")
    hub.post("/study", {"text": STUDY})
    hub.post("/study/load", files={"study": ("study.toml", "name = ")})
    hub.sees("is not valid TOML")
    assert hub.get("/study.toml").text == STUDY
    hub.post("/study/revert")
    hub.get("/propose")
    hub.sees("A study needs at least two sites", "propose-too-few")

    consoles.enrol(["north"])
    hub.post("/study", {"text": STUDY + "[privacy]\nepsilon = 12"})
    hub.get("/propose")
    hub.submit("/propose")
    hub.sees("would refuse this plan", "cost-past-cap")
    assert hub.console.shown.runs() == []


def test_the_demo_has_a_plan_waiting_that_its_suggestions_alone_can_approve(consoles, tmp_path):
    _, sites = demo.prepare(tmp_path / "demo")
    assert [folder.name for folder in sites] == [*SITES]
    north = consoles.open("demo/north")
    north.get("/")
    north.sees("● A plan is waiting")
    (run,) = north.console.plans()
    north.get(f"/runs/{run}/columns")
    for step in ("columns", "codes", "approve"):
        north.submit(f"/runs/{run}/{step}")
    table = flu_cohort()[1].query("site == 'citizen-2'")
    rows = approved_rows(north, run)
    assert rows.values[:, 0].round(9).tolist() == table["age"].tolist()
    assert rows.outcomes[:, 0].tolist() == table["flu"].tolist()


def test_a_coordinator_moves_renews_dismisses_and_revokes(consoles):
    hub = consoles.hub
    east, _ = consoles.enrol()
    before = hub.console.directory.server_file.read_bytes()
    hub.post("/connection/renew")
    assert hub.console.directory.server_file.read_bytes() != before
    port = free_port()
    hub.submit("/connection", port=str(port))
    hub.sees("Send each site the new invitation")
    hub.post("/connection/check")
    hub.sees(f"Port {port} is free", "hub-checked")

    invitation = {"invitation": ("invite.json", hub.get("/invite.json").content)}
    east.post("/connection/invitation", {"fingerprint": "0" * 32}, invitation)
    east.sees("That invitation has another fingerprint")
    assert east.console.directory.invite.port != port
    fingerprint = hub.console.directory.invite.fingerprint
    east.post("/connection/invitation", {"fingerprint": fingerprint}, invitation)
    assert east.console.directory.invite.port == port

    impostor = Secrets(name="east", seed="ab" * 32).public
    hub.console.directory.applicants.add(impostor)
    hub.post("/sites/admit", {"fingerprint": impostor.fingerprint})
    hub.sees("Another key already has the name east")
    hub.post("/sites/dismiss", {"fingerprint": impostor.fingerprint})
    assert hub.console.directory.applicants.waiting() == []
    hub.submit("/sites/revoke", site="north")
    hub.sees("You have revoked north", "revoked")
    assert [*hub.console.directory.sites()] == ["east"]


def test_a_redcap_export_is_matched_by_its_dictionary(consoles):
    east, _ = consoles.enrol()
    run = consoles.propose()
    dictionary = """Variable / Field Name,Form Name,Field Type,Field Label,Choices
id,visit,text,Record,
age,visit,text,Age,
sex,visit,radio,Sex,"1, male | 2, female"
cough,visit,yesno,Cough,
temperature,visit,text,Temperature,
ill,visit,yesno,Ill,
"""
    table = consoles.tables["east"]
    export = table.assign(sex=table["sex"].map({"male": 1, "female": 2})).to_csv(index=False)
    files = {"table": ("export.csv", export), "dictionary": ("dictionary.csv", dictionary)}
    east.post(f"/runs/{run}/upload", files=files)
    east.submit(f"/runs/{run}/check")
    assert east.console.checks[run].variables["sex"].levels == dict(table["sex"].value_counts())
    east.submit(f"/runs/{run}/approve")
    east.sees(f"You have approved {run}")
