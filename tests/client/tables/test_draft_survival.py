"""Drafts of survival tables are read back, and compared with what the tables were made to hold."""

import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fedgrove_client.tables.drafting.draft import draft_study
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study
from survival_tables import one_row_each, start_stop

TABLE = one_row_each()
CAUSE = TABLE.pop("cause").to_numpy()
DIED = CAUSE > 0


class Drafted:
    def __init__(self, path, *outcomes, **options):
        draft = draft_study(path, None, outcomes, **options)
        self.said = " ".join(draft.assumptions)
        self.study = Study.model_validate(tomllib.loads(draft.text))
        self.rows = read_rows(path, self.study)
        self.outcomes = list(self.study.outcomes.values())

    def column(self, name):
        return self.rows.outcomes[:, list(self.study.outcome_columns).index(name)]

    @property
    def events(self):
        (outcome,) = self.outcomes
        return self.column(outcome.event)


@pytest.fixture
def drafted(tmp_path):
    def draft(table, *outcomes, **options):
        table.to_csv(tmp_path / "ward.csv", index=False)
        return Drafted(tmp_path / "ward.csv", *outcomes, **options)

    return draft


def with_status(heading, censored, event):
    return TABLE.assign(**{heading: np.where(DIED, event, censored)})


@pytest.mark.parametrize("named", [True, False], ids=["named", "guessed"])
@pytest.mark.parametrize(
    ("heading", "censored", "event"),
    [
        ("status", "0", "1"),
        ("status", "1", "2"),
        ("event", "1", "2"),
        ("status", "alive", "dead"),
        ("status", "Living", "Deceased"),
        ("status", "A", "D"),
        ("status", "0:LIVING", "1:DECEASED"),
        ("status", "censored", "Crohn's relapse"),
        ("end", "Discharged", "Expired"),
        ("Vital status: (recode)", "Alive", "Dead"),
        ("alive", "1", "0"),
        ("CNSR", "1", "0"),
    ],
)
def test_the_event_is_read_the_right_way_and_the_draft_says_how(
    drafted, heading, censored, event, named
):
    draft = drafted(with_status(heading, censored, event), *[f"time:{heading}"] * named)
    np.testing.assert_array_equal(draft.events, DIED)
    np.testing.assert_array_equal(draft.column("time"), TABLE.time)
    assert f"{censored!r} is taken as censored, and {event!r} as the event" in draft.said
    assert set(draft.study.features) == {"age", "treated"}


@pytest.mark.parametrize(
    ("heading", "censored", "event"),
    [
        ("died", "2", "1"),
        ("cens", "0", "1"),
        ("vital_status", "1", "0"),
        ("status", "1", "4"),
        ("status", "home", "hospital"),
    ],
)
def test_a_coding_that_could_mean_either_is_asked_about(drafted, heading, censored, event):
    table = with_status(heading, censored, event)
    answer = f"time:{heading}={event}"
    for outcomes in ([], [f"time:{heading}"]):
        with pytest.raises(UserError, match=f"Which is the event.*--outcome {answer}"):
            drafted(table, *outcomes)
    np.testing.assert_array_equal(drafted(table, answer).events, DIED)


def test_the_option_that_a_draft_offers_reverses_it(drafted):
    table = with_status("status", "2", "1")
    assert "For the reverse, give --outcome time:status=1." in drafted(table).said
    np.testing.assert_array_equal(drafted(table, "time:status=1").events, DIED)


def test_value_labels_outrank_the_customs_for_codes(tmp_path):
    labels = {"status": {0: "Dead", 1: "Alive"}}
    table = with_status("status", 1.0, 0.0)
    pyreadstat.write_sav(table, tmp_path / "ward.sav", variable_value_labels=labels)
    for outcome in ("time:status", "time:status=0", "time:status=dead"):
        np.testing.assert_array_equal(Drafted(tmp_path / "ward.sav", outcome).events, DIED)


def test_each_kind_of_event_is_an_outcome_with_which_the_other_competes(drafted):
    table = TABLE.assign(status=CAUSE)
    draft = drafted(table, "time:status")
    for outcome, cause in zip(draft.outcomes, (1, 2), strict=True):
        np.testing.assert_array_equal(draft.column(outcome.event), cause == CAUSE)
        np.testing.assert_array_equal(draft.column(outcome.competing), 3 - cause == CAUSE)

    draft = drafted(table, "time:status=2")
    np.testing.assert_array_equal(draft.events, CAUSE == 2)
    np.testing.assert_array_equal(draft.column(draft.outcomes[0].competing), CAUSE == 1)
    for draft, events in (
        (drafted(table, "time:status=1,2"), DIED),
        (drafted(table, "time:status=2", censored=["0", "1"]), CAUSE == 2),
    ):
        np.testing.assert_array_equal(draft.events, events)
        assert draft.outcomes[0].competing is None


def test_several_codes_without_a_zero_need_the_censored_one_named(drafted):
    table = TABLE.assign(status=np.array([2, 3, 1])[CAUSE])
    with pytest.raises(UserError, match="--censored CODE"):
        drafted(table, "time:status=1")
    draft = drafted(table, "time:status=1", censored=["2"])
    np.testing.assert_array_equal(draft.events, CAUSE == 2)
    np.testing.assert_array_equal(draft.column(draft.outcomes[0].competing), CAUSE == 1)


@pytest.mark.parametrize(
    ("outcome", "censored", "message"),
    [
        ("time:status=7", [], "'7' is not a code of 'status'"),
        ("time:status=0,1,2", [], "Every code"),
        ("time:status", ["7"], "--censored must name a code"),
        ("status:time", [], "TIME:STATUS, in that order"),
        ("time:stats", [], "did you mean 'status'"),
        ("id:age:time:status", [], "too many parts"),
    ],
)
def test_a_mistaken_option_is_named(drafted, outcome, censored, message):
    with pytest.raises(UserError, match=message):
        drafted(TABLE.assign(status=CAUSE), outcome, censored=censored)


@pytest.mark.parametrize(("column", "cell"), [("status", "moved away"), ("time", "1,234")])
def test_a_status_or_time_that_cannot_be_read_is_not_passed_over(drafted, column, cell):
    table = with_status("status", "alive", "dead").astype(str)
    table.loc[0, column] = cell
    with pytest.raises(UserError, match=f"'{column}' cannot be"):
        drafted(table)


def test_alive_or_dead_without_a_time_is_a_risk_of_death(drafted):
    draft = drafted(with_status("status", "Living", "Dead").drop(columns="time"), "status")
    assert draft.outcomes[0].type == "binary"
    np.testing.assert_array_equal(draft.rows.outcomes[:, 0], DIED)


def test_what_is_known_only_afterwards_is_no_feature(drafted):
    random = np.random.default_rng(1)
    relapsed = random.random(len(TABLE)) < 0.3
    table = with_status("death", 0, 1).assign(
        to_relapse=np.where(relapsed, TABLE.time // 2, TABLE.time),
        rel=relapsed.astype(int),
        chapter=np.where(DIED, random.choice(["heart", "lung"], len(TABLE)), None),
        protime=random.uniform(0, 2, len(TABLE)).round(2),
        smoking_status=random.choice(["never", "former"], len(TABLE)),
    )
    features = drafted(table, "time:death").study.features
    assert set(features) == {"age", "treated", "protime", "smoking_status"}


def test_a_registrys_padded_months(drafted):
    months = (TABLE.time // 30).map("{:04d}".format).mask(TABLE.index % 50 == 0, "Unknown")
    table = with_status("Vital status recode (study cutoff used)", "Alive", "Dead")
    draft = drafted(table.drop(columns="time").assign(**{"Survival months": months}))
    np.testing.assert_array_equal(draft.events, np.where(months == "Unknown", np.nan, DIED))
    assert "[cohort] leaves them out" in draft.said
    np.testing.assert_array_equal(draft.column("Survival months"), pd.to_numeric(months, "coerce"))


@pytest.mark.parametrize("outcomes", [[], ["tstop:status"], ["tstart:tstop:status"]])
def test_start_stop_rows_get_an_entry_and_a_group(drafted, outcomes):
    table = start_stop().sample(frac=1, random_state=0)
    draft = drafted(table, *outcomes)
    (outcome,) = draft.outcomes
    assert (outcome.entry, outcome.time, outcome.event) == ("tstart", "tstop", "status")
    assert draft.study.columns.roles == {"group": "id"}
    assert set(draft.study.features) == {"age", "treated"}


def test_start_stop_rows_are_known_by_their_values_under_any_headings(drafted):
    table = start_stop().rename(columns={"id": "kind", "tstart": "von", "tstop": "bis"})
    study = drafted(table, "bis:status").study
    assert (study.outcomes["status"].entry, study.columns.group) == ("von", "kind")
    assert set(study.features) == {"age", "treated"}


def test_a_row_of_no_length_is_left_out_and_the_draft_says_so(drafted):
    table = start_stop()
    table.loc[0, "tstop"] = 0
    draft = drafted(table)
    assert np.flatnonzero(~draft.rows.in_cohort(draft.study)).tolist() == [0]
    assert "never at risk" in draft.said


def test_neither_end_of_an_interval_is_a_feature_of_a_binary_outcome(drafted):
    draft = drafted(start_stop(), "status")
    assert set(draft.study.features) == {"age", "treated"}
    assert "For survival, give --outcome tstop:status." in draft.said


def test_an_age_at_entry_is_no_entry_on_a_scale_of_days(drafted):
    table = with_status("status", 0, 1).rename(columns={"age": "age_at_entry"})
    draft = drafted(table.assign(time=table.time + 100))
    assert draft.outcomes[0].entry is None
    assert "age_at_entry" in draft.study.features


@pytest.mark.parametrize(
    "other_rows",
    [{"etype": 1, "time": TABLE.time // 2, "status": 1}, {"day": TABLE.time // 2, "treated": 1}],
    ids=["endpoints", "visits"],
)
def test_a_row_for_each_endpoint_or_visit_leaves_one_for_each_person(drafted, other_rows):
    wanted = with_status("status", 0, 1).assign(
        **{"etype": 2} if "etype" in other_rows else {"day": 0}
    )
    draft = drafted(pd.concat([wanted, wanted.assign(**other_rows)]))
    inside = draft.rows.in_cohort(draft.study)
    assert inside.tolist() == [True] * len(TABLE) + [False] * len(TABLE)
    assert set(draft.study.features) == {"age", "treated"}
    assert "Change that under [cohort]" in draft.said


UNKNOWN = TABLE.index % 20 == 0


@pytest.mark.parametrize("nines_are_events", [True, False])
def test_a_statuss_missing_code_leaves_a_time_of_that_value(drafted, nines_are_events):
    months = TABLE.time // 30 + 1
    died = DIED & ((months != 9) | nines_are_events)
    draft = drafted(TABLE.assign(time=months, status=np.where(UNKNOWN, 9, died)), "time:status")
    assert (months[~UNKNOWN] == 9).any()
    np.testing.assert_array_equal(draft.column("time"), months.mask(UNKNOWN))
    np.testing.assert_array_equal(draft.events, np.where(UNKNOWN, np.nan, died))
    assert "'9' is taken as not known" in draft.said


def test_a_times_missing_code_applies_to_neither_the_status_nor_the_entry(drafted):
    table = with_status("status", 0, 1).assign(entry=TABLE.time // 2)
    study = drafted(table.assign(time=table.time.mask(UNKNOWN, 9999)), "entry:time:status").study
    read = [name for name in study.variables if name not in study.derived]
    assert [name for name in read if "9999" in study.variables[name].missing] == ["time"]


def test_an_entrys_missing_code_leaves_a_time_of_that_value(drafted):
    table = with_status("status", 0, 1).assign(entry=TABLE.index % 7, time=TABLE.time + 10)
    table.loc[1, "time"] = 99
    table.loc[UNKNOWN, ["entry", "time", "status"]] = [99, np.nan, np.nan]
    draft = drafted(table, "entry:time:status")
    np.testing.assert_array_equal(draft.column("time"), table.time)
    np.testing.assert_array_equal(draft.column(draft.outcomes[0].entry), table.entry.mask(UNKNOWN))


@pytest.mark.parametrize(("no", "yes"), [("0", "1"), ("FALSE", "TRUE")])
@pytest.mark.parametrize(
    "heading",
    [
        *("pfs_censor", "PFSCNSR", "rfsCens", "zensiert", "no_relapse", "NOEVENT", "notdead"),
        *("is_not_dead", "relapse_free", "still_alive", "surv5y", "Überlebt", "lost_to_fu"),
        *("alive_or_dead", "censored_no", "without_event", "uneventful"),
    ],
)
def test_a_heading_of_censoring_survival_or_denial_is_asked_about(drafted, heading, no, yes):
    table = with_status(heading, yes, no)
    with pytest.raises(UserError, match="Which is the event"):
        drafted(table, f"time:{heading}")
    np.testing.assert_array_equal(drafted(table, f"time:{heading}=0").events, DIED)


def test_a_no_among_other_words_is_asked_about_under_such_a_heading(drafted):
    table = TABLE.assign(os_censor=np.array(["yes", "no", "transplant"])[CAUSE])
    with pytest.raises(UserError, match="--censored CODE"):
        drafted(table, "time:os_censor")


@pytest.mark.parametrize("outcome", ["time:status", "time:status=1", "status=1"])
@pytest.mark.parametrize("censored", [[], ["0"]])
def test_a_negative_status_is_not_known(drafted, outcome, censored):
    draft = drafted(TABLE.assign(status=np.where(UNKNOWN, -1, DIED)), outcome, censored=censored)
    assert list(draft.study.outcomes) == ["status_1"]
    np.testing.assert_array_equal(draft.column("status_1"), np.where(UNKNOWN, np.nan, DIED))
    assert "'-1' is taken as not known" in draft.said


def test_a_negative_status_that_the_user_names_is_kept(drafted):
    table = TABLE.assign(status=CAUSE - 1)
    draft = drafted(table, "time:status=1", censored=["-1"])
    np.testing.assert_array_equal(draft.events, CAUSE == 2)
    draft = drafted(table, "time:status=-1", censored=["0"])
    np.testing.assert_array_equal(draft.column("status_minus_1"), CAUSE == 0)


SITES = np.resize(["east", "north", "west"], len(TABLE))


@pytest.mark.parametrize("outcome", ["time:status", "time:status=1"])
@pytest.mark.parametrize("in_folder", [True, False])
@pytest.mark.parametrize(
    ("north", "elsewhere", "codes"),
    [
        (DIED + 1, DIED, "1/2"),
        (DIED, DIED + 1, "0/1"),
        (DIED * 2, DIED, "0/2"),
        (DIED + 1, CAUSE, "1/2"),
    ],
)
def test_a_site_with_another_coding_is_named(
    drafted, tmp_path, north, elsewhere, codes, in_folder, outcome
):
    table = TABLE.assign(status=np.where(SITES == "north", north, elsewhere))
    with pytest.raises(UserError, match=f"'status' holds '{codes}' at 'north'; .* mapping"):
        if in_folder:
            for site, rows in table.groupby(SITES):
                rows.to_csv(tmp_path / f"{site}.csv", index=False)
            draft_study(tmp_path, None, [outcome])
        else:
            drafted(table.assign(site=SITES), outcome)


def test_sites_that_merely_lack_a_code_are_drafted(drafted):
    sites = SITES.copy()
    sites[[np.argmax(CAUSE == 1), np.argmax(CAUSE == 2)]] = "tiny"
    table = TABLE.assign(site=sites, status=np.where(sites == "north", DIED, CAUSE))
    assert len(drafted(table, "time:status").outcomes) == 2
    only_events = table[(sites != "west") | DIED]
    assert len(drafted(only_events, "time:status", censored=["0"]).outcomes) == 2
