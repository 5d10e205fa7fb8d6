"""The table of terms gives each scorer's own formula, and treats every row apart."""

import numpy as np
import pytest

from fedgrove_shared.features.encoder import membership
from fedgrove_shared.model import terms
from fedgrove_shared.privacy.rowwise import rowwise
from shared.reporting.test_specification import by_cell, calibration, pairwise, people


def test_a_pairwise_scorer_adds_each_subgroups_weights():
    random = np.random.default_rng(0)
    scorer = pairwise(random)
    values, _ = people(random)
    x = scorer.encoder.encode(values)
    inside = membership(scorer.encoder.subgroups, values)
    plain = x[:, : len(scorer.encoder.columns)]
    in_subgroups = np.einsum("ng,nj,gjt->nt", inside, plain, scorer.subgroup_weights)
    expected = scorer.offset + x @ scorer.weights + in_subgroups
    np.testing.assert_allclose(scorer.scores(values), expected, atol=1e-12)


def test_a_cell_scorer_uses_its_cells_weights():
    random = np.random.default_rng(1)
    scorer = by_cell(random)
    values, _ = people(random)
    design = np.insert(scorer.encoder.encode(values), 0, 1, axis=1)
    expected = np.einsum("nj,njt->nt", design, scorer.weights[scorer.cells.of(values)])
    np.testing.assert_allclose(scorer.scores(values), expected, atol=1e-12)


@pytest.mark.parametrize("kind", [pairwise, by_cell])
def test_a_rescaled_table_gives_the_calibrated_predictor(kind):
    random = np.random.default_rng(2)
    scorer = kind(random)
    line, _ = calibration(random)
    values, _ = people(random)
    expected = line[:, 0] + line[:, 1] * scorer.scores(values)
    np.testing.assert_allclose(scorer.structure().rescaled(line).scores(values), expected)


@pytest.mark.parametrize("kind", [pairwise, by_cell])
def test_a_score_for_a_sum_is_the_same_to_the_last_bit_alone(kind, monkeypatch):
    monkeypatch.setattr(terms, "CHUNK_ROWS", 25)
    random = np.random.default_rng(3)
    scorer = kind(random)
    values, _ = people(random)
    alone = np.vstack([scorer.scores_by(row[None], rowwise) for row in values])
    np.testing.assert_array_equal(scorer.scores_by(values, rowwise), alone)
