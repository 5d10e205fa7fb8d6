"""A reader with the report alone gets the model's predictions, whatever kinds of term it has."""

import numpy as np
import pandas as pd
import pytest

from archives import unpack
from cohorts import mixed_study, small_study
from end_to_end.test_format_2 import ARCHIVE
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import Column, Encoder
from fedgrove_shared.methods.hier.scorer import CellScorer
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.reporting.specification import Environment, specification_of
from fedgrove_shared.reporting.specification.formula import written_formulas
from fedgrove_shared.stages.subgroups.cells import CellGrid
from fedgrove_shared.study.definition import Study
from printed_model import Page, Reader, worked_out

STUDY = mixed_study()
AGE, COUGH, PULSE, SEX, WARD = range(5)
TASKS = len(STUDY.tasks)


def printed(folder, study, *model):
    facts = {"specification": specification_of(study, *model)}
    write_report(folder, "fedgrove_shared.reporting", "specification.html", study, **facts)
    return folder


def column(variable, role, knots, random, blank=0.0):
    heights = tuple(np.sort(random.uniform(-0.5, 0.5, len(knots)))[:: 1 - 2 * (role == "curve")])
    fields = {"name": "any", "variable": variable, "role": role, "spread": 0.3}
    return Column(**fields, knots=knots, heights=heights, blank=blank)


def columns_of(random):
    """A line, a curve, a sharp step, a flag for blanks, levels, and nothing for sex."""
    return (
        column(AGE, "linear", (18, 90), random),
        column(AGE, "curve", (20, 41.25, 66, 85), random),
        column(AGE, "curve", (59.999999, 60), random),
        column(COUGH, "level", (0, 1), random),
        column(PULSE, "linear", (50, 120), random),
        column(PULSE, "missing", (0,), random, blank=0.9),
        column(WARD, "level", (0, 1), random, blank=-0.2),
        column(WARD, "level", (1, 2), random),
    )


def pairwise(random, departure=0.5):
    products = ((0, 3), (2, 4), (1, 6), (5, 7))
    groups = declared_subgroups(STUDY)
    encoder = Encoder(columns=columns_of(random), products=products, subgroups=groups)
    return PairwiseScorer(
        encoder=encoder,
        offset=random.normal(size=TASKS) / 5,
        weights=random.normal(size=(encoder.width, TASKS)),
        subgroup_weights=random.normal(0, departure, (len(groups), len(encoder.columns), TASKS)),
    )


def by_cell(random):
    """Males have no cell of their own."""
    cells, encoder = (
        CellGrid.crossing(declared_subgroups(STUDY)[:3]),
        Encoder(columns=columns_of(random)[3:]),
    )
    weights = random.normal(0, 0.7, (cells.count, 1 + encoder.width, TASKS))
    return CellScorer(cells=cells, encoder=encoder, weights=weights)


def calibration(random):
    line = np.column_stack([random.normal(0, 0.3, TASKS), random.uniform(0.5, 1.5, TASKS)])
    line[STUDY.task_positions("score")] = 0.6, 0.4
    reach = [np.linspace(0.2, 0.9, 5), -random.uniform(0.1, 0.3, 5), random.uniform(0.1, 0.3, 5)]
    powers = random.uniform(0.01, 0.2, (2, len(STUDY.outcomes["relapse"].ends), 10)).cumsum(axis=-1)
    return line, {"grade": np.array([0.2]), "score": np.array(reach), "relapse": powers}


def people(random, rows=60):
    """As the model takes them, and as a reader does."""
    ages = random.choice([0, 19, 49.99, 50, 59.9, 60, 70.5, 110], rows)
    levels = random.integers(0, [2, 2, 3], (rows, 3)).T
    values = np.column_stack([ages, levels[0], random.uniform(20, 220, rows), *levels[1:]])
    values[random.random(values.shape) < 0.15] = np.nan

    def read(name, value):
        levels = getattr(STUDY.features[name], "levels", None)
        return None if np.isnan(value) else levels[int(value)] if levels else value

    names = STUDY.feature_names
    return values, [dict(zip(names, map(read, names, row), strict=True)) for row in values]


def assert_rebuilt(reader, scorer, line, nuisance, environment=None):
    values, persons = people(np.random.default_rng(5))
    expected = STUDY.predictions(line[:, 0] + line[:, 1] * scorer.scores(values), nuisance)
    found = [reader.predictions(person, environment) for person in persons]
    assert {*found[0]} == {*STUDY.prediction_columns}
    found = [[own[name] for name in STUDY.prediction_columns] for own in found]
    spans = [48 if name.startswith("score") else 1 for name in STUDY.prediction_columns]
    assert (np.abs(found - expected) / spans).max() < 3e-4


@pytest.mark.parametrize("kind", [pairwise, by_cell])
def test_every_kind_of_term_is_printed(kind, tmp_path):
    random = np.random.default_rng(0)
    scorer, (line, nuisance) = kind(random), calibration(random)
    reader = Reader(printed(tmp_path, STUDY, scorer, line, nuisance))
    assert_rebuilt(reader, scorer, line, nuisance)


@pytest.mark.parametrize("name", STUDY.outcomes)
def test_any_types_formula_can_be_printed(name):
    """A type with no template of its own is printed in this way."""
    random = np.random.default_rng(7)
    outcome = STUDY.outcomes[name]
    nuisance = calibration(random)[1].get(name, np.zeros(0))
    formulas = written_formulas(name, outcome, nuisance).values()
    tasks = outcome.tasks(name)
    linear = random.normal(0.4, 1, (20, len(tasks)))
    for row, expected in zip(linear, outcome.predictions(linear, nuisance), strict=True):
        in_units = {t.name: t.line[0] + t.line[1] * v for t, v in zip(tasks, row, strict=True)}
        assert [worked_out(formula, in_units) for formula in formulas] == pytest.approx(expected)


def test_an_environment_adds_to_the_model_for_other_sites(tmp_path):
    random = np.random.default_rng(1)
    scorer, (line, nuisance) = pairwise(random), calibration(random)
    north = scorer.model_copy(update={"weights": random.normal(size=scorer.weights.shape)})
    shift = np.array([0.1, 0])
    others = [Environment("north", north, line + shift), Environment("south", scorer, line - shift)]
    reader = Reader(printed(tmp_path, STUDY, scorer, line, nuisance, others))
    for name, *model in (*others, Environment(None, scorer, line)):
        assert_rebuilt(reader, *model, nuisance, name)
    assert "ill: The site is in south" not in reader.page.table("Adjustments to the weights")[0]

    working = reader.page.table("The example: working out ill")
    person = {row["Predictor"]: row["Value"] for row in working[1:-2]}
    person |= {name: float(person[name]) for name in ("age", "pulse")}
    linear, results = reader.linear(person, "north"), reader.page.table("The example: results")
    by_hand = [
        *linear.values(),
        *map(reader.predictions(person, "north").get, STUDY.prediction_columns),
    ]
    assert [float(row["Result"]) for row in results] == pytest.approx(by_hand, abs=5e-4, rel=2e-4)
    groups = [name for name in working[0] if name == "Everyone" or " is " in name]
    terms = np.array([[row[name] for name in groups] for row in working], float)
    assert len(groups) == 4 and terms[-1].sum() == pytest.approx(linear["ill"], abs=5e-4)
    assert terms[:-1].sum(axis=0) == pytest.approx(terms[-1], abs=5e-4)


def test_groups_whose_adjustments_round_to_nothing_are_left_out(tmp_path):
    random = np.random.default_rng(2)
    scorer, (line, nuisance) = pairwise(random, departure=3e-6), calibration(random)
    reader = Reader(printed(tmp_path, STUDY, scorer, line, nuisance))
    assert not reader.page.table("Adjustments")
    assert_rebuilt(reader, scorer, line, nuisance)


def test_a_number_that_fills_little_of_its_range_keeps_its_precision(tmp_path):
    random, fields = np.random.default_rng(6), STUDY.model_dump()
    fields["outcomes"]["score"]["range"] = (0, 48e6)
    scorer, (line, nuisance) = pairwise(random), calibration(random)
    line[STUDY.task_positions("score")] /= 1e6
    nuisance["score"] /= 1e6
    reader = Reader(printed(tmp_path, Study.model_validate(fields), scorer, line, nuisance))
    values, persons = people(random)
    linear = (line[:, 0] + line[:, 1] * scorer.scores(values))[:, STUDY.task_positions("score")]
    found = [reader.linear(person)["score"] for person in persons]
    assert found == pytest.approx(48e6 * linear[:, 0], abs=0.01)


def test_the_baseline_is_that_of_the_constants(tmp_path):
    random = np.random.default_rng(3)
    scorer, (line, nuisance) = pairwise(random), calibration(random)
    study = STUDY.model_dump()
    study["outcomes"]["relapse"]["competing"] = None
    study = Study.model_validate(study)
    kept = slice(len(study.tasks))
    parts = {
        name: getattr(scorer, name)[..., kept] for name in ("offset", "weights", "subgroup_weights")
    }
    reader = Reader(printed(tmp_path, study, scorer.model_copy(update=parts), line[kept], nuisance))
    constants = {task: float(reader.page.tables["Constants"][0][task]) for task in reader.tasks}
    rows = reader.page.table("The multipliers")
    risks = np.array(
        [reader.risk_by("relapse", constants, float(row["Time (days)"])) for row in rows]
    )
    assert len(rows) == 30 and risks[-1] > 0.5
    assert [float(row["Baseline risk"]) for row in rows] == pytest.approx(risks, abs=1e-4)
    hazards = [float(row["Baseline cumulative hazard"]) for row in rows]
    assert hazards == pytest.approx(-np.log1p(-risks), abs=2e-4)


def test_no_baseline_is_printed_beyond_all_follow_up(tmp_path):
    random = np.random.default_rng(3)
    scorer = pairwise(random)
    line, nuisance = calibration(random)
    nuisance["relapse"][:, -1] = 0
    rows = Reader(printed(tmp_path, STUDY, scorer, line, nuisance)).page.table("The multipliers")
    has_risk = [any(map(str.isdigit, row["Baseline risk"])) for row in rows]
    assert has_risk == [True] * 20 + [False] * 10


def test_the_studys_words_stay_text_and_its_formulas_are_given(tmp_path):
    fields = small_study().model_dump()
    fields["features"]["ward"] |= {"levels": ["<b>east", "=1+1", "annex"], "label": "<script>"}
    fields["inputs"] = {"beats": {"type": "number", "range": [5, 55]}}
    fields |= {"derived": {"pulse": "beats * 4", "fast": "beats > 30"}}
    study, scorer = Study.model_validate(fields), by_cell(np.random.default_rng(4))
    scorer = scorer.model_copy(update={"weights": scorer.weights[..., :3]})
    reader = Reader(printed(tmp_path, study, scorer, np.ones((3, 2)), {"grade": np.ones(1)}))
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>" not in html and "<b>east" not in html
    assert "pulse = beats * 4" in html and "fast" not in html
    assert [row["Value"] for row in reader.weights["<script>"]][:2] == ["<b>east", "'=1+1"]


@pytest.mark.parametrize("kind", [pairwise, by_cell])
def test_the_model_can_be_read_in_the_studys_words_and_units(kind, tmp_path):
    fields = STUDY.model_dump()
    features, outcomes = fields["features"], fields["outcomes"]
    for name, declared in (features | outcomes).items():
        declared["label"] = name.upper()
    features["age"]["unit"] = "years"
    features["sex"]["labels"] = {"female": "woman", "male": "man"}
    features["cough"]["labels"] = {"no": "absent", "yes": "present"}
    outcomes["grade"]["labels"] = {"1": "mild", "2": "moderate", "3": "severe"}
    outcomes["score"]["unit"] = "points"
    outcomes["relapse"]["unit"] = "weeks"
    random = np.random.default_rng(8)
    scorer, (line, nuisance) = kind(random), calibration(random)
    reader = Reader(printed(tmp_path, Study.model_validate(fields), scorer, line, nuisance))

    values, persons = people(random)
    words = features["sex"]["labels"] | features["cough"]["labels"]
    found = pd.DataFrame(
        reader.predictions(
            {name.upper(): words.get(value, value) for name, value in person.items()}
        )
        for person in persons
    )
    columns = ["ILL", "GRADE_mild", "GRADE_moderate", "GRADE_severe"]
    columns += ["SCORE", "SCORE_low", "SCORE_high"]
    columns += [f"RELAPSE_{time} weeks" for time in (30, 180, 365)]
    expected = STUDY.predictions(line[:, 0] + line[:, 1] * scorer.scores(values), nuisance)
    spans = [48 if name.startswith("SCORE") else 1 for name in columns]
    assert (np.abs(found[columns] - expected) / spans).max(axis=None) < 3e-4
    assert "AGE is under 50 years" in reader.page.text + str(reader.page.tables)
    assert "range is 0 to 48 points" in reader.page.text
    assert "Time (weeks)" in reader.page.table("The multipliers")[0]


def test_two_outcomes_with_one_label_keep_their_own_weights(tmp_path):
    fields = small_study().model_dump()
    fields["outcomes"] = {name: {"type": "binary", "label": "Death"} for name in ("early", "late")}
    scorer = by_cell(np.random.default_rng(9))
    scorer = scorer.model_copy(update={"weights": scorer.weights[..., :2]})
    line = np.array([[0.0, 1.0]] * 2)
    reader = Reader(printed(tmp_path, Study.model_validate(fields), scorer, line, {}))
    values, persons = people(np.random.default_rng(9))
    found = pd.DataFrame(map(reader.linear, persons))[["Death [early]", "Death [late]"]]
    np.testing.assert_allclose(found, scorer.scores(values), atol=1e-3)


def test_a_network_can_be_rebuilt_from_its_steps_and_its_file(tmp_path):
    folder = unpack(ARCHIVE, tmp_path, "runs/transformer-exact/sites/a/model")
    model = SiteModel.load(folder)
    printed(tmp_path, model.study, model.scorer, model.line, model.nuisance)
    with np.load(folder / "model.npz") as arrays:
        reader = Reader(tmp_path, list(arrays.values()))
    values, persons = people(np.random.default_rng(10), rows=10)
    found = pd.DataFrame(map(reader.linear, persons))
    np.testing.assert_allclose(found, model.linear(values), atol=1e-3)


def test_the_page_is_folded_and_leaves_the_weights_to_its_files(tmp_path):
    random = np.random.default_rng(0)
    printed(tmp_path, STUDY, pairwise(random), *calibration(random))
    html = (tmp_path / "report.html").read_text("utf-8")
    before, _ = html.split("<details>")
    assert "<table" not in before and html.rstrip().endswith("</details>")
    bulk = Reader(tmp_path).page.tables.keys() - Page(html).tables.keys()
    assert {caption.split()[0] for caption in bulk} == {"Weights", "Adjustments", "The"}
    assert len(bulk) == 4
