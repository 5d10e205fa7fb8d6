"""The coordinator's pages agree with themselves, and speak in the study's words and units."""

import re
from collections import Counter

import numpy as np
import pytest

import fedgrove
from cohorts import mixed_study, mixed_table, sites_of, small_study, small_table
from fedgrove_server.reporting.table1 import characteristics
from fedgrove_server.study_run import run_study
from fedgrove_shared.files import storage
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.reporting.definitions import outcomes_in_words, rules_in_words
from fedgrove_shared.stages.deliver.messages import MODEL_FILE, CoordinatorModel
from fedgrove_shared.stages.validate.frozen_model import freeze
from fedgrove_shared.synopsis.table import HEADCOUNT, Line, Table1, Tabulated
from fedgrove_simulation.simulate import convene
from printed_totals import Reader, first_number

SEEDS = 12


def changed(study, **fields):
    return fedgrove.Study.model_validate(study.model_dump() | fields)


def worded(study, **words):
    fields = study.model_dump()
    for name, keys in words.items():
        fields["features" if name in study.features else "outcomes"][name] |= keys
    return fedgrove.Study.model_validate(fields)


def read(folder, study, table, seed=0, workflow="train", trained=None):
    """Run a study without its sites' own reports, and return a reader of the coordinator's."""
    frozen = trained and freeze(
        storage.load(trained / "model" / MODEL_FILE, CoordinatorModel), None
    )
    sites = sites_of(table, study)
    federation = convene(
        study, sites, folder / "sites", seed=seed, workflow=workflow, frozen=frozen
    )
    run_study(federation, folder, simulated=True)
    return Reader(folder / "report.html")


def test_no_part_exceeds_its_total_and_each_headline_is_in_its_table(tmp_path):
    """Nearly everyone has an outcome, and one outcome is nearly universal, so noise tests both."""
    compared = Counter()
    for seed in range(SEEDS):
        size = (40, 150, 700)[seed % 3]
        table = small_table((size, size, size, size // 4), labelled=1, seed=seed)
        table["common"] = np.where(table.index % 50, "1", "0")
        study = changed(
            small_study(noise=seed % 4 != 3, method="logistic"),
            outcomes={"ill": {"type": "binary"}, "common": {"type": "binary"}},
            cohort={"where": "age >= 20", "only": {"ward": ["east", "west"]}},
        )
        trained = tmp_path / f"train{seed}"
        readers = [read(trained, study, table, seed)]
        study = changed(study, report={"by_site": True})
        table.loc[(table.site == "a") & (table.index % 2 == 0), "ill"] = "1"
        readers.append(read(tmp_path / f"test{seed}", study, table, seed, "validate", trained))
        if seed in (0, 1, 3):
            features = {name: study.features[name].model_dump() for name in ("age", "sex", "ward")}
            study = changed(study, features=features)
            readers.append(read(tmp_path / f"table{seed}", study, table, seed, "describe"))
        for reader in readers:
            assert reader.check() == [], seed
            compared += reader.compared
    kinds = ["events", "known at a site", "records", "headcount", "level", "subgroup", "decimals"]
    kinds += ["flow", "score", "calibration", "sites judged", "sites that differ", "checklist"]
    assert [kind for kind in kinds if compared[kind] < 3] == []


@pytest.fixture(scope="module")
def in_words(tmp_path_factory):
    """A model of good outcomes with units, as trained and as tested at each site."""
    study = worded(
        mixed_study(noise=False),
        age={"label": "Age", "unit": "years"},
        ward={"label": "Ward", "labels": {"east": "sunny side"}},
        sex={"label": "Sex", "labels": {"male": "men"}},
        ill={"label": "Recovery", "good": True},
        grade={"label": "Mobility", "good": True, "labels": {"3": "walks"}},
        score={"label": "Hip score", "unit": "points"},
        relapse={"label": "Discharge", "unit": "weeks", "good": True},
    )
    study = changed(study, cohort={"only": {"ward": ["east", "west"]}})
    out = tmp_path_factory.mktemp("words")
    table = mixed_table((500, 500, 500, 500), labelled=1)
    trained = read(out / "train", study, table)
    higher = table.assign(score=(table.score.astype(int) + 3).clip(upper=48).astype(str))
    study = changed(study, report={"by_site": True})
    return trained, read(out / "test", study, higher, 0, "validate", out / "train")


def test_a_declared_unit_reaches_each_table_figure_and_sentence(in_words):
    trained, tested = in_words
    assert trained.check() == tested.check() == []
    for caption in ("Characteristics", "Missing values"):
        titles = {[*row.values()][1] for row in trained.rows(caption)}
        assert {"Age (years)", "Hip score (points)"} <= titles
    for reader in in_words:
        assert [row["Outcome"] for row in reader.rows(".* of the numbers")] == [
            "Hip score (points)"
        ]
        times = [row["Time"] for row in reader.rows(".* over time")]
        assert times == ["30 weeks", "180 weeks", "365 weeks"]
        subgroups = {row["Subgroup"] for row in reader.rows(".* each subgroup")}
        assert {"Age: under 50 years", "Sex: men"} <= subgroups
        for words in ("Time (weeks)", "Calibration at 180 weeks", "Predicted (points)"):
            assert f">{words}<" in reader.html
        for words in ("at 30, 180 and 365 weeks", "0 to 48 points", "ward is sunny side or west"):
            assert words in reader.text
    assert re.search(r"too low for hip score \(observed - predicted [\d.]+ points\)", tested.text)
    for caption in ("Observed − predicted at each site", "Each site in the funnel, for hip"):
        caption = caption.replace("−", "-")
        assert "Observed - predicted (points)" in next(tested.rows(caption))


def test_a_good_outcome_has_a_chance_and_never_a_risk(in_words):
    for reader in in_words:
        findings = reader.text.split("Supplement: the model")[0]
        # The criteria for a sample's size are cited in their authors' words.
        findings = re.sub("By the criteria of Riley.*?fewer people", "", findings)
        assert re.findall(r".{30}\brisks?\b.{30}", findings, re.IGNORECASE) == []
        assert "Predicted chance" in findings


def test_no_link_leads_into_a_fold(in_words):
    """Not every browser opens a fold to reach a place inside it."""
    for reader in in_words:
        in_view = re.sub("(?s)<details>.*?</details>", "", reader.html)
        assert len(in_view) < len(reader.html) / 2
        assert set(re.findall('href="#([^"]+)"', reader.html)) <= set(
            re.findall(' id="([^"]+)"', in_view)
        )


@pytest.mark.parametrize(
    ("noise", "cause", "other"),
    [(True, "the noise for privacy was too large", "too few"), (False, "too few records", "noise")],
)
def test_the_sites_section_says_who_was_judged_who_is_worse_and_why(
    run, run_folder, tmp_path, noise, cause, other
):
    """At site b the outcomes are shuffled. The sites e and f are tiny."""
    table = small_table((3000, 3000, 3000, 3000, 6, 6), labelled=1, seed=1)
    at_b = table.site == "b"
    table.loc[at_b, "ill"] = np.random.default_rng(0).permutation(table.ill[at_b])
    table["site"] = table.site.replace({"e": "Eastfield", "f": "Fenwick"})
    study = changed(small_study(noise), report={"by_site": True})
    reader = read(tmp_path, study, table, 0, "validate", run_folder / "coordinator")
    assert reader.check() == []
    conclusion = re.search('(?s)<h2 id="sites">.*?</div>', reader.html)[0]
    assert "4 of the 6 sites could be judged" in conclusion
    assert "Discrimination was clearly worse than average at b." in conclusion
    assert cause in conclusion
    assert other not in conclusion
    assert reader.text.count("Eastfield") == reader.text.count("Fenwick") == 1
    assert "Bonferroni" in reader.text.split("Evaluation.")[1]


@pytest.mark.parametrize("noise", [True, False])
def test_people_who_are_censored_early_are_not_missing(tmp_path, noise):
    table = mixed_table((900, 900), labelled=1)
    table.loc[table.index % 2 == 0, ["days", "relapsed", "died"]] = "2", "0", "0"
    outcomes = {"relapse": mixed_study().outcomes["relapse"].model_dump()}
    study = changed(mixed_study(noise), outcomes=outcomes, environments={})
    *_, relapse = read(tmp_path, study, table).rows("Missing values")
    assert relapse["Variable"] == "relapse by 365"
    if noise:
        assert "mostly noise (0 to " in " ".join(map(str, relapse.values()))
    else:
        assert first_number(relapse["Everyone"]) <= 50


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("ward <> 'annex'", "ward is sunny side or west"),
        ("ward not in ('west', 'annex')", "ward is sunny side"),
        ("not cough", "cough is no"),
        ("age between 18 and 90", "age is at least 18 years and age is at most 90 years"),
        ("age < 1 or ward is null", "age is under 1 year or ward is not recorded"),
        ("2 * age > pulse", "2 * age > pulse"),
        ("age > -age", "age > -age"),
    ],
)
def test_a_cohort_rule_is_put_in_words_or_left_as_written(where, words):
    study = worded(
        small_study(),
        age={"label": "Age", "unit": "years"},
        ward={"labels": {"east": "sunny side"}},
    )
    assert rules_in_words(changed(study, cohort={"where": where})) == [words]


def test_the_methods_define_a_time_to_an_event_while_consent_names_its_columns():
    keys = {"label": "Death", "unit": "days", "horizons": [14, 90, 180]}
    death = {"type": "survival", "time": "fu", "event": "died", **keys}
    study = changed(small_study(), outcomes={"death": death})
    assert outcomes_in_words(study) == (
        "The outcome, death, was a time to an event, "
        "whose risk was predicted at 14, 90 and 180 days."
    )
    assert {"fu", "died"} <= set(re.findall(r"\w+", study.outcomes["death"].summary))


def test_rounding_cannot_give_a_column_more_of_a_level_than_everyone_has():
    """Of 10.4 without a cough, 10.3 are women. Scaled to the women's 21, they would round to 11."""

    def column(without, with_cough):
        counts = {
            HEADCOUNT: without + with_cough,
            Line("cough", "", "missing"): 0,
            Line("cough", "no", "count"): without,
            Line("cough", "yes", "count"): with_cough,
        }
        return {line: Estimate(value=n, low=n - 1, high=n + 1) for line, n in counts.items()}

    study = small_study()
    variables = [Tabulated("cough", study.features["cough"], "cough")]
    groups = {"sex": {"sex=female": column(10.3, 10.25)}}
    table = Table1("noisy", "records", variables, column(10.4, 29.6), groups)
    _, rows = characteristics(study, table, "sex")
    counts = [[cell.value for cell in row.entries[2:]] for row in rows]
    assert counts == [[40, 21], [10, 10], [30, 11]]
