"""The network against torch's own layers, its training against pooled rows, and its SHAP values."""

import subprocess
import sys
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import approx_fprime
from sklearn.metrics import roc_auc_score

from cohorts import sites_of, small_study, small_table
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.errors import UserError
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.methods import settings_of
from fedgrove_shared.methods.low_rank_auc.objective import Factors, rank_penalty
from fedgrove_shared.methods.transformer import coordinator as transformer
from fedgrove_shared.methods.transformer.coordinator import EarlyStopping
from fedgrove_shared.methods.transformer.layout import NetworkLayout, Sizes
from fedgrove_shared.methods.transformer.messages import HELD_OUT_FOLD, TrainLocally
from fedgrove_shared.methods.transformer.network import BRANCH, Network, mean_gradient
from fedgrove_shared.methods.transformer.scorer import NetworkScorer
from fedgrove_shared.methods.transformer.site import train_locally
from fedgrove_shared.stages.describe.coordinator import describe
from fedgrove_shared.stages.method import BUDGET_PART, Allowance
from fedgrove_shared.stages.score_moments import column_scales
from fedgrove_simulation.baselines.pooled_rows import concatenate
from fedgrove_simulation.simulate import convene, simulate

TINY = {"width": 4, "heads": 2, "feed_forward": 6}
STUDY = small_study(False, "transformer", **TINY)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def rows():
    return concatenate(sites_of(small_table(), STUDY))[0]


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    federation = convene(STUDY, sites_of(small_table(), STUDY), tmp_path_factory.mktemp("run"))
    columns = design_encoder(STUDY, describe(federation))
    encoder = columns.model_copy(update={"subgroups": ()})
    return NetworkLayout(encoder=encoder, sizes=Sizes(layers=2, **TINY), rank=2, outputs=3)


@pytest.fixture(scope="module")
def weights(layout):
    """Large enough that the layers matter as much as the linear path."""
    return np.random.default_rng(0).normal(0, 0.8, sum(layout.lengths))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    table, out = small_table(), tmp_path_factory.mktemp("transformer") / "run"
    table.loc[table["site"] == "d", ["ill", "grade"]] = None
    return simulate(STUDY, sites_of(table, STUDY), out), out


def test_the_layers_are_torchs_encoder_layers_over_a_token_for_each_variable(layout, weights, rows):
    weights, x = weights.copy(), layout.encoder.encode(rows.values[:9])
    layout.split(weights)["identity"][:] = 0
    parts = {name: torch.tensor(part) for name, part in layout.split(weights).items()}
    scaled = torch.tensor(x * column_scales(layout.encoder, 2.0))
    owned = [torch.tensor(layout.encoder.variables == variable) for variable in range(5)]
    state = torch.stack([scaled[:, own] @ parts["embedding"][own] for own in owned], dim=1)
    for k in range(2):
        layer = torch.nn.TransformerEncoderLayer(4, 2, 6, 0, batch_first=True, norm_first=True)
        layer.double().load_state_dict(
            {
                "self_attn.in_proj_weight": parts["attention_in"][k].T,
                "self_attn.out_proj.weight": parts["attention_out"][k].T * BRANCH,
                "linear1.weight": parts["feed_in"][k].T,
                "linear1.bias": parts["feed_bias"][k],
                "linear2.weight": parts["feed_out"][k].T * BRANCH,
                "linear2.bias": torch.zeros(4),
            },
            strict=False,
        )
        state = layer(state).detach()
    expected = state.sum(dim=1) / 5**0.5 @ parts["M"] @ parts["N"].T + parts["bias"]
    scores = NetworkScorer(layout=layout, weights=weights).scores(rows.values[:9])
    np.testing.assert_allclose(scores, expected, atol=1e-12)


def test_the_gradient_at_the_saddle_is_that_of_the_weighted_sum_over_pairs(layout, weights, rows):
    x, labels = layout.encoder.encode(rows.values[:40]), STUDY.labels(rows.outcomes)[:40]
    labels[:6, 0] = np.nan
    network = Network(layout, CPU, torch.float64)
    classes = np.array([labels == 0, labels == 1])
    counts = classes.sum(axis=1)

    def loss(weights):
        scores = network.scores(weights, x)
        each = [
            np.mean((1 - np.subtract.outer(own[truth == 1], own[truth == 0])) ** 2)
            for own, truth in zip(scores.T, labels.T, strict=True)
        ]
        return np.average(each, weights=counts.prod(axis=0) / counts.sum(axis=0))

    b, a = (classes * network.scores(weights, x)).sum(axis=1) / counts
    start = (weights, np.array([a, b, b - a]))
    gradient = mean_gradient(network, start, (x, labels), counts / 40, [np.arange(40)], 0.01)
    np.testing.assert_allclose(gradient, approx_fprime(weights, loss, 1e-7), atol=1e-4)


def test_the_penalties_gradient_matches_finite_differences(layout, weights):
    def penalties(weights):
        parts, squares = layout.split(weights), (weights[layout.penalised] ** 2).sum()
        return 0.3 / 2 * squares + 0.7 * rank_penalty(Factors(parts["M"], parts["N"]))

    settings = transformer.Settings(l2=0.3, low_rank=0.7)
    gradient = transformer._penalty_gradient(layout, weights, settings)
    np.testing.assert_allclose(gradient, approx_fprime(weights, penalties, 1e-7), atol=1e-5)


def answer(layout, weights, rows, seed=1, **settings):
    request = TrainLocally(
        epoch=1,
        layout=layout,
        weights=weights,
        auxiliaries=np.zeros((3, 3)),
        shares=np.full((2, 3), 0.5),
    )
    data = rows.for_methods(STUDY.with_method("transformer", **settings), None, seed=seed)
    return SimpleNamespace(**{name: own.exact() for name, own in train_locally(request, data)})


def test_a_restarted_site_answers_bit_for_bit_from_its_own_seed(layout, weights, rows):
    first, state = answer(layout, weights, rows), torch.get_rng_state()
    backwards = rows.take(np.arange(len(rows))[::-1])
    np.testing.assert_equal(vars(answer(layout, weights, backwards)), vars(first))
    assert (answer(layout, weights, rows, seed=2).gradient != first.gradient).any()
    assert torch.equal(torch.get_rng_state(), state)


def test_local_steps_go_downhill(layout, weights, rows):
    one_step = answer(layout, weights, rows, batch_size=1000).gradient
    many_steps = answer(layout, weights, rows, local_epochs=5).gradient
    assert np.linalg.norm(many_steps) < 0.5 * np.linalg.norm(one_step)


def test_the_held_out_fold_moves_no_weight(layout, weights, rows):
    without = answer(layout, weights, rows.take(rows.folds != HELD_OUT_FOLD))
    everyone = answer(layout, weights, rows)
    np.testing.assert_array_equal(without.gradient, everyone.gradient)
    assert everyone.scores[1].any() and not without.scores[1].any()


@pytest.mark.parametrize("count", [0, 1])
def test_a_site_with_no_training_row_or_one_answers_finitely(layout, weights, rows, count):
    usable = np.flatnonzero((rows.folds > 0) & ~np.isnan(rows.outcomes[:, 0]))
    sums = answer(layout, weights, rows.take(usable[:count]))
    assert np.isfinite(sums.gradient).all() and sums.gradient.any() == bool(count)


def fitted(table, folder, **settings):
    study = STUDY.with_method("transformer", **settings)
    federation = convene(study, sites_of(table, study), folder)
    return transformer.fit(
        federation, describe(federation), settings_of(study), Allowance(BUDGET_PART, 4)
    )


def test_with_one_step_a_round_any_division_into_sites_trains_the_same_network(tmp_path):
    table, settings = small_table(), {"batch_size": 1000, "max_rounds": 6}
    dealt = table.assign(site=np.resize(list("ab"), len(table)))
    first, second = (fitted(t, tmp_path / str(k), **settings) for k, t in enumerate((table, dealt)))
    np.testing.assert_allclose(first.progress, second.progress, atol=1e-4)
    assert first.progress[-1] < first.progress[0] - 0.02
    assert not first.converged
    assert first.parameters.task_factors.shape == (3, 3)


def test_a_run_stops_early_and_predicts_at_a_site_with_no_labels(run):
    summary, out = run
    risk = pd.read_csv(out / "sites/d/predictions.csv", index_col="id")["ill"]
    assert summary.converged and summary.rounds < 100
    own = small_table().set_index("id").loc[risk.index]
    true_risk = (
        own["age"].astype(int) / 25 + own["cough"].astype(int) + own["ward"].eq("annex") * 0.7
    )
    assert risk.corr(true_risk) > 0.8

    values = sites_of(small_table(), STUDY)["d"].values
    alone = SiteModel.load(out / "sites/d/model").probabilities(values[5:6])
    assert alone[0, 0] == pytest.approx(risk.iloc[5], abs=1e-12)


def test_the_default_network_learns_what_no_linear_score_can(tmp_path):
    table = small_table((300, 300, 300), labelled=1)
    middling = (table["age"].astype(float) - 54).abs() < 18
    either = (table["sex"] == "male") ^ (table["cough"] == "1")
    table = table.assign(ill=middling.astype(int).astype(str), grade=(1 + either).astype(str))
    study = small_study(False, "transformer", max_rounds=40)
    sites = sites_of(table, study)
    unseen = sites.pop("c")
    federation = convene(study, sites, tmp_path)
    network = transformer.fit(
        federation, describe(federation), settings_of(study), Allowance(BUDGET_PART, 4)
    ).parameters
    scores = NetworkScorer(layout=network.layout, weights=network.weights).scores(unseen.values)
    for task in (0, 1):
        assert roc_auc_score(study.labels(unseen.outcomes)[:, task], scores[:, task]) > 0.9


def test_early_stopping_waits_for_its_patience():
    stopping, stalled = EarlyStopping(patience=2), []
    for step, loss in enumerate([3.0, 3.5, 2.0, 2.0, 2.5]):
        stopping.record(loss, step)
        stalled.append(stopping.stalled)
    assert stalled == [False, False, False, False, True]
    assert stopping.since_best == [2, 3, 4]


def test_a_study_with_one_class_only_is_refused_in_plain_words(tmp_path):
    with pytest.raises(UserError, match="Label more records"):
        fitted(small_table().assign(ill="0", grade="1"), tmp_path)


def test_the_paper_preset_fills_only_what_is_left_out():
    settings = settings_of(small_study(False, "transformer", preset="paper", layers=1))
    assert settings.sizes == Sizes(width=256, layers=1, heads=4, feed_forward=512)
    assert (settings.learning_rate, settings.batch_size, settings.l2) == (0.001, 64, 0.01)
    assert (settings.max_rounds, settings.patience) == (200, 5)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"heads": 3}, "multiple of heads"),
        ({"width": 10_000}, "weights"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"preset": "huge"}, "preset"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(UserError, match=words):
        settings_of(small_study(False, "transformer", **settings))


def test_the_coordinator_does_not_load_torch():
    code = f"import sys, {transformer.__name__}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def shapley_by_every_order(scorer, row, background):
    orders, means = list(permutations(range(len(row)))), {}
    for subset in range(2 ** len(row)):
        inside = [bool(subset >> variable & 1) for variable in range(len(row))]
        means[subset] = scorer.scores(np.where(inside, row, background)).mean(axis=0)
    phi = np.zeros((len(row), len(means[0])))
    for order in orders:
        subset = 0
        for variable in order:
            phi[variable] += (means[subset | 1 << variable] - means[subset]) / len(orders)
            subset |= 1 << variable
    return phi


def test_shap_values_are_near_exact_ones_against_all_101_background_rows(layout, weights, rows):
    background = rows.values[:101]
    explained = np.vstack(
        [rows.values[200:203], rows.values[np.isnan(rows.values).any(axis=1)][:1]]
    )
    scorer = NetworkScorer(layout=layout, weights=weights).with_background(background)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    phi, base = scorer.shap_values(explained)
    exact = np.array([shapley_by_every_order(scorer, row, background) for row in explained])
    trend_only = scorer.background.trend.shap_values(explained).values

    np.testing.assert_allclose(base, scorer.scores(background).mean(axis=0), atol=1e-12)
    assert np.linalg.norm(phi - exact) < 0.1 * np.linalg.norm(exact)
    assert np.linalg.norm(phi - exact) < 0.5 * np.linalg.norm(trend_only - exact)
    error = scorer.scores(explained) - base - phi.sum(axis=1)
    assert np.abs(error).max() < 0.05 * scorer.scores(background).std(axis=0).max()
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_saved_background_holds_no_record(layout, weights, rows):
    scorer = NetworkScorer(layout=layout, weights=weights).with_background(rows.values[:16])
    assert not (scorer.background.stand_ins[:, None] == rows.values[:16]).all(axis=2).any()
