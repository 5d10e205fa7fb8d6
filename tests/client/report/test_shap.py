"""The closed form, against shap's exact explainer and against Shapley's own definition."""

import tomllib
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import shap
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

import fedgrove
from fedgrove_shared.features.encoder import Column, Encoder, Subgroup
from fedgrove_shared.model.scorer import PairwiseScorer

VARIABLES, TASKS = 4, 2


def tangled_scorer(random):
    """Splines, blanks, products, and subgroups whose variables are features too."""
    columns = tuple(
        Column(
            name="",
            variable=variable,
            role="curve",
            knots=tuple(np.sort(random.normal(size=3))),
            heights=tuple(random.normal(size=3)),
            blank=random.normal(),
            spread=1,
        )
        for variable in (0, 0, 1, 2, 2, 2)
    )
    bands = [(0, -9, 0), (0, 0, 9), (1, -0.5, 0.5), (3, 0, 9)]
    subgroups = tuple(
        Subgroup(attribute=str(variable), name="", variable=variable, low=low, high=high)
        for variable, low, high in bands
    )
    encoder = Encoder(columns=columns, products=((0, 2), (4, 1), (2, 5)), subgroups=subgroups)
    return PairwiseScorer(
        encoder=encoder,
        offset=random.normal(size=TASKS),
        weights=random.normal(size=(encoder.width, TASKS)),
        subgroup_weights=random.normal(size=(len(subgroups), len(columns), TASKS)),
    )


def correlated_rows(random, rows):
    values = random.normal(size=(rows, VARIABLES)) + random.normal(size=(rows, 1))
    return np.where(random.random(values.shape) < 0.1, np.nan, values)


def test_values_match_the_exact_explainer_on_a_background_of_101_rows():
    random = np.random.default_rng(0)
    background, rows = correlated_rows(random, 101), correlated_rows(random, 8)
    scorer = tangled_scorer(random).with_background(background)
    masker = shap.maskers.Independent(background, max_samples=101)
    expected, found = shap.ExactExplainer(scorer.scores, masker)(rows), scorer.shap_values(rows)
    np.testing.assert_allclose(found.values, expected.values, atol=1e-10)
    np.testing.assert_allclose(found.base, expected.base_values[0], atol=1e-10)
    last = scorer.task_shap_values(rows, [TASKS - 1])
    np.testing.assert_allclose(last.values, expected.values[..., -1:], atol=1e-10)
    np.testing.assert_allclose(last.base, expected.base_values[0, -1:], atol=1e-10)


@given(st.integers(0, 10**6), st.integers(1, 20))
def test_values_are_the_mean_contribution_over_every_order(seed, background_rows):
    random = np.random.default_rng(seed)
    background, row = correlated_rows(random, background_rows), correlated_rows(random, 1)
    scorer = tangled_scorer(random).with_background(background)
    expected = np.zeros((VARIABLES, TASKS))
    orders = list(permutations(range(VARIABLES)))
    for order in orders:
        mixed = background.copy()
        for variable in order:
            expected[variable] -= scorer.scores(mixed).mean(axis=0)
            mixed[:, variable] = row[0, variable]
            expected[variable] += scorer.scores(mixed).mean(axis=0)
    np.testing.assert_allclose(
        scorer.shap_values(row).values[0], expected / len(orders), atol=1e-10
    )


def test_the_base_is_the_mean_log_odds_of_all_the_sites_rows(run, table):
    own = table[table.site == "a"]
    risk = run.models["a"].predict(own)["ill"].to_numpy()
    log_odds, found = np.log(risk / (1 - risk)), run.models["a"].explain(own, "ill")
    assert len(own) > 101
    np.testing.assert_allclose(found.base_values, log_odds.mean(), atol=1e-10)
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), log_odds, atol=1e-10)


def test_a_category_with_200_levels_gets_one_importance_of_its_true_size():
    """Each level moves the log-odds by ±0.5, and `dose` by ±1."""
    study = fedgrove.Study.model_validate(
        tomllib.loads(f"""
        name = "levels"
        columns = {{ site = "site", id = "id" }}
        features.dose = {{ type = "binary" }}
        features.town = {{ type = "category", levels = {list(range(200))} }}
        outcomes.ill = {{ type = "binary" }}
        """)
    )
    random, rows = np.random.default_rng(0), 16_000
    town, dose = random.integers(0, 200, rows), random.integers(0, 2, rows)
    ill = town % 2 - 0.5 + 2 * dose - 1 + random.logistic(size=rows) > 0
    table = pd.DataFrame({"town": town, "dose": dose, "ill": ill, "id": range(rows)})
    table["site"] = random.choice(["a", "b"], rows)
    model, own = (
        fedgrove.simulate(study, table, method="logistic").models["a"],
        table[table.site == "a"],
    )
    found, by_town = model.explain(own), logit(model.predict(own.assign(dose=0)).ill)
    assert found.feature_names == ["dose", "town"]
    dose, town = np.abs(found.values).mean(axis=0)
    assert town == pytest.approx(np.abs(by_town - by_town.mean()).mean())
    assert 0.1 < town < 0.6 < dose
