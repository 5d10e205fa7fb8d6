"""A reply's time follows from the public limit on rows. The clock here is one that tests set."""

import time

import numpy as np
import pytest

from cohorts import small_study, small_table
from consortium import Consortium, fedgrove, refused
from fedgrove_client.guard import pacing
from fedgrove_client.state import delivery
from fedgrove_server.study_run import run_study
from fedgrove_shared.stages.describe import site
from fedgrove_shared.stages.describe.messages import CountMarginals
from sites import census, federation_of, registry

SECONDS_A_ROW = 0.001


class Clock:
    now = 0.0

    def spend(self, seconds):
        self.now += seconds

    def over(self, action):
        start = self.now
        action()
        return self.now - start


@pytest.fixture
def clock(monkeypatch):
    """It runs only while a handler works on rows, or a site waits."""
    clock = Clock()

    def slow(request, data):
        clock.spend(SECONDS_A_ROW * len(data.everyone))
        return site.marginals(request, data)

    monkeypatch.setitem(site.HANDLERS, CountMarginals, slow)
    for module in (time, pacing):
        monkeypatch.setattr(module, "perf_counter", lambda: clock.now)
        monkeypatch.setattr(module, "sleep", clock.spend)
    return clock


def consortium_of(folder, sizes):
    return Consortium(folder, dict(list(small_table(sizes).groupby("site"))))


def reply_times(sites, run, clock, **more):
    request = census(run, 0.1, **more)
    answering = (registry(sites, name) for name in sites.sites)
    return [clock.over(lambda one=one: one.respond(request)) for one in answering]


@pytest.mark.parametrize("sample", [1, 0.01])
def test_sites_under_one_limit_take_equally_long(sample, clock, tmp_path):
    sites = consortium_of(tmp_path, (1, 2, 800))
    times = reply_times(sites, sites.propose(small_study()), clock, sample=sample)
    assert times == pytest.approx([times[0]] * 3)
    assert times[0] > 800 * SECONDS_A_ROW


def test_an_operator_can_name_the_limit(clock, tmp_path):
    sites = consortium_of(tmp_path, (30, 1025))
    run = sites.propose(small_study())
    small, large = reply_times(sites, run, clock)
    assert small < large

    run = sites.propose(small_study().model_copy(update={"name": "limited"}), approving="")
    for name in sites.sites:
        words = "site", "approve", tmp_path / name, run.plan_file, "--data", sites.table(name)
        assert "--max-rows must be from" in refused(*words, "--yes", "--max-rows", 29)
        assert "as for 50,000 rows" in fedgrove(*words, "--yes", "--max-rows", 50_000)
    small, large = reply_times(sites, run, clock)
    assert small == pytest.approx(large)
    assert small > 50_000 * SECONDS_A_ROW


def test_the_last_reply_waits_however_quickly_the_results_are_written(clock, tmp_path, monkeypatch):
    def write(folder, name, model, rows, *rest, **options):
        clock.spend(SECONDS_A_ROW * rows.labelled)
        (folder / "written").write_text(str(len(rows)))

    monkeypatch.setattr(delivery, "write_results", write)
    sites, times, receive = consortium_of(tmp_path, (3, 600)), [], delivery.receive
    monkeypatch.setattr(
        "fedgrove_client.state.run_registry.receive",
        lambda *arguments: times.append(clock.over(lambda: receive(*arguments))),
    )
    monkeypatch.setattr(delivery, "made_up_rows", seeded(delivery.made_up_rows))
    run = sites.propose(small_study())
    run_study(federation_of(sites, run), run.results)
    assert times == pytest.approx([times[0]] * 2)
    assert [(sites.results(name, run) / "written").read_text() for name in "ab"] == ["3", "600"]


def seeded(made_up_rows):
    return lambda study, count, _: made_up_rows(study, count, np.random.default_rng(0))


@pytest.mark.parametrize(("worked", "released"), [(0, 2), (2, 2), (2.1, 4), (7.9, 8), (8.1, 16)])
def test_an_overrun_shows_only_how_often_the_allowance_doubled(worked, released):
    assert pacing.release_time(worked, rehearsed=1) == released


def test_the_size_at_which_the_limit_doubles_is_each_sites_secret():
    def last_under_4096(secret):
        return max(
            rows for rows in range(3000, 4100, 5) if pacing.row_limit_for(rows, secret) == 4096
        )

    sizes = [last_under_4096(bytes([site])) for site in range(20)]
    assert 4096 / 1.25 - 5 < min(sizes) < max(sizes) - 500 and max(sizes) < 4096
