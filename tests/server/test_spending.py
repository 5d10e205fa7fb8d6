"""The coordinator's forecast of each site's budget, beside the sites' own ledgers."""

import pytest

from cohorts import small_study, small_table
from consortium import Consortium, attempt, fedgrove, write_study
from fedgrove_client.report import folder as report_folder
from fedgrove_server.service.spending import refusal_warnings, spending_after
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.study_run import run_study
from fedgrove_shared.study.definition import Study
from sites import budget, federation_of


@pytest.fixture
def sites(tmp_path):
    return Consortium(tmp_path, dict(list(small_table((90, 70, 80)).groupby("site"))))


def study_named(name, **privacy):
    fields = {"name": name, "privacy": privacy, "population": {}, "environments": {}}
    fields["outcomes"] = {"ill": {"type": "binary"}}
    return Study.model_validate(small_study().model_dump() | fields)


def forecast(sites, run):
    return spending_after(CoordinatorDirectory(sites.hub), run)


def is_approvable(sites, site, run):
    table = sites.table(site)
    return attempt(
        "site", "approve", sites.folder / site, run.plan_file, "--data", table, "--yes"
    ).ok


def test_the_forecast_is_what_the_ledgers_then_show(sites, monkeypatch):
    monkeypatch.setattr(report_folder, "write_site_report", lambda *_, **__: None)
    first = sites.propose(study_named("first", epsilon=9), options=["--deadline", "1d"])

    def drop_c_after_round_2(number, request):
        if number == 2:
            first.drop(["c"])

    federation = federation_of(
        sites, first, on_round=drop_c_after_round_2, dropped=first.attendance.dropped
    )
    run_study(federation, first.results)
    second = sites.propose(study_named("second", epsilon=3), approving="")
    spending = forecast(sites, second)

    # A run with a deadline keeps some budget back, so it costs less than its ε.
    assert spending["a"].before == pytest.approx(budget(sites, "a")["epsilon"], abs=1e-5)
    assert spending["a"].before < 8.99
    assert not spending["a"].doubtful
    sites.approve("a", second)
    assert spending["a"].after == pytest.approx(budget(sites, "a")["epsilon"], abs=1e-5)

    # The dropped site holds the whole of the first run's budget until it withdraws.
    assert spending["c"].doubtful == (first.name,)
    sites.approve("c", second)
    assert spending["c"].at_most == pytest.approx(budget(sites, "c")["epsilon"], abs=1e-5)
    fedgrove("site", "withdraw", sites.folder / "c", first.name)
    assert spending["c"].after == pytest.approx(budget(sites, "c")["epsilon"], abs=1e-5)

    too_much = sites.propose(study_named("third", epsilon=7), approving="")
    assert forecast(sites, too_much)["b"].refusal == "expected"
    assert not is_approvable(sites, "b", too_much)


def test_a_plan_that_has_not_started_may_or_may_not_hold_budget(sites):
    cancelled = sites.propose(study_named("first", epsilon=9), approving="a")
    cancelled.cancel()
    run = sites.propose(study_named("second", epsilon=5), approving="")
    spending = forecast(sites, run)
    assert {figures.refusal for figures in spending.values()} == {"possible"}
    (warning,) = refusal_warnings(spending)
    assert "a, b, c, may refuse this plan, if budget is still reserved for first-1" in warning
    assert not is_approvable(sites, "a", run)
    assert is_approvable(sites, "b", run)


def test_proposing_again_does_not_count_a_plan_twice_and_exact_sums_count_nothing(sites):
    exact = write_study(study_named("exact", noise=False), sites.folder / "exact.toml")
    assert "will have spent" not in fedgrove("coordinator", "propose", sites.hub, exact)
    noisy = write_study(study_named("noisy", epsilon=10), sites.folder / "noisy.toml")
    for _ in range(2):
        said = fedgrove("coordinator", "propose", sites.hub, noisy)
        assert "a, b, c: from ε = 0.00 to 10.00, of a cap of 10" in said
        assert "Warning" not in said
        assert "Up to" not in said


@pytest.mark.parametrize("announced", ["", "nan", "-1", "1e9", "ten"])
def test_an_announcement_that_is_no_cap_changes_nothing(announced, tmp_path):
    sites = Consortium(tmp_path, {"a": small_table((10,))})
    directory = CoordinatorDirectory(sites.hub)
    site = directory.sites()["a"]
    directory.caps.note(site, "0")
    directory.caps.note(site, announced)
    assert directory.caps.of(site) == 0
