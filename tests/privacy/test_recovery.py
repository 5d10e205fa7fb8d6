"""Try to recover planted records from all that the coordinator opens.

A few cases cannot show that one hit rate is below another, but they do measure the noise that an
attempt is left with. So one test finds that noise for every route, and another shows on many
records that with so much of it, reading is no better than guessing. `benchmarks/recovery.py`
measures the hit rates directly.
"""

from functools import cache

import numpy as np
import pytest

from fedgrove_shared.methods import METHODS
from privacy.decoding import Estimate, judge, pooled_noise
from privacy.planting import plant, population
from privacy.readings import Run
from privacy.routes import READERS, ROUTES, attempt

ENOUGH_NOISE = 1.4
SEEDS = {"joint": 8, "low-rank-auc": 4, "logistic": 16, "hier-pop": 8}
OFFERED = [
    (m, route) for m, reader in READERS.items() for route in ROUTES if hasattr(reader, route)
]


@cache
def cases(method, noise):
    return attempt(method, range(SEEDS[method] if noise else 1), noise=noise)


def test_every_method_that_claims_the_promise_is_tried():
    claiming = {name for name, method in METHODS.items() if method.meets_noise_promise}
    assert claiming == {*READERS, "hier"}
    assert METHODS["hier"].site is METHODS["hier-pop"].site


@pytest.mark.parametrize(("method", "route"), OFFERED)
def test_exact_sums_give_the_record_away(method, route):
    outcome = judge(cases(method, False)[route])
    assert outcome.read.whole == 1
    assert outcome.read.error.mean() < 12


@pytest.mark.parametrize(("method", "route"), [pair for pair in OFFERED if pair[1] != "positive"])
def test_by_default_an_attempt_is_left_with_enough_noise(method, route):
    assert pooled_noise(cases(method, True)[route]) > ENOUGH_NOISE


@pytest.mark.parametrize("method", READERS)
def test_by_default_a_task_with_one_positive_is_left_out(method):
    run = Run(plant(0, method), seed=0)
    assert {one.request.tasks_left_out for one in run.rounds[2:]} == {(run.task("rare"),)}


def test_with_enough_noise_reading_is_no_better_than_guessing():
    encoder = next(iter(cases("joint", True)["tasks"][0][1].values())).encoder
    truths = population()[1][:1500]
    rows = encoder.encode(truths)
    noise = np.random.default_rng(0).normal(size=rows.shape)

    def outcome(size):
        pairs = zip(truths, rows + size * noise, strict=True)
        return judge([(truth, {"": Estimate(encoder, row)}) for truth, row in pairs])

    enough, half = outcome(ENOUGH_NOISE), outcome(ENOUGH_NOISE / 2)
    assert enough.read.right.mean() < enough.guessed.right.mean() + 0.015
    assert enough.read.median <= enough.guessed.median
    assert enough.read.whole <= enough.guessed.whole
    assert half.read.right.mean() > half.guessed.right.mean() + 0.1
