"""A regression's table of coefficients, and the joint tests of its terms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.support import Standing
from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.formula_design import Coefficient, FormulaDesign
from fedgrove_shared.metrics.wald import Estimates
from fedgrove_shared.study.formula import Term


class FittedTerms(NamedTuple):
    """Its terms are any intercepts and then the design's coefficients, on the study's own scale."""

    analysis: str
    ratio: str | None
    """This names the exponential of a coefficient, if that has a meaning."""
    design: FormulaDesign
    terms: Sequence[str]
    parameters: Estimates
    """These are as they were fitted. A calendar year can make the terms' own nearly collinear."""
    to_terms: Floats
    offsets: Floats | float
    """The terms are `to_terms` times the parameters, plus these."""
    standings: Sequence[Standing]
    """A term's figures mean nothing unless its standing `is_shown`."""
    means: Mapping[str, float]
    """This holds about the mean of each number that enters as a straight line."""

    @property
    def estimates(self) -> Estimates:
        return self.parameters.mapped(self.to_terms, self.offsets)

    @property
    def coefficients(self) -> dict[int, Coefficient]:
        """Return the design's coefficients, by their positions among the terms."""
        coefficients = self.design.coefficients
        return dict(enumerate(coefficients, start=len(self.terms) - len(coefficients)))


class Hypothesis(NamedTuple):
    """This says that some coefficients are all 0."""

    term: Term
    extent: str
    """These words follow the term's title, if the coefficients are not just its own."""
    positions: list[int]


def coefficient_lines(fitted: FittedTerms) -> list[Line]:
    """Return the rows of `coefficients.csv`. `low` and `high` are the ratio's, if there is one."""
    ratio = fitted.ratio
    coefficients = fitted.coefficients
    estimates = fitted.estimates
    lines = []
    for position, standing in enumerate(fitted.standings):
        wald = estimates.wald(position)
        value, low, high = (wald.ratios if ratio else wald.interval).tolist()
        figures = {
            "coefficient": wald.value,
            "standard_error": wald.error,
            **({ratio: value} if ratio else {}),
            "low": low,
            "high": high,
            "p_value": wald.p_value,
        }
        categories = coefficients[position].levels if position in coefficients else ()
        line: Line = {
            "analysis": fitted.analysis,
            "task": fitted.design.formula.outcome,
            "term": fitted.terms[position],
            **(figures if standing.is_shown else dict.fromkeys(figures)),
            "blank_counts_as": _blank_counts_as(fitted, position),
            "note": standing.note,
            "reference": " : ".join(fitted.design.levels[name][0] for name in categories) or None,
        }
        lines.append(line)
    return lines


def _blank_counts_as(fitted: FittedTerms, position: int) -> float | None:
    """Return what a blank counts as in the term of a variable whose blanks have their own."""
    coefficient = fitted.coefficients.get(position)
    if coefficient is None or len(coefficient.term) > 1:
        return None
    return 1 if coefficient.blanks else fitted.design.fills.get(coefficient.term[0].name)


def joint_test_lines(fitted: FittedTerms) -> list[Line]:
    """Return a Wald test of each hypothesis, over those of its coefficients that are shown."""
    lines: list[Line] = []
    for term, extent, positions in hypotheses(fitted):
        shown = [position for position in positions if fitted.standings[position].is_shown]
        statistic = p_value = None
        note = max(fitted.standings[position] for position in shown or positions).note
        if shown:
            statistic, p_value = fitted.parameters.joint_test(fitted.to_terms[shown])
            if len(shown) < len(positions):
                note = "; ".join(filter(None, (note, "it leaves out terms that have no figure")))
        lines.append(
            {
                "analysis": fitted.analysis,
                "term": fitted.design.title(term) + extent,
                "chi_square": statistic,
                "degrees_of_freedom": len(shown),
                "p_value": p_value,
                "note": note,
            }
        )
    return lines


def hypotheses(fitted: FittedTerms) -> Iterator[Hypothesis]:
    """Yield the sets of coefficients whose test does not depend on any reference level.

    So a term is tested together with the interactions that hold it. A term for its own blanks is
    no part of its effect.
    """
    for term in fitted.design.formula.terms:
        names = {factor.name for factor in term}
        holding = {
            position: coefficient
            for position, coefficient in fitted.coefficients.items()
            if names <= {factor.name for factor in coefficient.term} - coefficient.blanks
        }
        own = [position for position, coefficient in holding.items() if coefficient.term == term]
        if len(holding) > len(own):
            yield Hypothesis(term, ", with its interactions", list(holding))
        elif len(own) > 1 or len(term) > 1:
            yield Hypothesis(term, "", own)
        if len(term) == 1 and term[0].is_spline:
            curved = [position for position, column in holding.items() if names <= column.curves]
            yield Hypothesis(term, ", beyond a straight line", curved)
