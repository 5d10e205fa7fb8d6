"""Whatever a request holds, halves add up, and one person moves a statistic by at most its bound.

Honest requests come from real runs of every method and workflow, which are found from their lists.
Hostile ones are those, changed at will. The halves are those of a table's people, and the one
person is as extreme as a table allows.
"""

import math
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product

import numpy as np
import pandas as pd
import pytest

from cohorts import mixed_study, mixed_table, sites_of, small_study, small_table
from fedgrove_client.guard.totals import drop_redrawn
from fedgrove_client.guard.validation import MISFITS, validate_request
from fedgrove_client.tables.reader import read_rows
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods import METHODS
from fedgrove_shared.privacy.contribution import Outer
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.protocol.codes import RefusalError
from fedgrove_shared.protocol.messages import HEADCOUNT, Envelope
from fedgrove_shared.schema import Packed, Schema
from fedgrove_shared.stages.deliver.messages import CoordinatorModel, Finish
from fedgrove_shared.stages.describe.messages import Histograms
from fedgrove_shared.stages.describe.site import headcount
from fedgrove_shared.stages.validate.frozen_model import freeze, thaw
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import WORKFLOWS, workflow_of
from fedgrove_shared.workflows.cross_validation.messages import EvaluateLeftOut, Refit
from fedgrove_shared.workflows.train import MODEL
from fedgrove_simulation.simulate import convene
from hostile import altered, each_array_changed

HOSTILE_FORMS = 10
CROSS_VALIDATION = {Refit, EvaluateLeftOut}
WATCHING = []
"""It is not empty while a handler runs."""
LAST_BUILT = {}
SITES_READ = {}
PRIVATE = [name for name, method in METHODS.items() if method.private]
FURTHER = {f"x{number}": {"type": "number", "range": (0, 1)} for number in range(12)}
"""NumPy adds fewer than eight numbers in one order, whatever their layout."""
EVERY_OPTION = {"report": {"by_site": True}, "cohort": {"where": "age <> 40 AND ward <> 'annex'"}}


@pytest.fixture(autouse=True)
def only_rising_knots(monkeypatch):
    """A search among other points ties rows together, though a few rows may not show it."""

    def checking(search, position):
        def checked(*arguments, **options):
            if WATCHING:
                knots = np.asarray(arguments[position], float)
                assert not np.isnan(knots).any() and (knots[1:] >= knots[:-1]).all()
            return search(*arguments, **options)

        return checked

    monkeypatch.setattr(np, "interp", checking(np.interp, 1))
    monkeypatch.setattr(np, "searchsorted", checking(np.searchsorted, 0))


def built_once(plan):
    """The plan's workflow. Building one reads and checks its frozen model, which is slow."""
    if LAST_BUILT.get("plan") is not plan:
        LAST_BUILT.update(plan=plan, workflow=workflow_of(plan))
    return LAST_BUILT["workflow"]


@pytest.fixture(autouse=True)
def one_workflow_for_a_plan(monkeypatch):
    monkeypatch.setattr("fedgrove_client.guard.validation.workflow_of", built_once)


def study_for(method, grouped, delayed=False):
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
    if method == "poisson":
        fields["outcomes"] = {"score": {"type": "count", "range": (0, 48), "exposure": "days"}}
    if delayed:
        fields["outcomes"]["relapse"]["entry"] = "began"
    fields["columns"]["group"] = "person" if grouped else None
    fields["features"]["pulse"]["range"] = (0, 10_000) if grouped else (20, 220)
    return Study.model_validate(fields | {"privacy": {"epsilon": 50}})


def with_protocol(fields, delayed, grouped, where=None):
    """Between them, the four kinds of study have an analysis of each type of outcome."""
    wide = "cough * pulse + spline(age, 3)"
    formulas = {
        (False, False): [f"ill ~ {wide}", "grade ~ cough * sex"],
        (False, True): [f"score ~ {wide}"],
        (True, False): [f"relapse ~ {wide}"],
        (True, True): ["relapse ~ cough + ward", "score ~ cough + pulse"],
    }[delayed, grouped]
    analysed = {formula.split()[0] for formula in formulas}
    fields["synopsis"] = {"omit": sorted(fields["outcomes"].keys() - analysed)}
    if delayed and grouped:
        fields["outcomes"]["score"] = {"type": "count", "range": (0, 48), "exposure": "days"}
    common = {"effect": "cough", "missing": "indicator", "where": where}
    fields["analysis"] = [{"name": text, "formula": text, **common} for text in formulas]
    return fields | {"report": {"by_site": True}}


def table_for(study, sizes, seed):
    make = small_table if set(study.outcomes) <= {"ill", "grade"} else mixed_table
    table = make(sizes, seed=seed)
    random = np.random.default_rng(seed)
    people = random.integers(0, len(table) // 2, len(table))
    further = {name: random.random(len(table)) for name in FURTHER}
    if "began" in study.outcome_columns or study.model.method == "poisson":
        further["days"] = pd.to_numeric(table["days"]) + 0.5
        further["began"] = further["days"] * random.uniform(-1, 1, len(table)).clip(0)
    return table.assign(person=table["site"] + people.astype(str), **further)


def sites_for(study, size, seed):
    """Four sites' rows. They are read once for all the studies that differ only in their method."""
    key = study.model_dump_json(exclude={"model", "privacy"}), size, seed
    if key not in SITES_READ:
        SITES_READ[key] = sites_of(table_for(study, (size,) * 4, seed), study)
    return SITES_READ[key]


def honest_run(study, folder, **kind):
    """Its plan, its requests for sums, and one site's kept totals."""
    requests, kept = [], {}
    federation = convene(
        study,
        sites_for(study, 500, 0),
        folder,
        on_round=lambda number, request: requests.append(request),
        on_delivery=lambda site: lambda model, rows, data, *_: kept.update(data.kept),
        **kind,
    )
    workflow_of(federation.plan).run(federation)
    return federation.plan, requests[:-1], kept


def frozen_model(study, folder):
    trained = convene(study, sites_for(study, 300, 2), folder)
    against = None if "began" in study.outcome_columns else "pulse"
    return freeze(workflow_of(trained.plan).run(trained)[MODEL], against)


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


class Tables:
    """Nobody, some people, their two halves, one extreme person, and the people with that one."""

    def __init__(self, study, random):
        people = table_for(study, (45,), 1)
        unit = people["person" if study.columns.group else "id"]
        in_half = unit.isin(random.permutation(unit.unique())[: unit.nunique() // 2])
        self._study, self._people = study, people
        nobody = read_rows(people, study).each_alone(study, "a").take(slice(0, 0))
        self._fixed = [nobody.for_methods(study, 0, True)]
        self._fixed += map(self._read, (people, people[in_half], people[~in_half]))
        self._extremes = [self._with(outlier(study, random)) for _ in range(8)]

    def drawn(self, random):
        return [*self._fixed, *self._extremes[random.integers(len(self._extremes))]]

    def _with(self, person):
        return self._read(person), self._read(pd.concat([self._people, person]))

    def _read(self, table):
        rows = read_rows(table, self._study).each_alone(self._study, "a")
        return rows.for_methods(self._study, 0, True)


def summed(plan, handler, request, statistics, table, kept):
    """Each statistic's total in steps, as the gate has it before noise, or None for a refusal.

    Kept totals are outputs that have been paid for, so every table is given the same.
    """
    data = replace(table, kept=dict(kept))
    totals = {}
    drop_redrawn(data, statistics)
    WATCHING.append(True)
    try:
        with np.errstate(all="ignore"):
            terms = handler(request, data)
            for name, contribution in chain(terms, [(HEADCOUNT, headcount(data))]):
                totals[name] = plan.mechanism.encode(contribution, statistics[name])
                if statistics[name].scope == "kept":
                    drawn = np.arange(statistics[name].size) * 2**33
                    data.kept[name] = plan.mechanism.decode(drawn, statistics[name], 0.01)
    except MISFITS:
        return None
    finally:
        WATCHING.clear()
    return totals


def arrays_in(value):
    if isinstance(value, Packed):  # as the check has read it, and not as it was sent
        value = list(value._unpacked.values())
    elif isinstance(value, Schema):
        value = [getattr(value, name) for name in type(value).model_fields]
    elif isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [array for part in value for array in arrays_in(part)]
    return [value] if isinstance(value, np.ndarray) else []


def greatest_move(plan, kind, packed, kept, tables):
    """Check one request. Return one person's greatest effect in bounds, or None for a refusal."""
    envelope = Envelope(
        plan=plan.id, run="r", round=1, share=0.1, kind=kind.kind, request=packed, recount=True
    )
    envelope = Envelope.from_bytes(envelope.to_bytes())
    try:
        request = envelope.request.unpack(kind)
        with np.errstate(all="ignore"):
            statistics = validate_request(envelope, request, plan)
    except (RefusalError, ValueError):
        return None
    for array in arrays_in(request):
        assert array.dtype == np.float64 and np.isfinite(array).all(), kind.kind

    handler = built_once(plan).handlers[kind]
    each = [summed(plan, handler, request, statistics, table, kept) for table in tables]
    assert len({totals is None for totals in each}) == 1, f"rows decide if {kind.kind} is refused"
    if each[0] is None:
        return None
    moves = []
    for name, statistic in statistics.items():
        nobody, whole, first, second, alone, together = (totals[name] for totals in each)
        where = f"{kind.kind}, {name}"
        assert not nobody.any(), where
        assert np.array_equal(first + second, whole), f"{where}: halves do not add up"
        assert np.array_equal(whole + alone, together), f"{where}: people's terms are tied"
        size = math.hypot(*alone[alone != 0]) * plan.mechanism.step(statistic)
        moves.append(size / plan.mechanism.sensitivity(statistic))
        assert moves[-1] <= 1, where
    return max(moves)


def hold_to_the_bounds(plan, requests, kept, tables, random):
    moves = []
    last_of_kind = {type(request): request for request in requests}
    for honest in requests:
        packed, kind = honest.pack(), type(honest)
        assert greatest_move(plan, kind, packed, kept, tables.drawn(random)) is not None
        forms = [altered(packed, random) for _ in range(HOSTILE_FORMS)]
        if honest is last_of_kind[kind]:
            forms += each_array_changed(packed, random)
        moves += [greatest_move(plan, kind, form, kept, tables.drawn(random)) for form in forms]
    answered = [move for move in moves if move is not None]
    assert len(answered) > 2 * len(requests)
    return max(answered)


def plans_to_try():
    """A workflow whose requests are the same under every method is tried under just the first."""
    for workflow, method in product(WORKFLOWS, PRIVATE):
        if workflow not in ("describe", "analyse") or method == PRIVATE[0]:
            yield pytest.param(workflow, method, False, id=f"{workflow}-{method}")
            if "survival" in METHODS[method].outcome_types:
                yield pytest.param(workflow, method, True, id=f"{workflow}-{method}-entry")


@pytest.mark.parametrize("grouped", [False, True], ids=["rows", "groups with every option"])
@pytest.mark.parametrize(("workflow", "method", "delayed"), list(plans_to_try()))
def test_halves_add_up_and_no_one_passes_the_bound(workflow, method, delayed, grouped, tmp_path):
    random = np.random.default_rng([len(workflow), len(method), grouped])
    fields = study_for(method, grouped, delayed).model_dump() | (EVERY_OPTION if grouped else {})
    if workflow == "analyse":
        fields = with_protocol(fields, delayed, grouped, where="age > 20 OR sex = 'male'")
    study = Study.model_validate(fields)
    frozen = frozen_model(study, tmp_path / "trained") if workflow == "validate" else None
    kind = {"workflow": workflow, "frozen": frozen}
    plan, requests, kept = honest_run(study, tmp_path / "noisy", **kind)
    tables = Tables(study, random)
    own = requests[2:] if workflow == "analyse" else requests  # its first two are `describe`'s
    reached = hold_to_the_bounds(plan, own, kept, tables, random)
    assert reached > 0.99, "no one was extreme enough to test the clipping"

    # A coordinator can also send what only an exact run would ask.
    exact = Study.model_validate(fields | {"privacy": {"noise": False}})
    borrowed = {type(it): it for it in honest_run(exact, tmp_path / "exact", **kind)[1]}
    # With noise a site has no handler for cross-validation, and so refuses those requests unread.
    assert not CROSS_VALIDATION & workflow_of(plan).handlers.keys()
    for request in (it for it in borrowed.values() if type(it) not in CROSS_VALIDATION):
        greatest_move(plan, type(request), request.pack(), kept, tables.drawn(random))
    tried = {*map(type, requests), *borrowed} | ({Histograms} if not grouped else set())
    assert all(it in tried or it.kind == Finish.kind for it in workflow_of(plan).handlers)


@pytest.mark.parametrize("grouped", [False, True], ids=["rows", "groups"])
def test_so_they_do_when_products_are_screened_and_join(grouped, tmp_path, monkeypatch):
    monkeypatch.setattr("fedgrove_shared.methods.joint.constants.FALSE_DISCOVERIES", 2)
    monkeypatch.setattr("fedgrove_shared.methods.joint.constants.PEOPLE_TO_SCREEN", 0)
    fields = study_for("joint", grouped=False).model_dump()
    fields["columns"]["group"] = "person" if grouped else None
    plan, requests, kept = honest_run(Study.model_validate(fields), tmp_path)
    steps = [own for own in requests if own.kind == "joint-step"]
    assert steps[1].screen and steps[2].asks_for_gram and steps[2].nodes.encoder.products
    random = np.random.default_rng(0)
    assert hold_to_the_bounds(plan, steps[1:3], kept, Tables(plan.study, random), random) > 0.99


@pytest.mark.parametrize("method", PRIVATE)
def test_so_they_do_when_the_frozen_model_is_hostile(method, tmp_path):
    study, random = study_for(method, grouped=False), np.random.default_rng(len(method))
    frozen = frozen_model(study, tmp_path / "trained")
    plan, requests, kept = honest_run(study, tmp_path, workflow="validate", frozen=frozen)
    tables, packed, answered = Tables(study, random), thaw(frozen).pack(), 0
    forms = [*each_array_changed(packed, random), *(altered(packed, random) for _ in range(20))]
    for form in forms:
        hostile = None
        with suppress(ValueError, UserError), np.errstate(all="ignore"):
            model = freeze(form.unpack(CoordinatorModel), frozen.against)
            built_once(candidate := plan.model_copy(update={"frozen": model}))
            hostile = candidate
        for request in requests if hostile else ():
            move = greatest_move(hostile, type(request), request.pack(), kept, tables.drawn(random))
            answered += move is not None
    assert answered > 20


def unrounded(rows, matrix):
    """As `rowwise`, but keeping the last bits that it would round away unless a request aimed."""
    product = np.zeros((len(rows), matrix.shape[1]))
    for column, weights in zip(rows.T, matrix, strict=True):
        product += column[:, None] * weights
    return product


def first_terms(plan, request, rows, kept):
    """The bits of the first row's term in each sum, and of its person's norm, before rounding."""
    data, terms = rows.site_data(plan.study, 0, True, 0), {}
    data.kept = dict(kept)
    for name, contribution in built_once(plan).handlers[type(request)](request, data):
        contribution = getattr(
            contribution, "terms", getattr(contribution, "with_rows", contribution)
        )
        if isinstance(contribution, Outer):
            parts = contribution.left[0], contribution.right[0], contribution.person_norms()[0]
        else:
            parts = contribution.cells[0], contribution._amounts[0]
        terms[name] = np.nan_to_num(np.hstack(parts)).tolist()
    return terms


@pytest.mark.parametrize("grouped", [False, True], ids=["rows", "groups"])
@pytest.mark.parametrize(("workflow", "method", "delayed"), list(plans_to_try()))
def test_not_one_bit_of_a_persons_terms_depends_on_their_company(
    workflow, method, delayed, grouped, tmp_path, monkeypatch
):
    """A request can magnify the last bit until it is the whole bound, for everyone at once."""
    monkeypatch.setattr("fedgrove_shared.methods.joint.constants.PEOPLE_TO_SCREEN", 0)
    fields = study_for(method, grouped, delayed).model_dump()
    if workflow == "analyse":
        fields = with_protocol(fields, delayed, grouped)
    else:
        fields["features"] |= FURTHER
    study = Study.model_validate(fields)
    frozen = frozen_model(study, tmp_path / "trained") if workflow == "validate" else None
    plan, requests, kept = honest_run(study, tmp_path / "run", workflow=workflow, frozen=frozen)
    for module in [*sys.modules.values()]:
        if module.__name__.startswith("fedgrove") and getattr(module, "rowwise", None) is rowwise:
            monkeypatch.setattr(module, "rowwise", unrounded)

    rows = read_rows(table_for(study, (90,), 3), study).by_person()
    labelled = rows.take(rows.has_outcome)
    for key in [*dict.fromkeys(labelled.split_keys)][:8]:
        person = labelled.take(labelled.split_keys == key)
        others = [it.take(it.split_keys != key) for it in (labelled, rows)]
        single = others[0].take(np.unique(others[0].split_keys, return_index=True)[1])
        companies = [followed_by(person, company) for company in (*others, single)]
        for request in requests:
            alone = first_terms(plan, request, person, kept)
            for company in companies:
                together = first_terms(plan, request, company, kept)
                assert [name for name in alone if alone[name] != together[name]] == [], request.kind


def followed_by(first, rest):
    fields = ("ids", "values", "outcomes", "split_keys", "exclusions")
    parts = ([getattr(rows, name) for rows in (first, rest)] for name in fields)
    return Rows(*(np.asfortranarray(np.concatenate(part)) for part in parts))
