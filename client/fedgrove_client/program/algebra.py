"""The algebra in which an outcome type's formula becomes steps of an exported program."""

from collections.abc import Sequence

from fedgrove_client.program.terms import BLANK, Define, Term, as_term, case, clip, interpolated
from fedgrove_shared.arrays import Floats

_MAX_EXPONENT = 40
"""Beyond this a risk is within 1e-17 of 0 or 1, and far beyond it EXP fails in some databases."""


class TermAlgebra:
    """This is an `Algebra` of terms.

    Each result is a step, so that an engine works it out only once.
    """

    def __init__(self, define: Define) -> None:
        self._define = define

    def exp(self, x: Term) -> Term:
        return self._define(self._exp(x))

    def expm1(self, x: Term) -> Term:
        return self._define(self._exp(x) - 1)

    def expit(self, x: Term) -> Term:
        return self._define(as_term(1) / (self._exp(-x) + 1))

    def softplus(self, x: Term) -> Term:
        x = self._define(x)
        return self._define(case((x > _MAX_EXPONENT, x), otherwise=Term.of("ln", self._exp(x) + 1)))

    def at_most(self, x: Term, high: float) -> Term:
        x = self._define(x)
        return self._define(case((x > high, high), otherwise=x))

    def clip(self, x: Term, low: float, high: float) -> Term:
        return self._define(clip(self._define(x), low, high))

    def interpolate(self, x: Term, knots: Floats, heights: Floats) -> Term:
        return self._define(interpolated(self._define(x), knots, heights))

    def running_minimum(self, values: Sequence[Term]) -> list[Term]:
        return self._running("<", values)

    def running_maximum(self, values: Sequence[Term]) -> list[Term]:
        return self._running(">", values)

    def blank(self, x: Term) -> Term:
        return BLANK

    def _exp(self, x: Term) -> Term:
        return Term.of("exp", clip(self._define(x), -_MAX_EXPONENT, _MAX_EXPONENT))

    def _running(self, comparison: str, values: Sequence[Term]) -> list[Term]:
        """Return the best so far. This works by halves, or many levels would make a long chain."""
        if len(values) < 2:
            return [self._define(value) for value in values]
        half = len(values) // 2
        first_half = self._running(comparison, values[:half])
        best = first_half[-1]
        second_half = [
            self._define(case((Term.of(comparison, value, best), value), otherwise=best))
            for value in self._running(comparison, values[half:])
        ]
        return first_half + second_half
