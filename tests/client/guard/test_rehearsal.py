"""A refusal costs nothing, so the rows must not decide it."""

import shutil

import numpy as np
import pandas as pd
import pytest

from cohorts import small_study, small_table
from consortium import Consortium, fedgrove
from fedgrove_client.guard.account import ATTEMPT_FILE
from fedgrove_client.state import run_registry
from fedgrove_shared.privacy.contribution import column_sums
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.stages.describe import site
from fedgrove_shared.stages.describe.messages import CountMarginals
from sites import budget, census, registry

ROWS = 60


@pytest.fixture
def sites(tmp_path):
    return Consortium(tmp_path, dict(list(small_table((ROWS, 50)).groupby("site"))))


def test_an_array_that_fits_one_size_of_table_is_refused_at_that_size_too(sites, monkeypatch):
    run = sites.propose(small_study(), "a")
    for length in (0, 2, ROWS - 1, ROWS, 1):

        def scaled_heads(data, length=length):
            rows = data.everyone
            return column_sums(rows.people, rows.weights[:, None] * np.ones((length, 2)))

        monkeypatch.setattr(site, "headcount", scaled_heads)
        answer = registry(sites, "a").respond(census(run, 1.0))
        assert isinstance(answer, bytes) if length == 1 else answer is Code.UNDECLARED_REQUEST


def test_a_handler_that_ties_people_together_is_refused_before_it_meets_a_real_row(
    sites, monkeypatch
):
    def centred(data):
        """As if it used the site's exact mean, which nothing paid for."""
        rows = data.everyone
        ages = np.nan_to_num(rows.values[:, :2]) / 100
        return column_sums(rows.people, ages - ages.sum(axis=0) / max(len(rows), 1))

    run = sites.propose(small_study(), "a")
    with monkeypatch.context() as patch:
        patch.setattr(site, "headcount", centred)
        assert registry(sites, "a").respond(census(run, 0.5)) is Code.UNDECLARED_REQUEST
    assert isinstance(registry(sites, "a").respond(census(run, 1.0, 2)), bytes)


def failing_on_the_real_rows(sites, error):
    ages = np.sort(pd.read_csv(sites.table("a"))["age"])

    def handler(request, data):
        if np.array_equal(np.sort(data.everyone.values[:, 0]), ages, equal_nan=True):
            raise error
        return site.marginals(request, data)

    return handler


@pytest.mark.parametrize("error", [ValueError, MemoryError, OverflowError, OSError, AssertionError])
def test_a_request_that_fails_on_the_real_rows_alone_ends_the_run(error, sites, monkeypatch):
    run = sites.propose(small_study(), "a")
    with monkeypatch.context() as patch:
        patch.setitem(site.HANDLERS, CountMarginals, failing_on_the_real_rows(sites, error))
        first = registry(sites, "a").respond(census(run, 1e-6))
    for number in (1, 2):
        assert registry(sites, "a").respond(census(run, 1e-6, number)) is Code.TOO_MANY_REQUESTS
    assert first is Code.FORFEITED
    assert "forfeited" in (sites.results("a", run) / "sent.jsonl").read_text()


@pytest.mark.parametrize(("next_round", "is_answered"), [(1, True), (2, False)])
def test_a_site_that_is_killed_on_its_rows_answers_only_that_request(
    next_round, is_answered, sites, monkeypatch, tmp_path
):
    """The folder is copied at the moment at which the system would end the process."""
    run, killed = sites.propose(small_study(), "a"), tmp_path / "killed"

    def copying(request, data):
        if len(data.everyone) == ROWS:
            shutil.copytree(sites.folder / "a", killed, dirs_exist_ok=True)
        return site.marginals(request, data)

    with monkeypatch.context() as patch:
        patch.setitem(site.HANDLERS, CountMarginals, copying)
        registry(sites, "a").respond(census(run, 1e-6))
    answer = registry(sites, "killed").respond(census(run, 1e-6, next_round))
    assert isinstance(answer, bytes) == is_answered
    fedgrove("site", "withdraw", killed, run.name)
    assert (budget(sites, "killed")["epsilon"] < 0.1) == is_answered


def test_a_run_that_ends_after_a_kill_is_charged_whole(sites):
    run = sites.propose(small_study(), "a")
    (sites.folder / "a/ledger" / run.name / ATTEMPT_FILE).write_text("a request")
    fedgrove("site", "withdraw", sites.folder / "a", run.name)
    assert budget(sites)["epsilon"] == pytest.approx(4)


def test_a_last_request_that_is_refused_does_not_make_the_site_load_its_rows_again(
    sites, monkeypatch
):
    run, answering, loads = sites.propose(small_study(), "a"), registry(sites, "a"), []
    load = run_registry.load_snapshot
    monkeypatch.setattr(run_registry, "load_snapshot", lambda *it: loads.append(1) or load(*it))
    malformed = Envelope.from_bytes(census(run, 0)).model_copy(update={"kind": "finish"})
    for _ in range(3):
        assert answering.respond(malformed.to_bytes()) is Code.UNDECLARED_REQUEST
    assert len(loads) == 1


def test_a_lack_of_memory_is_met_at_the_public_limit_whatever_the_rows(tmp_path, monkeypatch):
    """Here a block of over 700 rows is too much, and only one of the sites has so many."""
    sites = Consortium(tmp_path, dict(list(small_table((800, 50)).groupby("site"))))

    def hungry(request, data):
        if len(data.everyone) > 700:
            raise MemoryError
        return site.marginals(request, data)

    monkeypatch.setitem(site.HANDLERS, CountMarginals, hungry)
    run = sites.propose(small_study())
    for number in (1, 2):
        large, small = (registry(sites, name).respond(census(run, 0.1, number)) for name in "ab")
        assert large is small


def test_a_run_has_a_limit_on_its_requests(sites):
    run, answering = sites.propose(small_study(), "a"), registry(sites, "a")
    answers = [answering.respond(census(run, 1e-6, number)) for number in range(34)]
    assert [isinstance(answer, bytes) for answer in answers] == [True] * 32 + [False] * 2
    assert answering.respond(census(run, 1e-6, 31)) == answers[31]
