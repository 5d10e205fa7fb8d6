"""The columns of Table 1 from exact sums, less every figure that would show 1 to 9 people."""

import math
from collections.abc import Mapping

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.bins import round_steps
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.small_counts import is_small, to_tens
from fedgrove_shared.stages.tabulate.column import band_means, certain, column_of
from fedgrove_shared.stages.tabulate.hiding import (
    Layout,
    Split,
    beside_a_few,
    hidden_counts,
    hidden_means,
)
from fedgrove_shared.stages.tabulate.messages import Tabulate
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.table import HEADCOUNT, QUANTILES, Column, Line, tabulated
from fedgrove_shared.variables import Number

FEW_VALUES = 4
"""If a number takes no more values than this, its mean and SD come close to giving their counts."""


class ExactTable:
    """`sums` has every column's, and `splits` says how they add up. The first is everyone's.

    Counts are of rows. With a `group`, a summary needs as many rows as `MIN_COUNT` of the study's
    `people` have on average.
    """

    def __init__(
        self,
        sums: Floats,
        splits: list[Split],
        implied: Flags,
        request: Tabulate,
        study: Study,
        people: float,
    ) -> None:
        self.columns = [column_of(column, request, study) for column in sums]
        """With None for each figure that is hidden."""
        lines, variables = _counted_lines(study)
        self._counts = np.array([[_value(own[line]) for own in self.columns] for line in lines])
        self._layout = Layout(variables, splits, implied)
        self._hidden, marked = hidden_counts(self._counts, self._layout)
        self._beside_a_few = beside_a_few(self._counts, self._layout)
        self._people_per_row = people / max(self._counts[0, 0], 1)
        for (name, variable, _), span in request.layout(study):
            if isinstance(variable, Number):
                bands = np.array([band_means(column[span], request, name) for column in sums])
                self._guard_summaries(name, bands[:, 0], bands[:, 1])
        for line, place in np.argwhere(self._hidden):
            self.columns[place][lines[line]] = None
        self.small = [{lines[line] for line in np.flatnonzero(column)} for column in marked.T]
        """For each column, the hidden counts of which a page may say that they are small."""

    def levels(self, name: str) -> Floats:
        """Everyone's counts of a variable's levels, or of those with a number, by `_filled_in`."""
        lines = self._layout.variables[name]
        return self._filled_in(self._counts[lines, 0], self._hidden[lines, 0])[1:]

    def headcounts(self, split: Split) -> Floats:
        """Those of the parts of a split of everyone, by `_filled_in`."""
        return self._filled_in(self._counts[0, split.parts], self._hidden[0, split.parts])

    def _filled_in(self, parts: Floats, hidden: Flags) -> Floats:
        """Stand-ins for the parts of everyone, which tell no more than the table does.

        A small count is taken as 0, and the other hidden ones share what is left. Rounding them
        would not do, since an exact total and a rounded part can leave the rest one value.
        """
        everyone = to_tens(parts.sum()) if self._hidden[0, 0] else parts.sum()
        shown = np.where(hidden, 0, parts)
        shares = np.where(hidden, to_tens(parts), 0)
        filled: Floats = shown + max(everyone - shown.sum(), 0) * shares / max(shares.sum(), 1)
        return filled

    def _guard_summaries(self, name: str, counts: Floats, values: Floats) -> None:
        """`counts` and `values` are columns × bands of one number."""
        known = counts.sum(axis=1)
        kinds = [known]
        taken = counts[0] > 0
        # Where most of a column share one value, its mean describes those who differ.
        is_majority = (counts > known[:, None] / 2)[known >= MIN_COUNT].any(axis=0)
        is_majority |= counts[0] > known[0] / 2
        for band in np.flatnonzero(taken if taken.sum() == 2 else is_majority):
            kinds.append(known - counts[:, band])
        people = np.array(kinds) * self._people_per_row
        without_count = self._hidden[self._layout.variables[name][1]]
        without_mean = hidden_means(people, self._layout, self._beside_a_few)
        overall_mean = _value(self.columns[0][Line(name, "", "mean")])
        distinct = (counts > 0).sum(axis=1)
        is_solvable = (distinct > 2) & (distinct <= FEW_VALUES) & is_small(counts).any(axis=1)
        # If everyone's values are few, any column could give another by subtraction.
        has_rare_value = is_solvable | (2 < distinct[0] <= FEW_VALUES and is_small(counts).any())
        for place, column in enumerate(self.columns):
            if is_small(people[0, place]):
                column |= {Line(name, "", key): None for key in QUANTILES}
            elif without_count[place]:
                _blur(column, name, counts[place], values[place], overall_mean)
            elif known[place] and (without_mean[place] or has_rare_value[place]):
                # The share by which a quartile is interpolated would tell a count.
                column |= _exact_figures(name, _order_statistics(counts[place], values[place]))
            if has_rare_value[place] and not without_mean[place] and known[place]:
                _round_to_tens_of_people(
                    column, name, known[place], np.ptp(values[place, counts[place] > 0])
                )
            if without_mean[place]:
                column |= {Line(name, "", key): None for key in ("mean", "sd")}


def _counted_lines(study: Study) -> tuple[list[Line], dict[str, list[int]]]:
    """The lines that hold counts, and the positions among them of each variable's."""
    lines = [HEADCOUNT]
    variables = {}
    for name, variable, _ in tabulated(study):
        levels = [""] if isinstance(variable, Number) else variable.levels
        start = len(lines)
        lines += [Line(name, "", "missing"), *(Line(name, level, "count") for level in levels)]
        variables[name] = list(range(start, len(lines)))
    return lines, variables


def _blur(column: Column, name: str, counts: Floats, values: Floats, overall_mean: float) -> None:
    """Make a number's summaries fit the counts around its hidden one as well as they fit that.

    A mean gives its count n away if it is a whole number of the values' spacing over n, or if it
    must balance the other columns' means. So it is rounded, with the SD, to a step of at least
    max(spacing, 2·s) ÷ n, where s is the root mean square distance from everyone's mean. Quartiles
    become order statistics, since the share by which they are interpolated tells n modulo 4.
    """
    mean = _value(column[Line(name, "", "mean")])
    sd = _value(column[Line(name, "", "sd")])
    gaps = np.diff(values[counts > 0])
    spacing = gaps.min() if len(gaps) else 0
    least_step = max(spacing, 2 * math.hypot(sd, mean - overall_mean)) / counts.sum()
    blurred = {"mean": _rounded(mean, least_step), "sd": _rounded(sd, least_step)}
    column |= _exact_figures(name, blurred | _order_statistics(counts, values))


def _order_statistics(counts: Floats, values: Floats) -> dict[str, float]:
    """Return the quartiles as the values that are nearest to them in rank."""
    ranks = {key: round(level * (counts.sum() - 1)) for key, level in QUANTILES.items()}
    running = counts.cumsum()
    return {key: values[np.searchsorted(running, rank, "right")] for key, rank in ranks.items()}


def _exact_figures(name: str, figures: Mapping[str, float | None]) -> Column:
    return {Line(name, "", key): certain(value) for key, value in figures.items()}


def _round_to_tens_of_people(column: Column, name: str, known: float, span: float) -> None:
    """Round a mean and SD to the steps by which `MIN_COUNT` people can move them.

    For a number with few values, n, Σx and Σx² would give the count of each. One person moves the
    mean by up to span ÷ n, and the variance by up to span² ÷ n. A figure whose step would be too
    coarse to mean much is hidden.
    """
    mean = _value(column[Line(name, "", "mean")])
    variance = _value(column[Line(name, "", "sd")]) ** 2
    step = MIN_COUNT * span / known
    figures = {
        "mean": _rounded(mean, step) if 100 * step**2 < variance else None,
        "sd": math.sqrt(_rounded(variance, step * span)) if 5 * step * span < variance else None,
    }
    column |= _exact_figures(name, figures)


def _rounded(value: float, least_step: float) -> float:
    """To the finest step of 1, 2 or 5 times a power of ten that is at least `least_step`."""
    if not least_step:
        return value
    exponent = math.floor(math.log10(least_step))
    step = next(float(step) for step in round_steps(least_step) if step >= least_step)
    return round(round(value / step) * step, -exponent)


def _value(figure: Estimate | None) -> float:
    return figure.value if figure else 0.0
