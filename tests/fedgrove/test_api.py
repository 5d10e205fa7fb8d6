import numpy as np
import pandas as pd
import pytest
import shap
from matplotlib import pyplot
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, log_loss, r2_score, roc_auc_score

import fedgrove
from cohorts import mixed_table, small_study, small_table


@pytest.fixture(scope="module")
def patients():
    """Typed as pandas would read them, under an index that is not 0, 1, 2."""
    frame = small_table((400,), labelled=1, seed=3)
    frame = frame.astype({"age": int, "pulse": float, "cough": int, "ill": int, "grade": int})
    return frame.set_index("id").drop(columns="site")


def test_predict_keeps_the_index_and_matches_the_run(run, run_folder, table, tmp_path):
    own = table[table.site == "c"].set_index("id").iloc[::-1, ::-1]
    expected = pd.read_csv(run_folder / "sites/c/predictions.csv", index_col="id")[::-1]
    run.models["c"].save(tmp_path / "saved")
    pd.testing.assert_frame_equal(
        fedgrove.load_model(tmp_path / "saved").predict(own), expected, atol=1e-12
    )


def test_a_classifier_works_with_scikit_learns_scorers(run, patients):
    model, grades = run.models["a"], ["grade_1", "grade_2", "grade_3"]
    risks = model.predict(patients)
    auc = get_scorer("roc_auc")(model.classifier("ill"), patients, patients.ill)
    assert auc == pytest.approx(roc_auc_score(patients.ill, risks.ill))
    loss = -get_scorer("neg_log_loss")(model.classifier("grade"), patients, patients.grade)
    assert loss == pytest.approx(log_loss(patients.grade, risks[grades]))
    assert model.classifier("grade").score(patients, patients.grade) > 0.4


def test_scikit_learn_can_recalibrate_it(run, patients):
    frozen = FrozenEstimator(run.models["d"].classifier("ill"))
    risks = CalibratedClassifierCV(frozen).fit(patients, patients.ill).predict_proba(patients)
    assert risks[:, 1].mean() == pytest.approx(patients.ill.mean(), abs=0.005)


def test_levels_in_words_follow_scikit_learns_order(run, patients):
    model = run.models["a"]
    fields = model.study.model_dump()
    fields["outcomes"]["grade"]["levels"] = ("none", "some", "extreme")
    fitted = model._fitted.model_copy(update={"study": fedgrove.Study.model_validate(fields)})
    classifier = fedgrove.Model(fitted).classifier("grade")
    assert list(classifier.classes_) == ["extreme", "none", "some"]
    expected = model.predict(patients)[["grade_3", "grade_1", "grade_2"]]
    np.testing.assert_array_equal(classifier.predict_proba(patients), expected)


def test_explain_speaks_in_the_studys_own_values(run, patients):
    found = run.models["a"].explain(patients, "grade>=3")
    assert isinstance(found, shap.Explanation)
    shown = pd.DataFrame(found.display_data, patients.index, found.feature_names)
    assert shown.ward.tolist() == patients.ward.tolist()
    np.testing.assert_array_equal(shown.pulse.astype(float), patients.pulse)
    shap.plots.scatter(found[:, "pulse"], color=found, show=False)
    assert len(pyplot.gcf().axes[0].get_xticks()) < 15
    pyplot.close("all")


def test_a_classifier_names_its_features_and_scores_any_spelling(run, patients):
    classifier = run.models["a"].classifier("ill")
    features = patients[classifier.feature_names_in_]
    assert classifier.n_features_in_ == 5
    accuracy = (classifier.predict(features) == patients.ill).mean()
    for truth in (patients.ill, patients.ill == 1, patients.ill.map({0: "no", 1: "Yes"})):
        assert classifier.score(features, truth) == accuracy
    with pytest.raises(fedgrove.UserError, match="no, yes"):
        classifier.score(features, patients.grade)


def test_a_table_may_be_a_path_or_a_series_but_not_an_array(run, patients, tmp_path):
    model = run.models["a"]
    expected = model.predict(patients)
    patients.to_csv(tmp_path / "ward.csv")
    pd.testing.assert_frame_equal(model.predict(str(tmp_path / "ward.csv")), expected)
    np.testing.assert_allclose(model.predict(patients.iloc[3]), expected.iloc[[3]])
    for call in (model.predict, model.classifier("ill").predict):
        with pytest.raises(fedgrove.UserError, match="not ndarray"):
            call(patients.to_numpy())


def test_an_outcome_that_no_site_records_gives_a_warning(table):
    with pytest.warns(UserWarning, match="Too few records to fit grade>=2, grade>=3"):
        fedgrove.simulate(small_study(), table.assign(grade=None))


def test_an_unclear_outcome_is_refused_with_the_choices(run, patients):
    with pytest.raises(fedgrove.UserError, match="'grade>=2', 'grade>=3'"):
        run.models["a"].explain(patients, "grade")
    with pytest.raises(fedgrove.UserError, match="ill, grade"):
        run.models["a"].classifier()


@pytest.fixture(scope="module")
def mixed(mixed_folder):
    table = mixed_table((1000,), labelled=1, seed=3)
    return fedgrove.load_model(mixed_folder / "sites/a"), table.astype({"score": int, "days": int})


def test_a_regressor_works_with_scikit_learns_scorers(mixed):
    model, table = mixed
    regressor, columns = model.regressor(), model.predict(table)
    r2 = get_scorer("r2")(regressor, table, table.score)
    assert r2 == regressor.score(table, table.score) == r2_score(table.score, columns.score) > 0.2
    intervals = regressor.predict_interval(table)
    np.testing.assert_array_equal(intervals, columns[["score_low", "score_high"]])


def test_a_survival_estimator_ranks_and_gives_curves(mixed):
    model, table = mixed
    estimator, pairs = model.survival(), zip(table.relapsed == "1", table.days, strict=True)
    structured = np.array([*pairs], [("event", bool), ("time", float)])
    assert estimator.score(table, table) == estimator.score(table, structured) > 0.65
    curve = estimator.predict_risk(table)
    assert curve.index.equals(table.index)
    np.testing.assert_array_equal(curve[365], estimator.predict(table))
    np.testing.assert_array_equal(curve[[30]], model.predict_curve(table, times=[30]))
    with pytest.raises(fedgrove.UserError, match="'days'"):
        estimator.score(table, table.score.to_numpy())


def test_an_estimator_of_the_wrong_kind_is_refused(mixed, run):
    with pytest.raises(fedgrove.UserError, match="binary or ordinal: ill, grade"):
        mixed[0].classifier("score")
    with pytest.raises(fedgrove.UserError, match="no outcome of type number"):
        run.models["a"].regressor()


def test_a_table_in_many_blocks_gets_the_same_answers(run, table, monkeypatch):
    model = run.models["a"]
    risks, explained = model.predict(table), model.explain(table, "grade>=3")
    monkeypatch.setattr("fedgrove_client.tables.spill.BATCH_ROWS", 100)
    monkeypatch.setattr("fedgrove_client.explain.tables.NUMBERS_IN_BLOCK", 2000)
    pd.testing.assert_frame_equal(model.predict(table), risks, rtol=1e-10)
    np.testing.assert_allclose(
        model.explain(table, "grade>=3").values, explained.values, atol=1e-10
    )
