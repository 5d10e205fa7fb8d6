"""`describe`, against pandas on the pooled rows."""

import json
import re

import numpy as np
import pytest

import fedgrove
from cohorts import mixed_study, mixed_table
from fedgrove_shared.metrics import sample_size
from fedgrove_shared.privacy.accountant import mu_of
from fedgrove_shared.study.definition import Study
from pooled_table import coverage, pooled


def changed(study, **tables):
    return Study.model_validate(study.model_dump() | tables)


@pytest.mark.parametrize("group", [None, "person"])
def test_exact_table_is_that_of_the_pooled_rows(group, tmp_path):
    table = mixed_table((1500, 900, 1200, 610))
    table["person"] = table.site + (table.index // 3).astype(str)
    columns = {"id": "id", "site": "site", "group": group}
    study = changed(mixed_study(noise=False), report={"by_site": True}, columns=columns)
    found = fedgrove.describe(study, table, tmp_path / "out")
    found = found.set_index(["variable", "level", "statistic"])
    relapsed = (table.relapsed == "1") & (table.days.astype(float) <= 365)
    for column, rows in {
        "all": table,
        "south": table[table.site > "b"],
        "d": table[table.site == "d"],
        "grade=2": table[table.grade == "2"],
        "relapse by 365=yes": table[relapsed],
    }.items():
        for line, value in pooled(rows).items():
            assert found.loc[line, column] == pytest.approx(value, abs=1e-5), (column, line)
    summary = json.loads((tmp_path / "out/coordinator/run.json").read_text())
    assert (summary["rounds"], summary["privacy"]) == (3, None)


@pytest.mark.parametrize(
    ("features", "outcome", "columns"),
    [(("age", "pulse", "ward"), "grade", {"grade"}), (("age",), "relapse", {"days", "relapsed"})],
)
def test_intervals_cover_the_pooled_figures(features, outcome, columns, tmp_path):
    """A fit's time grows steeply with its terms, so the kinds of variable are tried a few at once.

    `benchmarks/table1_coverage.py` tries them all together.
    """
    whole = mixed_study()
    study = changed(
        whole,
        features={name: whole.features[name].model_dump() for name in features},
        outcomes={outcome: whole.outcomes[outcome].model_dump()},
        population={},
    )
    covered, widths = coverage(study, 20, tmp_path)
    assert {line[0] for line in covered} == {"(records)", *features, *columns}
    assert covered.mean(axis=None) > 0.93
    assert covered.mean().min() >= 0.75
    assert widths["age", "", "mean"].mean() < 1


def test_it_spends_the_whole_epsilon_and_names_no_site(tmp_path):
    found = fedgrove.describe(mixed_study(), mixed_table((60,) * 4), tmp_path / "out")
    lines = (tmp_path / "out/sites/a/sent.jsonl").read_text().splitlines()
    sums = [one for line in lines for one in json.loads(line)["sums"]]
    spent = sum((one["sensitivity"] / one["noise"]) ** 2 for one in sums)
    assert spent == pytest.approx(mu_of(4) ** 2)
    assert found.attrs["privacy"]["epsilon"] == 4
    assert len(lines) == 3
    assert "a" not in found


def test_the_report_shows_the_flow_and_hides_small_counts(tmp_path):
    table = mixed_table((150, 90, 120, 61))
    table["ward"] = np.where(table.index % 140 == 1, "annex", "east")
    table.loc[table.ward == "annex", "age"] = "60"
    cohort = {"where": "age >= 30 AND age < 80", "only": {"sex": ["female"]}}
    fedgrove.describe(changed(mixed_study(noise=False), cohort=cohort), table, tmp_path / "out")
    page = (tmp_path / "out/coordinator/report.html").read_text(encoding="utf-8")
    age = table.age.astype(int)
    inside = age.between(30, 79)
    expected = [len(table), (age < 30).sum(), (age >= 80).sum(), inside.sum()]
    expected += [(inside & (table.sex == sex)).sum() for sex in ("male", "female")]
    flow = re.findall(r">(\d+) (?:were in|excluded|took part|with outcomes|whose)", page)
    rounded = [round(int(n), -1) for n in expected]
    # The first and the last are sums of the others, so that the diagram adds up.
    assert [*map(int, flow)] == [sum(rounded[1:4]), *rounded[1:5], rounded[3] - rounded[4]]
    assert re.search(r">annex<td[^>]*>([^<]+)", page)[1] == "&lt;10"


def test_a_study_with_no_number_takes_two_rounds(tmp_path):
    fields = {"features": {"cough": {"type": "binary"}}, "outcomes": {"ill": {"type": "binary"}}}
    found = fedgrove.describe(changed(mixed_study(), population={}, **fields), mixed_table())
    assert found["all"][0] == pytest.approx(2600, abs=30)


def test_sample_sizes_are_those_of_the_published_examples():
    """Riley and others (2020): pre-eclampsia, venous thromboembolism and fat-free mass."""
    most = 1 - (0.05**0.05 * 0.95**0.95) ** 2
    assert sample_size.for_risk(30, 0.05, 0.05 / most) == 5249
    events = 0.065 * 2.07
    most = 1 - np.exp(2 * events * (np.log(events) - 1))
    assert sample_size.for_risk(30, events, 0.051 / most, timed=True) == 5143
    assert sample_size.for_number(20, 0.9) == 254
    assert sample_size.for_number(25, 0.2) == 918
    assert sample_size.for_risk(1, 0.5) == 385
