"""What someone in a notebook tries first."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fedgrove
from fedgrove import UserError

STUDY = """
name = "<b>cough</b>"
columns = { site = "site" }
privacy = { noise = false }
model = { method = "logistic" }
outcomes = { ill = { type = "binary", label = "Illness" } }
analysis = [{ name = "main", formula = "ill ~ age + sex" }]

[features]
age = { type = "number", range = [0, 100], unit = "years" }
sex = { type = "category", levels = ["01", "NA"], labels = { NA = "<i>male</i>" } }
"""


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    age = random.integers(20, 90, 900)
    ill = random.random(900) < 1 / (1 + np.exp(3 - age / 20))
    sex = random.choice(["01", "NA"], 900)
    return pd.DataFrame({"site": [*"abc"] * 300, "age": age, "sex": sex, "ill": ill})


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("notebook") / "study.toml"
    path.write_text(STUDY)
    return path


@pytest.fixture(scope="module")
def trained(study, people):
    return fedgrove.simulate(str(study), people, study.with_name("run"))


def test_a_runs_results_are_data_frames_that_match_its_files(trained, study):
    folder = study.with_name("run") / "coordinator"
    written = pd.read_csv(folder / "coefficients.csv")
    np.testing.assert_array_equal(trained.coefficients.coefficient, written.coefficient)
    assert trained.coefficients.term.tolist() == written.term.tolist()
    auc = trained.performance.set_index(["task", "figure"]).loc["ill", "auc"]
    assert auc.to_dict() == dict(trained.summary.performance["ill"].auc)
    assert {"01", "NA"} <= set(trained.table1.level)
    assert trained.sites.rows.tolist() == [300] * 3
    np.testing.assert_allclose(trained.sites.federated - trained.sites.alone, trained.sites.gain)
    for place in (folder, folder.parent):
        loaded = fedgrove.load_run(place)
        assert loaded.summary == trained.summary
        assert loaded.models.keys() == {"a", "b", "c"}


def test_a_model_with_curves_says_where_to_get_coefficients(run):
    with pytest.raises(UserError, match='method="logistic"'):
        _ = run.coefficients


def test_the_shared_model_predicts_what_its_export_does(run, run_folder, tmp_path):
    shared = fedgrove.load_model(run_folder)
    environment = next(iter(shared.study.environments))
    shared.save(tmp_path / "saved")
    saved = fedgrove.load_model(tmp_path / "saved")
    found = []
    for place, model in enumerate([run.coordinator_model, saved.in_environment(environment)]):
        export = fedgrove.export(model, tmp_path / f"{place}.sql", format="sql")
        patients = pd.read_csv(export.patients, dtype=str, keep_default_na=False)[1:]
        found.append(model.predict(patients).ill)
        np.testing.assert_allclose(found[-1], patients.ill.astype(float), atol=1e-9)
    with pytest.raises(UserError, match="adapt"):
        shared.explain(patients)
    with pytest.raises(UserError, match="no environment 'moon'"):
        shared.in_environment("moon")


def test_a_row_of_blanks_is_warned_of_by_its_index(trained):
    patients = pd.DataFrame({"age": [50, None, None], "sex": [None, None, "01"]}, [*"xyz"])
    with pytest.warns(UserWarning, match="no value at all.*1 of these rows, the first being y"):
        trained.models["a"].predict(patients)


def test_what_describe_returns_serves_as_a_synopsis(study, people):
    table1 = fedgrove.describe(study, people)
    explored = fedgrove.explore(pickle.loads(pickle.dumps(table1)), "ill ~ age")
    age = explored.coefficients.set_index("term").loc["age"]
    assert age.low < np.exp(1 / 20) < age.high
    assert type(table1.head()) is pd.DataFrame
    assert repr(table1.synopsis).splitlines() == [
        "Synopsis of <b>cough</b>: about 900 records at 3 sites",
        "Its sums are exact, so it is confidential.",
        "Features: age, sex",
        "Outcomes: ill",
    ]
    assert "age" in fedgrove.analyse(study, people).coefficients.term.tolist()


def test_a_display_is_in_words_and_keeps_the_users_text_as_text(trained, people, study):
    validation = fedgrove.validate(trained.coordinator_model, people, study=study)
    auc = f"{trained.summary.performance['ill'].auc.value:.3f}"
    for result, words in (
        (trained, ["Illness", auc, "with exact sums"]),
        (trained.models["a"], ["a's own model", "0 to 100 years", "NA (<i>male</i>)"]),
        (trained.coordinator_model, ["The shared model"]),
        (validation, [f"{validation.performance['ill']['auc'].value:.3f}"]),
    ):
        assert all(word in repr(result) for word in words)
        assert "&lt;b&gt;cough" in result._repr_html_()
        assert "<i>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run, table: fedgrove.simulate(table, "study.toml"), "a Study or a path, not Data"),
        (lambda run, table: fedgrove.explore(run), "what `describe` returned or a path, not Run"),
        (lambda run, table: fedgrove.adapt(run.models["a"], table), "one site's own model"),
        (lambda run, table: fedgrove.validate(table, run), "a Model, a Run or a path"),
        (lambda run, table: fedgrove.load_run("nowhere"), "does not exist"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(trained, people, call, message):
    with pytest.raises(UserError, match=message):
        call(trained, people)
