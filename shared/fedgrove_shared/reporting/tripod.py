"""The items of TRIPOD+AI (Collins and others, BMJ 2024;385:e078378), in short.

A report claims an item only if its page holds what the item asks for.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.reporting.findings import precise_groups
from fedgrove_shared.reporting.withholding import measured
from fedgrove_shared.study.definition import Study


class Item(NamedTuple):
    number: str
    topic: str
    development_only: bool = False


ITEMS = {
    "Title and abstract": (
        Item("1", "A title with the kind of study, the population and the outcome"),
        Item("2", "A structured abstract"),
    ),
    "Introduction": (
        Item("3a", "The care setting, the need, and models that exist"),
        Item("3b", "Who the model is for, who uses it, and when"),
        Item("3c", "Known health inequalities"),
        Item("4", "Aims: development, evaluation or both"),
    ),
    "Methods": (
        Item("5a", "Sources of data, and how typical they are"),
        Item("5b", "Dates of recruitment and follow-up"),
        Item("6a", "Setting, and the centres"),
        Item("6b", "Eligibility"),
        Item("6c", "Treatments, and how they were allowed for"),
        Item("7", "Preparing and checking the data"),
        Item("8a", "The outcome and its time horizon"),
        Item("8b", "Who judged the outcome"),
        Item("8c", "Blinding of the outcome"),
        Item("9a", "How predictors were chosen", development_only=True),
        Item("9b", "Definition and timing of predictors"),
        Item("9c", "Who judged the predictors"),
        Item("10", "Why the sample is large enough"),
        Item("11", "Handling of missing data"),
        Item("12a", "Use of the data for fitting and testing", development_only=True),
        Item("12b", "The form in which predictors entered", development_only=True),
        Item("12c", "Kind of model, tuning and internal validation", development_only=True),
        Item("12d", "Handling of differences between centres"),
        Item("12e", "Measures and plots of performance"),
        Item("12f", "Any updating after evaluation"),
        Item("12g", "How the evaluated predictions were computed"),
        Item("13", "Any correction for class imbalance"),
        Item("14", "Steps taken for fairness"),
        Item("15", "What the model puts out, and any thresholds", development_only=True),
        Item("16", "How the training and evaluation data differ"),
        Item("17", "Ethical approval and consent"),
    ),
    "Open science and involvement": (
        Item("18a", "Funding"),
        Item("18b", "Competing interests"),
        Item("18c", "The protocol"),
        Item("18d", "Registration"),
        Item("18e", "Access to the data"),
        Item("18f", "Access to the code"),
        Item("19", "The part taken by patients and the public"),
    ),
    "Results": (
        Item("20a", "Flow of participants, outcomes and follow-up"),
        Item("20b", "Characteristics of participants, and missing values"),
        Item("20c", "Comparison with the development sample"),
        Item("21", "Participants and events in each analysis"),
        Item("22", "The whole model, and the terms of its use", development_only=True),
        Item("23a", "Performance with intervals, overall and in subgroups"),
        Item("23b", "Differences in performance between centres"),
        Item("24", "Results of any updating"),
    ),
    "Discussion": (
        Item("25", "Interpretation, fairness included"),
        Item("26", "Limitations"),
        Item("27a", "Poor or absent inputs in practice", development_only=True),
        Item("27b", "What users must do and know", development_only=True),
        Item("27c", "Further research"),
    ),
}


PLACES = {
    "summary": "Summary",
    "data": "Methods: data",
    "variables": "Methods: outcomes and predictors",
    "missing": "Methods: missing data",
    "fitting": "Methods: model",
    "evaluation": "Methods: evaluation",
    "privacy": "Methods: privacy and software",
    "participants": "Participants",
    "size": "Sample size",
    "groups": "Subgroups",
    "sites": "Sites",
    "specification": "Specification",
    "limits": "Limitations",
}
"""These are the words of the link to each place in a report, by its anchor."""


class Claim(NamedTuple):
    place: str
    """This is one of the `PLACES`."""
    lacking: str = ""
    """The authors must supply this. With nothing, the item is met in full."""


class SiteEvidence(NamedTuple):
    """This is what a page shows of the model's performance at each centre."""

    has_figures: bool = False
    """At least two centres have a figure of their own for the same outcome."""
    has_summary: bool = False
    """A random-effects summary says how far the centres differ."""


def development_claims(
    study: Study, tasks: Sequence[Performance], sites: SiteEvidence, *, same_people: bool
) -> dict[str, Claim]:
    """Return a training report's claims. With `same_people`, those fitted were those evaluated."""
    claims = {
        "1": Claim("summary", "The population, and the title's wording"),
        "6a": Claim("participants", "Each site's setting and location"),
        "9a": Claim("variables", "Why these predictors"),
        "9b": Claim("participants", "How and when each was measured"),
        "10": Claim("size", "How the size was arrived at"),
        "12a": Claim("evaluation"),
        "12b": Claim("variables"),
        "12c": Claim("fitting", "Why this method"),
        "12g": Claim("specification"),
        "13": Claim("fitting"),
        "15": Claim("fitting"),
        "20a": Claim("participants", _flow_lacks(tasks)),
        "20b": Claim("participants", "Dates, and differences between groups"),
        "21": Claim("size", "" if all(map(measured, tasks)) else "Any counts that are withheld"),
        "22": Claim("specification", "Whether, and on what terms, others may use it"),
        "26": Claim("limits", "The limits of the data"),
        "27a": Claim("missing", "How users should deal with poor inputs"),
    }
    if same_people:
        claims |= {"16": Claim("evaluation"), "20c": Claim("size")}
    return claims | _common_claims(study, tasks, sites)


def validation_claims(
    study: Study, tasks: Sequence[Performance], sites: SiteEvidence
) -> dict[str, Claim]:
    claims = {
        "12g": Claim("evaluation", "Where the model is published"),
        "13": Claim("evaluation"),
        "20a": Claim("summary", _flow_lacks(tasks)),
        "21": Claim("summary", "" if all(map(measured, tasks)) else "Any counts that are withheld"),
    }
    return claims | _common_claims(study, tasks, sites)


def _common_claims(
    study: Study, tasks: Sequence[Performance], sites: SiteEvidence
) -> dict[str, Claim]:
    claims = {
        "4": Claim("data", "The aims"),
        "7": Claim("data", "What was done before the tables were read"),
        "8a": Claim("variables", "How, when and why it was assessed"),
        "11": Claim("missing", "Why values were missing"),
        "12f": Claim("evaluation"),
        "18f": Claim("privacy", "Where others can get the model and the study file"),
        "24": Claim("evaluation"),
    }
    if study.cohort_rules:
        claims["6b"] = Claim("data", "Who entered the tables")
    if study.population:
        lacking = "Why these subgroups"
        if not precise_groups(tasks, "by_subgroup"):
            lacking += ", and a comparison of them"
        claims["14"] = Claim("evaluation", lacking)
    if any(map(measured, tasks)):
        claims["12e"] = Claim("evaluation", "Why these measures")
        claims["23a"] = Claim("summary", _performance_lacks(tasks))
    return claims | _between_centres(tasks, sites)


def _between_centres(tasks: Sequence[Performance], sites: SiteEvidence) -> dict[str, Claim]:
    if sites.has_summary:
        lacking = "" if sites.has_figures else "Figures for each centre"
        return {"12d": Claim("evaluation"), "23b": Claim("sites", lacking)}
    if sites.has_figures:
        return {"23b": Claim("sites", "A measure of how far the centres differ")}
    if precise_groups(tasks, "by_environment") > 1:
        return {"23b": Claim("groups", "Figures for each centre, since these are for groups")}
    return {}


def _performance_lacks(tasks: Sequence[Performance]) -> str:
    if not precise_groups(tasks, "by_subgroup"):
        return "Figures for subgroups"
    every_part = (part for task in tasks for part in (task, *task.by_subgroup))
    return "" if all(map(measured, every_part)) else "The figures that are withheld"


def _flow_lacks(tasks: Sequence[Performance]) -> str:
    screened = "Those screened before the tables were made"
    is_timed = any(task.measure.horizons for task in tasks)
    return f"{screened}, and the time of follow-up" if is_timed else screened
