"""A regression's odds, rate or hazard ratios, each beside the one that its model predicts with.

The two answer different questions. The estimate is nearly unbiased, and has an interval, so it is
the one to report. The model's is shrunk towards no effect as far as noise leaves it in doubt, and
multiplied by the calibration slope, since that predicts better.

`methods.regression.ratios` works them out, and the template `ratios.html` prints them.
"""

import math
from typing import NamedTuple

from fedgrove_shared.reporting.cells import Cell, figures, number, shown, withheld
from fedgrove_shared.reporting.table import Row

MOST_DECIMALS = 6
"""A cell that would need more decimals than this is given in significant figures instead."""


class TermEffect(NamedTuple):
    """This is one term's effect on one outcome, as a ratio or, for a number, as a difference."""

    outcome: str
    contrast: str
    estimate: tuple[float, float, float] | None
    """This holds the value and the two ends of its interval, if the term could be estimated."""
    in_model: tuple[float, ...]
    """A time to an event has one for each period, and any other outcome has just one."""
    note: str


class Ratios(NamedTuple):
    name: str
    """This is "Odds ratio", "Rate ratio", "Hazard ratio" or "Difference"."""
    no_effect: float
    effects: list[TermEffect]

    @property
    def has_periods(self) -> bool:
        return any(len(effect.in_model) > 1 for effect in self.effects)

    @property
    def has_notes(self) -> bool:
        return any(effect.note for effect in self.effects)

    def rows(self) -> list[Row]:
        rows = []
        has_notes = self.has_notes
        for effect in self.effects:
            notes = [effect.note] if has_notes else []
            rows.append(Row([effect.contrast, *self._cells(effect), *notes], effect.outcome))
        return rows

    def _cells(self, effect: TermEffect) -> tuple[Cell, Cell]:
        """Return the estimate and the model's figure, all to the same number of decimals."""
        digits = self._decimals(effect)

        def text(value: float) -> str:
            return figures(value) if digits > MOST_DECIMALS else number(value, digits)

        estimate = withheld("none")
        if effect.estimate:
            value, low, high = effect.estimate
            estimate = shown(
                text(value), value, f"({text(low)} to {text(high)})", low=low, high=high
            )
        if not effect.in_model:
            return estimate, withheld("not used")
        first, *later = effect.in_model
        if not later:
            return estimate, shown(text(first), first)
        periods = {f"period {place}": value for place, value in enumerate(later, start=2)}
        aside = f"then {', '.join(map(text, later))}"
        return estimate, shown(text(first), first, aside, tint=0, **periods)

    def _decimals(self, effect: TermEffect) -> int:
        """Return enough to tell an interval's ends apart, and a ratio's lower end from 0."""
        values = effect.estimate or effect.in_model or (self.no_effect,)
        width = max(values) - min(values) if effect.estimate else abs(values[0])
        if not self.no_effect:
            return _decimals_for(width / 10)
        return max(2, _decimals_for(width), _decimals_for(min(values)))


def _decimals_for(size: float) -> int:
    """Return the decimals that give a positive number its first significant figure."""
    return max(-math.floor(math.log10(size)), 0) if size > 0 else 0
