"""The pages and sentences of `explore` and `analyse` are in the study's words, and add up."""

import re

import numpy as np
import pandas as pd
import pytest

import fedgrove
from explored_people import cohort_of, every_outcome, people
from fedgrove_server.explore import statements
from fedgrove_server.explore.account import Account
from fedgrove_server.explore.coefficients import coefficient_lines, joint_test_lines
from fedgrove_server.explore.effects import effect_lines
from fedgrove_server.explore.figures import Figure, Measure
from fedgrove_server.explore.grouping import arms
from fedgrove_server.explore.regression import regression
from fedgrove_server.explore.support import Scope
from fedgrove_server.reporting.table1_titles import column_title
from fedgrove_shared.estimation.splines import natural_spline
from fedgrove_shared.reporting.titles import title_in_sentence
from fedgrove_shared.study.formula import parse_formula
from fedgrove_shared.synopsis.table import outcome_heading
from protocols import hospitals
from result_pages import (
    STATED,
    require_a_sound_protocol,
    require_sentences_agree,
    require_words,
    sections,
    value,
    worded,
)

STUDY = worded()


def account_of(table, formula, effect=None):
    fitted = regression(cohort_of(table), STUDY, parse_formula(formula, STUDY))
    return Account(
        study=STUDY,
        fitted=fitted.fitted_terms,
        test_lines=joint_test_lines(fitted.fitted_terms),
        effect=effect,
        effect_lines=effect_lines(fitted, arms(effect, Scope(STUDY))) if effect else [],
        task_titles={target.name: target.title for target in fitted.model.targets},
    )


def as_cells(listing):
    return " ".join(f"| {entry.figure.cell.text}" for entry in listing.entries)


@pytest.mark.parametrize("outcome", ["ill", "score"])
def test_per_10_years_is_the_fit_to_age_in_decades_interactions_included(outcome):
    table = people()
    formula = f"{outcome} ~ age * stage"
    shown = account_of(table, formula).contrasts
    typical = round(table.age.mean())
    in_decades = account_of(table.assign(age=(table.age - typical) / 10), formula).fitted
    for contrast, line in zip(shown, coefficient_lines(in_decades)[1:], strict=True):
        expected = [line[key] for key in (in_decades.ratio or "coefficient", "low", "high")]
        assert contrast.figure.ends == pytest.approx(expected)
    assert [contrast.words for contrast in shown[::2]] == [
        "per 10 years, where spread is local",
        f"distant vs local, where age is {typical} years",
        "per 10 years × distant vs local",
    ]


def test_a_spline_is_shown_as_the_ratio_between_two_ages():
    account = account_of(people(), "ill ~ spline(age, 3)")
    (knots,) = account.fitted.design.knots.values()
    estimates = account.fitted.estimates
    assert len(account.contrasts) == 3
    for contrast in account.contrasts:
        ages = re.fullmatch(r"(\S+) vs (\S+) years", contrast.words).groups()
        first, second = natural_spline(np.array(ages, float), knots)
        weights = np.r_[0, first - second]
        margin = 1.959964 * np.sqrt(weights @ estimates.covariance @ weights)
        ends = np.exp(weights @ estimates.values[0] + np.array([0, -margin, margin]))
        assert contrast.figure.ends == pytest.approx(ends)


@pytest.mark.parametrize(
    ("formula", "sentence"),
    [
        ("ill ~ age", "The odds ratio for recovery was # for each increase of 10 years in age."),
        (
            "score ~ treated + age",
            "The adjusted mean difference for weight gain was # with physiotherapy versus without.",
        ),
        (
            "grade ~ stage",
            "The common odds ratio for a higher level of pain according to spread was # for "
            "<b>nodal versus local and # for distant versus local.",
        ),
        (
            "death ~ stage * age",
            "The joint test of the association between spread and mortality, with its "
            "interactions, gave p < 0.001.",
        ),
    ],
)
def test_a_headline_reads_as_a_paper_s_would(formula, sentence):
    headline = statements.headline(account_of(people(), formula))
    assert re.sub(STATED.pattern + r"[^)]*\)", "#", headline) == sentence


@pytest.mark.parametrize("outcome", STUDY.outcomes)
def test_sentences_agree_with_their_tables_and_data_over_seeds(outcome):
    for seed in range(12):
        account = account_of(people(150 + 50 * seed, seed), f"{outcome} ~ stage + age", "stage")
        sentences = " ".join(statements.results(account))
        assert require_sentences_agree(sentences, as_cells(account.effect_listing())) >= 2

        line = next(line for line in account.effect_lines if line["reference"])
        factor = 100 if line["measure"] == "risk_difference" else 1
        stated = STATED.search(statements.headline(account)).groups()
        rounding = 0.5 * 10 ** -len(stated[0].partition(".")[2])
        in_file = [factor * line[key] for key in ("value", "low", "high")]
        assert [*map(value, stated)] == pytest.approx(in_file, abs=rounding)


def test_a_sentence_names_every_level_or_else_gives_their_range():
    def parts(count):
        ratio = Measure("odds ratio", is_ratio=True)
        return [
            (Figure(ratio, (n, n / 2, n * 2), None, ""), f"for {n}") for n in range(count, 0, -1)
        ]

    assert re.findall(r"for (\d)", statements.series(parts(4))) == ["4", "3", "2", "1"]
    assert re.fullmatch(r"ranged from 1.00 .* for 1 to 9.00 .* for 9", statements.series(parts(9)))


def test_those_with_a_count_of_0_have_none():
    columns = ("visits<=0", "visits>0", "visits<1", "visits<=2")
    titles = [column_title(STUDY, outcome_heading("visits"), column) for column in columns]
    words = [title.removeprefix("Clinic use: ") for title in titles]
    assert words == ["none", "1 or more", "none", "2 calls or less"]


def test_a_label_keeps_a_capital_that_is_its_own():
    for label, expected in {
        "Infarct visible on CT": "infarct visible on CT",
        "Self-care": "self-care",
        "A fall": "a fall",
        "Glasgow Coma Scale": "Glasgow Coma Scale",
        "Crohn's disease": "Crohn's disease",
        "HbA1c": "HbA1c",
        "C-reactive protein": "C-reactive protein",
        "年齢": "年齢",
        "?": "?",
    }.items():
        study = every_outcome(outcomes={"ill": {"type": "binary", "label": label}})
        assert title_in_sentence(study, "ill") == expected


def test_analyse_speaks_in_words_and_units_for_every_outcome(tmp_path):
    analyses = [
        {"name": f"a{number}", "formula": f"{name} ~ treated * age + stage", "effect": "treated"}
        for number, name in enumerate(STUDY.outcomes)
    ]
    study = worded(analysis=analyses, privacy={"noise": False}, report={"by_site": True})
    paper = fedgrove.analyse(study, hospitals(907), tmp_path)
    folder = tmp_path / "coordinator"
    require_a_sound_protocol(folder)
    texts = sections(folder)
    for number, outcome in enumerate(STUDY.outcomes, start=1):
        require_words(texts[f"analysis-{number}"], outcome)
    arms = hospitals(907).treated.value_counts(sort=False).sort_index()
    at_start = re.findall(r"\| 0 months \| (\d+)", texts["analysis-5"])
    assert (paper.curves.query("analysis == 'a4' and time == 0").at_risk > arms.values).any()
    assert (np.array(at_start, int) <= arms).all()
    markup = (folder / "report.html").read_text(encoding="utf-8")
    assert "<b>nodal" not in markup
    assert ">Time (months)<" in markup
    assert ">Physiotherapy: yes<" in markup
    assert markup.index('id="analysis-6"') < markup.index('id="participants"')
    assert {"age", "stage = II", "treated = yes : age"} <= set(paper.coefficients.term)
    assert "risk_difference" in set(paper.effects.query("analysis == 'a0'").measure)


@pytest.mark.parametrize("seed", range(4))
def test_with_noise_no_part_exceeds_its_total(seed, tmp_path):
    outcomes = {name: STUDY.outcomes[name] for name in ("ill", "death")}
    analyses = [
        {"name": "a0", "formula": "ill ~ age + treated", "where": "age >= 40"},
        {"name": "a1", "formula": "death ~ treated", "effect": "treated"},
    ]
    study = worded(outcomes=outcomes, analysis=analyses)
    paper = fedgrove.analyse(study, hospitals(1500, seed), tmp_path, seed=seed)
    require_a_sound_protocol(tmp_path / "coordinator")
    assert (paper.curves.groupby("time").at_risk.sum() <= paper.analyses.analysed[1]).all()
    assert paper.curves.groupby("group").at_risk.is_monotonic_decreasing.all()


def test_someone_whose_rows_meet_at_a_horizon_is_at_risk_there_once():
    table = hospitals(600).assign(person=range(600), start=0.0, left=0)
    goes_on = table.until > 2
    before = table.assign(until=table.until.clip(upper=2), relapsed=table.relapsed * ~goes_on)
    split = pd.concat([before, table[goes_on].assign(start=2.0)], ignore_index=True)
    study = worded(
        columns={"site": "hospital", "group": "person"},
        outcomes={"relapse": STUDY.outcomes["relapse"]},
        analysis=[{"name": "a0", "formula": "relapse ~ treated", "effect": "treated"}],
        privacy={"noise": False},
    )
    at_risk = fedgrove.analyse(study, split).curves.query("time == 2").at_risk
    assert at_risk.tolist() == pytest.approx(goes_on.groupby(table.treated).sum().tolist(), abs=5)
