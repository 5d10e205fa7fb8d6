"""Number and survival outcomes."""

import numpy as np
import pandas as pd
import pytest

from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import TableError, inspect, read_rows, read_sites
from fedgrove_shared.study.definition import Study

STUDY = Study.model_validate(
    {
        "name": "follow-up",
        "columns": {"site": "site"},
        "features": {"age": {"type": "number", "range": [0, 110]}},
        "outcomes": {
            "pain": {"type": "number", "range": [0, 100]},
            "death": {"type": "survival", "time": "days", "event": "died", "horizons": [14, 90]},
        },
    }
)
TABLE = pd.DataFrame(
    {
        "site": list("aabb"),
        "age": [50, 60, 70, 80],
        "pain": [12.5, None, 0, 100],
        "days": [0, 21, None, 91],
        "died": ["yes", "no", "no", "no"],
    }
)


def test_a_mapping_reaches_the_columns_of_an_outcome():
    own = TABLE.assign(weeks=TABLE.days / 7, died=["D", "A", "A", "A"]).drop(columns="days")
    mapping = SiteMapping(
        columns={"days": "weeks"},
        codes={"died": {"D": "yes", "A": "no"}},
        units={"days": {"site": [0, 1], "study": [0, 7]}},
    )
    expected = [[12.5, 0, 1], [np.nan, 21, 0], [0, np.nan, np.nan], [100, 91, 0]]
    np.testing.assert_array_equal(read_rows(own, STUDY, mapping).outcomes, expected)


def test_each_impossible_outcome_is_named_once():
    table = TABLE.assign(pain=[1, 2, 3, 101], days=["-1", "soon", None, "91"], died="yes")
    with pytest.raises(TableError) as caught:
        read_rows(table, STUDY)
    assert {(it.column, it.rows, it.message.split(".")[0]) for it in caught.value.problems} == {
        ("pain", (4,), "'101' is outside the range 0 to 100"),
        ("days", (1,), "'-1' is negative or infinite, which a time cannot be"),
        ("days", (2,), "'soon' is not a number"),
        ("days", (3,), "it is blank, but died records an event"),
    }


def test_a_horizon_needs_follow_up_at_some_site(tmp_path):
    assert list(read_sites(TABLE, STUDY)) == ["a", "b"]
    with pytest.raises(TableError, match=r"\[outcomes\] death.horizons: no one is followed to 90"):
        read_sites(TABLE.head(3), STUDY)
    TABLE.head(2).to_csv(tmp_path / "a.csv")
    _, findings = inspect(tmp_path / "a.csv", STUDY)
    assert not findings.problems
    assert "Only other sites" in findings.warnings[0]


def test_a_blank_competing_event_does_not_shorten_the_follow_up():
    fields = STUDY.model_dump()
    fields["outcomes"]["death"]["competing"] = "moved"
    table = TABLE.assign(moved=[None, "yes", None, None])
    assert list(read_sites(table, Study.model_validate(fields))) == ["a", "b"]


COUNTS = Study(
    name="counts",
    features={"age": {"type": "number", "range": [0, 110]}},
    outcomes={
        "visits": {"type": "count", "range": [0, 200], "exposure": "years"},
        "falls": {"type": "count", "range": [0, 20], "exposure": "years"},
    },
)


def test_an_exposure_is_an_outcome_only_with_a_count_and_some_time():
    table = pd.DataFrame(
        {"age": 50, "visits": [3, None, None, 0], "falls": [1, 0, None, 0], "years": [2, 1, 1, 0]}
    )
    rows = read_rows(table, COUNTS)
    assert rows.has_outcome.tolist() == [True, True, False, False]
    labels = rows.for_methods(COUNTS, None).labelled.labels
    np.testing.assert_array_equal(labels[np.argsort(labels[:, 1])], [[np.nan, 0], [1.5, 0.5]])


@pytest.mark.parametrize(
    ("visits", "years", "cause"),
    [
        (2.5, 1, "not a whole number"),
        (-1, 1, "'visits', row 2: '-1' is outside"),
        (2, -1, "'years', row 2: '-1' is outside"),
        (2, None, "blank, but visits has a count"),
        (2, 0, "0 or nearly so"),
    ],
)
def test_an_impossible_count_is_refused_or_unlabelled(visits, years, cause):
    table = pd.DataFrame({"age": 50, "visits": [3, visits], "falls": None, "years": [2, years]})
    with pytest.raises(TableError, match=cause):
        read_rows(table, COUNTS)
    rows = read_rows(table, COUNTS, SiteMapping(blank_invalid=True))
    assert rows.has_outcome.tolist() == [True, False]
