"""An exported model gives `predict`'s figures, in two databases and two PMML engines."""

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

import fedgrove
from archives import unpack
from cohorts import small_study, small_table
from consortium import fedgrove as command
from consortium import refused
from counts import COUNT, with_counts
from end_to_end.test_format_1 import ARCHIVE, METHODS
from export_engines import in_postgres, in_sqlite
from fedgrove_shared.study.definition import Study
from outcome_studies import study_of

EXPORTABLE = [method for method in METHODS if method != "transformer"]
ODD = 'a"; DROP TABLE patients; -- <b>&\\ %s é'
ODD_LEVELS = ["it's", "É", "e", "E", "') OR 1 --", "<&>", "NA", 1.5]


def exported(model, folder, file_format="sql", **options):
    out = folder / f"model.{file_format}"
    written = fedgrove.export(model, out, format=file_format, overwrite=True, **options)
    beside = pd.read_csv(written.patients, dtype=str, keep_default_na=False, na_values="")
    return out.read_text("utf-8"), beside


def assert_agree(found, expected):
    assert list(found) == list(expected)
    assert len(expected) and not expected.isna().any(axis=None)
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=0, atol=1e-9)


def assert_runs_alike(engine, model, table, folder):
    """On the table as text, on the table as pandas would type it, and on the made-up patients."""
    text, beside = exported(model, folder, engine.format)
    table = table[list(model.study.feature_sources)]
    table.to_csv(folder / "rows.csv", index=False)
    typed = pd.read_csv(folder / "rows.csv", keep_default_na=False, na_values="")
    expected = model.predict(table)
    for patients in (table, typed):
        assert_agree(engine.run(text, patients), expected)
    assert_agree(engine.run(text, beside[list(table)]), beside[list(expected)])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpack(ARCHIVE, tmp_path_factory.mktemp("stored"), "runs")


@pytest.fixture(scope="module")
def patients():
    table = small_table((60,), seed=5)
    blank = np.random.default_rng(0).random(table.shape) < 0.12
    table = table.mask(blank & ~table.columns.isin(["id", "site"]))
    table.loc[:4, "age"] = ["0", "110", "50", "49.999", "5e1"]
    return table


def awkward_study():
    """Every type of outcome, odd names and levels, codes for every column, and derived features."""
    random, table = np.random.default_rng(1), small_table((400, 400, 400))
    table[ODD] = random.choice([*map(str, ODD_LEVELS), "?"], len(table))
    table["weight"] = random.choice([*map(str, range(40, 120)), *["99", "?"] * 5], len(table))
    table["height"] = random.uniform(1.5, 2, len(table)).round(2).astype(str)
    table["arrived"] = random.choice(["2024-02-27", "2023-12-31", "?"], len(table))
    table["left"] = random.choice(["2024-03-01", "2024-06-30"], len(table))
    table[f"{ODD}?"] = np.where(
        table["ill"].isna(), None, (table[ODD] == "E") ^ (table["ill"] == "1")
    )
    age, ending = table["age"].astype(float), random.integers(3, size=len(table))
    table["pain"] = (age * random.lognormal(0, 0.4, len(table)) - 30).clip(-10, 100).round()
    table["days"] = random.exponential(3000 / age).round()
    table["died"], table["relapsed"] = ending == 1, ending == 2
    fields = small_study(noise=False).model_dump()
    fields["columns"]["missing"] = ["?"]
    fields["features"] |= {
        ODD: {"type": "category", "levels": ODD_LEVELS},
        "bmi": {"type": "number", "range": [8, 70]},
        "stay": {"type": "number", "range": [0, 400]},
        "quarter": {"type": "category", "levels": [1, 2, 4]},
    }
    fields["inputs"] = {
        "weight": {"type": "number", "range": [2, 300], "missing": [99]},
        "height": {"type": "number", "range": [0.4, 2.5]},
        "arrived": {"type": "date"},
        "left": {"type": "date"},
    }
    fields["derived"] = {
        "bmi": "weight / height ^ 2",
        "stay": '"left" - arrived',
        "quarter": "CEIL(MONTH(arrived) / 3)",
    }
    fields["outcomes"] |= {
        f"{ODD}?": {"type": "binary"},
        "pain": {"type": "number", "range": [-10, 100]},
        "death": {"type": "survival", "time": "days", "event": "died", "horizons": [14, 90]},
        "relapse": {
            "type": "survival",
            "time": "days",
            "event": "relapsed",
            "competing": "died",
            "horizons": [7, 14, 30, 45.5, 60, 90],
        },
    }
    return Study.model_validate(fields), table


@pytest.fixture(scope="module")
def awkward():
    study, table = awkward_study()
    return fedgrove.simulate(study, table).models["a"], table.head(60)


@pytest.mark.parametrize("variant", EXPORTABLE)
def test_every_method(engine, variant, stored, patients, tmp_path):
    model = fedgrove.load_model(stored / f"{variant}-exact/sites/a")
    table = patients.assign(pulse=patients["pulse"].mask(patients.index % 7 == 0, "999"))
    assert_runs_alike(engine, model, table, tmp_path)


def test_every_outcome_type_with_odd_names_and_derived_features(engine, awkward, tmp_path):
    assert_runs_alike(engine, *awkward, tmp_path)


@pytest.fixture(scope="module", params=[1, 3e7], ids=["years", "seconds"])
def counted(request):
    table = with_counts(600, np.random.default_rng(2))
    table["years"] *= request.param
    model = fedgrove.simulate(study_of(COUNT), table).models["a"]
    return model, table[["x", "z"]].head(40).mask(np.eye(40, 2, dtype=bool))


def test_a_counts_rate_in_any_unit_of_exposure(engine, counted, tmp_path):
    model, patients = counted
    query, _ = exported(model, tmp_path, engine.format)
    rates = engine.run(query, patients).astype(float)
    expected = model.predict(patients)
    assert list(rates) == ["y"] and expected.y.max() > 2 * expected.y.min()
    np.testing.assert_allclose(rates, expected, rtol=1e-9, atol=0)


@pytest.mark.parametrize(("method", "outcome"), [("linear", "pain"), ("cox", "death")])
def test_the_regressions_of_numbers_and_times(method, outcome, tmp_path):
    study, table = awkward_study()
    fields = study.model_dump() | {"outcomes": {outcome: study.outcomes[outcome].model_dump()}}
    run = fedgrove.simulate(Study.model_validate(fields), table, method=method)
    for model in (run.models["a"], run):
        query, beside = exported(model, tmp_path)
        found = in_sqlite(query, beside)
        assert_agree(found, beside[list(found)])
    query, _ = exported(run.models["a"], tmp_path)
    assert_agree(in_sqlite(query, table), run.models["a"].predict(table))


WRONG = [
    ("age", "111"),
    ("age", "old"),
    ("age", "10-20"),
    ("age", "1.2.3"),
    ("age", "-"),
    ("age", "--5"),
    ("ward", "north"),
    ("cough", "2"),
    ("height", "0.4"),
    ("arrived", "2023-08-15"),
    ("arrived", "2024-02-30"),
    ("left", "2023-01-01"),
    ("left", "soon"),
    ("left", "2024-13-01"),
]


def test_a_row_that_predict_refuses_gets_no_prediction(engine, awkward, tmp_path):
    model, table = awkward
    good = table.iloc[0][list(model.study.feature_sources)].to_dict()
    good |= {"weight": "80", "arrived": "2024-02-27"}
    rows = pd.DataFrame([good, *(good | {column: cell} for column, cell in WRONG)])
    for row in range(1, len(rows)):
        with pytest.raises(fedgrove.UserError):
            model.predict(rows.iloc[[row]].assign(id="1"))
    found = engine.run(exported(model, tmp_path, engine.format)[0], rows)
    assert found.iloc[0].notna().all()
    scored = found.iloc[1:].notna().any(axis=1)
    # PyPMML makes a blank of text in a number's column, before the model sees it.
    excused = WRONG[1:6] if engine.name == "pypmml" else []
    assert [wrong for wrong, given in zip(WRONG, scored, strict=True) if given] == excused


DATE_STYLES = [
    f"{style}, {order}"
    for style in ("ISO", "SQL", "Postgres", "German")
    for order in ("MDY", "DMY", "YMD")
]


@pytest.mark.parametrize("date_style", DATE_STYLES)
def test_postgresqls_own_types(database, awkward, date_style, tmp_path):
    model, table = awkward
    table = table.replace("?", None)
    typed = table.assign(cough=table["cough"] == "1", arrived=pd.to_datetime(table["arrived"]))
    typed = typed.astype({"weight": float, "height": float, "age": int, "pulse": float})
    types = {"weight": sqlalchemy.Numeric(6, 2), "height": sqlalchemy.REAL, "left": sqlalchemy.Date}
    typed["left"] = pd.to_datetime(table["left"]).dt.date
    found = in_postgres(database, exported(model, tmp_path)[0], typed, types, date_style)
    assert_agree(found, model.predict(table))


def test_a_date_style_does_not_make_postgresql_guess_at_text(database, awkward, tmp_path):
    model, table = awkward
    rows = table.iloc[[0, 0]].assign(arrived="2024-02-27", left=["2024-03-04", "03/04/2024"])
    found = in_postgres(database, exported(model, tmp_path)[0], rows, date_style="SQL, MDY")
    assert_agree(found.iloc[:1], model.predict(rows.iloc[:1]))
    assert found.iloc[1].isna().all()


def test_postgresql_does_not_compile_the_query_for_a_large_table(postgres, awkward, tmp_path):
    model, table = awkward
    with postgres.engine(postgres.new_database()).connect() as connection:
        table.to_sql("few", connection, index=False)
        run = connection.connection.execute
        run("CREATE VIEW many AS SELECT few.* FROM few, generate_series(1, 100000)")
        run("CREATE VIEW patients AS SELECT * FROM many ORDER BY age")
        [[[explained]]] = run(f"EXPLAIN (FORMAT JSON) {exported(model, tmp_path)[0]}")
        [[threshold]] = run("SHOW jit_above_cost")
    assert explained["Plan"]["Total Cost"] < float(threshold)


def test_the_coordinators_model_is_what_a_site_without_outcomes_gets(run, patients, tmp_path):
    found = {}
    for environment in (None, "north", "south"):
        query, _ = exported(run, tmp_path, environment=environment)
        found[environment] = in_sqlite(query, patients)
        adapted = fedgrove.adapt(
            run, patients.drop(columns=["ill", "grade"]), environment=environment
        )
        assert_agree(found[environment], adapted.predict(patients))
    assert not np.allclose(found["north"], found["south"], atol=1e-4)


def test_the_command(run, run_folder, patients, tmp_path):
    out, site = tmp_path / "risk.sql", run_folder / "sites/a"
    said = command("export", site, "--format", "sql", "--out", out, "--keep", "id")
    assert "not covered by the privacy guarantee" in said and "mapping" not in said
    assert out.read_text().startswith("-- This is one site's own model")
    backwards = patients[::-1]
    found = in_sqlite(out.read_text(), backwards)
    assert list(found.pop("id")) == list(backwards["id"])
    assert_agree(found, run.models["a"].predict(backwards))

    beside = tmp_path / "risk.sql.patients.csv"
    command("predict", site, beside, "--out", tmp_path / "again.csv")
    again = pd.read_csv(tmp_path / "again.csv", index_col="id")
    assert_agree(pd.read_csv(beside)[list(again)], again)
    assert "not covered" not in command(
        "export", run_folder, "--format", "pmml", "--out", tmp_path / "a"
    )

    with pytest.raises(Exception, match=r"no such column: patients\.age"):
        in_sqlite(out.read_text(), patients.drop(columns="age"))


def test_a_sites_mapping_is_not_applied_and_the_export_says_so(run, table, tmp_path):
    mapping = tmp_path / "mapping.toml"
    mapping.write_text("[units]\nage = { site = [0, 12], study = [0, 1] }")
    own = table.assign(age=table["age"].astype(float) * 12)
    model = fedgrove.adapt(run, own.drop(columns="site"), mapping=mapping)
    query, _ = exported(model, tmp_path)
    assert "mapping is not applied" in query.replace("\n--", "")
    assert_agree(in_sqlite(query, table), model.predict(own))


def test_what_is_refused_writes_nothing(stored, tmp_path):
    site, out = stored / "joint-exact/sites/a", tmp_path / "risk"

    def refusal(model=site, *options, out=out):
        return refused("export", model, "--format", "pmml", "--out", out, *options)

    assert "cannot be exported" in refusal(stored / "transformer-exact/sites/a")
    assert "cannot be exported" in refusal(stored / "transformer-exact/coordinator")
    assert "Only SQL" in refusal(site, "--keep", "id")
    assert "Only the coordinator's" in refusal(site, "--environment", "north")
    assert "no environment" in refusal(stored / "joint-exact", "--environment", "east")
    assert "inputs" in refusal(site, "--overwrite", out=site / "model/model.json")
    assert not list(tmp_path.iterdir())
    out.write_text("mine")
    assert "already exists" in refusal()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
