"""A number that is 0 or 1 in all but a few people does not give away how many those are."""

import numpy as np
import pytest

import fedgrove
from fedgrove_shared.disclosure.description import _histogram
from fedgrove_shared.disclosure.products import _has_two_main_values
from fedgrove_shared.features.description import Distribution
from outcome_studies import people, study_of


def with_few_twos(few):
    return Distribution(points=(0, 1, 2), counts=(700, 300 - few, few), blanks=0)


def test_the_models_histogram_is_the_same_for_any_few():
    coarse = {_histogram(with_few_twos(few), (0, 2)).counts for few in range(1, 10)}
    assert len(coarse) == 1


def test_its_products_are_rounded_as_an_indicators_are():
    assert _has_two_main_values(with_few_twos(3))
    bell = Distribution(points=(0, 1, 2, 3, 4), counts=(50, 250, 400, 250, 50), blanks=0)
    assert not _has_two_main_values(bell)


def test_table_1s_mean_and_sd_do_not_tell_the_few_apart():
    table = people(1000, np.random.default_rng(0)).assign(y=np.arange(1000) % 2)
    summaries = set()
    for few in range(1, 10):
        table["x"] = np.repeat([2, 1, 0], [few, 300 - few, 700])
        lines = fedgrove.describe(study_of({"type": "binary"}), table)
        figures = lines[lines.variable == "x"].set_index("statistic")["all"]
        assert figures["mean"] == pytest.approx(table.x.mean(), abs=0.02)
        assert figures["sd"] == pytest.approx(table.x.std(), abs=0.05)
        summaries.add((figures["mean"], figures["sd"]))
    assert len(summaries) <= 2


def test_a_rare_middle_value_leaves_at_most_one_mixed_run():
    for few in range(1, 10):
        exact = Distribution(points=tuple(np.arange(41) / 20), counts=counts_of(few), blanks=0)
        assert np.count_nonzero(_histogram(exact, (0, 2)).counts[1:-1]) <= 1


def counts_of(few):
    return tuple(np.bincount([0, 20, 40], [606 - few, few, 394]))


@pytest.mark.parametrize("few", [1, 3, 7])
def test_a_column_that_nearly_all_shares_the_rarer_value_has_no_mean(few):
    table = people(1500, np.random.default_rng(0)).assign(y=(np.arange(1500) % 3 == 0) * 1)
    table["x"] = np.where(table.y == 1, 1, np.arange(1500) % 10 == 1)
    table.loc[table.index[table.y == 1][:few], "x"] = 0
    lines = fedgrove.describe(study_of({"type": "binary"}), table)
    means = lines[(lines.variable == "x") & (lines.statistic == "mean")]
    assert means["y=yes"].isna().all() and means["all"].notna().all()


def summaries_of_the_cases(values):
    """The cases have these values, and the others have every value from 0 to 7."""
    table = people(800 + len(values), np.random.default_rng(0))
    table["x"] = np.r_[values, np.arange(800) % 8] / 2
    table["y"] = (table.index < len(values)) * 1
    lines = fedgrove.describe(study_of({"type": "binary"}), table)
    return lines[lines.variable == "x"].set_index("statistic")["y=yes"]


def test_a_small_columns_few_exceptions_have_no_mean():
    assert summaries_of_the_cases([0] * 9 + [7])[["mean", "sd"]].isna().all()


def test_an_interpolated_quartile_does_not_give_what_a_hidden_mean_would():
    summaries = summaries_of_the_cases([0] * 15 + [2] * 5)
    assert np.isnan(summaries["mean"]) and summaries["q3"] in (0, 1)


def test_a_site_with_no_outcome_does_not_leave_a_few_others_by_themselves():
    table = people(900, np.random.default_rng(0)).assign(y=np.arange(900) % 2.0)
    table.loc[(table.site == "c") | (table.index < 3), "y"] = np.nan
    fields = study_of({"type": "binary"}).model_dump() | {"report": {"by_site": True}}
    lines = fedgrove.describe(fedgrove.Study.model_validate(fields), table)
    means = lines[lines.variable == "x"].set_index("statistic").loc["mean"]
    assert means[["y=no", "y=yes"]].isna().any() and means[["all", "a", "b"]].notna().all()


def test_no_heading_holds_one_persons_outcome():
    table = people(300, np.random.default_rng(0)).assign(y=np.nan)
    table.loc[0, "y"] = 137
    lines = fedgrove.describe(study_of({"type": "number", "range": [0, 200]}), table)
    assert [name for name in lines if name.startswith("y<")] in ([], ["y<100"])
