"""A regression's table of coefficients, and the joint tests of its terms."""

from collections.abc import Iterator

import numpy as np

from fedgrove_server.explore.inference import Line, Wald, joint_test
from fedgrove_server.explore.regression import Regression


def coefficient_lines(fitted: Regression) -> list[Line]:
    """Return the rows of `coefficients.csv`. `low` and `high` are the ratio's, if there is one."""
    ratio = fitted.model.ratio
    coefficients = fitted.coefficients
    errors = np.sqrt(fitted.covariance.diagonal().clip(0))
    lines = []
    for position, standing in enumerate(fitted.standings):
        wald = Wald(float(fitted.estimates[position]), float(errors[position]))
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
            "analysis": fitted.design.formula.text,
            "task": fitted.model.name,
            "term": fitted.terms[position],
            **(figures if standing.is_shown else dict.fromkeys(figures)),
            "blank_counts_as": None,
            "note": standing.note,
            "reference": " : ".join(fitted.design.levels[name][0] for name in categories) or None,
        }
        lines.append(line)
    return lines


def joint_test_lines(fitted: Regression) -> list[Line]:
    """Return a Wald test of each hypothesis, over those of its coefficients that are shown."""
    lines: list[Line] = []
    for title, positions in _hypotheses(fitted):
        shown = [position for position in positions if fitted.standings[position].is_shown]
        statistic = p_value = None
        note = max(fitted.standings[position] for position in shown or positions).note
        if shown:
            covariance = fitted.covariance[np.ix_(shown, shown)]
            statistic, p_value = joint_test(fitted.estimates[shown], covariance)
            if len(shown) < len(positions):
                note = "; ".join(filter(None, (note, "it leaves out terms that have no figure")))
        lines.append(
            {
                "analysis": fitted.design.formula.text,
                "term": title,
                "chi_square": statistic,
                "degrees_of_freedom": len(shown),
                "p_value": p_value,
                "note": note,
            }
        )
    return lines


def _hypotheses(fitted: Regression) -> Iterator[tuple[str, list[int]]]:
    """Yield the sets of coefficients whose test does not depend on any reference level.

    So a term is tested together with the interactions that hold it.
    """
    design = fitted.design
    for term in design.formula.terms:
        names = {factor.name for factor in term}
        holding = {
            position: coefficient
            for position, coefficient in fitted.coefficients.items()
            if names <= {factor.name for factor in coefficient.term}
        }
        own = [position for position, coefficient in holding.items() if coefficient.term == term]
        title = design.title(term)
        if len(holding) > len(own):
            yield f"{title}, with its interactions", list(holding)
        elif len(own) > 1 or len(term) > 1:
            yield title, own
        if len(term) == 1 and term[0].is_spline:
            curved = [position for position, column in holding.items() if names <= column.curves]
            yield f"{title}, beyond a straight line", curved
