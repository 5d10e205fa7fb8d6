"""Noisy positive quantities, and the part of a matrix that stands out of its noise."""

import numpy as np
import pytest

from fedgrove_shared.estimation.ratios import beyond_noise, updated_ratios


def test_a_ratio_within_its_noise_gets_the_normal_posterior():
    mean, error = updated_ratios(np.array([1.3]), np.array([0.04]), 0.01)
    assert mean == pytest.approx(1 + 0.3 * 0.01 / 0.05)
    assert error * mean**2 == pytest.approx(1 / (1 / 0.04 + 1 / 0.01))


def test_a_clear_measurement_overrules_a_tight_prior_and_none_ends_below_zero():
    means, _ = updated_ratios(np.array([5.0, -3]), np.array([0.04, 0.04]), 1e-4)
    assert means[0] == pytest.approx(5, rel=0.01) and 0 < means[1] < 0.2


def test_a_spike_is_kept_and_the_noise_about_it_is_not():
    noise = np.random.default_rng(0).normal(size=(40, 40))
    noise = (noise + noise.T) / np.sqrt(2)
    spike = np.full((40, 40), 1.5)
    assert not beyond_noise(noise, 1).any()
    assert np.linalg.norm(beyond_noise(spike + noise, 1) - spike) < np.linalg.norm(noise) / 3
