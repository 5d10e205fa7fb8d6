"""Going on without a site, between deployed folders in one process."""

import json

import numpy as np
import pandas as pd
import pytest

from cohorts import small_study, small_table
from consortium import COORDINATOR, Consortium, fedgrove, refused
from fedgrove_client.model.site_model import fit_site
from fedgrove_client.state import delivery
from fedgrove_server.aggregation.federation import SecureFederation
from fedgrove_server.aggregation.rescaling import share_left
from fedgrove_server.study_run import run_study
from fedgrove_shared.privacy.accountant import mu_of
from fedgrove_shared.privacy.secure_aggregation import WORD
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.messages import Envelope, Reply
from fedgrove_shared.stages.describe.messages import CountMarginals, Histograms
from fedgrove_shared.study.definition import Study
from sites import budget, census, logged_mu_squared, registry

SIZES = (150, 400, 200, 120, 100, 130)
WHOLE = mu_of(4) ** 2


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    tables = dict(list(small_table(SIZES).groupby("site")))
    return Consortium(tmp_path_factory.mktemp("six"), tables, cap=200)


@pytest.fixture(autouse=True)
def took_part(monkeypatch):
    """In place of fitting each site's own model."""
    flags = {}

    def note(folder, site, *_, took_part):
        flags[site] = took_part

    monkeypatch.setattr(delivery, "write_results", note)
    return flags


class Losing:
    """A transport that loses each site at the first request of some kind, and drops it."""

    def __init__(self, consortium, run, kinds):
        self._sites = {site: registry(consortium, site) for site in consortium.sites}
        self._run, self._kinds, self.asked = run, dict(kinds), 0

    def exchange(self, request, sites):
        self.asked += 1
        lost = self._kinds.pop(Envelope.from_bytes(request).kind, None)
        for site in sites:
            if site == lost:
                self._run.attendance.drop([site], self._run.proposal.plan, delivering=True)
            else:
                yield site, self._sites[site].respond(request)

    def federation(self):
        run = self._run
        plan, dropped = run.proposal.plan, run.attendance.dropped
        return SecureFederation(self, plan, run.name, None, run.checkpoints, dropped)


def finished(six, run, **kinds):
    kinds = {kind.replace("_", "-"): site for kind, site in kinds.items()}
    run_study(Losing(six, run, kinds).federation(), run.results)
    return json.loads((run.results / "run.json").read_text())


def proposed(six, name, *options, approving=None, method="joint", **privacy):
    study = small_study(method=method)
    changes = {"name": name, "privacy": study.privacy.model_copy(update=privacy)}
    return six.propose(study.model_copy(update=changes), approving, options)


def opened(six, request, sites):
    replies = (Reply.from_bytes(registry(six, site).respond(request)) for site in sites)
    return sum((reply.words for reply in replies), WORD.type(0)).view("<i8")


def test_a_site_holds_the_members_to_its_own_plan(six):
    run, site = proposed(six, "members", approving="a"), registry(six, "a")
    for absent in (("a",), ("z",), ("b", "c", "d")):
        assert site.respond(census(run, 0.1, absent=absent)) is Code.UNDECLARED_REQUEST
    assert isinstance(site.respond(census(run, 0.1, absent=("b", "c"))), bytes)
    strict = proposed(six, "strict", "--quorum", 6, approving="a")
    assert site.respond(census(strict, 0.1, absent=("b",))) is Code.UNDECLARED_REQUEST
    assert "quorum of 6" in refused("coordinator", "drop", six.hub, strict.name, "b")
    assert "no site 'z'" in refused("coordinator", "drop", six.hub, run.name, "z")
    assert "every total is of all 6" in fedgrove("site", "show", six.folder / "a", strict.name)


def test_the_honest_members_alone_supply_the_noise_and_a_late_reply_is_paid_for(six):
    run = proposed(six, "late")
    statistics, plan = CountMarginals().statistics(run.proposal.plan), run.proposal.plan
    step, cells = plan.mechanism.step(statistics["values"]), slice(2, 2 + statistics["values"].size)
    fewer = [census(run, 0.1, number, absent=("e", "f")) for number in range(1, 7)]
    totals = np.array([opened(six, request, "abcd")[cells] * step for request in fewer])
    (noise,) = {one.noise for one in six.sent("a", run)[0].sums if "each level" in one.what}
    # Two of the four may collude, so the four together put in twice the variance that is claimed.
    assert totals.var(axis=0, ddof=1).mean() == pytest.approx(2 * noise**2, rel=0.25)

    everyone = census(run, 0.3, 7)
    assert np.abs(opened(six, everyone, "abcde")[cells] * step).mean() > 1e6
    assert opened(six, everyone, "abcdef")[0] * 2.0**-30 == pytest.approx(sum(SIZES), abs=150)
    assert logged_mu_squared(six, "a", run) == pytest.approx(0.9 * WHOLE)
    again = census(run, 0.3, 7, absent=("f",))
    assert registry(six, "a").respond(again) is Code.TOO_MANY_REQUESTS


def test_a_run_loses_two_sites_within_its_budget_and_replays_from_its_checkpoints(six, took_part):
    run = proposed(six, "noisy")
    summary = finished(six, run, joint_step="b", calibrate="e")
    assert (summary["dropped"], summary["rounds"]) == (["b", "e"], 10)
    given_up = [(one["kind"], one["absent"]) for one in summary["history"] if not one["used"]]
    assert given_up == [("joint-step", []), ("calibrate", ["b"])]
    spent = sum(one["share"] for one in summary["history"]) * WHOLE
    assert logged_mu_squared(six, "a", run) == pytest.approx(spent) and spent <= WHOLE
    assert budget(six)["runs"][run.name]["mu_squared"] == pytest.approx(spent)
    assert "Who took part in what" in (run.results / "report.html").read_text()

    assert registry(six, "a").respond(census(run, 0.001, 11)) is Code.TOO_MANY_REQUESTS
    replay = Losing(six, run, {})
    run_study(replay.federation(), six.folder / "replayed")
    assert replay.asked == 0
    assert json.loads((six.folder / "replayed/run.json").read_text()) == summary
    assert took_part == dict.fromkeys("acdf", True)


def test_totals_of_fewer_sites_are_scaled_up_to_the_first_count(six):
    run = proposed(six, "scaled", epsilon=50.0)
    federation = Losing(six, run, {"histograms": "b"}).federation()
    federation.ask(CountMarginals(), 0.3)
    total = federation.ask(Histograms(grids={0: (50.0,)}), 0.5)["values"]
    assert total.value.sum() == pytest.approx(sum(SIZES), rel=0.02)
    assert total.scale == pytest.approx(sum(SIZES) / (sum(SIZES) - SIZES[1]), rel=0.02)


def test_the_share_left_follows_the_counts_only_as_far_as_their_noise_allows():
    sites, counts = (np.array([[4.0]]), np.array([[3.0]])), np.array([[100.0], [40.0]])
    shares = [
        share_left(Total(counts[:1], noise, 1), Total(counts[1:], noise, 1), *sites).item()
        for noise in (1e-9, 300, 1e12)
    ]
    assert shares[0] == pytest.approx(0.4) and shares[2] == pytest.approx(0.75)
    assert 0.5 < shares[1] < 0.7


@pytest.mark.parametrize("options", [(), ("--deadline", "2d")])
def test_a_loss_in_the_last_paid_round_withholds_it_unless_budget_was_kept(six, options):
    run = proposed(six, "last", *options, epsilon=12.0)
    summary = finished(six, run, evaluate="c")
    assert (summary["auc"] is None) == (not options)
    assert ("withheld here" in (run.results / "report.html").read_text()) == (not options)
    assert logged_mu_squared(six, "a", run) <= mu_of(12) ** 2 * (1 + 1e-9)


def test_an_exact_run_ends_as_if_the_site_had_never_been_there(six):
    lost, never = (proposed(six, name, "--quorum", 4, noise=False) for name in ("lost", "never"))
    said = fedgrove("coordinator", "drop", six.hub, never.name, "b")
    for text in (said, fedgrove("site", "show", six.folder / "a", never.name)):
        assert "shows the coordinator that site's exact counts" in text
    assert finished(six, lost, calibrate="b")["performance"] == finished(six, never)["performance"]
    models = [np.load(run.results / "model/model.npz") for run in (lost, never)]
    assert all(np.array_equal(models[0][name], models[1][name]) for name in models[0])


def test_by_files_a_deadline_drops_a_site_which_later_gets_the_model(six, took_part, tmp_path):
    run, box = proposed(six, "files", "--deadline", "0.001s"), tmp_path / "box"
    for sites in ("abcdef", "abcde", "abcde", "abcde", "abcd"):
        assert six.exchange(COORDINATOR, run, box).status == 3
        assert all(six.exchange(site, run, box).ok for site in sites)
    six.finish_by_files(run, box, "abcd")
    assert json.loads((run.results / "run.json").read_text())["dropped"] == ["e", "f"]
    assert all(six.exchange(site, run, box).ok for site in "ef")
    assert took_part == dict.fromkeys("abcde", True) | {"f": False}
    assert six.exchange(COORDINATOR, run, box).ok and not run.owed()


@pytest.mark.parametrize("rounds", [2, 3, 4])
def test_a_site_dropped_from_a_regression_fits_its_model(rounds, six, monkeypatch, tmp_path):
    linear = {}

    def fit_only(folder, site, model, rows, data, took_part):
        linear[site] = fit_site(model, data, took_part=took_part).held_out

    monkeypatch.setattr(delivery, "write_results", fit_only)
    run = proposed(six, f"after{rounds}", "--deadline", "0.001s", method="logistic")
    for sites in ["abcdef"] * rounds + ["abcde"]:
        assert six.exchange(COORDINATOR, run, tmp_path).status == 3
        assert all(six.exchange(site, run, tmp_path).ok for site in sites)
    six.finish_by_files(run, tmp_path, "abcde")
    assert json.loads((run.results / "run.json").read_text())["dropped"] == ["f"]
    assert six.exchange("f", run, tmp_path).ok
    assert np.isfinite(linear["f"]).all() and linear["f"].std() > 0


@pytest.mark.parametrize("kind", ["survey", "products"])
def test_a_synopsis_describes_the_sites_that_stayed(six, kind):
    fields = small_study().model_dump() | {"name": f"lost-in-{kind}", "report": {"by_site": True}}
    run = six.propose(Study.model_validate(fields), None, ["--describe", "--deadline", "1h"])
    finished(six, run, **{kind: "b"})
    lines = pd.read_csv(run.results / "table1.csv").set_index(["variable", "statistic"])
    counts = lines.loc["(records)"]
    assert "b" not in counts
    # Real sites' noise has no seed, so each count has twice its margin: about 4 standard errors.
    widths = counts.loc["count_high"][["all", "c"]] - counts.loc["count_low"][["all", "c"]]
    assert counts["all"]["count"] == pytest.approx(sum(SIZES) - SIZES[1], abs=widths["all"])
    assert counts["c"]["count"] == pytest.approx(SIZES[2], abs=widths["c"])
    assert widths["all"] < SIZES[1]
    assert counts[list("acdef")].loc["count"].sum() == pytest.approx(counts["all"]["count"], abs=1)


@pytest.mark.parametrize("noise", [True, False])
def test_a_protocol_describes_the_sites_that_are_left(six, noise):
    main = {"name": "main", "formula": "ill ~ cough + age", "effect": "cough"}
    fields = {"name": f"protocol {noise}", "privacy": {"noise": noise, "epsilon": 20}}
    study = Study.model_validate(small_study().model_dump() | fields | {"analysis": [main]})
    run = six.propose(study, options=["--analyse", "--quorum", 4])
    record = finished(six, run, **{"analysis_step" if noise else "analysis_newton": "b"})
    assert record["dropped"] == ["b"]
    left = pd.concat(pd.read_csv(six.table(site)) for site in six.sites if site != "b")
    analysed = pd.read_csv(run.results / "analyses.csv").analysed[0]
    assert analysed == pytest.approx(left.ill.count(), rel=0.08)
    risks = pd.read_csv(run.results / "arms.csv").value
    assert risks.mean() == pytest.approx(left.ill.mean(), abs=0.04)

    # Resuming replays the stored totals, and so must ask the very same questions.
    first = (run.results / "effects.csv").read_bytes()
    transport = Losing(six, run, {})
    run_study(transport.federation(), run.results)
    assert (transport.asked, (run.results / "effects.csv").read_bytes()) == (0, first)
