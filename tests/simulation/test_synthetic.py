import numpy as np
import pandas as pd
import pytest

from fedgrove_client.tables.reader import read_sites
from fedgrove_simulation.synthetic import flu_cohort, stroke_cohort, withhold_labels
from fedgrove_simulation.synthetic.flu import RISK, SITES


@pytest.mark.parametrize("cohort", [flu_cohort, stroke_cohort])
def test_a_cohort_follows_its_seed_and_its_study(cohort):
    study, table = cohort(1)
    pd.testing.assert_frame_equal(table, cohort(1)[1])
    assert not table.equals(cohort(2)[1])
    for rows in read_sites(withhold_labels(study, table, 0.25), study).values():
        assert rows.labelled == len(rows) // 4
    assert table[list(study.outcomes)].notna().all(axis=None)


def test_flu_sites_have_the_sizes_and_cases_of_the_paper():
    counts = flu_cohort()[1].groupby("site").flu.agg(["size", "sum"])
    assert counts.to_numpy().tolist() == [[520, 291], [915, 567], [4954, 1471], [1281, 787]]


def test_recruitment_alone_explains_each_flu_sites_prevalence():
    for site in SITES.values():
        expected = site.age_shares @ RISK @ [1 - site.male_share, site.male_share]
        assert expected == pytest.approx(site.cases / site.people, abs=0.005)


def test_flu_symptoms_depend_on_environment_and_age():
    table = pd.concat([flu_cohort(seed)[1] for seed in range(5)])
    well, ill = table[table.flu == 0], table[table.flu == 1]
    citizen = well.site.str.startswith("citizen")
    assert well.fever[citizen].mean() > well.fever[~citizen].mean() + 0.08
    assert ill.fever[ill.age < 5].mean() > ill.fever[ill.age >= 65].mean() + 0.3


def test_stroke_answers_share_hidden_traits():
    study, table = stroke_cohort(hospitals=49)
    correlation = table[list(study.outcomes)].corr()
    assert np.all(correlation > 0)
    assert correlation.mobility.self_care > correlation.mobility.anxiety + 0.1
    assert table.site.nunique() == 49
