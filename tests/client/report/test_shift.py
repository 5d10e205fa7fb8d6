import numpy as np
import pytest

from cohorts import sites_of, small_study, small_table
from fedgrove_client.report.shift import distribution_notes, notes_across_sites
from fedgrove_client.tables import blocks
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.stages.describe.coordinator import run
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import load_study
from fedgrove_simulation.simulate import convene
from outcome_studies import people, study_of

STUDY = small_study()


def told_in_a_run(sites, folder, study=STUDY, seed=0):
    description = run(convene(study, sites, folder, seed=seed))
    return [
        (site, note.split(":")[0])
        for site, rows in sites.items()
        for note in distribution_notes(study, description, rows.for_methods(study, None))
    ]


def flagged(sites, folder, study=STUDY):
    """Each (site, feature) that is told, which must be the same by either route."""
    told = told_in_a_run(sites, folder, study)
    in_advance = [note.split(":")[0] for note in notes_across_sites(study, sites)]
    assert sorted(in_advance) == [f"site {site!r}, {name}" for site, name in sorted(told)]
    return told


def in_another_unit(table, site):
    pulse = table.pulse.astype(float)
    return table.assign(pulse=pulse.where(table.site != site, pulse * 1.4 + 20))


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("size", [15, 700])
def test_the_site_with_another_unit_is_told(tmp_path, size, noise):
    table, study = in_another_unit(small_table(sizes=(size, 200, 200)), "a"), small_study(noise)
    assert flagged(sites_of(table, study), tmp_path, study) == [("a", "pulse")]


@pytest.mark.parametrize("seed", range(6))
def test_noise_does_not_hide_a_site_that_holds_most_of_the_rows(tmp_path, seed):
    table = in_another_unit(small_table(sizes=(2100, 600, 600), seed=seed), "a")
    told = told_in_a_run(sites_of(table, STUDY), tmp_path, seed=seed)
    assert told == [("a", "pulse")]


@pytest.mark.parametrize("noise", [True, False])
def test_small_sites_are_not_blamed_for_a_far_larger_ones_unit(tmp_path, noise):
    table = in_another_unit(small_table(sizes=(6000, 600, 600)), "a")
    study = small_study(noise)
    assert flagged(sites_of(table, study), tmp_path, study) == [("a", "pulse")]


SURVIVAL = {"type": "survival", "time": "t", "event": "e", "horizons": [365]}
NUMBER = {"type": "number", "range": [0, 1000]}
COUNT = {"type": "count", "range": [0, 100]}
MISTAKES = {
    "months": (SURVIVAL, lambda rows: {"t": rows.t / 30.4}),
    "months, two horizons": (SURVIVAL | {"horizons": [30, 365]}, lambda rows: {"t": rows.t / 30.4}),
    "hours": (SURVIVAL, lambda rows: {"t": rows.t * 24}),
    "no deaths": (SURVIVAL, lambda rows: {"e": False}),
    "no cases": ({"type": "binary"}, lambda rows: {"y": 0}),
    "pounds": (NUMBER, lambda rows: {"y": rows.y * 2.2}),
    "no visits": (COUNT, lambda rows: {"y": 0}),
}


def with_outcomes(outcome, sizes):
    """Sites differ as real ones do: the first has about twice the others' hazard or rate."""
    random = np.random.default_rng(0)
    table = people(sum(sizes), random).assign(site=np.repeat(list("abc"), sizes))
    rates = np.exp(0.6 * table.x + 0.6 * (table.site == "a"))
    times = random.exponential(2000 / rates)
    ends = random.uniform(100, 1500, len(table))
    by_type = {
        "binary": (times < 365).astype(int),
        "number": random.normal(70 + 5 * np.log(rates), 12),
        "count": random.poisson(rates / 2),
    }
    return table.assign(t=np.minimum(times, ends), e=times < ends, y=by_type.get(outcome["type"]))


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("sizes", [(400, 1500, 1500), (1000, 1000, 1000), (6000, 600, 600)])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_only_the_site_with_an_odd_outcome_is_told(tmp_path, mistake, sizes, noise):
    outcome, changes = MISTAKES[mistake]
    table = with_outcomes(outcome, sizes)
    for column, values in changes(table[table.site == "a"]).items():
        table.loc[table.site == "a", column] = values
    study = study_of(outcome, noise)
    assert flagged(sites_of(table, study), tmp_path, study) == [("a", "y")]


@pytest.mark.parametrize("outcome", [SURVIVAL, NUMBER, COUNT, {"type": "binary"}])
def test_a_sicker_site_with_short_follow_up_is_not_blamed(tmp_path, outcome):
    table = with_outcomes(outcome, (1000, 1000, 1000))
    table.loc[(table.site == "a") & (table.t > 30), ["t", "e"]] = 30, False
    study = study_of(outcome, noise=True)
    assert flagged(sites_of(table, study), tmp_path, study) == []


def test_a_persons_visits_are_taken_out_of_the_totals_as_one_person(tmp_path):
    fields = STUDY.model_dump() | {"columns": {"site": "site", "group": "id"}}
    table, study = small_table(sizes=(400, 200, 200)), Study.model_validate(fields)
    table = in_another_unit(table.loc[table.index.repeat(np.where(table.site == "a", 5, 1))], "a")
    assert told_in_a_run(sites_of(table, study), tmp_path, study) == [("a", "pulse")]


@pytest.mark.parametrize("noise", [True, False])
def test_a_sample_stands_for_a_very_large_site(tmp_path, monkeypatch, noise):
    monkeypatch.setattr(blocks, "SAMPLE_ROWS", 1500)
    study = small_study(noise)
    sites = sites_of(in_another_unit(small_table(sizes=(6000, 1000, 1000)), "a"), study)
    data = blocks.Blocks(sites["a"], study, None).sample()
    assert len(data.everyone) < data.rows / 3
    notes = distribution_notes(study, run(convene(study, sites, tmp_path)), data)
    assert [note.split(":")[0] for note in notes] == ["pulse"]


def test_swapped_codes_are_noticed(tmp_path):
    table = small_table()
    table["cough"] = (table.index % 10 == 0) ^ (table.site == "d")
    assert flagged(sites_of(table, STUDY), tmp_path) == [("d", "cough")]


def test_a_small_site_is_not_blamed_for_a_category_with_200_levels(tmp_path):
    ward = {"ward": {"type": "category", "levels": list(range(200))}}
    study = Study.model_validate(STUDY.model_dump() | {"features": STUDY.features | ward})
    table = small_table(sizes=(12, 40, 3000, 3000))
    table["ward"] = np.random.default_rng(0).integers(0, 200, len(table))
    assert flagged(sites_of(table, study), tmp_path, study) == []


def test_a_site_that_took_no_part_is_told_too(tmp_path):
    sites = sites_of(in_another_unit(small_table(), "a"), STUDY)
    outsider = sites.pop("a")
    description = run(convene(STUDY, sites, tmp_path))
    rows = outsider.for_methods(STUDY, None)
    (note,) = distribution_notes(STUDY, description, rows, took_part=False)
    assert note.startswith(f"pulse: the median is {np.nanmedian(outsider.values[:, 2]):g} here")


@pytest.mark.parametrize("name", ["flu", "heart"])
def test_ordinary_differences_between_real_sites_raise_no_alarm(shared, name):
    study = load_study(shared / "studies" / f"{name}.toml")
    assert notes_across_sites(study, read_sites(shared / "data" / f"{name}.csv", study)) == []
