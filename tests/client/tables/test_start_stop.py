"""Start-stop rows under a study without `entry` are noticed, and other repeated rows are not."""

import numpy as np
import pytest

from fedgrove_client.tables.findings import Findings
from fedgrove_client.tables.reader import read_rows
from fedgrove_client.tables.start_stop import find_start_stop
from fedgrove_shared.study.definition import Study
from survival_tables import one_row_each, start_stop


def findings_for(table, group="id", features=("age", "treated"), sites=1, **outcome):
    survival = {"type": "survival", "time": "tstop", "event": "status", "horizons": [100]}
    study = Study.model_validate(
        {
            "name": "follow-up",
            "columns": {"group": group},
            "features": {name: {"type": "number", "range": [0, 1e5]} for name in features},
            "outcomes": {"death": survival | outcome},
        }
    )
    rows = {str(site): read_rows(table[table.id % sites == site], study) for site in range(sites)}
    findings = Findings()
    find_start_stop("ward.csv", study, rows, findings)
    return findings


def independent_rows(seed):
    table = one_row_each(600, seed).rename(columns={"time": "tstop"})
    return table.assign(status=(table.cause == 2).astype(int))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sites", [1, 30])
@pytest.mark.parametrize("group", ["id", None])
def test_start_stop_rows_are_a_problem_that_names_the_remedy(group, sites, seed):
    (problem,) = findings_for(start_stop(seed=seed), group, sites=sites).problems
    assert "start-stop rows" in problem.message
    assert "as `entry` in [outcomes] death" in problem.message


def test_a_groups_rows_need_not_lie_together():
    assert findings_for(start_stop().sample(frac=1, random_state=0)).problems


def test_with_an_entry_nothing_is_said():
    assert findings_for(start_stop(), entry="tstart") == Findings()


def test_recurrent_events_are_a_warning_unless_a_feature_shows_the_start():
    table = start_stop()
    table["status"] = table.duplicated("id", keep="last").astype(int)
    findings = findings_for(table)
    assert not findings.problems
    assert "`entry`" in findings.warnings[0]
    (problem,) = findings_for(table, features=("age", "tstart")).problems
    assert "the feature 'tstart'" in problem.message


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("order", ["id", "tstop", "age", ["status", "tstop"], ["age", "tstop"]])
def test_one_row_for_each_person_is_never_taken_for_them(order, seed):
    assert findings_for(independent_rows(seed).sort_values(order), None) == Findings()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["households", "late events", "visits", "landmarks"])
def test_other_groups_are_never_taken_for_them(kind, seed):
    table = independent_rows(seed)
    if kind in ("households", "late events"):
        table["id"] //= 3
    else:
        table = table.loc[table.index.repeat(2)]
    if kind == "late events":
        table["status"] = (table.tstop > table.tstop.quantile(0.95)).astype(int)
    if kind == "landmarks":
        table["tstop"] = table.tstop * np.resize([1, 0.5], len(table))
    assert findings_for(table) == Findings()
