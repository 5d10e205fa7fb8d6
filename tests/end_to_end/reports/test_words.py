"""Whatever the kind of page, a reader meets the study's words and units, and not its codes."""

import html
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import fedgrove

CODE = re.compile(r".{0,60}zq.{0,30}", re.IGNORECASE)
"""Every name and level below starts with these letters, which no word does."""
FEATURES = {
    "zq_age": {"type": "number", "range": [16, 110], "label": "Age", "unit": "years"},
    "zq_drug": {"type": "binary", "label": "Aspirin"},
    "zq_state": {
        "type": "category",
        "levels": ["ZQA", "ZQB", "ZQC"],
        "label": "Conscious state",
        "labels": {"ZQA": "alert", "ZQB": "drowsy", "ZQC": "unconscious"},
    },
}
OUTCOMES = {
    "zq_well": {"type": "binary", "label": "Recovery", "good": True},
    "zq_grade": {
        "type": "ordinal",
        "levels": ["ZQ1", "ZQ2", "ZQ3"],
        "label": "Mobility",
        "labels": {"ZQ1": "poor", "ZQ2": "fair", "ZQ3": "full"},
        "good": True,
    },
    "zq_walk": {"type": "number", "range": [0, 900], "label": "Walk", "unit": "metres"},
    "zq_falls": {
        "type": "count",
        "range": [0, 50],
        "label": "Falls",
        "exposure": "zq_followed",
        "exposure_unit": "years",
    },
    "zq_home": {
        "type": "survival",
        "time": "zq_stay",
        "event": "zq_left",
        "competing": "zq_died",
        "competing_label": "Death",
        "horizons": [30, 90],
        "label": "Discharge",
        "unit": "days",
        "good": True,
    },
}
PAGES = ["site", "coordinator", "regression site", "regression coordinator", "calculator"]
PAGES += ["validate", "describe", "explore", "effect", "analyse"]


def patients(count=2400):
    random = np.random.default_rng(0)
    age = random.uniform(30, 95, count).round()
    drug = random.integers(2, size=count)
    state = random.choice(3, count, p=[0.7, 0.297, 0.003])
    health = (65 - age) / 15 + 0.5 * drug - state
    stay = random.exponential(50 * np.exp(-health / 2))
    grade = np.digitize(random.logistic(health), [-1, 1])
    followed = random.uniform(0.5, 2, count)
    died = (random.random(count) < 0.15) & (stay < 100)
    return pd.DataFrame(
        {
            "site": random.choice([*"abc"], count),
            "zq_age": np.where(random.random(count) < 0.05, np.nan, age),
            "zq_drug": drug,
            "zq_state": np.array(["ZQA", "ZQB", "ZQC"])[state],
            "zq_well": random.logistic(health) > 0,
            "zq_grade": np.array(["ZQ1", "ZQ2", "ZQ3"])[grade],
            "zq_walk": random.normal(400 + 50 * health, 60).clip(0, 900),
            "zq_falls": random.poisson(followed * np.exp(-health / 3)),
            "zq_followed": followed,
            "zq_stay": stay.clip(max=100),
            "zq_left": (stay < 100) & ~died,
            "zq_died": died,
        }
    )


@pytest.fixture(scope="module", params=["noise", "exact"])
def pages(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("words")
    fields = {
        "name": "stroke",
        "columns": {"site": "site"},
        "features": FEATURES,
        "outcomes": OUTCOMES,
        "population": {
            "zq_old": {"column": "zq_age", "cuts": [65]},
            "zq_mind": {"column": "zq_state"},
        },
        "privacy": {"noise": request.param == "noise"},
        "analysis": [
            {"name": outcome["label"], "formula": f"{name} ~ zq_drug * zq_age + zq_state"}
            | {"effect": "zq_drug"}
            for name, outcome in OUTCOMES.items()
        ],
    }
    study = fedgrove.Study.model_validate(fields)
    one_outcome = {"outcomes": {"zq_well": OUTCOMES["zq_well"]}, "analysis": []}
    simple = fedgrove.Study.model_validate(fields | one_outcome)
    table = patients()
    with warnings.catch_warnings(action="ignore"):
        run = fedgrove.simulate(study, table, out / "train")
        fedgrove.simulate(simple, table, out / "regression", method="logistic")
        fedgrove.export(run, out / "calculator.html", format="html")
        fedgrove.validate(run, table, out / "validate", against="zq_age")
        table1 = fedgrove.describe(study, table, out / "describe")
        fedgrove.explore(table1, out=out / "explore", by="zq_state")
        formula = "zq_home ~ zq_drug + zq_age + zq_state"
        fedgrove.explore(table1, formula, out / "effect", effect="zq_drug")
        fedgrove.analyse(study, table, out / "analyse")
    folders = {name: name for name in ("validate", "explore", "effect")}
    folders |= {name: f"{name}/coordinator" for name in ("describe", "analyse")}
    for prefix, folder in (("", "train"), ("regression ", "regression")):
        folders[f"{prefix}site"] = f"{folder}/sites/a"
        folders[f"{prefix}coordinator"] = f"{folder}/coordinator"
    files = {name: out / folder / "report.html" for name, folder in folders.items()}
    return files | {"calculator": out / "calculator.html"}


def prose(page):
    """A formula or a column's name may stand in `code`, for those who must type it."""
    source = re.sub(r"(?s)<(style|script|code)\b.*?</\1>", " ", page.read_text("utf-8"))
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", source.replace("<wbr>", ""))).split())


@pytest.mark.parametrize("kind", PAGES)
def test_no_name_or_code_is_shown(pages, kind):
    text = prose(pages[kind])
    assert "conscious state" in text.lower()
    assert CODE.findall(text) == []


@pytest.mark.parametrize("kind", PAGES)
def test_a_good_outcome_is_never_a_risk_and_a_time_has_its_unit(pages, kind):
    text = prose(pages[kind])
    assert re.findall(r"(?i)risks? of (?:recovery|mobility|discharge).{0,30}", text) == []
    assert re.findall(r"(?i)discharge (?:by|at|within) \d+\b(?! days).{0,30}", text) == []


@pytest.mark.parametrize("kind", ["site", "coordinator", "calculator", "validate"])
def test_a_rate_is_per_its_unit_of_exposure(pages, kind):
    """The calculator keeps its sentences in a script, so the whole file is read."""
    assert "per year" in pages[kind].read_text("utf-8")


@pytest.mark.parametrize("kind", ["coordinator", "calculator", "validate", "describe", "effect"])
def test_a_competing_event_has_its_label(pages, kind):
    assert "competing event (death)" in pages[kind].read_text("utf-8").replace("<wbr>", "")


def test_methods_claim_only_the_comparisons_that_were_made(pages):
    for kind in ("coordinator", "validate"):
        text = prose(pages[kind])
        was_made = "to compare subgroups or environments" not in text
        assert ("we compared discrimination in subgroups" in text) == was_made
        assert ("we planned to compare discrimination in subgroups" in text) != was_made
