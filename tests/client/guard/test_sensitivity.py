"""Whatever a request holds, one person moves each statistic by at most its bound.

Honest requests come from real runs of every method and workflow. Hostile ones are those, with
their numbers changed at will. The tables differ by one person, who is as extreme as a table allows.
"""

import json
import math
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pytest

from cohorts import mixed_study, mixed_table, sites_of, small_study, small_table
from fedgrove_client.guard.totals import drop_redrawn
from fedgrove_client.guard.validation import MISFITS, validate_request
from fedgrove_client.tables.reader import parse_rows
from fedgrove_shared.methods import METHODS
from fedgrove_shared.protocol.codes import RefusalError
from fedgrove_shared.protocol.messages import HEADCOUNT, Envelope
from fedgrove_shared.schema import Packed
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.describe.site import headcount
from fedgrove_shared.stages.validate.subject import freeze
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.simulate import convene

HOSTILE_FORMS = 10
PRIVATE = [name for name, method in METHODS.items() if method.private]


def study_for(method, grouped):
    """With every outcome that it can fit, a budget for every optional sum, and a generous range."""
    study = (
        mixed_study()
        if "number" in METHODS[method].outcome_types or method == "cox"
        else small_study()
    )
    fields = study.with_method(method).model_dump()
    able = METHODS[method].outcome_types
    fields["outcomes"] = {
        name: one for name, one in fields["outcomes"].items() if one["type"] in able
    }
    fields["columns"]["group"] = "person" if grouped else None
    fields["features"]["pulse"]["range"] = (0, 10_000) if grouped else (20, 220)
    return Study.model_validate(fields | {"privacy": {"epsilon": 50}})


def table_for(study, sizes, seed):
    make = small_table if set(study.outcomes) <= {"ill", "grade"} else mixed_table
    table = make(sizes, seed=seed)
    people = np.random.default_rng(seed).integers(0, len(table) // 2, len(table))
    return table.assign(person=table["site"] + people.astype(str))


def honest_run(study, folder, **kind):
    requests, kept = [], {}
    federation = convene(
        study,
        sites_of(table_for(study, (500,) * 4, 0), study),
        folder,
        on_round=lambda number, request: requests.append(request),
        on_delivery=lambda site: lambda model, rows, data, *_: kept.update(data.kept),
        **kind,
    )
    workflow_of(federation.plan).run(federation)
    return federation.plan, requests[:-1], kept


def outlier(study, random):
    """One person: a row at the ends of every range, or with a group, up to 40 of them."""
    rows = int(random.choice([1, 2, 40])) if study.columns.group else 1
    pool = table_for(study, (60,), int(random.integers(1000)))
    person = pool.dropna(subset=list(study.outcome_columns)).sample(
        rows, replace=True, random_state=random
    )
    for name, feature in study.features.items():
        ends = feature.range if feature.type == "number" else feature.levels
        person[name] = random.choice(
            [*map(str, ends), None], 1 if random.random() < 0.5 else rows
        ).repeat(rows)[:rows]
    return person.assign(id=[f"outlier {row}" for row in range(rows)], person="outlier")


def altered(packed, random):
    """The same request, with some of its arrays and numbers changed."""

    def change(value):
        if isinstance(value, dict):
            if {"fields", "arrays"} == set(value):
                return {**value, "fields": json.dumps(change(json.loads(value["fields"])))}
            return {key: change(own) for key, own in value.items()}
        if isinstance(value, list):
            return [change(own) for own in value]
        if isinstance(value, bool):
            return value ^ (random.random() < 0.05)
        if isinstance(value, float) and random.random() < rate:
            return value * float(random.choice([0, -1, 1e-6, 30, 1e6, 1e300]))
        return value

    def twist(array):
        if array.dtype.kind != "f" or random.random() < 0.6:
            return array
        if array.ndim and random.random() < 0.05:
            return random.choice([np.ravel, np.transpose, lambda own: own[1:]])(array)
        size = random.choice([0, 1e-8, 1, 1e3, 1e8])
        return size * random.choice([array.clip(-9, 9), random.uniform(-9, 9, array.shape)])

    rate = random.choice([0, 0.003, 0.1])
    fields = json.dumps(change(json.loads(packed.fields)))
    return Packed(fields=fields, arrays=tuple(np.asarray(twist(array)) for array in packed.arrays))


def summed(plan, request, statistics, table, kept):
    """Each statistic's total in steps, as the gate has it before noise, or None for a refusal.

    Kept totals are outputs that have been paid for, so every table is given the same.
    """
    study = plan.study
    rows = parse_rows(table if len(table) else table_for(study, (2,), 0), study)
    data = rows.take(np.arange(len(table))).each_alone(study, "a").for_methods(study, 0, True)
    data, totals = replace(data, kept=dict(kept)), {}
    drop_redrawn(data, statistics)
    try:
        with np.errstate(all="ignore"):
            terms = workflow_of(plan).handlers[type(request)](request, data)
            for name, contribution in chain(terms, [(HEADCOUNT, headcount(data))]):
                totals[name] = plan.mechanism.encode(contribution, statistics[name])
                if statistics[name].scope == "kept":
                    drawn = np.arange(statistics[name].size) * 2**33
                    data.kept[name] = plan.mechanism.decode(drawn, statistics[name], 0.01)
    except MISFITS:
        return None
    return totals


@pytest.mark.parametrize("grouped", [False, True], ids=["rows", "groups"])
@pytest.mark.parametrize("method", PRIVATE)
def test_one_person_moves_no_statistic_beyond_its_bound(method, grouped, tmp_path):
    study, random = study_for(method, grouped), np.random.default_rng([len(method), grouped])
    hold_to_the_bounds(*honest_run(study, tmp_path), random)


@pytest.mark.parametrize("grouped", [False, True], ids=["rows", "groups"])
def test_nor_when_products_are_screened_and_join(grouped, tmp_path, monkeypatch):
    monkeypatch.setattr("fedgrove_shared.methods.joint.constants.FALSE_DISCOVERIES", 2)
    monkeypatch.setattr("fedgrove_shared.methods.joint.constants.INFORMATION_TO_SCREEN", 0)
    fields = study_for("joint", grouped=False).model_dump()
    fields["columns"]["group"] = "person" if grouped else None
    plan, requests, kept = honest_run(Study.model_validate(fields), tmp_path)
    steps = [own for own in requests if own.kind == "joint-step"]
    assert steps[1].screen and steps[2].gram_weight and steps[2].nodes.encoder.products
    hold_to_the_bounds(plan, steps[1:3], kept, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("workflow", "method", "grouped"),
    [
        ("describe", "joint", True),
        ("train", "hier", True),
        ("validate", "joint", True),
        ("validate", "hier", False),
    ],
)
def test_nor_with_a_cohort_and_figures_by_site(workflow, method, grouped, tmp_path):
    fields = study_for(method, grouped).model_dump()
    fields |= {"report": {"by_site": True}, "cohort": {"where": "age <> 40 AND ward <> 'annex'"}}
    study, frozen = Study.model_validate(fields), None
    if workflow == "validate":
        sites = sites_of(table_for(study, (300,) * 4, 2), study)
        trained = convene(study, sites, tmp_path / "trained")
        frozen = freeze(workflow_of(trained.plan).run(trained)[CoordinatorModel], "pulse")
    plan, requests, kept = honest_run(study, tmp_path, workflow=workflow, frozen=frozen)
    requests = [
        own for own in requests if own.statistics(plan).keys() & {"flow", "sites", "values"}
    ]
    requests += [
        own.model_copy(update={"exact": True}) for own in requests if hasattr(own, "exact")
    ]
    hold_to_the_bounds(plan, requests, kept, np.random.default_rng(0), forms=4)


def hold_to_the_bounds(plan, requests, kept, random, forms=HOSTILE_FORMS):
    study = plan.study
    others = table_for(study, (45,), 1)
    tables, reached, answered = [others[:0], others], 0.0, 0
    for honest in requests:
        for form in range(1 + forms):
            packed = altered(honest.pack(), random) if form else honest.pack()
            envelope = Envelope(
                plan=plan.id,
                run="r",
                round=1,
                share=0.1,
                kind=honest.kind,
                request=packed,
                recount=True,
            )
            statistics = None
            with suppress(RefusalError, ValueError):
                request = packed.unpack(type(honest))
                statistics = validate_request(envelope, request, plan)
            assert form or statistics
            if not statistics:
                continue
            person = outlier(study, random)
            nobody, without, alone, together = (
                summed(plan, request, statistics, table, kept)
                for table in (*tables, person, pd.concat([others, person]))
            )
            refused = [totals is None for totals in (nobody, without, alone, together)]
            assert len(set(refused)) == 1, f"whether {honest.kind} is refused depends on the rows"
            assert form or not refused[0]
            for name, statistic in {} if refused[0] else statistics.items():
                moved, where = together[name] - without[name], f"{honest.kind}, {name}, form {form}"
                size = math.hypot(*moved[moved != 0]) * plan.mechanism.step(statistic)
                assert size <= plan.mechanism.sensitivity(statistic), where
                assert np.array_equal(moved, alone[name]), f"{where}: people's terms are tied"
                assert not nobody[name].any()
                reached = max(reached, size / plan.mechanism.sensitivity(statistic))
            answered += not refused[0]
    assert reached > 0.99
    assert answered > 2 * len(requests)
