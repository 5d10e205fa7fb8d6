"""A regression's odds, rate or hazard ratios, each beside the one that its model predicts with.

The two answer different questions. The estimate is nearly unbiased, and has an interval, so it is
the one to report. The model's is shrunk towards no effect as far as noise leaves it in doubt, and
multiplied by the calibration slope, since that predicts better.

`methods.regression.ratios` works them out, and the template `ratios.html` prints them.
"""

from typing import NamedTuple

from fedgrove_shared.reporting.cells import Cell, alike, figures, interval, number, shown, withheld
from fedgrove_shared.reporting.table import Row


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

    def clear_effects(self) -> dict[str, tuple[list[str], list[str]]]:
        """Return, by outcome, the contrasts whose interval lies above no effect, and below it."""
        by_outcome: dict[str, tuple[list[str], list[str]]] = {}
        for effect in self.effects:
            higher, lower = by_outcome.setdefault(effect.outcome, ([], []))
            if effect.estimate and not effect.note:
                _, low, high = effect.estimate
                if low > self.no_effect:
                    higher.append(effect.contrast)
                elif high < self.no_effect:
                    lower.append(effect.contrast)
        return by_outcome

    def rows(self) -> list[Row]:
        rows = []
        has_notes = self.has_notes
        for effect in self.effects:
            notes = [effect.note] if has_notes else []
            rows.append(Row([effect.contrast, *self._cells(effect), *notes], effect.outcome))
        return rows

    def _cells(self, effect: TermEffect) -> tuple[Cell, Cell]:
        """Return the estimate, and the model's figure with as many decimals."""
        estimate = withheld("none")
        written = figures(effect.in_model[0]) if effect.in_model else ""
        if effect.estimate:
            is_ratio = self.no_effect == 1
            estimate = interval(*effect.estimate, is_ratio=is_ratio)
            written = alike(*effect.estimate, is_ratio=is_ratio)[0]
        if not effect.in_model:
            return estimate, withheld("not used")
        digits = len(written.partition(".")[2])
        first, *later = (
            figures(value) if "e" in written else number(value, digits) for value in effect.in_model
        )
        aside = f"then {', '.join(later)}" if later else ""
        periods = {f"period {place}": value for place, value in enumerate(effect.in_model[1:], 2)}
        return estimate, shown(first, effect.in_model[0], aside, tint=0, **periods)
