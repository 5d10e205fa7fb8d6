"""Start-stop rows under a study without `entry` are noticed, and other repeated rows are not."""

import numpy as np
import pytest

from fedgrove_client.tables.findings import Findings, TableError
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import inspect, read_rows, read_sites
from fedgrove_shared.study.definition import Study
from survival_tables import one_row_each, start_stop


def study_of(group="id", features=("age", "treated"), **outcome):
    survival = {"type": "survival", "time": "tstop", "event": "status", "horizons": [100]}
    return Study.model_validate(
        {
            "name": "follow-up",
            "columns": {"site": "site", "group": group},
            "features": {name: {"type": "number", "range": [0, 1e5]} for name in features},
            "outcomes": {"death": survival | outcome},
        }
    )


@pytest.fixture
def findings_for(tmp_path):
    def inspected(table, group="id", sites=1, mapping=None, **options):
        table.assign(site=table.id % sites).to_csv(tmp_path / "ward.csv", index=False)
        return inspect(tmp_path / "ward.csv", study_of(group, **options), mapping)[1]

    return inspected


def independent_rows(seed):
    table = one_row_each(600, seed).rename(columns={"time": "tstop"})
    return table.assign(status=(table.cause == 2).astype(int))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sites", [1, 30])
@pytest.mark.parametrize("group", ["id", None])
def test_start_stop_rows_are_a_problem_that_names_the_remedy(findings_for, group, sites, seed):
    (problem,) = findings_for(start_stop(seed=seed), group, sites=sites).problems
    assert "start-stop rows" in problem.message
    assert "as `entry` in [outcomes] death" in problem.message


@pytest.mark.parametrize("read", [read_rows, read_sites])
def test_they_cannot_be_read_for_a_run(read):
    with pytest.raises(TableError, match="start-stop rows"):
        read(start_stop().assign(site="a"), study_of())


def test_a_site_whose_rows_may_not_make_it_refuse_is_warned(findings_for):
    findings = findings_for(start_stop(), mapping=SiteMapping(blank_invalid=True))
    assert not findings.problems
    assert "these are start-stop rows" in findings.warnings[0]


def test_a_groups_rows_need_not_lie_together(findings_for):
    assert findings_for(start_stop().sample(frac=1, random_state=0)).problems


def test_with_an_entry_nothing_is_said(findings_for):
    assert findings_for(start_stop(), entry="tstart") == Findings()


def test_recurrent_events_are_a_warning_unless_a_feature_shows_the_start(findings_for):
    table = start_stop()
    table["status"] = table.duplicated("id", keep="last").astype(int)
    findings = findings_for(table)
    assert not findings.problems
    assert "`entry`" in findings.warnings[0]
    (problem,) = findings_for(table, features=("age", "tstart")).problems
    assert "the feature 'tstart'" in problem.message


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("order", ["id", "tstop", "age", ["status", "tstop"], ["age", "tstop"]])
def test_one_row_for_each_person_is_never_taken_for_them(findings_for, order, seed):
    assert findings_for(independent_rows(seed).sort_values(order), None) == Findings()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["households", "late events", "visits", "landmarks"])
def test_other_groups_are_never_taken_for_them(findings_for, kind, seed):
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


@pytest.mark.parametrize("sites", [1, 30])
def test_a_status_repeated_on_all_a_persons_rows_is_a_warning(findings_for, sites):
    table = start_stop().sample(frac=1, random_state=0)
    table["status"] = table.groupby("id").status.transform("max")
    later = table.status[table.tstart > 0].sum()
    (warning,) = findings_for(table, sites=sites, entry="tstart").warnings
    assert f"{later} rows follow an event of the same 'id', and {later} of them" in warning
    assert "repeated on all their rows" in warning
    assert "`cox` with `noise = false` uses every row" in warning
    assert "`joint` take the first event" in warning


def test_recurrent_events_with_an_entry_are_read_whole(caplog):
    table = start_stop()
    table["status"] = table.duplicated("id", keep="last").astype(int)
    rows = read_rows(table, study_of(entry="tstart"))
    np.testing.assert_array_equal(rows.outcomes, table[["tstop", "status", "tstart"]])
    assert "That is right if the event can recur" in caplog.text
    assert "repeated on all" not in caplog.text


def test_a_status_on_each_persons_last_row_alone_is_a_problem(findings_for):
    table = start_stop()
    is_last = ~table.duplicated("id", keep="last")
    on_last = table.assign(status=table.status.where(is_last))
    (problem,) = findings_for(on_last, entry="tstart").problems
    assert f"{(~is_last).sum()} rows have no status" in problem.message
    unknown_ends = table.assign(status=table.status.mask(is_last & (table.id % 2 == 0)))
    assert not findings_for(unknown_ends, entry="tstart").problems


def test_horizons_before_everyones_entry_are_a_problem(findings_for):
    table = start_stop()
    table[["tstart", "tstop"]] += 500
    (problem,) = findings_for(table, sites=2, entry="tstart").problems
    assert "no one enters before 100" in problem.message
