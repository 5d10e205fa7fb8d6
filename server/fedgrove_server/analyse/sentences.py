"""An analysis's result in sentences, for the report and for the terminal."""

from fedgrove_server.analyse.findings import Finding
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.wording import measure_title, p_text
from fedgrove_shared.reporting.cells import figures

MOST_NAMED = 3
"""A headline gives at most so many figures."""


def headline(finding: Finding) -> str:
    """Return the effect if there is one, and otherwise the formula's first term."""
    if finding.fit is None:
        return f"No result. {finding.result.problem}"
    declared = finding.analysis.declared
    outcome = finding.outcome_titles[finding.analysis.formula.outcome]
    if contrasts := finding.contrasts:
        lines = [line for line in contrasts if line["measure"] == contrasts[0]["measure"]]
        measure = str(lines[0]["measure"])
        named = [
            (f"{declared.effect} = {line['level']} against {line['reference']}", "value", line)
            for line in lines
        ]
    else:
        measure = finding.model.ratio or "coefficient"
        first = finding.analysis.formula.terms[0]
        if first[0].is_spline:
            test = finding.tests[0]
            if test["p_value"] is None:
                return f"The curve in {first[0].name} is {test['note']}."
            return f"For {outcome}, the test of {test['term']} gives {p_words(test)}."
        named = [
            (_term_title(finding.coefficients[place]), measure, finding.coefficients[place])
            for place, coefficient in finding.terms.coefficients.items()
            if coefficient.term == first and not coefficient.blanks
        ]
    if measure == "rate_difference" and (exposure := getattr(finding.outcome, "exposure", None)):
        outcome += f", per unit of {exposure}"
    parts = [f"{name}, {_estimate(line, key)}" for name, key, line in named[:MOST_NAMED]]
    more = f"; and {len(named) - MOST_NAMED} more" if len(named) > MOST_NAMED else ""
    return f"{measure_title(measure)} for {outcome}: {'; '.join(parts)}{more}."


def people(finding: Finding, unit: str) -> str:
    """Return a sentence that counts those whom the analysis took."""
    assert finding.fit
    counts = finding.fit.counts
    sentence = f"It took about {counts.analysed:,.0f} of the {counts.eligible:,.0f} eligible {unit}"
    if counts.events is not None:
        sentence += f", of whom {counts.events:,.0f} had an event"
    if finding.imputations > 1:
        some = f"{counts.incomplete:,.0f}" if counts.incomplete else "a few"
        sentence += f". Blanks were imputed for {some}"
    if finding.analysis.declared.missing == "impute":
        sentence += ". Any site with too few values to impute from left its incomplete records out"
    return f"{sentence}."


def errors(finding: Finding) -> str:
    """Return a sentence that says where the standard errors come from."""
    assert finding.fit
    equation = finding.fit.model.equation
    sentence = "Standard errors are the model's own"
    if finding.study.privacy.noise:
        sentence = "Standard errors allow for the noise"
    elif equation.is_clustered:
        sentence = f"Standard errors are robust, and clustered by {finding.study.columns.group}"
    elif equation.uses_sandwich:
        sentence = "Standard errors are robust"
    if finding.imputations > 1:
        sentence += f", and joined over {finding.imputations} imputations by Rubin's rules"
    if finding.fit.exact_ties:
        sentence += ". Many times are tied, so the fit is by the exact partial likelihood"
    return f"{sentence}."


def _term_title(line: Line) -> str:
    return (
        f"{line['term']} against {line['reference']}"
        if line["reference"]
        else f"one unit of {line['term']}"
    )


def _estimate(line: Line, key: str) -> str:
    if line[key] is None:
        return str(line["note"])
    is_risk = line.get("measure") == "risk_difference"
    scale = 100 if is_risk else 1
    value, low, high = (figures(scale * float(line[end] or 0)) for end in (key, "low", "high"))
    value += " percentage points" if is_risk else ""
    remarks = [f"{low} to {high}", *([p_words(line)] if line["p_value"] is not None else [])]
    return f"{value} ({'; '.join(remarks + ['unsure'] * bool(line['note']))})"


def p_words(line: Line) -> str:
    text = p_text(float(line["p_value"] or 0))
    return f"p {text[0]} {text[1:]}" if text.startswith("<") else f"p = {text}"
