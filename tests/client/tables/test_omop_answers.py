"""What an OMOP record's answer counts as, and what the operator is told of a database's rows."""

import tomllib

import pandas as pd
import pytest

from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import TableError, read_rows
from fedgrove_shared.study.definition import Study
from omop_patients import CONCEPTS, NO, YES, periods, records

POSITIVE, NEGATIVE, ABSENT, OTHER = 9191, 9189, 4132135, 601
FRAIL = 'type = "observation", concepts = [700]'


def study_of(definition, kind='"binary"'):
    text = f"""
    name = "answers"
    features.x = {{ type = {kind} }}
    outcomes.relapse = {{ type = "binary" }}
    [omop]
    index = {{ type = "condition", concepts = [100], descendants = false }}
    features.x = {{ {definition}, descendants = false }}
    outcomes.relapse = {{ type = "condition", concepts = [100], descendants = false, within = 5 }}
    """
    return Study.model_validate(tomllib.loads(text))


def source_of(database, answers):
    """Each answer is a concept, a text and a number, in both tables, and is one person's."""
    people = [*range(7001, 7001 + len(answers))]
    days = [0] * len(people)
    concepts, texts, numbers = zip(*answers, strict=True)
    values = {
        "value_as_concept_id": pd.array(concepts, "Int64"),
        "value_as_number": pd.array(numbers, "Float64"),
        "unit_concept_id": 0,
    }
    person = {"gender_concept_id": 0, "year_of_birth": 1950, "month_of_birth": 1, "day_of_birth": 1}
    tables = {
        "person": pd.DataFrame({"person_id": people, **person}),
        "observation_period": periods(people, days, [30] * len(people)),
        "death": pd.DataFrame({"person_id": [0], "death_date": pd.Timestamp("2020-01-01")})[:0],
        "condition_occurrence": records("condition_occurrence", people, 100, days),
        "observation": records("observation", people, 700, days, value_as_string=texts, **values),
        "measurement": records(
            "measurement", people, 500, days, value_source_value=texts, **values
        ),
        "concept": CONCEPTS,
    }
    return database.omop_file(tables)


def values_of(source, *definition):
    return read_rows(source, study_of(*definition)).values[:, 0].tolist()


def test_an_observation_counts_if_it_has_no_answer_or_is_plainly_yes(database):
    yes = [(None, None, None), (YES, None, None), (POSITIVE, "+", 3), (0, " Yes", None)]
    no = [(NO, None, None), (ABSENT, None, None), (NEGATIVE, None, 0), (0, "No", None)]
    assert values_of(source_of(database, yes + no), FRAIL) == [1] * 4 + [0] * 4


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        ((OTHER, None, None), "601 .'Made-up 601'"),
        ((0, "Never", None), "'never'"),
        ((0, "", 0), "'0"),
    ],
)
def test_any_other_answer_is_refused_by_name_until_the_study_lists_values(database, answer, named):
    source = source_of(database, [(YES, None, None), answer, (0, "no", None)])
    with pytest.raises(TableError, match=f"'x': .*not plainly yes or no, as .*{named}.* values"):
        values_of(source, FRAIL)
    assert values_of(source, f"{FRAIL}, values = [{YES}]") == [1, 0, 0]
    assert values_of(source, f"{FRAIL}, values = [{answer[0]}]") == [0, 1, 0]


def test_a_measurement_without_a_concept_is_read_by_its_text_or_named(database, caplog):
    answers = [
        (POSITIVE, None, None),
        *((0, text, None) for text in ("POSITIVE", "Negative", "++")),
    ]
    definition = f'type = "measurement", concepts = [500], values = [{POSITIVE}]'
    assert values_of(source_of(database, answers), definition) == [1, 1, 0, 0]
    assert "x: some answers have no concept, and so do not count, as '++'." in caplog.text


def test_a_bad_cell_is_named_by_its_person(database):
    source = source_of(database, [(0, None, 1), (0, None, 99), (0, None, 99)])
    with pytest.raises(TableError, match="column 'x', person_id 7002, 7003: '99'"):
        values_of(source, f"{FRAIL}, unit = 0", '"number", range = [0, 9]')


def test_an_empty_death_table_is_named_though_no_outcome_is_death(database, caplog):
    values_of(source_of(database, [(YES, None, None)]), FRAIL)
    assert '"death" is empty. Load its records. Until then' in caplog.text


def table_in(database, name):
    return f'"Our ""CDM""".{name}' if database.engine.name == "postgresql" else name


def test_of_results_that_tie_in_day_and_id_the_highest_is_taken(database):
    source = source_of(database, [(0, "", value) for value in (3, 9, 5, 2, 1, 8)])
    measurement = table_in(database, "measurement")
    database.run(
        f"UPDATE {measurement} SET measurement_id = NULL, person_id = 7001 + (person_id - 7001) / 3"
    )
    latest = 'type = "measurement", concepts = [500], unit = 0'
    assert values_of(source, latest, '"number", range = [0, 9]')[:2] == [9, 8]


def test_an_undated_record_refuses_its_variable_under_any_name_and_no_other(database):
    source = source_of(database, [(0, "", 1), (0, "", 2)])
    measurement = table_in(database, "measurement")
    database.run(f"UPDATE {measurement} SET measurement_date = NULL WHERE person_id = 7002")
    fields = study_of(
        'type = "observation", concepts = [700], unit = 0', '"number", range = [0, 9]'
    )
    fields = fields.model_dump(exclude_unset=True)
    fields["features"]["z"] = fields["features"]["x"]
    measured = {"type": "measurement", "concepts": [500]}
    fields["omop"]["features"]["z"] = fields["omop"]["features"]["x"] | measured
    study = Study.model_validate(fields)
    rows = read_rows(source, study, SiteMapping(not_collected=["z"]))
    assert rows.values[:, 0].tolist() == [1, 2]
    with pytest.raises(TableError, match=r"column 'z': measurement_date .* a blank"):
        read_rows(source, study, SiteMapping(not_collected=["z"], columns={"x": "z"}))
