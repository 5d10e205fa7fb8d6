"""A site's budget: what approval reserves, what a run spends, and what can never free any."""

import os
import re
import shutil
import stat

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from cohorts import small_study, small_table
from consortium import Consortium, fedgrove, refused, write_study
from fedgrove_client.guard.sent_log import SentLog
from fedgrove_client.state import delivery
from fedgrove_server.aggregation import forecast
from fedgrove_server.study_run import run_study
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.stages.describe.messages import CountMarginals
from sites import budget, census, federation_of, logged_mu_squared, registry


def epsilon_of(mu_squared):
    """Balle and Wang (2018), theorem 8."""
    mu = mu_squared**0.5

    def excess(e):
        return norm.cdf(mu / 2 - e / mu) - np.exp(e) * norm.cdf(-mu / 2 - e / mu) - 1e-6

    return pytest.approx(brentq(excess, 0, 60), abs=1e-4)


DEFAULT = 1 / 1.1935186**2
"""μ² at ε = 4."""


@pytest.fixture
def sites(tmp_path):
    return Consortium(tmp_path, dict(list(small_table((150, 110)).groupby("site"))))


def proposed(sites, name="small", approving="a", **privacy):
    study = small_study()
    changes = {"name": name, "privacy": study.privacy.model_copy(update=privacy)}
    return sites.propose(study.model_copy(update=changes), approving)


def approving(sites, run, *more):
    table = sites.table("a")
    return "site", "approve", sites.folder / "a", run.plan_file, "--data", table, "--yes", *more


def withdraw(sites, run):
    fedgrove("site", "withdraw", sites.folder / "a", run.name)


def test_runs_compose_up_to_the_cap_which_the_operator_can_raise(sites):
    assert epsilon_of(DEFAULT) == 4
    runs = [proposed(sites, name, "") for name in "vwxyz"]
    for run in runs[:4]:
        said = fedgrove(*approving(sites, run))
    shown = re.search("So far: ε = (.*) This run: ε = 4.00 With this run: ε = (\\S*)", said)
    assert shown.groups() == tuple(f"{epsilon_of(n * DEFAULT).expected:.2f}" for n in (3, 4))
    assert budget(sites)["epsilon"] == epsilon_of(4 * DEFAULT)
    assert "past its cap of 10" in refused(*approving(sites, runs[4]))
    assert runs[4].name not in budget(sites)["runs"]
    assert registry(sites, "a").respond(census(runs[4], 0.1)) is Code.NOT_APPROVED
    fedgrove(*approving(sites, runs[3]))
    assert "of a cap of 11" in fedgrove("site", "budget", sites.folder / "a", "--cap", 11)
    fedgrove(*approving(sites, runs[4]))
    assert budget(sites)["epsilon"] == epsilon_of(5 * DEFAULT)
    for cap in ("nan", "-1", "inf"):
        assert "A cap is an ε" in refused("site", "budget", sites.folder / "a", f"--cap={cap}")


def test_a_cohort_has_its_own_budget_and_a_run_that_began_stays_in_it(sites):
    proposed(sites, "whole", epsilon=10.0)
    run = proposed(sites, approving="")
    assert "past its cap" in refused(*approving(sites, run, "--cohort", " Default"))
    assert "This cohort is new" in fedgrove(*approving(sites, run, "--cohort", "Children"))
    registry(sites, "a").respond(census(run, 0.5))
    fedgrove(*approving(sites, run))
    assert "it stays there" in refused(*approving(sites, run, "--cohort", "other"))
    assert budget(sites, cohort="children")["epsilon"] == pytest.approx(4)
    assert budget(sites)["epsilon"] == pytest.approx(10)


def test_a_withdrawn_run_costs_what_it_spent_and_approving_again_frees_none(sites):
    run, site = proposed(sites), registry(sites, "a")
    first = site.respond(census(run, 0.6))
    assert budget(sites)["epsilon"] == pytest.approx(4)
    withdraw(sites, run)
    assert budget(sites)["epsilon"] == epsilon_of(0.6 * DEFAULT)
    assert not list((sites.folder / "a/snapshots").iterdir())
    assert site.respond(census(run, 0.1, 2)) is Code.NOT_APPROVED
    fedgrove(*approving(sites, run))
    assert site.respond(census(run, 0.6, 2)) is Code.TOO_MANY_REQUESTS
    assert site.respond(census(run, 0.6)) == registry(sites, "a").respond(census(run, 0.6)) == first
    assert logged_mu_squared(sites, "a", run) == pytest.approx(0.6 * DEFAULT)


def flip(path):
    path.write_bytes(path.read_bytes().replace(b"0.5,", b"0.0,"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda account, older: flip(account),
        lambda account, older: account.write_bytes(b""),
        lambda account, older: account.write_bytes(older),
        lambda account, older: account.unlink(),
        lambda account, older: shutil.rmtree(account.parents[1]),
    ],
    ids=["altered", "emptied", "older copy", "deleted", "ledger deleted"],
)
def test_a_damaged_account_frees_nothing_and_names_its_remedy(sites, damage, caplog):
    run = proposed(sites)
    account = sites.folder / "a/ledger" / run.name / "account"
    older = account.read_bytes()
    registry(sites, "a").respond(census(run, 0.5))
    damage(account, older)
    assert registry(sites, "a").respond(census(run, 0.1, 2)) is Code.DAMAGED_ACCOUNT
    withdraw(sites, run)
    entry = budget(sites)["runs"][run.name]
    assert entry["epsilon"] == pytest.approx(4)
    for text in (caplog.text, entry["problem"], refused(*approving(sites, run))):
        assert str(account.parent) in text and "Restore the newest copy" in text
    fedgrove(*approving(sites, run, "--model-only"))
    assert budget(sites)["epsilon"] == pytest.approx(4)
    assert registry(sites, "a").respond(census(run, 0.1, 2)) is Code.NOT_APPROVED


def test_a_run_stays_in_the_ledger_without_its_approval(sites):
    run, another = proposed(sites), proposed(sites, "another", "")
    registry(sites, "a").respond(census(run, 0.5))
    approval = sites.folder / f"a/approved/{run.name}.json"
    approval.write_text("{")
    assert "Or delete it" in refused(*approving(sites, another))
    approval.unlink()
    assert budget(sites)["epsilon"] == epsilon_of(0.5 * DEFAULT)
    shutil.rmtree(sites.folder / "a/ledger")
    assert "is not known" in refused(*approving(sites, another))
    assert "is not known" in refused(*approving(sites, run))
    fedgrove(*approving(sites, run, "--model-only"))
    assert budget(sites)["epsilon"] == pytest.approx(4)


@pytest.mark.parametrize("written", [0, 40, None], ids=["nothing", "part", "all"])
@pytest.mark.parametrize("then", ["asked again", "asked on", "restarted", "withdrawn"])
def test_a_failure_between_charge_and_log_loses_no_line_and_doubles_none(
    sites, monkeypatch, written, then
):
    run, site = proposed(sites), registry(sites, "a")
    path, append = sites.results("a", run) / "sent.jsonl", SentLog.append

    def fail(descriptor):
        os.truncate(path, path.stat().st_size if written is None else written)
        raise OSError("the disk is full")

    def failing(log, line):
        monkeypatch.setattr(SentLog, "append", append)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fail)
            append(log, line)

    monkeypatch.setattr(SentLog, "append", failing)
    assert site.respond(census(run, 0.25)) is Code.INTERNAL
    {
        "asked again": lambda: site.respond(census(run, 0.25)),
        "asked on": lambda: site.respond(census(run, 0.25, 2)),
        "restarted": registry(sites, "a").prepare,
        "withdrawn": lambda: withdraw(sites, run),
    }[then]()
    share = 0.5 if then == "asked on" else 0.25
    assert logged_mu_squared(sites, "a", run) == pytest.approx(share * DEFAULT)


def test_a_run_reads_the_rows_as_they_were_last_approved_before_it_began(sites):
    run, table = proposed(sites, approving="ab", noise=False), pd.read_csv(sites.table("a"))
    table[:100].to_csv(sites.table("a"), index=False)
    consenting = *approving(sites, run), "--allow-exact"
    assert "unaccounted, since its sums are exact" in fedgrove(*consenting)
    sites.table("a").unlink()
    federation = federation_of(sites, run)
    assert federation.ask(CountMarginals(), 0.1)["people"].value[0] == 210
    (snapshot,) = (sites.folder / "a/snapshots").iterdir()
    assert os.name == "nt" or stat.S_IMODE(snapshot.stat().st_mode) == 0o600

    snapshot.write_bytes(snapshot.read_bytes()[:-99])
    assert registry(sites, "a").respond(census(run, 0.1, 2)) is Code.BAD_TABLE
    table.to_csv(sites.table("a"), index=False)
    assert "rows that differ" in refused(*consenting)
    table[:100][::-1].to_csv(sites.table("a"), index=False)
    fedgrove(*consenting)
    assert federation.ask(CountMarginals(), 0.1)["people"].value[0] == 210
    assert budget(sites)["unaccounted"] == [run.name]
    assert budget(sites)["epsilon"] == 0


def test_results_that_fail_change_no_reply_and_can_be_written_later(sites, monkeypatch, caplog):
    run, write, site = proposed(sites, approving="ab"), delivery.write_results, sites.folder / "a"

    def failing(folder, name, *rest, **options):
        if name == "a":
            raise ValueError("patient 4471")
        write(folder, name, *rest, **options)

    flushed, flush = {}, delivery._flush

    def noting(folder):
        flushed[folder.name] = sites.sent("b", run)[-1].kind
        flush(folder)

    with monkeypatch.context() as patch:
        patch.setattr(delivery, "write_results", failing)
        patch.setattr(delivery, "_flush", noting)
        run_study(federation_of(sites, run), run.results)
    assert flushed["b"] == flushed["model"] != "finish"
    last = [sites.sent(name, run)[-1] for name in "ab"]
    assert [(line.kind, line.refusal) for line in last] == [("finish", None)] * 2
    assert last[0].bytes == last[1].bytes
    assert "patient 4471" in caplog.text and "site refit" in caplog.text
    assert "site refit" in fedgrove("site", "status", site)
    assert not list(sites.folder.glob("*/snapshots/*"))

    table = sites.table("a")  # as it is now, approval would refuse it
    table.write_text(f'"Ward audit,\nrevised"\n{table.read_text()}')
    fedgrove("site", "refit", site, run.name)
    assert len(pd.read_csv(sites.results("a", run) / "predictions.csv")) == 150
    assert "The results are in" in fedgrove("site", "status", site)
    assert logged_mu_squared(sites, "a", run) == pytest.approx(DEFAULT)
    assert budget(sites)["runs"][run.name]["state"] == "finished"
    assert "with ε = 4.00" in fedgrove("sent", site)
    assert "has finished here" in refused(*approving(sites, run))


def test_a_line_that_0_1_0_tore_does_not_stop_the_site(sites):
    run = proposed(sites)
    registry(sites, "a").respond(census(run, 0.5))
    path = sites.results("a", run) / "sent.jsonl"
    path.write_bytes(path.read_bytes()[:60] + path.read_bytes())
    assert isinstance(registry(sites, "a").respond(census(run, 0.5, 2)), bytes)
    assert [line.round for line in sites.sent("a", run)] == [1, 2]


def test_propose_says_how_large_the_noise_in_a_count_will_be(sites):
    study = write_study(small_study(), sites.folder / "study.toml")
    said = fedgrove("coordinator", "propose", sites.hub, study)
    run = proposed(sites, approving="ab")
    total = federation_of(sites, run).ask(CountMarginals(), 0.08)["values"]
    assert f"{total.variance**0.5:.0f} for people in each level" in said


def test_propose_refuses_a_plan_whose_sums_no_site_would_send(sites, monkeypatch):
    study = write_study(small_study(), sites.folder / "study.toml")
    monkeypatch.setattr(forecast, "MAX_WORDS", 100)
    assert "a site sends at most 100" in refused("coordinator", "propose", sites.hub, study)
    assert not list(sites.hub.glob("runs/*"))
