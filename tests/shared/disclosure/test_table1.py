"""An exact Table 1, as someone who holds only its files can read it."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import fedgrove
from auditor import pinned
from fedgrove_shared.study.definition import Study

LEVELS = {
    "ward": ["east", "west", "annex", "shut"],
    "cough": ["no", "yes"],
    "age": [""],
    "ill": ["no", "yes"],
    "grade": ["1", "2", "3"],
}
PLACES = {"north": "ab", "south": "cd", "(other sites)": "ef"}
HEADCOUNT = ("(records)", "", "count")


def study_of(by_site=True, group=None, **features):
    return Study.model_validate(
        {
            "name": "awkward",
            "columns": {"site": "site", "group": group},
            "environments": {"north": ["a", "b"], "south": ["c", "d"]},
            "features": {
                "ward": {"type": "category", "levels": LEVELS["ward"]},
                "cough": {"type": "binary"},
                "age": {"type": "number", "range": [0, 110]},
                **features,
            },
            "outcomes": {
                "ill": {"type": "binary"},
                "grade": {"type": "ordinal", "levels": [1, 2, 3]},
            },
            "privacy": {"noise": False},
            "report": {"by_site": by_site},
        }
    )


def table_of(random, sizes, rare=0.0, blank=0.0):
    rows = sum(sizes)
    table = pd.DataFrame(
        {
            "site": np.repeat(list("abcdef"), sizes),
            "ward": random.choice(LEVELS["ward"][:3], rows, p=[0.6 - rare, 0.4, rare]),
            "cough": random.choice(["no", "yes"], rows),
            "age": random.integers(20, 90, rows).astype(str),
            "ill": random.choice(["no", "yes"], rows),
            "grade": random.choice(LEVELS["grade"], rows, p=[0.5, 0.5 - rare, rare]),
        }
    )
    for name in LEVELS:
        table.loc[random.random(rows) < blank * random.integers(0, 3), name] = None
    return table


def described(study, table, out=None):
    return fedgrove.describe(study, table, out).set_index(["variable", "level", "statistic"])


def lines_of(name):
    return [(name, "", "missing"), *((name, level, "count") for level in LEVELS[name])]


def true_counts(table):
    """By line and column, with a column for those who lack each outcome."""
    columns = {"all": table, **dict(list(table.groupby("site")))}
    columns |= {name: table[table.site.isin(list(sites))] for name, sites in PLACES.items()}
    for name in ("ill", "grade"):
        columns[f"{name}="] = table[table[name].isna()]
        columns |= {f"{name}={level}": table[table[name] == level] for level in LEVELS[name]}
    counts = {}
    for column, rows in columns.items():
        counts[HEADCOUNT, column] = len(rows)
        for name in LEVELS:
            counts[(name, "", "missing"), column] = rows[name].isna().sum()
            for level in LEVELS[name]:
                inside = rows[name] == level if level else rows[name].notna()
                counts[(name, level, "count"), column] = inside.sum()
    return counts


def known_sums(columns):
    strata = {
        name: {f"{name}={line[1]}": line for line in lines_of(name)} for name in ("ill", "grade")
    }
    splits = [("all", [*PLACES]), *(("all", [*own]) for own in strata.values())]
    splits += [(name, [*sites]) for name, sites in PLACES.items() if "a" in columns]
    lines = [HEADCOUNT, *(line for name in LEVELS for line in lines_of(name))]
    sums = [
        ([(line, whole)], [(line, part) for part in parts])
        for line in lines
        for whole, parts in splits
    ]
    sums += [
        ([(HEADCOUNT, column)], [(line, column) for line in lines_of(name)])
        for column in columns
        for name in LEVELS
    ]
    for column, line in (strata["ill"] | strata["grade"]).items():
        sums += [([(HEADCOUNT, column)], [(line, place)]) for place in (column, "all")]
    for first, second in combinations((strata["ill"] | strata["grade"]).items(), 2):
        sums.append(([(first[1], second[0])], [(second[1], first[0])]))
    return sums


@pytest.mark.parametrize("seed", range(12))
def test_no_small_count_is_shown_or_can_be_worked_out(seed):
    random = np.random.default_rng(seed)
    sizes = random.choice([1, 4, 10, 30, 150, 400], 6)
    table = table_of(random, sizes, random.choice([0.005, 0.03]), random.choice([0.004, 0.05]))
    file, truth = described(study_of(by_site=seed % 3 > 0), table), true_counts(table)
    columns = [*file.columns, "ill=", "grade="]
    shown, limits = {}, {}
    for (line, column), count in truth.items():
        if column not in columns:
            continue
        if column not in file.columns:
            limits[line, column] = (0, np.inf)
        elif np.isnan(printed := file.loc[line, column]):
            limits[line, column] = (1, 9) if count < 10 else (10, np.inf)
        else:
            assert printed == count
            assert not 0 < printed < 10
            shown[line, column] = printed
    small = [cell for cell in limits if 0 < truth[cell] < 10]
    assert small
    assert not pinned(known_sums(columns), shown, limits, small)


def test_one_rare_level_costs_only_its_own_variable(tmp_path):
    table = table_of(np.random.default_rng(0), [200] * 6)
    table.loc[:2, ["ward", "ill", "grade"]] = "annex", "yes", "1"
    file = described(study_of(), table, tmp_path / "run")
    counts = file.xs("count", level="statistic")
    hidden = counts.isna()
    assert hidden.loc["ward", "annex"].to_dict() == {
        name: name in ("all", "north", "a", "ill=yes", "grade=1") for name in file.columns
    }
    assert hidden.sum().sum() == 10

    page = pd.read_csv(tmp_path / "run/coordinator/report_files/participants_by_site.csv")
    page = page[page.Characteristic == "ward"].set_index("Level")
    for column in ("all", *"abcdef"):
        name = "Everyone" if column == "all" else column
        np.testing.assert_array_equal(page[name], counts.loc["ward"][column][page.index])
        assert page[f"{name} (percent)"][page[name].isna()].isna().all()


def test_no_mean_describes_a_few_people_even_by_subtraction():
    table = table_of(np.random.default_rng(1), [3, *[200] * 5])
    table.loc[400, "ill"] = None
    table["dose"] = np.where(table.index.isin([300, 500]), 7, 0)
    file = described(study_of(dose={"type": "number", "range": [0, 10]}), table)
    assert file.loc["age"].a.drop(("", "missing")).isna().all()
    means = file.loc["age", "", "mean"]
    assert np.isnan(means.b)
    assert means[["ill=no", "ill=yes"]].isna().sum() == 1
    assert means.c == pytest.approx(table.age[table.site == "c"].astype(int).mean(), abs=0.2)
    assert file.loc["dose", "", "mean"][["all", "c", "d", "south"]].isna().all()


@pytest.mark.parametrize("blanks", [1, 4, 9])
def test_a_mean_does_not_give_its_hidden_count_back(blanks):
    """A mean of whole numbers, times the right count, is a whole number."""
    table = table_of(np.random.default_rng(blanks), [50] * 6)
    table.loc[: blanks - 1, "age"] = None
    age = described(study_of(by_site=False), table).loc["age"]["all"][""]
    assert age[["count", "missing"]].isna().all()
    assert age["mean"] == pytest.approx(table.age.astype(float).mean(), abs=0.1)
    assert age["mean"] == round(age["mean"], 1)
    assert all(age[key] % 1 == 0 for key in ("q1", "median", "q3"))


def test_a_mean_needs_ten_people_and_not_just_ten_rows():
    table = table_of(np.random.default_rng(2), [15, *[200] * 5])
    table["person"] = table.index // 5
    file = described(study_of(group="person"), table)
    assert file.loc["age", "", "count"].a == 15
    assert file.loc["age"].a[""][["mean", "sd", "median"]].isna().all()


def test_the_sample_size_is_the_same_whatever_the_small_counts(tmp_path):
    sizes = []
    for events, blanks in ((2, 5), (4, 3)):
        table = table_of(np.random.default_rng(3), [100] * 6)
        table["ill"] = ["yes"] * events + [None] * blanks + ["no"] * (600 - events - blanks)
        table.loc[: blanks - 1, "grade"] = None
        described(study_of(), table, out := tmp_path / str(events))
        summary = json.loads((out / "coordinator/run.json").read_text())["sample_size"]
        sizes.append((summary["ill"], summary["grade>=2"]["known"]))
    assert sizes[0] == sizes[1]
