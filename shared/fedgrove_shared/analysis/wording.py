"""An analysis in plain words, for the terms of approval and for the report."""

from collections.abc import Iterator

from fedgrove_shared.analysis.arms import subgroups_of
from fedgrove_shared.analysis.imputation import IMPUTATIONS
from fedgrove_shared.reporting.cells import listed
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.formula import MODEL_NAMES, Factor, Term
from fedgrove_shared.study.protocol import ParsedAnalysis

_BLANKS = {
    "complete": "A record with a blank in any of those is left out.",
    "indicator": "A feature's blanks have a term of their own.",
    "impute": f"Each site imputes its features' blanks {IMPUTATIONS} times, from its own records.",
}


def in_words(analysis: ParsedAnalysis, study: Study) -> Iterator[str]:
    """Yield the sentences that say what is fitted, to whom, and what is read from it."""
    declared = analysis.declared
    outcome = analysis.formula.outcome
    family = study.outcomes[outcome]
    model = MODEL_NAMES[family.type]
    terms = listed([_term(term) for term in analysis.formula.terms])
    sites = "an intercept for each site" if declared.site_intercepts else "one intercept"
    sites = "a stratum for each site" if family.type == "survival" else sites
    yield f"{model[0].upper()}{model[1:]} of {outcome} on {terms}, with {sites}."
    if declared.where:
        yield f"It takes only the records where {' '.join(declared.where.split())}."
    yield _BLANKS[declared.missing]
    if declared.effect:
        attributes = dict.fromkeys(group.attribute for group in subgroups_of(analysis, study))
        places = [f"by {attribute}" for attribute in attributes]
        places += ["by site"] if study.report.by_site else []
        where = f", {listed(['overall', *places])}" if places else ""
        curves = ", and gives each its curve over time" if family.type == "survival" else ""
        yield f"It compares the levels of {declared.effect}{where}{curves}."


def _term(term: Term) -> str:
    factors = [_factor(factor) for factor in term]
    return factors[0] if len(term) == 1 else f"the interaction of {' with '.join(factors)}"


def _factor(factor: Factor) -> str:
    return f"a curve in {factor.name}" if factor.is_spline else factor.name
