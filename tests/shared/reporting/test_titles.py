import pytest
from pydantic import ValidationError

from fedgrove_shared.reporting import titles
from fedgrove_shared.stages.validate.frozen_model import require_testable
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Category, Number

AGE = {"type": "number", "range": [16, 110]}
STATE = {"type": "category", "levels": [1, "D"]}
DEATH = {"type": "survival", "time": "days", "event": "died", "horizons": [1, 90]}
PLAIN = {
    "name": "words",
    "features": {"age": AGE, "state": STATE},
    "outcomes": {"home": DEATH},
    "population": {"old": {"column": "age", "cuts": [65, 80]}, "state": {"column": "state"}},
}
WORDED = PLAIN | {
    "features": {
        "age": AGE | {"label": "Age", "unit": "years"},
        "state": STATE | {"labels": {"1": "alert"}},
    },
    "outcomes": {"home": DEATH | {"label": "Discharge", "unit": "days", "good": True}},
}


def test_subgroups_and_horizons_are_in_words_and_units():
    study = Study.model_validate(WORDED)
    assert titles.subgroup_titles(study) == [
        "Age: under 65 years",
        "Age: 65 to under 80 years",
        "Age: 80 years and over",
        "state: alert",
        "state: D",
    ]
    horizons = [horizon.title for horizon in study.measures[0].horizons]
    assert horizons == ["Discharge by 1 day", "Discharge by 90 days"]


def test_words_change_no_column_and_do_not_stop_a_validation():
    plain, worded = Study.model_validate(PLAIN), Study.model_validate(WORDED)
    assert plain.prediction_columns == worded.prediction_columns
    require_testable(plain, worded, None)
    assert not {"labels", "good", "unit"} & set(plain.model_dump_json().split('"'))


@pytest.mark.parametrize(
    ("span", "unit", "expected"),
    [
        ((16, 110), "years", "per 10 years"),
        ((0, 48), "hours", "per hour"),
        ((0, 1), None, "per 0.1 units"),
        ((50, 100), "%", "per 10%"),
        ((500, 6000), "g", "per 1000 g"),
    ],
)
def test_a_ratio_is_for_a_round_step(span, unit, expected):
    assert titles.per_step(Number(type="number", range=span, unit=unit)) == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"d": "drowsy"}, "'d' is not one of its levels .did you mean 'D'"),
        ({"D": " "}, "label of 'D' is blank"),
        ({"D": "1"}, "would both be called '1'"),
    ],
)
def test_labels_that_would_mislead_are_refused(labels, message):
    with pytest.raises(ValidationError, match=message):
        Category(**STATE, labels=labels)


def test_an_exposure_and_a_competing_event_keep_their_words_in_a_shared_column():
    timed = {"type": "survival", "time": "fu", "horizons": [1]}
    exposed = {"exposure": "fu", "exposure_unit": "person-years"}
    outcomes = {
        "falls": {"type": "count", "range": [0, 9], **exposed},
        "relapse": timed | {"event": "back", "competing": "died", "competing_label": "Death"},
        "death": timed | {"event": "died"},
    }
    fields = {"name": "shared", "features": {"drug": {"type": "binary"}}, "outcomes": outcomes}
    study = Study.model_validate(fields)
    assert titles.title_of(study, "died") == "Death"
    assert titles.unit_of(study, "fu") == "person-years"
    assert study.outcomes["falls"].per_exposure == "per person-year"
