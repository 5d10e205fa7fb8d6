"""What an exact training run writes and sends, searched for small groups that were planted."""

import re

import numpy as np
import pandas as pd
import pytest

import fedgrove
from cohorts import mixed_study, mixed_table, sites_of, small_study, small_table
from fedgrove_client.model.files import load_coordinator_model
from fedgrove_shared.estimation.tally import Scale
from fedgrove_shared.methods import method_named
from fedgrove_shared.outcomes.from_origin import FromOrigin
from fedgrove_shared.stages.describe import coordinator as describe
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.simulate import convene
from outcome_studies import people, study_of, trained


def planted(table):
    """Three in the annex, four with no cough on record, one who is 109, and two under 18."""
    table = table.copy()
    table["ward"] = table.ward.replace("annex", "east")
    table.loc[[5, 205, 305], "ward"] = "annex"
    table.loc[10:13, "cough"] = None
    table.loc[20, "age"] = "109"
    table.loc[30:31, "age"] = "3"
    table["person"] = table.site + (table.index // 2).astype(str)
    return table


def changed(study, **tables):
    return Study.model_validate(study.model_dump() | tables)


def is_few(counts):
    return (np.asarray(counts) >= 1) & (np.asarray(counts) < 10)


def parameters_of(model):
    return model.parameters.unpack(method_named(model.study.model.method).site.parameters)


@pytest.fixture(scope="module")
def table():
    return planted(mixed_table((151, 120, 132, 6)))


@pytest.fixture(scope="module", params=[None, "person"])
def folder(request, table, tmp_path_factory):
    study = changed(
        mixed_study(noise=False),
        columns={"id": "id", "site": "site", "group": request.param},
        cohort={"where": "age >= 18"},
        report={"by_site": True},
    )
    out = tmp_path_factory.mktemp("planted") / "run"
    fedgrove.simulate(study, table, out)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return load_coordinator_model(folder)


def test_the_description_has_no_small_count_and_none_by_subtraction(folder, model):
    description = model.description
    whole = [description.rows, description.labelled, *description.flow]
    whole += [*np.ravel(description.environment_rows), *np.ravel(description.subgroups)]
    whole += [*np.ravel(description.classes[:3])]
    bands = []
    for name, feature in zip(model.study.feature_names, description.features, strict=True):
        whole.append(feature.blanks)
        (bands if name in ("age", "pulse") else whole).extend(feature.counts)
    assert not is_few([*whole, *bands, *description.numbers[3].counts]).any()
    assert not np.mod(np.floor(whole), 10).any()

    age = description.features[model.study.feature_names.index("age")]
    assert np.array(age.points)[np.flatnonzero(age.counts)].max() < 100
    fields = (folder / "coordinator/model/model.json").read_text()
    assert '"exact"' not in fields


@pytest.mark.parametrize("status", [0, 1, 2], ids=["censored", "event", "competing"])
def test_the_shared_powers_are_the_same_for_any_small_count(status):
    """An interval has a few who end in one way, and many who end in each of the others."""
    timing = FromOrigin(np.arange(21.0), causes=2)

    def powers(few, cell):
        table = np.full((3, 21), 20.0)
        table[1:, -1] = 0
        table[status, 10:20] = 0
        table[status, cell] = few
        return timing.powers(table.ravel(), 0, Scale(*np.ones((3, 3))), np.zeros(3))

    for few in (1, 4, 9):
        np.testing.assert_array_equal(powers(few, 12), powers(6, 17))
    assert not np.allclose(powers(30, 12), powers(6, 17))


def test_a_survival_curve_rises_by_ten_events_or_more(folder, table):
    page = (folder / "coordinator/report_files/curves_relapse.svg").read_text()
    first_curve = re.search(r'class="curve" points="([^"]+)"', page)[1]
    steps = np.diff([float(point.split(",")[1]) for point in first_curve.split()])
    assert 2 < np.count_nonzero(steps) <= (table.relapsed == "1").sum() / 10


@pytest.mark.parametrize("method", ["joint", "logistic", "hier", "hier-pop", "low-rank-auc"])
def test_no_share_in_a_model_gives_a_count_back(method, tmp_path):
    """A share that is written in full is a fraction whose denominator is a count."""
    table = planted(small_table((151, 120, 132, 100), labelled=1))
    run = fedgrove.simulate(small_study(False, method), table, tmp_path / "run")
    text = (tmp_path / "run/coordinator/model/model.json").read_text()
    numbers = [float(number) for number in re.findall(r"0\.\d{9,}", text)]
    numbers += [
        number for array in run.coordinator_model.stored.parameters.arrays for number in array.flat
    ]
    coughs, ill = (table.cough == "1").sum(), (table.ill == "1").sum()
    for share in (coughs / 499, (ill + 0.5) / 504, (table.ward == "west").sum() / 503):
        assert not np.isclose(np.abs(numbers), share, rtol=0, atol=1e-9).any()


def test_methods_cannot_tell_one_small_count_from_another(tmp_path):
    descriptions = []
    for rare, blank in ((1, 8), (7, 2)):
        table = small_table((100,) * 4, labelled=1)
        table["ward"] = ["annex"] * rare + [None] * blank + ["east"] * 191 + ["west"] * 200
        table["ill"] = ["1"] * rare + ["0"] * (400 - rare)
        study = small_study(noise=False)
        federation = convene(study, sites_of(table, study), tmp_path / str(rare))
        description = describe.run(federation)
        ward = description.features[study.feature_names.index("ward")]
        descriptions.append((ward, description.classes[0][1]))
    assert descriptions[0] == descriptions[1]


def test_a_site_cannot_take_its_own_counts_from_a_subgroup(tmp_path):
    """All but three of the older men are at site a."""
    table = small_table((400, 100, 100, 100), labelled=1)
    older_men = (table.age.astype(int) >= 50) & (table.sex == "male")
    table.loc[table.index[older_men & (table.site != "a")][3:], "sex"] = "female"
    run = fedgrove.simulate(small_study(False, "hier-pop"), table, tmp_path / "run")
    everywhere = parameters_of(run.coordinator_model.stored).subgroups.everywhere
    assert not np.mod(everywhere.positives[0], 10).any()
    assert not np.mod(everywhere.labelled[0], 10).any()

    men = table[(table.age.astype(int) >= 50) & (table.sex == "male")]
    shown = pd.read_csv(tmp_path / "run/sites/a/subgroups.csv").set_index(["task", "subgroup"])
    prevalence = shown.prevalence_all_sites["ill", "age 50 and over, sex male"]
    assert prevalence == pytest.approx((men.ill == "1").mean(), abs=10 / len(men))
    assert prevalence != round((men.ill == "1").mean(), 4)


def test_a_number_that_few_people_have_gets_no_coefficient(tmp_path):
    table = small_table(labelled=1)
    table.loc[7:, "pulse"] = None
    fedgrove.simulate(small_study(False, "logistic"), table, tmp_path / "run")
    coefficients = pd.read_csv(tmp_path / "run/coordinator/coefficients.csv").set_index("term")
    assert coefficients.coefficient["pulse"].isna().all()
    assert coefficients.coefficient["age"].notna().all()


def test_events_that_come_all_at_once_stay_where_they_are():
    """Follow-up is at visits, so events are found on day 45 or day 90."""
    random = np.random.default_rng(0)
    table = people(600, random)
    table["t"] = random.choice([45, 90], 600)
    table["e"] = (table.t == 45) | (random.random(600) < 0.3)
    study = study_of({"type": "survival", "time": "t", "event": "e", "horizons": [100]})
    _, models = trained(study, table)
    early, visit = models["a"].curve(np.zeros((1, 2)), "y", [40, 45]).values()
    assert 0 < early[0] < 0.05
    assert visit[0] == pytest.approx((table.t == 45).mean(), abs=0.08)
