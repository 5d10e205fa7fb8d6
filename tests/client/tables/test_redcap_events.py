"""A person's REDCap events and instances, in time."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import TableError, read_rows, read_sites
from fedgrove_shared.study.definition import Study

NAN = np.nan
HEADER = ["record_id", "redcap_event_name", "redcap_repeat_instrument", "redcap_repeat_instance"]
STUDY = """
name = "clinic"
columns = { ROLE = "record_id", missing = ["UNK"] }
features.age = { type = "number", range = [0, 110] }
features.urea = { type = "number", range = [0, 500], missing = [999] }
outcomes.died = { type = "binary" }
"""


def study_of(role, text=STUDY):
    return Study.model_validate(tomllib.loads(text.replace("ROLE", role)))


def table_of(text, names=("age", "urea", "died")):
    return pd.DataFrame([line.split(",") for line in text.split()], columns=[*HEADER, *names])


def assert_records(text, role, expected, **mapping):
    """Each record is its age, urea and death."""
    rows = read_rows(table_of(text), study_of(role), SiteMapping(**mapping))
    np.testing.assert_array_equal(np.hstack([rows.values, rows.outcomes]), expected)


@pytest.mark.parametrize("events", [{}, {"urea": "first"}, {"urea": "last"}])
def test_a_value_wins_over_a_missing_code(events):
    text = "1,v1,,,60,999,UNK 1,v2,,,,7, 1,v3,,,,UNK,1 2,v1,,,70,999,0"
    assert_records(text, "id", [[60, 7, 1], [70, NAN, 0]], events=events)


def test_a_repeating_instrument_belongs_to_its_events_visit():
    text = """1,v1,,,60,,0 1,v1,labs,1,,5, 1,v2,,,,,1 1,v2,labs,1,,6, 1,v2,labs,2,,7,
              2,v1,,,70,,1 2,v1,labs,1,,8,"""
    assert_records(text, "group", [[60, 5, 0], [60, 6, 1], [60, 7, 1], [70, 8, 1]])


def test_instances_of_two_instruments_are_not_paired_by_guess():
    text = "1,v1,,,60,, 1,v1,labs,1,,5, 1,v1,labs,2,,6, 1,v1,review,1,,,0 1,v1,review,2,,,1"
    with pytest.raises(TableError, match="rows 2, 3, 4, 5: the study's columns are on several"):
        read_rows(table_of(text), study_of("group"))
    assert_records(text, "group", [[60, 5, 0], [60, 5, 1]], events={"urea": "first"})


def test_a_later_value_is_never_copied_back():
    text = "1,v1,,,60,,0 1,v2,,,,,0 1,labs,,,,9, 1,v3,,,,,1"
    expected = [[60, NAN, 0], [60, NAN, 0], [60, 9, 1]]
    for events in ({}, {"urea": "first"}, {"urea": "last"}, {"urea": "labs"}):
        assert_records(text, "group", expected, events=events)
    text = "1,v1,,,60,5,0 1,v2,,,,,0 1,v3,,,,7,1"
    assert_records(text, "group", [[60, 5, 0], [60, 5, 0], [60, 7, 1]], events={"urea": "last"})


def test_a_feature_never_comes_from_after_its_outcome(caplog):
    text = "1,v1,,,60,, 1,v2,,,,,1 1,v3,,,,9, 2,v1,,,70,, 2,v2,,,,8,0"
    for role in ("id", "group"):
        assert_records(text, role, [[60, NAN, 1], [70, 8, 0]])
    assert "urea: 1 values are left out, since they come from after" in caplog.text
    text = "1,v1,,,60,4, 1,v2,,,,5,1 1,v3,,,,9,"
    assert_records(text, "id", [[60, 5, 1]], events={"urea": "last"})


def test_a_visit_after_the_outcome_is_unlabelled():
    text = "1,v1,,,60,4, 1,review,,,,,1 1,v2,,,,9,"
    assert_records(text, "group", [[60, 4, 1], [60, 9, NAN]])


def test_instances_go_by_their_numbers():
    text = "1,v1,,,60,,1 1,v1,labs,10,,7, 1,v1,labs,2,,5,"
    assert_records(text, "id", [[60, 7, 1]], events={"urea": "last"})
    assert_records(
        text.replace("v1,labs,2", "V1,Labs,2"), "id", [[60, 7, 1]], events={"urea": "last"}
    )
    repeating_event = "1,v1,,2,,9, 1,v1,,1,60,,1"
    assert_records(repeating_event, "id", [[60, NAN, 1]])


def test_a_derived_outcome_is_known_at_its_last_cell():
    text = STUDY + 'inputs.entry = { type = "date" }\ninputs.death = { type = "date" }\n'
    text += 'derived.died = "COALESCE(death - entry <= 30, FALSE)"'
    table = table_of(
        """1,v1,,,60,,2020-01-01, 1,v2,,,,,,2020-01-09 1,v3,,,,5,,
           2,v1,,,70,,2020-01-01, 2,v2,,,,6,,""",
        ("age", "urea", "entry", "death"),
    )
    rows = read_rows(table, study_of("id", text))
    np.testing.assert_array_equal(
        np.hstack([rows.values, rows.outcomes]), [[60, NAN, 1], [70, 6, 0]]
    )


def test_rows_sorted_out_of_time_are_refused_until_the_mapping_orders_the_events():
    text = "1,v1,,,60,4, 1,v2,,,,5,1 2,v2,,,,7,0 2,v1,,,70,6,"
    with pytest.raises(TableError, match=r"disagree on the order of .*event_order"):
        read_rows(table_of(text), study_of("group"))
    settings = {"events": {"urea": "first"}, "event_order": ("v1", "v2")}
    assert_records(text, "id", [[60, 4, 1], [70, 6, 0]], **settings)
    with pytest.raises(TableError, match="event_order does not list 'v2'"):
        read_rows(table_of(text), study_of("group"), SiteMapping(event_order=("v1",)))
    with pytest.raises(TableError, match="every feature comes from after its outcome"):
        read_rows(table_of("1,v2,,,,,1 1,v1,,,60,4,"), study_of("id"))


def test_two_records_that_a_spreadsheet_gave_one_id_are_not_joined():
    with pytest.raises(TableError, match="rows 1, 2: they have the same record id"):
        read_rows(table_of("7,v1,,,60,, 7,v1,,,,5,1"), study_of("id"))


def test_a_blank_site_does_not_join_other_sites_people():
    study = study_of('site = "site", id')
    table = table_of(
        "1,v1,,,60,4,,a 1,v2,,,,,1,a 1,v1,,,70,5,0,b 2,v1,,,80,6,,a 2,v2,,,,,0,",
        ("age", "urea", "died", "site"),
    )
    sites = read_sites(table, study)
    assert {site: rows.values[:, 0].tolist() for site, rows in sites.items()} == {
        "a": [60, 80],
        "b": [70],
    }


@pytest.mark.parametrize("role, choice", [("id", "first"), ("id", "last"), ("group", None)])
def test_in_random_projects_people_are_read_alone_and_features_come_first(role, choice):
    """Each cell holds its own time, so that a record shows where it was taken from."""
    random = np.random.default_rng(0)
    rows = []
    for person in range(40):
        for event in range(1, 5):
            died = event if random.random() < 0.4 else None
            rows.append([person, f"v{event}", None, None, 1 if event == 1 else None, None, died])
            for instance in range(1, random.integers(1, 4)):
                rows.append(
                    [person, f"v{event}", "labs", instance, None, event + instance / 10, None]
                )
    table = pd.DataFrame(rows, columns=[*HEADER, "age", "urea", "died"])
    study = study_of(role, STUDY.replace('"binary"', '"number", range = [0, 9]'))
    mapping = SiteMapping(events={"urea": choice, "died": "first"} if role == "id" else {})

    def records(part):
        read = read_rows(part, study, mapping)
        return np.hstack([read.values, read.outcomes])

    together = records(table)
    alone = [records(part) for _, part in table.groupby("record_id")]
    np.testing.assert_array_equal(together, np.vstack(alone))
    known = together[~np.isnan(together).any(axis=1)]
    assert len(known) > 20
    assert (np.floor(known[:, 1]) <= known[:, 2]).all()


TWICE = {"columns": {"age": "urea"}, "events": {"age": "v1", "urea": "last"}}
"""The study's `age` stands for an earlier urea."""


def test_one_field_is_read_at_two_events():
    text = "1,v1,,,,4, 1,v2,,,,9,1 2,v1,,,,,0 3,v1,,,,5, 3,v2,,,,6,0"
    assert_records(text, "id", [[4, 9, 1], [NAN, NAN, 0], [5, 6, 0]], **TWICE)
    without_events = table_of("1,v1,,,,4,1").drop(columns=HEADER[1:])
    with pytest.raises(TableError, match="at different events, and the table has no events"):
        read_rows(without_events, study_of("id"), SiteMapping(**TWICE))


def test_a_field_predicts_its_later_value_and_never_the_same_cell(caplog):
    study = study_of("id", STUDY.replace('"binary"', '"number", range = [0, 500]'))
    table = table_of("1,v1,,,60,4, 1,v2,,,,9, 2,v1,,,70,5,")

    def read(**events):
        mapping = SiteMapping(columns={"died": "urea"}, events=events)
        rows = read_rows(table, study, mapping)
        return np.hstack([rows.values, rows.outcomes])

    for feature, outcome in (("v1", "v2"), ("v1", "last"), ("first", "last")):
        np.testing.assert_array_equal(read(urea=feature, died=outcome), [[60, 4, 9], [70, 5, NAN]])
    assert "died: 1 values are left out, since each is the very cell" in caplog.text
    for events in ({"urea": "v1"}, {"urea": "v1", "died": "v1"}, {"urea": "last", "died": "v2"}):
        with pytest.raises(TableError, match="share a column"):
            read(**events)


@pytest.mark.parametrize(
    ("text", "role", "events", "expected"),
    [
        ("1,v1,,,60,4, 1,v3,,,,9, 1,v2,,1,,,1", "id", {"urea": "last"}, [[60, 4, 1]]),
        ("1,v1,,,60,, 1,v3,,,,9, 1,v2,review,1,,,1", "id", {}, [[60, NAN, 1]]),
        ("1,v1,,,60,, 1,v3,,,,,1 1,v2,,1,,9,", "id", {}, [[60, 9, 1]]),
        ("1,v2,,,60,9,1 1,v1,,1,,4,", "id", {"urea": "first"}, [[60, 4, 1]]),
        ("1,v1,,,60,, 1,v3,,,,,1 1,v2,,1,,4, 1,v2,,2,,5,", "group", {}, [[60, 4, 1], [60, 5, 1]]),
    ],
)
def test_repeating_rows_that_come_last_need_the_order_of_events(text, role, events, expected):
    with pytest.raises(TableError, match=r"do not settle whether 'v.' comes .* event_order"):
        read_rows(table_of(text), study_of(role), SiteMapping(events=events, blank_invalid=True))
    assert_records(text, role, expected, events=events, event_order=("v1", "v2", "v3"))


def test_no_order_is_asked_for_where_the_rows_settle_it_or_no_value_rests_on_it():
    unused = "1,v1,,,60,4, 1,v3,,,,,1 1,v2,,1,,,"
    assert_records(unused, "id", [[60, 4, 1]], events={"urea": "last"})
    each_visit_whole = "1,v1,,,60,4,0 1,v3,,,62,6,1 1,v2,,1,61,5,0"
    assert_records(each_visit_whole, "group", [[60, 4, 0], [62, 6, 1], [61, 5, 0]])
    interleaved = "1,v1,,,60,, 1,v2,,1,,4, 1,v3,,,,,1 2,v1,,,70,, 2,v2,,1,,5,0"
    assert_records(interleaved, "id", [[60, 4, 1], [70, 5, 0]])
    shown_by_another = "1,v1,,,60,4, 1,v2,review,1,,,1 2,v1,,,70,5, 2,v2,,,,,"
    assert_records(shown_by_another, "id", [[60, 4, 1], [70, 5, NAN]])


def test_another_persons_rows_may_refuse_an_order_but_never_change_it():
    text = "1,v1,,,60,, 1,v3,,,,9, 1,v2,review,1,,,1 2,v1,,,70,, 2,v2,,,,, 2,v3,,,,,"
    with pytest.raises(TableError, match="whether 'v2' comes before or after 'v3'"):
        read_rows(table_of(text), study_of("id"))


@pytest.mark.parametrize("arm", ["", " (Arm 1: Usual care)"])
def test_a_labelled_event_answers_to_its_unique_name(arm):
    table = table_of("1,v2,,,,9,1 1,v1,,,60,4,")
    table["redcap_event_name"] = [f"Check-up visit{arm}", f"Screening & Enrollment{arm}"]
    order = ("screening__enrollm_arm_1", "checkup_visit")
    mapping = SiteMapping(events={"urea": "checkup_visit_arm_1"}, event_order=order)
    assert read_rows(table, study_of("id"), mapping).values.tolist() == [[60, 9]]
    table["redcap_event_name"] = [f"Check-up visit at month {month}{arm}" for month in (3, 6)]
    with pytest.raises(TableError, match="could be any of"):
        read_rows(table, study_of("id"), SiteMapping(baseline="checkup_visit_at_m"))


def test_an_event_of_one_arm_names_the_people_that_it_leaves_blank(caplog):
    text = "1,v1_arm_1,,,60,4,1 2,v1_arm_2,,,70,5,0 3,v2_arm_1,,,,,0"
    assert_records(text, "id", [[60, 4, 1], [70, 5, 0], [NAN, NAN, 0]], baseline="v1")
    assert "in an arm" not in caplog.text
    assert_records(text, "id", [[60, 4, 1], [NAN, NAN, 0], [NAN, NAN, 0]], baseline="v1_arm_1")
    assert caplog.text.count("1 people are in an arm that has no event 'v1_arm_1'") == 1


def test_a_record_whose_visits_are_in_two_groups_is_refused():
    study = study_of("group", STUDY.replace('"record_id"', '"home"'))
    table = table_of("1,v1,,,60,5,0,a 1,v2,,,61,6,1,b", ("age", "urea", "died", "home"))
    with pytest.raises(TableError, match=r"'home', rows 1, 2: .*Give all its rows the same"):
        read_rows(table, study)
