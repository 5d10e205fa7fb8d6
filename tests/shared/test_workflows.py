"""A workflow names its results, and tells each fit what it may spend."""

import pkgutil

import numpy as np
import pytest
from scipy.special import expit

from cohorts import sites_of
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods import method_named, settings_of
from fedgrove_shared.stages.method import Allowance
from fedgrove_shared.stages.stage import ResultName, Results, Stage
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import WORKFLOWS
from fedgrove_shared.workflows.train import DESCRIPTION, Train, _require_fittable
from fedgrove_simulation.simulate import convene
from outcome_studies import people, study_of

ALLOWANCES = {"joint": Allowance(part=0.4, rounds=3), "logistic": Allowance(part=0.5, rounds=4)}


def fit_stage(name, study):
    method = method_named(name)

    def run(federation, results):
        before = federation.rounds, federation.remaining
        settings = settings_of(study, name)
        fit = method.fit(federation, results[DESCRIPTION], settings, ALLOWANCES[name])
        return fit, federation.rounds - before[0], 1 - federation.remaining / before[1]

    return Stage(ResultName(name), method.site.handlers, run)


class TwoFits(Train):
    @property
    def stages(self):
        opening = super().stages[0]
        return opening, *(fit_stage(name, self.plan.study) for name in ALLOWANCES)


def test_one_run_holds_two_fits_and_each_keeps_to_its_allowance(tmp_path, monkeypatch):
    monkeypatch.setitem(WORKFLOWS, "train", TwoFits)
    random = np.random.default_rng(0)
    table = people(6000, random)
    table["y"] = (random.random(len(table)) < expit(table.x - 1)).astype(int)
    study = study_of({"type": "binary"}, noise=True)
    federation = convene(study, sites_of(table, study), tmp_path)
    results = TwoFits(federation.plan).run(federation)
    for name, allowance in ALLOWANCES.items():
        fit, rounds, spent = results[ResultName(name)]
        assert rounds <= allowance.rounds
        assert spent == pytest.approx(allowance.part)
        scores = (
            method_named(name).site.public(fit.parameters, None).scores(table[["x", "z"]].values)
        )
        assert np.corrcoef(scores[:, 0], table.x)[0, 1] > 0.95


@pytest.mark.parametrize("part", [0.3, 1.0])
def test_an_allowance_is_divided_by_the_weights(part):
    remaining, shares = 1.0, []
    for asked in Allowance(part, rounds=3).parts([1, 2, 5]):
        shares.append(asked * remaining)
        remaining -= shares[-1]
    assert shares == pytest.approx(part * np.array([1, 2, 5]) / 8)


def test_two_stages_cannot_give_the_same_name():
    results = Results()
    results[ResultName("fit")] = 1
    with pytest.raises(ValueError, match="two stages"):
        results[ResultName("fit")] = 2


@pytest.mark.parametrize("name", WORKFLOWS)
def test_every_workflow_has_a_writer(name):
    assert callable(pkgutil.resolve_name(WORKFLOWS[name].writer))


def test_a_refused_method_suggests_only_those_that_take_every_outcome():
    outcomes = {"ill": {"type": "binary"}, "walk": {"type": "number", "range": [0, 800]}}
    fields = {"name": "mixed", "features": {"drug": {"type": "binary"}}, "outcomes": outcomes}
    for method in ("logistic", "linear"):
        study = Study.model_validate(fields | {"model": {"method": method}})
        with pytest.raises(UserError, match="Choose from: joint, or give each type of outcome"):
            _require_fittable(study)
