"""What keeps a run with exact sums as safe as it can be."""

import logging

import pytest

import fedgrove as library
from cohorts import small_study, small_table
from consortium import Consortium, fedgrove, refused
from fedgrove_server.study_run import run_study
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.stages.describe.messages import CountMarginals
from sites import census, federation_of, registry

EXACT = small_study(noise=False)


def consortium_of(folder, sizes, **options):
    tables = dict(list(small_table(sizes, labelled=1).groupby("site")))
    return Consortium(folder, tables, **options)


@pytest.fixture
def sites(tmp_path):
    return consortium_of(tmp_path, (60, 50, 15))


def approving(sites, name, run):
    return "site", "approve", sites.folder / name, run.plan_file, "--data", sites.table(name)


def test_they_need_consent_of_their_own(sites):
    run = sites.propose(EXACT, approving="")
    assert "--allow-exact" in refused(*approving(sites, "a", run), "--yes")
    assert "--allow-exact" in refused(*approving(sites, "a", run), typed="y\n")
    assert registry(sites, "a").respond(census(run, 0)) is Code.NOT_APPROVED
    said = fedgrove(*approving(sites, "a", run), "--yes", "--allow-exact")
    assert "safe against a coordinator who runs fedgrove unaltered" in said
    assert isinstance(registry(sites, "a").respond(census(run, 0)), bytes)


def test_no_site_is_dropped_unless_the_plan_allows_it(sites):
    run = sites.propose(EXACT)
    assert registry(sites, "a").respond(census(run, 0, absent=("c",))) is Code.UNDECLARED_REQUEST
    assert "quorum of 3" in refused("coordinator", "drop", sites.hub, run.name, "c")


def test_a_site_whose_own_sums_could_be_read_needs_the_rows_for_the_model(sites):
    run = sites.propose(EXACT, approving="ab", options=["--quorum", 2])
    said = refused(*approving(sites, "c", run), "--yes", "--allow-exact")
    assert "7 terms then needs 21 people with an outcome here, and there are 15" in said


def test_no_request_takes_a_sample(sites):
    run = sites.propose(EXACT)
    assert registry(sites, "a").respond(census(run, 0, sample=0.5)) is Code.UNDECLARED_REQUEST
    assert federation_of(sites, run).ask(CountMarginals(), 0, 0.1)["people"].value[0] == 125


def test_the_rounds_are_limited_across_restarts(sites):
    run, answering = sites.propose(EXACT), registry(sites, "a")
    assert all(isinstance(answering.respond(census(run, 0, it)), bytes) for it in range(32))
    assert registry(sites, "a").respond(census(run, 0, 32)) is Code.TOO_MANY_REQUESTS


def test_a_model_too_large_for_the_rows_is_not_fitted(tmp_path):
    sites = consortium_of(tmp_path, (12, 8))
    run = sites.propose(EXACT)
    with pytest.raises(UserError, match="7 terms needs at least 21 people"):
        run_study(federation_of(sites, run, checkpoints=run.checkpoints), run.results)
    assert [line.kind for line in sites.sent("a", run)] == ["census"]
    assert "as private as the records" in (run.folder / "checkpoints/CONFIDENTIAL.txt").read_text()


@pytest.mark.filterwarnings("ignore:Too few records")
def test_a_simulation_says_that_real_sites_would_refuse_it(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "fedgrove"):
        library.simulate(EXACT, small_table((12, 8), labelled=1), tmp_path / "run")
    assert "Real sites would not run this study" in caplog.text
