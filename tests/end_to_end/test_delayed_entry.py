"""A study of start-stop rows, from its reports to its validation and export."""

import json

import numpy as np
import pandas as pd
import pytest

import fedgrove
from consortium import Consortium
from delayed_entry import AGES, FEATURES, Cohort, study_of, table_of
from export_engines import in_sqlite
from fedgrove_client.report.quantities import quantities
from fedgrove_client.report.wording import predicted_and_observed
from fedgrove_shared.study.definition import Study

COHORT = Cohort(people=2400, sites=3, age_scale=True, competing=0.5)


@pytest.fixture(scope="module", params=[("cox", False), ("joint", True)], ids=["cox", "joint"])
def trained(request, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("entry") / "run", table_of(COHORT, 0)
    return fedgrove.simulate(study_of(COHORT, *request.param), table, folder), folder, table


def test_a_sites_report_counts_people_and_sets_events_against_time_at_risk(trained):
    _, folder, table = trained
    rows = table[table.site == "s2"]
    check = json.loads((folder / "sites/s2/summary.json").read_text())["own_model"]["y_85"]
    assert check["records"] == rows.person.nunique()
    assert check["events"] == rows.ill[rows.stop <= 85].sum()
    assert check["observed_expected"]["value"] == pytest.approx(1, abs=0.06)
    assert 0.6 < check["concordance"]["value"] < 0.76 and check["squared_error"] is None
    page = (folder / "sites/s2/report.html").read_text("utf-8")
    assert "are not risks" in page and "free of it at stop = " in page
    assert "too few records to fit" not in page


def test_a_finding_does_not_pass_off_shares_of_events_as_risks(trained):
    shared = trained[0].coordinator_model.stored
    quantity = quantities(shared.study, shared.description)[-1]
    assert predicted_and_observed(quantity, 0.37, 0.49) == (
        "while patients were under observation, 37% were expected to have the event and 49% had it"
    )


def test_the_coordinators_report_says_what_is_left_out(trained):
    _, folder, _ = trained
    page = (folder / "coordinator/report.html").read_text("utf-8")
    assert "Risk counted from" in page and "the Brier score are left out" in page
    figures = json.loads((folder / "coordinator/run.json").read_text())["performance"]
    assert figures["y"]["brier"] is None and figures["y_85"]["expected"] is None


def test_validation_finds_a_hazard_that_is_twice_the_models(trained):
    run, *_ = trained
    riskier = table_of(COHORT._replace(people=9000, level=np.log(2)), 1)
    riskier = riskier[riskier.site == "s2"]
    figures = fedgrove.validate(run.models["s2"], riskier).performance["y"]
    assert figures["observed_expected"].value == pytest.approx(2, rel=0.15)
    score = run.models["s2"].survival().score(riskier, riskier)
    assert figures["c"].value == pytest.approx(score, abs=0.015)
    with pytest.raises(fedgrove.UserError, match="delayed entry"):
        fedgrove.validate(run.models["s2"], riskier, against="x")


def test_an_export_needs_no_entry_column_and_gives_the_same_risks(trained, tmp_path):
    run, _, table = trained
    model, patients = run.models["s1"], table[FEATURES].head(50)
    fedgrove.export(model, tmp_path / "model.sql", format="sql")
    exported = in_sqlite((tmp_path / "model.sql").read_text("utf-8"), patients)
    pd.testing.assert_frame_equal(exported.astype(float), model.predict(patients), atol=1e-9)


@pytest.mark.parametrize("method", ["cox", "joint"])
def test_real_sites_answer_every_request(method, tmp_path):
    """Each first rehearses it on made-up rows, which overlap at random."""
    cohort = COHORT._replace(people=400, sites=2)
    with Consortium(tmp_path, dict(list(table_of(cohort, 2).groupby("site")))) as sites:
        run = sites.propose(study_of(cohort, method, noise=True))
        sites.finish_by_files(run, tmp_path / "box")
        assert run.state == "finished" and all(sites.predictions(run).values())


def test_a_horizon_before_the_start_is_blank_and_no_earlier_event_is_counted(tmp_path):
    cohort = AGES._replace(people=1500, chosen_horizons=(40, 70, 90))
    table = table_of(cohort, 0)
    table.loc[:2, ["start", "stop", "ill"]] = 20, 30, 1
    run = fedgrove.simulate(study_of(cohort), table, tmp_path / "run")
    model, patients = run.models["s0"], table[FEATURES].head(20)
    risks = model.predict(patients)
    assert risks.y_40.isna().all() and (risks.y_70 > 0).all()
    assert model.predict_curve(patients, times=[30, 60]).isna().all().tolist() == [True, False]
    fedgrove.export(model, tmp_path / "model.sql", format="sql")
    exported = in_sqlite((tmp_path / "model.sql").read_text("utf-8"), patients)
    pd.testing.assert_frame_equal(exported.astype(float), risks, atol=1e-9)
    fedgrove.export(model, tmp_path / "model.pmml", format="pmml")

    site = tmp_path / "run/sites/s0"
    assert "by stop = 40 is left blank" in (site / "report.html").read_text("utf-8")
    assert "leaves it blank" in (tmp_path / "run/coordinator/report.html").read_text("utf-8")
    checks = json.loads((site / "summary.json").read_text())["own_model"]
    assert checks["y_40"]["predicted"] is None
    rows = table[table.site == "s0"]
    assert checks["y_70"]["events"] == rows.ill[rows.stop.between(50, 70)].sum()


def test_the_report_counts_only_those_whose_follow_up_is_known(tmp_path):
    cohort = AGES._replace(people=900, chosen_horizons=(70, 80))
    table = table_of(cohort, 1).assign(other=lambda rows: rows.person % 2)
    table.loc[::3, ["start", "stop", "ill"]] = np.nan
    fields = study_of(cohort, "joint").model_dump(mode="json", exclude_unset=True)
    fields["outcomes"]["other"] = {"type": "binary"}
    fedgrove.simulate(Study.model_validate(fields), table, tmp_path / "run")
    sizes = pd.read_csv(tmp_path / "run/coordinator/report_files/sample_size.csv", index_col=0)
    assert sizes.iloc[:, 0].to_dict() == {"y": 600, "other": 900}
