"""`describe`, `validate` and `analyse` between deployed sites, with their ledgers and masks."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import fedgrove
from cohorts import small_study, small_table
from consortium import refused, write_study
from fedgrove_server.aggregation.federation import SiteError
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.stages.evaluate.messages import SumsLayout
from fedgrove_shared.stages.validate.messages import Validate
from fedgrove_shared.study.definition import Study
from forked import ForkedConsortium
from result_pages import page_text, require_a_sound_protocol
from sites import budget, federation_of


def pooled(consortium):
    return pd.concat(pd.read_csv(consortium.table(s)).assign(site=s) for s in consortium.sites)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    fedgrove.simulate(small_study(noise=False), small_table(seed=3), folder)
    return folder / "coordinator" / "model"


def test_describing_takes_three_trips_and_the_whole_epsilon(idle, tmp_path):
    study = Study.model_validate(small_study().model_dump() | {"report": {"by_site": True}})
    run = idle.propose(study, approving="bc", options=["--describe"])
    terms = idle.approve("a", run)
    assert "No model is trained" in terms
    assert "sees its Table 1 for this site by name" in terms
    assert idle.finish_by_files(run, tmp_path / "box") == 3
    table = pd.read_csv(run.results / "table1.csv")
    assert table.loc[0, "a"] == pytest.approx(len(pd.read_csv(idle.table("a"))), abs=70)
    assert budget(idle)["epsilon"] == pytest.approx(4, abs=1e-3)
    assert not list((idle.folder / "a").rglob("*.npz"))


def test_a_validation_has_its_model_in_the_plan(idle, model, tmp_path):
    options = ["--validate", model, "--against", "age"]
    run = idle.propose(small_study(noise=False), approving="bc", options=options)
    terms = idle.approve("a", run)
    assert "To validate a frozen model" in terms
    assert "compared with the score in age" in terms
    assert idle.finish_by_files(run, tmp_path / "box") == 3
    found = json.loads((run.results / "validation.json").read_text(encoding="utf-8"))
    simulated = fedgrove.validate(model, pooled(idle), against="age").model_dump(mode="json")
    assert found["performance"]["ill"]["auc"]
    for task, own in simulated["performance"].items():
        assert found["performance"][task]["slope"] == pytest.approx(own["slope"])
    assert found["comparison"]["ill"]["other"] == pytest.approx(
        simulated["comparison"]["ill"]["other"]
    )


def test_both_run_over_the_network_and_agree_with_their_simulations(model, tmp_path):
    study, tables = small_study(noise=False), dict(list(small_table((90, 70)).groupby("site")))
    with ForkedConsortium(tmp_path, tables) as live:
        live.start().wait_for_sites()
        described = live.finish(live.propose(study, options=["--describe"]))
        validated = live.finish(live.propose(study, options=["--validate", model]))
        noisy = live.finish(live.propose(small_study(), options=["--validate", model]))
    fedgrove.describe(study, pooled(live), tmp_path / "simulated")
    pd.testing.assert_frame_equal(
        pd.read_csv(described.results / "table1.csv"),
        pd.read_csv(tmp_path / "simulated/coordinator/table1.csv"),
    )
    found = json.loads((validated.results / "validation.json").read_text(encoding="utf-8"))
    simulated = fedgrove.validate(model, pooled(live)).performance["ill"]["auc"]
    assert found["performance"]["ill"]["auc"] == pytest.approx(simulated.model_dump())
    assert budget(live)["runs"][noisy.name]["epsilon"] == pytest.approx(4, abs=1e-3)
    for site in live.sites:
        assert live.sent(site, noisy)[-1].kind == "finish"
        assert not list((tmp_path / site / "snapshots").iterdir())


def test_a_site_refuses_figures_by_site_that_it_did_not_approve(idle, model):
    run = idle.propose(small_study(), options=["--validate", model])
    nuisance = {"ill": np.zeros(0), "grade": np.zeros(1)}

    bins = (Bins(kind="smooth", knots=4, is_exact=False),) * 3

    def ask(sites):
        layout = SumsLayout(nuisance=nuisance, overall=bins, sites=sites, decisions=bins)
        request = Validate(layout=layout)
        return federation_of(idle, run).ask(request, 0.1)

    with pytest.raises(SiteError) as refusal:
        ask(bins)
    assert refusal.value.refusals == dict.fromkeys(idle.sites, Code.UNDECLARED_REQUEST)
    assert set(ask(())) == {"bands", "decisions"}


def test_options_that_do_not_go_together(idle, model, tmp_path):
    propose = "coordinator", "propose", idle.hub, write_study(small_study(), tmp_path / "s.toml")
    assert "a run of its own" in refused(*propose, "--describe", "--validate", model)
    assert "needs --analyse" in refused(*propose, "--synopsis", "small-1")
    assert "no analysis" in refused(*propose, "--analyse")
    assert "needs --validate" in refused(*propose, "--against", "age")
    assert "one site's own model" in refused(*propose, "--validate", model.parents[1] / "sites/a")


PROTOCOL = [
    {"name": "main", "formula": "ill ~ cough * sex + spline(age, 2)", "effect": "cough"},
    {"name": "grades", "formula": "grade ~ cough + pulse", "where": "age >= 30"},
]


def with_protocol(noise, **keys):
    fields = small_study(noise=noise).model_dump(exclude={"privacy": {"epsilon"}})
    fields["features"]["age"] |= {"label": "Age on arrival", "unit": "years"}
    return Study.model_validate(fields | {"analysis": [each | keys for each in PROTOCOL]})


def test_a_protocol_has_one_approval_and_runs_by_files_as_in_simulation(idle, tmp_path):
    study = with_protocol(noise=False)
    run = idle.propose(study, approving="bc", options=["--analyse"])
    terms = idle.approve("a", run)
    assert "2. grades: Proportional odds regression of grade on cough and pulse" in terms
    assert "only the records where age >= 30" in terms
    idle.finish_by_files(run, tmp_path / "box")
    simulated = fedgrove.analyse(study, pooled(idle))
    require_a_sound_protocol(run.results)
    assert "“age” is age on arrival in years" in page_text(run.results)
    assert re.search(r"\| Age on arrival \| [\d.]+ vs [\d.]+ years", page_text(run.results))
    for name in ("coefficients", "effects", "subgroups"):
        found = pd.read_csv(run.results / f"{name}.csv")
        assert found.high.notna().any()
        assert found.high.to_numpy() == pytest.approx(getattr(simulated, name).high, nan_ok=True)


def test_over_the_network_a_protocol_imputes_or_starts_from_a_synopsis(tmp_path):
    tables = dict(list(small_table((900, 800), labelled=1).groupby("site")))
    with ForkedConsortium(tmp_path, tables) as live:
        live.start().wait_for_sites()
        imputed = live.finish(
            live.propose(with_protocol(False, missing="impute"), options=["--analyse"])
        )
        first = live.finish(live.propose(with_protocol(True), options=["--analyse"]))
        again = ["--analyse", "--synopsis", first.name]
        second = live.finish(live.propose(with_protocol(True), options=again))
    for run in (imputed, first):
        require_a_sound_protocol(run.results)
    assert pd.read_csv(imputed.results / "analyses.csv").imputations[1] == 20
    exact, *noisy = (
        pd.read_csv(run.results / "coefficients.csv").set_index("term").loc["pulse"]
        for run in (imputed, first, second)
    )
    for found in noisy:
        assert abs(found.coefficient - exact.coefficient) < 4 * found.standard_error
    spent = budget(live)["runs"]
    assert [spent[run.name]["epsilon"] for run in (first, second)] == pytest.approx(
        [4, 1], abs=1e-3
    )
