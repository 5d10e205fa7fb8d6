"""A site's totals are the same however its people are divided into blocks."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from cohorts import mixed_study, mixed_table, sites_of
from fedgrove_client.guard.totals import own_totals
from fedgrove_client.tables import blocks, spill
from fedgrove_client.tables.blocks import Blocks
from fedgrove_shared.methods import METHODS
from fedgrove_shared.methods.joint.messages import GradientRequest
from fedgrove_shared.methods.joint.site import step
from fedgrove_shared.privacy.mechanism import ExactMechanism
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.stages.describe.messages import CountMarginals
from fedgrove_shared.stages.describe.site import headcount
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.simulate import convene

TABLE = mixed_table((260, 130))
TABLE["person"] = np.random.default_rng(0).integers(0, 150, len(TABLE)).astype(str)


def study_for(method="joint", noise=True, group="person"):
    fields = mixed_study(noise).with_method(method).model_dump()
    able = METHODS[method].outcome_types
    outcomes = {name: one for name, one in fields["outcomes"].items() if one["type"] in able}
    fields["columns"]["group"] = group
    own = {"outcomes": outcomes, "environments": {}, "cohort": {"where": "age <> 40"}}
    return Study.model_validate(fields | own)


def opened(study, table, folder, workflow):
    """Every total of a whole run."""
    federation, found = convene(study, sites_of(table, study), folder, workflow=workflow), []
    ask = federation.ask

    def recording(*arguments, **named):
        totals = ask(*arguments, **named)
        found.extend(total.value.ravel() for total in totals.values())
        return totals

    federation.ask = recording
    workflow_of(federation.plan).run(federation)
    return np.concatenate(found)


@pytest.mark.parametrize(
    ("method", "noise", "group", "workflow"),
    [
        ("joint", True, "person", "train"),
        ("joint", True, None, "train"),
        ("joint", True, "person", "describe"),
        ("cox", True, "person", "train"),
        ("logistic", True, None, "train"),
        ("hier", True, "person", "train"),
        ("joint", False, "person", "train"),
        ("low-rank-auc", False, None, "train"),
        ("logistic", False, "person", "train"),
    ],
)
def test_neither_blocks_nor_order_nor_threads_change_a_total(
    method, noise, group, workflow, tmp_path, monkeypatch
):
    study = study_for(method, noise, group)
    whole = opened(study, TABLE, tmp_path / "whole", workflow)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 70)
    monkeypatch.setattr(spill, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(pa, "cpu_count", lambda: 2)
    divided = opened(study, TABLE.sample(frac=1, random_state=0), tmp_path / "divided", workflow)
    np.testing.assert_allclose(divided, whole, rtol=0, atol=0 if noise else 1e-4)


def test_no_earlier_request_changes_what_a_block_adds(tmp_path, monkeypatch):
    """Anything left over from one would tie a person's term to their place among the others."""
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 70)
    study, requests = study_for(group=None), []
    sites = sites_of(TABLE, study)
    federation = convene(study, sites, tmp_path, on_round=lambda _, it: requests.append(it))
    workflow_of(plan := federation.plan).run(federation)
    steps, kept = [request for request in requests if isinstance(request, GradientRequest)], {}

    def totals(site, request):
        statistics, found = request.statistics(plan), []
        for name, own in own_totals(partial(step, request), site, plan.mechanism, statistics):
            if statistics[name].scope == "kept":
                kept[name] = plan.mechanism.decode(own, statistics[name], 0.1)
            found.append(own)
        return np.concatenate(found)

    def asking(scales, whitening):
        nodes = steps[-1].nodes.model_copy(update={"scales": scales})
        return steps[-1].model_copy(update={"nodes": nodes, "whitening": whitening})

    used = Blocks(sites["a"], study, kept=kept)
    for request in steps:
        totals(used, request)
    ones, identity = (
        make(len(steps[-1].nodes.scales), dtype=np.int64) for make in (np.ones, np.eye)
    )
    for same_bytes in (asking(ones.view(float), identity), asking(ones, identity.view(float))):
        totals(used, same_bytes)
        fresh, request = Blocks(sites["a"], study, kept=kept), asking(ones, identity)
        np.testing.assert_array_equal(totals(used, request), totals(fresh, request))


def test_a_sampled_round_takes_each_person_whole_or_not_at_all_whoever_else_is_there(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 20)
    study, statistics = study_for(), {"heads": Statistic("", (2,))}

    def people(rows, sample):
        ((_, steps),) = own_totals(
            lambda data: iter([("heads", headcount(data))]),
            Blocks(rows, study, sampling_key=bytes(32)),
            ExactMechanism(2, 1),
            statistics,
            sample,
        )
        return ExactMechanism(2, 1).decode(steps, statistics["heads"], 1).value[0]

    rows = sites_of(TABLE, study)["a"].eligible(study)
    each = [people(rows.take(rows.split_keys == key), 0.4) for key in set(rows.split_keys)]
    assert set(each) == {0, 1}
    assert people(rows, 0.4) == sum(each) == pytest.approx(0.4 * people(rows, 1), rel=0.25)


def test_a_sampled_rounds_totals_are_scaled_up_to_everyone(tmp_path):
    study = study_for(group=None)
    study = study.model_copy(update={"privacy": study.privacy.model_copy(update={"epsilon": 50})})
    federation = convene(study, sites_of(mixed_table((900, 600)), study), tmp_path)
    everyone, sampled = (federation.ask(CountMarginals(), 0.4, it)["people"] for it in (1, 0.25))
    assert sampled.value == pytest.approx(everyone.value, rel=0.15)
    assert sampled.scale == 4


def test_whom_a_sample_takes_is_each_sites_secret(tmp_path):
    """With the same ids, the smallest share that counts anyone would otherwise name that person."""
    study = study_for(group=None)
    study = study.model_copy(update={"privacy": study.privacy.model_copy(update={"epsilon": 50})})
    sites, counts = sites_of(mixed_table((900, 600)), study), []
    for seed in range(6):
        federation = convene(study, sites, tmp_path / str(seed), seed=seed)
        counts.append(federation.ask(CountMarginals(), 1, 0.5)["people"].value[0] / 2)
    assert np.std(counts) > 5  # 19 by chance, and 1 from the noise alone


def test_with_noise_no_person_makes_a_block_vast(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 20)
    monkeypatch.setattr(blocks, "MAX_PERSON_ROWS", 10)
    study = study_for()
    rows = sites_of(TABLE.assign(person=TABLE["ward"]), study)["a"]
    site = Blocks(rows, study, sampling_key=bytes(32))
    people = [*site.each(lambda data: data.screened[0])]
    assert max(map(len, people)) < 30
    assert max(np.bincount(block).max() for block in people) == 10
    assert sum(Blocks(rows, study).each(lambda data: len(data.screened[0]))) == len(rows)


def test_people_who_have_no_row_are_counted_once_whoever_else_is_there(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 20)
    monkeypatch.setattr(blocks, "MAX_PERSON_ROWS", 10)
    study = study_for()
    for people in (TABLE["person"], TABLE["ward"]):
        rows = replace(sites_of(TABLE.assign(person=people), study)["a"], outside=(7,))
        site = Blocks(rows, study, sampling_key=bytes(32))
        assert sum(site.each(lambda data: data.screened.outside), ()) == (7,)
        assert site.divided(1 - 1e-9)[0].screened.outside == ()


def test_the_sample_that_stays_is_of_whole_people_and_knows_the_true_counts(monkeypatch):
    monkeypatch.setattr(blocks, "SAMPLE_ROWS", 50)
    study = study_for()
    rows = sites_of(TABLE, study)["a"]
    sample, whole = Blocks(rows, study).sample(), rows.for_methods(study, None)
    assert (sample.rows, sample.labelled_rows) == (len(whole.everyone), len(whole.labelled))
    for part, all_rows in ((sample.everyone, whole.everyone), (sample.labelled, whole.labelled)):
        assert (part.people < part.people[-1]).sum() < 50 <= len(part)
        np.testing.assert_array_equal(
            part.values, all_rows.values[all_rows.people <= part.people[-1]]
        )
