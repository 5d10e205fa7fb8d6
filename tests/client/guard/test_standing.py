"""What a standing approval approves, what it leaves to the operator, and on which rows."""

import builtins
import io
import shutil
from datetime import timedelta

import numpy as np
import pytest

from cohorts import small_study, small_table
from consortium import COORDINATOR, Consortium, attempt, fedgrove, refused, wait_until
from fedgrove_client.guard.account import ATTEMPT_FILE
from fedgrove_client.guard.sent_log import now
from fedgrove_client.state import standing
from fedgrove_client.state.decisions import decline
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.state.plan_comparison import forbidden_differences
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.schema import added_key
from fedgrove_shared.stages.describe.messages import CountMarginals
from fedgrove_shared.study.definition import Study
from sites import budget, census, federation_of, registry

TABLE = small_table((150, 110), labelled=1)
TOMORROW = (now() + timedelta(days=1)).date()


def study_with(method="joint", epsilon=2, **fields):
    changes = {"privacy": {"epsilon": epsilon}, "model": {"method": method}} | fields
    return Study.model_validate(small_study().model_dump() | changes)


@pytest.fixture
def sites(tmp_path):
    with Consortium(tmp_path, dict(list(TABLE.groupby("site")))) as consortium:
        yield consortium


@pytest.fixture
def first(sites):
    return sites.propose(study_with())


@pytest.fixture
def ward(sites):
    return SiteDirectory(sites.folder / "a")


def granting(folder, run, epsilon=8, until=TOMORROW):
    return "site", "standing", "grant", folder, run.name, "--epsilon", epsilon, "--until", until


def later(first, number, method="logistic", **changes):
    """Return a plan as the coordinator would propose it, with none of its checks."""
    changes = {"run": f"later-{number}", "study": study_with(method)} | changes
    return first.proposal.model_copy(update=changes)


def objection(ward, proposal):
    return standing.objection(ward, standing.standing_approvals(ward)[-1], proposal)


def test_a_later_run_is_answered_from_the_rows_as_they_were_granted(sites, ward):
    for name in sites.sites:
        fedgrove("site", "budget", sites.folder / name, "--cap", 200)
    first = sites.propose(study_with(epsilon=40))
    TABLE.head(30).to_csv(sites.table("a"), index=False)
    assert "matches: 30 rows" in fedgrove(*granting(ward.folder, first, 40), "--yes")
    sites.table("a").unlink()
    run = sites.propose(study_with("logistic", 40), approving="b")
    assert standing.approve_covered(ward, [run.proposal]) == [run.name]
    people = federation_of(sites, run).ask(CountMarginals(), 1)["people"]
    deviation = people.variance**0.5
    # The first run's copy has 120 rows more, which is far beyond the noise.
    assert 12 * deviation < 120
    assert people.value[0] == pytest.approx(30 + 110, abs=6 * deviation)
    assert budget(sites)["runs"][run.name]["epsilon"] == pytest.approx(40)
    assert f"{run.name} (by standing-1)" in fedgrove("site", "status", ward.folder)
    shown = fedgrove("site", "standing", "show", ward.folder)
    assert f"{run.name}: ε = 40, approved at" in shown
    assert run.proposal.fingerprint in shown


def reordered(mapping):
    return dict(reversed(mapping.items()))


def test_any_other_difference_leaves_the_plan_to_the_operator(sites, first, ward):
    fedgrove(*granting(ward.folder, first), "--yes")
    fields = small_study().model_dump()
    narrower = fields["features"] | {"age": {"type": "number", "range": (0, 109)}}
    studies = {
        "features": study_with(features=narrower),
        "outcomes": study_with(outcomes=reordered(fields["outcomes"])),
        "derived": study_with(derived={"old": "age > 80"}),
        "cohort": study_with(cohort={"where": "age < 97"}),
        "columns": study_with(columns=fields["columns"] | {"group": "household"}),
        "report": study_with(report={"by_site": True}),
        "privacy": study_with(privacy={"epsilon": 2, "noise": False}),
        "synopsis": study_with(synopsis={"omit": ["age"]}),
    }
    plans = {key: later(first, 1, study=study) for key, study in studies.items()}
    ours, _ = first.proposal.sites
    stranger = SiteDirectory(sites.enrol("c")).secrets.public.model_copy(update={"name": "b"})
    plans["sites"] = later(first, 1, sites=(ours, stranger))
    plans["workflow"] = later(first, 1, workflow="describe")
    plans["deadline"] = later(first, 1, deadline=60.0)
    for key, plan in plans.items():
        assert objection(ward, plan) == f"The plan differs from {first.name} in: {key}."
    unrunnable = [later(first, 1, "transformer"), later(first, 1, "no such method")]
    assert standing.approve_covered(ward, [*plans.values(), *unrunnable]) == []
    assert list(ward.approvals()) == [first.name]
    assert standing.approve_covered(ward, [later(first, 1)]) == ["later-1"]


class LaterStudy(Study):
    novelty: bool = added_key(False)


class LaterProposal(Proposal):
    """This is a plan of some later release, with keys that the comparison has never seen."""

    study: LaterStudy
    novelty: bool = added_key(False)


def test_only_the_listed_keys_may_differ_whatever_keys_are_added(first):
    def differences(study=(), **changes):
        fields = first.proposal.model_dump()
        fields["study"] |= dict(study)
        plan = LaterProposal.model_validate(fields | changes)
        return forbidden_differences(LaterProposal(**first.proposal.model_dump()), plan)

    analysing = {"workflow": "analyse", "synopsis": "0" * 64}
    assert differences({"analysis": [{"name": "main", "formula": "ill ~ age"}]}, **analysing) == []
    assert differences({"novelty": True}, **analysing) == ["study.novelty"]
    assert differences(novelty=True) == ["novelty"]
    assert differences({"privacy": {"epsilon": 1}}, **analysing) == []
    assert differences({"privacy": {"epsilon": 1}}) == ["study.privacy"]
    assert differences({"privacy": {"epsilon": 3}}, **analysing) == ["study.privacy"]
    exact = {"privacy": {"epsilon": 1, "noise": False}}
    assert differences(exact, **analysing) == ["study.privacy"]


def test_it_stops_at_its_epsilon_and_frees_none_that_is_unspent(first, ward):
    # Two runs at ε = 2 come to 2.92, and three to 3.65.
    fedgrove(*granting(ward.folder, first, epsilon=3), "--yes")
    plans = [later(first, number) for number in (1, 2, 3)]
    assert standing.approve_covered(ward, plans) == ["later-1", "later-2"]
    fedgrove("site", "withdraw", ward.folder, "later-1")
    assert "past 3." in objection(ward, plans[2])


def test_a_run_that_the_operator_withdrew_from_is_not_approved_again(first, ward):
    fedgrove(*granting(ward.folder, first), "--yes")
    assert standing.approve_covered(ward, [later(first, 1)])
    fedgrove("site", "withdraw", ward.folder, "later-1")
    assert not standing.approve_covered(ward, [later(first, 1)])
    # Nor may a lost approval give the run a new, empty account.
    ward.approval_file("later-1").unlink()
    assert not standing.approve_covered(ward, [later(first, 1)])


def test_a_plan_that_the_operator_declined_stays_declined(first, ward):
    decline(ward, "later-1")
    fedgrove(*granting(ward.folder, first), "--yes")
    assert standing.approve_covered(ward, [later(first, 1), later(first, 2)]) == ["later-2"]


def test_the_cap_decides_alike_whether_or_not_a_run_failed_on_the_rows(sites, first, ward):
    fedgrove(*granting(ward.folder, first), "--yes")
    standing.approve_covered(ward, [later(first, 1)])
    assert isinstance(registry(sites, "a").respond(census(first, 0.01)), bytes)
    fedgrove("site", "withdraw", ward.folder, first.name)
    fedgrove("site", "budget", ward.folder, "--cap", 3)
    with_room = budget(sites)["epsilon"]
    reason = objection(ward, later(first, 2))
    assert "past its cap of 3" in reason
    # A site that runs out of memory on its rows leaves this mark, and forfeits the run's budget.
    (ward.ledger_folder / first.name / ATTEMPT_FILE).write_text("a request")
    assert budget(sites)["epsilon"] > with_room + 0.5
    assert objection(ward, later(first, 2)) == reason


def test_approving_opens_no_table_and_no_copy_of_one(first, ward, monkeypatch):
    fedgrove(*granting(ward.folder, first), "--yes")
    opened = []
    plain_open = io.open

    def watched_open(file, *arguments, **options):
        opened.append(str(file))
        return plain_open(file, *arguments, **options)

    monkeypatch.setattr(io, "open", watched_open)
    monkeypatch.setattr(builtins, "open", watched_open)
    assert standing.approve_covered(ward, [later(first, 1)])
    assert any(path.endswith("standing-1.json") for path in opened)
    assert not [path for path in opened if path.endswith((".csv", ".npz"))]
    assert not ward.snapshot_file("later-1").exists()


def test_it_lasts_through_its_last_day_and_its_rows_are_then_deleted(first, ward, monkeypatch):
    fedgrove(*granting(ward.folder, first), "--yes")
    midnight = now().replace(hour=0, minute=0, second=0) + timedelta(days=2)
    monkeypatch.setattr(standing, "now", lambda: midnight - timedelta(seconds=1))
    standing.clear_rows(ward)
    assert objection(ward, later(first, 1)) is None
    monkeypatch.setattr(standing, "now", lambda: midnight)
    assert not standing.approve_covered(ward, [later(first, 1)])
    standing.clear_rows(ward)
    assert not ward.standing_rows_file("standing-1").exists()


def test_ending_it_approves_no_more_and_keeps_the_rows_for_its_open_runs(sites, first, ward):
    fedgrove(*granting(ward.folder, first), "--yes")
    run = sites.propose(study_with("logistic"), approving="")
    standing.approve_covered(ward, [run.proposal])
    assert run.name in fedgrove("site", "standing", "end", ward.folder, "standing-1")
    assert not standing.approve_covered(ward, [later(first, 1)])
    assert isinstance(registry(sites, "a").respond(census(run, 0.1)), bytes)
    fedgrove("site", "withdraw", ward.folder, run.name)
    assert registry(sites, "a").respond(census(run, 0.1, 2)) is Code.NOT_APPROVED
    assert not ward.standing_rows_file("standing-1").exists()
    assert "Granted standing-2" in fedgrove(*granting(ward.folder, first), "--yes")


def test_a_bad_grant_is_refused_and_stores_nothing(sites, first, ward):
    folder = ward.folder
    exact = sites.propose(small_study(noise=False))
    unapproved = sites.propose(study_with("logistic"), approving="")
    assert "only for plans with noise" in refused(*granting(folder, exact), "--yes")
    assert "No run" in refused(*granting(folder, unapproved), "--yes")
    assert "has passed" in refused(*granting(folder, first, until="2020-01-01"), "--yes")
    assert "such as 2030-12-31" in refused(*granting(folder, first, until="June"), "--yes")
    for epsilon in (0, "nan", 1000):
        assert "above 0" in refused(*granting(folder, first, epsilon), "--yes")
    refused(*granting(folder, first), typed="n\n")
    TABLE.head(150).assign(mrn=np.arange(150) % 140).to_csv(sites.table("a"), index=False)
    assert "--accept-repeats" in refused(*granting(folder, first), "--yes")
    assert "no 'standing-1'" in refused("site", "standing", "end", folder, "standing-1")
    assert not ward.standing_folder.exists()
    assert attempt(*granting(folder, first), typed="y\ny\n").ok
    assert "already covers" in refused(*granting(folder, first), "--yes", "--accept-repeats")


def test_a_damaged_record_stops_no_run_that_it_approved(sites, first, ward):
    fedgrove(*granting(ward.folder, first), "--yes")
    run = sites.propose(study_with("logistic"), approving="")
    standing.approve_covered(ward, [run.proposal])
    record = ward.standing_folder / "standing-1.json"
    record.write_text("{")
    assert "until you delete it" in refused("site", "standing", "show", ward.folder)
    assert isinstance(registry(sites, "a").respond(census(run, 0.1)), bytes)
    record.unlink()
    # Another standing approval must not put its rows in the place of that run's.
    assert "Granted standing-2" in fedgrove(*granting(ward.folder, first), "--yes")
    assert isinstance(registry(sites, "a").respond(census(run, 0.1, 2)), bytes)


def test_a_site_with_no_network_approves_the_plan_in_the_box(sites, first, ward, tmp_path):
    fedgrove(*granting(ward.folder, first), "--yes")
    run = sites.propose(study_with("logistic"), approving="")
    box = tmp_path / "box"
    sites.exchange(COORDINATOR, run, box)
    assert "FG101" in sites.exchange("a", run, box).text
    shutil.copy(first.plan_file, box / "another.json")
    shutil.copy(run.plan_file, box / "plan.json")
    outcome = sites.exchange("a", run, box)
    assert outcome.ok
    assert f"{run.name} is approved by standing-1" in outcome.text


def test_a_serving_site_approves_a_run_that_starts_at_once(sites, first, ward):
    fedgrove(*granting(ward.folder, first), "--yes")
    sites.start(COORDINATOR, "a")
    sites.wait_for_status(": 1 of 2 ")
    run = sites.propose(study_with("logistic"), approving="")
    sites.begin(run)
    (answer,) = wait_until(lambda: sites.sent("a", run) or run.progress.problem, "an answer")
    assert not answer.refusal
    assert f"{run.name}: approved by standing-1" in (ward.folder / "site.log").read_text()
