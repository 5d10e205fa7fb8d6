"""A small site's events cannot be had by subtracting the other sites' from everyone's."""

import pandas as pd
import pytest

import fedgrove
from cohorts import small_study, small_table


@pytest.mark.parametrize(("events", "shown"), [(9, {"a"}), (0, {"a", "b"})])
def test_a_second_site_is_withheld_only_to_hide_a_small_count(events, shown, tmp_path):
    study = small_study(False)
    study = study.model_copy(update={"report": study.report.model_copy(update={"by_site": True})})
    table = small_table((2000, 1500, 200))
    outcome = study.measures[0].outcome
    small = table.index[table["site"] == "c"]
    table.loc[small, outcome] = "0"
    table.loc[small[:events], outcome] = "1"
    fedgrove.simulate(study, table, tmp_path / "run")

    for file in ("by_site.csv", "left_out.csv"):
        found = pd.read_csv(tmp_path / "run/coordinator" / file).dropna()
        assert set(found.query("kind == 'site' and task == @outcome")["site"]) == shown
