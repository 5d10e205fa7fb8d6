"""The counts by cell that `hier-pop` and the subgroup table rest on."""

from dataclasses import replace

import numpy as np
import pytest

from cohorts import sites_of, small_study, small_table
from fedgrove_shared.features.encoder import membership
from fedgrove_shared.privacy.contribution import SLACK
from fedgrove_shared.stages.subgroups import tally as module
from runs import fit

STUDY = small_study(False, "hier-pop")


@pytest.fixture(scope="module")
def piece():
    table = small_table()
    table.loc[::5, "grade"] = None
    sites = sites_of(table, STUDY)
    rows = sites["a"].for_methods(STUDY, None).labelled
    tally = fit(STUDY, sites).parameters.subgroups.tally(np.array([0.3, 0.6, 0.1]))
    return tally, replace(rows, people=np.arange(len(rows)) // 3)


def test_what_is_read_back_is_the_plain_count_of_people(piece):
    tally, rows = piece
    counts, on = tally.exactly(rows), tally.indicators.encode(rows.values) > 0
    old_men = membership(tally.cells.groups, rows.values)[:, [1, 3]].all(axis=1) * rows.weights
    np.testing.assert_allclose(counts.on[-1], old_men * ~np.isnan(rows.labels.T) @ on, atol=1e-9)
    np.testing.assert_allclose(
        counts.positives_on[-1], old_men * (rows.labels.T == 1) @ on, atol=1e-9
    )


def test_a_person_in_several_cells_is_clipped_as_one_whatever_the_blocks(piece, monkeypatch):
    (tally, rows), bound, step = piece, 0.05, 2.0**-30

    def sums(rows, bound):
        return [terms.on_grid(bound, step).ravel() * step for _, terms in tally.contributions(rows)]

    whole = sums(rows, bound)
    monkeypatch.setattr(module, "BLOCK_PEOPLE", 7)
    for person in range(0, 40, 6):
        for before, after in zip(
            whole, sums(rows.where(rows.people != person), bound), strict=True
        ):
            assert 0.5 * bound < np.linalg.norm(before - after) <= bound * SLACK
    for found, (_, terms) in zip(sums(rows, 10), tally.contributions(rows), strict=True):
        np.testing.assert_allclose(found, terms.exact().ravel(), atol=0.01)
