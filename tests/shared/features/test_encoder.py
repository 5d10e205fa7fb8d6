import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cohorts import interpolated, sites_of, small_study, small_table
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.features.encoder import Column, Encoder
from fedgrove_shared.stages.describe.coordinator import describe
from fedgrove_simulation.simulate import convene


@pytest.fixture(scope="module")
def designed(tmp_path_factory):
    study = small_study()
    sites = sites_of(small_table((900,) * 4), study)
    federation = convene(study, sites, tmp_path_factory.mktemp("run"))
    encoder = design_encoder(study, describe(federation), curves=4)
    last = len(encoder.columns) - 1
    values = np.vstack([rows.values for rows in sites.values()])
    return encoder.model_copy(update={"products": ((0, last), (1, last - 3))}), values


@given(arrays(float, (12, 5), elements=st.floats(-300, 300) | st.just(np.nan)))
def test_columns_match_interpolation_and_span_at_most_one(designed, values):
    encoder, _ = designed
    encoded = encoder.encode(values)
    for position, column in enumerate(encoder.columns):
        expected = interpolated(column, values[:, column.variable])
        np.testing.assert_allclose(encoded[:, position], expected, atol=1e-12)
    assert np.ptp(encoded, axis=0).max() <= 1 + 1e-12


def test_noisy_counts_centre_and_scale_the_columns(designed):
    encoder, values = designed
    encoded = encoder.encode(values)[:, : len(encoder.columns)]
    np.testing.assert_allclose(encoded.mean(axis=0), 0, atol=0.02)
    np.testing.assert_allclose(encoded.std(axis=0), [c.spread for c in encoder.columns], atol=0.03)


def column(knots, heights):
    return Column(
        name="a", variable=0, role="linear", knots=knots, heights=heights, blank=0, spread=1
    )


@pytest.mark.parametrize("values", [[], [1, 2], [1, 2, 5.5]])
def test_a_column_too_steep_to_compute_is_refused_whatever_the_rows(values):
    encoder = Encoder(columns=(column((5, 5 + 1e-9, 6), (1, 1e308, 0)),))
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="slope"):
        encoder.encode(np.array(values, float)[:, None])


def test_a_product_never_reads_memory_that_was_not_written(monkeypatch):
    encoder = Encoder(columns=(column((5, 6), (0, 1)),), products=((0, -1),))
    monkeypatch.setattr(np, "empty", lambda shape, *more, **named: np.ones(shape, *more, **named))
    assert encoder.encode(np.array([[5.5]])).tolist() == [[0.5, 0.25]]
