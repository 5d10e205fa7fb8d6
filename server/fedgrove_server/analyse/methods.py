"""An analysis's methods, as a paper would give them.

The terms of approval say the same with the table's own column names: see `analysis.wording`.
"""

from collections.abc import Iterator

from fedgrove_server.analyse.findings import Finding
from fedgrove_server.explore import statements, vocabulary
from fedgrove_shared.amounts import amount, with_unit
from fedgrove_shared.reporting import titles
from fedgrove_shared.reporting.cells import listed
from fedgrove_shared.study.formula import MODEL_NAMES

_MISSING = {
    "complete": "Records with a missing value in any of the model's variables were left out.",
    "indicator": "Missing values of a predictor were given an indicator term of their own.",
    "impute": (
        "Missing predictors were imputed within each site, and a site with too few values to "
        "impute from left its incomplete records out."
    ),
}


def paragraph(finding: Finding) -> Iterator[str]:
    """Yield the sentences that say what was fitted, to whom, and how."""
    yield _model(finding)
    if finding.fit:
        yield from _splines(finding)
    if finding.analysis.declared.where:
        yield _eligibility(finding)
    yield _MISSING[finding.analysis.declared.missing]
    if finding.fit:
        yield from statements.assumptions(finding.account)
        yield _errors(finding)


def _model(finding: Finding) -> str:
    study = finding.study
    formula = finding.analysis.formula
    kind = study.outcomes[formula.outcome].type
    sites = "a single intercept"
    if kind == "survival":
        sites = "a stratum for each site"
    elif finding.analysis.declared.site_intercepts:
        sites = "an intercept for each site"
    main = [vocabulary.phrase(study, name) for name in formula.variables]
    verb = "was" if finding.fit else "was to be"
    sentence = (
        f"{vocabulary.capitalised(MODEL_NAMES[kind])} {verb} used to relate "
        f"{vocabulary.phrase(study, formula.outcome)} to {listed(main)}, with {sites}."
    )
    interactions = [
        " with ".join(vocabulary.phrase(study, factor.name) for factor in term)
        for term in formula.terms
        if len(term) > 1
    ]
    if interactions:
        noun = "interactions" if len(interactions) > 1 else "interaction"
        sentence += f" The model also had the {noun} of {listed(interactions)}."
    return sentence


def _splines(finding: Finding) -> Iterator[str]:
    assert finding.fit
    for name, knots in finding.fit.model.terms.knots.items():
        places = listed(amount(knot, None) for knot in knots)
        yield (
            f"A natural cubic spline was used for {vocabulary.phrase(finding.study, name)}, with "
            f"knots at {with_unit(places, titles.unit_of(finding.study, name))}."
        )


def _eligibility(finding: Finding) -> str:
    """Quote the condition as it was approved, and say what its names and codes stand for."""
    analysis = finding.analysis
    study = finding.study
    held = study.features | study.outcome_columns
    names = sorted({name for condition in analysis.conditions for name in condition.columns})
    glosses = []
    for name in names:
        meaning = vocabulary.phrase(study, name)
        if unit := getattr(held[name], "unit", None):
            meaning += f" in {unit}"
        if labels := getattr(held[name], "labels", None):
            meaning += f" ({'; '.join(f'{code} is {words}' for code, words in labels.items())})"
        if meaning != name:
            glosses.append(f"“{name}” is {meaning}")
    condition = " ".join(str(analysis.declared.where).split())
    glossary = f", where {listed(glosses)}" if glosses else ""
    return f"Records were eligible if they met the condition “{condition}”{glossary}."


def _errors(finding: Finding) -> str:
    """Return the sentences that say where the standard errors come from."""
    assert finding.fit
    equation = finding.fit.model.equation
    sentence = "Standard errors were model-based"
    if finding.study.privacy.noise:
        sentence = "Standard errors allowed for the privacy noise"
    elif equation.is_clustered:
        sentence = f"Standard errors were robust, and clustered by {finding.study.columns.group}"
    elif equation.uses_sandwich:
        sentence = "Standard errors were robust"
    if finding.imputations > 1:
        sentence += f". The fits to {finding.imputations} imputations were pooled by Rubin's rules"
    if finding.fit.exact_ties:
        sentence += ". Since many times were tied, the exact partial likelihood was used"
    return f"{sentence}."
