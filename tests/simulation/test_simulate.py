import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from cohorts import sites_of, small_study, small_table
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_simulation.simulate import simulate
from fedgrove_simulation.transport import InProcessTransport

LEVELS = ["grade_1", "grade_2", "grade_3"]


def predictions(table, out, study=None, **options):
    study = study or small_study()
    assert simulate(study, sites_of(table, study), out, **options).converged
    files = sorted(out.glob("sites/*/predictions.csv"))
    return pd.concat(pd.read_csv(file, index_col="id") for file in files).sort_index()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, predictions(small_table(), out)


def test_a_run_leaves_the_documented_folder(run):
    out, predicted = run
    summary = json.loads((out / "coordinator/run.json").read_text())
    sent = [path.read_text().splitlines() for path in out.glob("sites/*/sent.jsonl")]
    assert {len(lines) for lines in sent} == {summary["rounds"]}
    assert summary["rounds"] == 8
    assert summary["bytes"] == max(sum(json.loads(x)["bytes"] for x in lines) for lines in sent)
    assert list(predicted.index) == list(small_table().id)
    assert list(predicted) == ["ill", *LEVELS]
    assert predicted.min(axis=None) >= 0
    np.testing.assert_allclose(predicted[LEVELS].sum(axis=1), 1)


def test_sites_that_would_share_a_folder_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "path_name", str.lower)  # as on a disk that ignores case
    study = small_study()
    sites = dict(zip(["Leeds", "leeds"], sites_of(small_table(), study).values(), strict=False))
    with pytest.raises(UserError, match="differs only in case"):
        simulate(study, sites, tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_the_order_of_rows_columns_and_replies_changes_nothing(run, tmp_path, monkeypatch):
    exchange = InProcessTransport.exchange
    monkeypatch.setattr(InProcessTransport, "exchange", lambda *own: list(exchange(*own))[::-1])
    shuffled = small_table().sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=1)
    np.testing.assert_allclose(predictions(shuffled, tmp_path), run[1], atol=1e-12)


def test_another_seed_draws_other_noise(run, tmp_path):
    difference = (predictions(small_table(), tmp_path, seed=1) - run[1]).abs()
    assert 1e-4 < difference.mean(axis=None) < 0.06


@pytest.mark.parametrize("noise", [True, False])
def test_sites_with_no_labels_one_class_or_three_rows_get_a_model(noise, tmp_path):
    table = small_table((500, 400, 300, 60, 3), labelled=1)
    truth = table.set_index("id").ill.astype(int)
    table.loc[table.site == "c", ["ill", "grade"]] = None
    table.loc[(table.site == "d") & (table.ill == "1"), "ill"] = None
    predicted = predictions(table, tmp_path, small_study(noise=noise))
    assert predicted.notna().all(axis=None)
    unlabelled = table.id[table.site == "c"]
    assert roc_auc_score(truth[unlabelled], predicted.ill[unlabelled]) > 0.7


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("outcome", [None, "0"], ids=["never-measured", "never-seen"])
def test_an_outcome_without_pairs_does_not_spoil_the_others(outcome, noise, tmp_path):
    table = small_table(labelled=1).assign(ill=outcome)
    predicted = predictions(table, tmp_path, small_study(noise=noise))
    assert predicted.notna().all(axis=None)
    assert roc_auc_score(table.grade == "3", predicted.grade_3) > 0.7
    assert outcome is None or predicted.ill.max() < 0.1


def test_each_site_is_calibrated_to_its_own_prevalence(tmp_path):
    table = small_table((2000,) * 8, labelled=1)
    truth = table.ill.astype(int)
    table.loc[table.index % 4 > 0, ["ill", "grade"]] = None
    risk = predictions(table, tmp_path).ill[table.id].to_numpy()
    by_site = pd.DataFrame({"truth": truth, "risk": risk}).groupby(table.site).mean()
    assert np.ptp(by_site.truth) > 0.25
    np.testing.assert_allclose(by_site.risk, by_site.truth, atol=0.05)
    by_risk = pd.DataFrame({"truth": truth, "risk": risk}).groupby(pd.qcut(risk, 5)).mean()
    np.testing.assert_allclose(by_risk.risk, by_risk.truth, atol=0.04)


def test_an_existing_run_is_left_alone(run):
    before = (run[0] / "coordinator/run.json").stat().st_mtime_ns
    with pytest.raises(UserError, match="already exists"):
        predictions(small_table(), run[0])
    assert (run[0] / "coordinator/run.json").stat().st_mtime_ns == before


def test_a_run_that_stops_leaves_nothing(tmp_path):
    def stop(number, request):
        if number == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        predictions(small_table(), tmp_path / "run", on_round=stop)
    assert not list(tmp_path.iterdir())
