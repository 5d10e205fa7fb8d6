"""Variables that are nearly always zero keep their tails, however generous their ranges."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import kurtosis

from cohorts import sites_of
from counts import COUNT, with_counts
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.stages.describe.coordinator import run
from fedgrove_shared.stages.describe.denoising import denoised_histogram
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows.train import MODEL
from fedgrove_simulation.simulate import convene
from outcome_studies import people, study_of, trained


def described(study, table, folder, seed=0):
    return run(convene(study, sites_of(table, study), folder, seed=seed))


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("highest", [100, 50_000])
def test_a_dose_that_few_are_given_keeps_its_response(noise, highest):
    random = np.random.default_rng(3)
    table = people(20_000, random)
    table["x"] = np.where(random.random(len(table)) < 0.03, random.uniform(1, 60, len(table)), 0)
    table["y"] = (random.random(len(table)) < expit(-2 + 0.05 * table.x)).astype(int)
    fields = study_of({"type": "binary"}, noise).model_dump()
    fields["features"]["x"]["range"] = [0, highest]
    _, models = trained(Study.model_validate(fields), table)
    doses = np.array([0, 10, 30, 50.0])
    patients = np.column_stack([doses, np.zeros(4)])
    risks = np.mean([model.probabilities(patients)[:, 0] for model in models.values()], axis=0)
    assert risks == pytest.approx(expit(-2 + 0.05 * doses), abs=0.1)


@pytest.mark.parametrize(("rows", "within"), [(1200, 8), (20_000, 1.3)])
def test_an_outcome_that_is_nearly_always_zero_never_passes_for_a_constant(rows, within, tmp_path):
    study = study_of({"type": "number", "range": [0, 200]}, noise=True)
    for seed in range(5):
        random = np.random.default_rng(seed)
        table = people(rows, random)
        table["y"] = np.where(random.random(rows) < 0.04, random.gamma(2, 4, rows).round(), 0)
        description = described(study, table, tmp_path / str(seed), seed)
        deviation = 200 * description.moments(study).variances[0] ** 0.5
        assert 1 / within < deviation / table.y.std() < within


def test_clipping_at_the_residual_bound_costs_less_than_a_standard_error(tmp_path):
    random = np.random.default_rng(0)
    table = people(10_000, random)
    table["y"] = random.lognormal(2, 1, len(table)).clip(0, 5000)
    study = study_of({"type": "number", "range": [0, 5000]}, noise=True)
    bound = 5000 * described(study, table, tmp_path).residual_bounds(study, noise=10)[0]
    residuals = table.y - table.y.mean()
    assert abs(residuals.clip(-bound, bound).mean()) < table.y.sem()
    assert bound < 1000


@pytest.mark.parametrize("unit", [1 / 100, 1, 365 * 24 * 3600])
@pytest.mark.parametrize(("noise", "error"), [(False, 0.005), (True, 0.05)])
def test_the_mean_exposure_is_found_in_any_unit(unit, noise, error, tmp_path):
    table = with_counts(10_000, np.random.default_rng(0))
    table["years"] *= unit
    study = study_of(COUNT, noise)
    moments = described(study, table, tmp_path).moments(study)
    assert moments.sizes[0] == pytest.approx(table.years.mean(), rel=error)
    assert moments.means[0] == pytest.approx(table.y.sum() / table.years.sum(), rel=3 * error)


@pytest.mark.parametrize("outcome", [{"type": "binary"}, {"type": "number", "range": [0, 100]}])
def test_a_task_has_the_kurtosis_of_its_labels(outcome, tmp_path):
    random = np.random.default_rng(8)
    table = people(20_000, random)
    amounts = random.gamma(4, 5, len(table)).clip(0, 100)
    table["y"] = np.where(amounts > 40, 1, 0) if outcome["type"] == "binary" else amounts
    study = study_of(outcome)
    moments = described(study, table, tmp_path).moments(study)
    assert moments.kurtoses == pytest.approx([kurtosis(table.y, fisher=False)], rel=0.1)


@pytest.mark.parametrize("effect", [0, 0.03])
def test_clipping_does_not_make_a_rare_dose_protect_in_the_shared_model(effect):
    fields = study_of({"type": "binary"}, noise=True).model_dump()
    fields["features"]["x"]["range"] = [0, 200]
    study = Study.model_validate(fields)
    log_odds_ratios = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        table = people(5000, random)
        table["x"] = np.where(random.random(5000) < 0.05, random.gamma(3, 10, 5000), 0)
        table["y"] = random.binomial(1, expit(-2.5 + effect * table.x + table.z / 2))
        shared = SiteModel.public(trained(study, table, seed)[0][MODEL], None)
        untreated, treated = logit(shared.probabilities(np.array([[0, 0], [40.0, 0]]))[:, 0])
        log_odds_ratios.append(treated - untreated)
    assert np.mean(log_odds_ratios) == pytest.approx(40 * effect, abs=0.4)


def test_noise_far_from_a_crowded_count_is_seldom_taken_for_a_tail():
    random = np.random.default_rng(0)
    counts = np.append([1200, 600, 150, 50], np.zeros(62))
    false_tails = 0
    for _ in range(300):
        bands = denoised_histogram(counts + random.normal(0, 12, 66), 12**2, 2000)[:-1]
        false_tails += np.count_nonzero(bands[20:] > 1) > 3  # A tail fills several bands.
    assert false_tails <= 3
