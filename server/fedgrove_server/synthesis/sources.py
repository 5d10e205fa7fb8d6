"""Inputs for made-up people, found by search so that `[derived]` gives back what was drawn.

A synopsis holds a derived feature, such as a body mass index, and not the height and weight that a
table must have. Expressions have no general inverse. So each input starts at random, and is changed
in turn, in every row at once. A row keeps a change that leaves its conditions no further from being
met. The inputs that result are consistent, and are otherwise like no one's.
"""

from collections.abc import Iterable, Sequence
from itertools import cycle, islice

import numpy as np

from fedgrove_server.synthesis.conditions import Columns, Condition
from fedgrove_server.synthesis.values import any_values, limits, tidied
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Date, Declared, Number

SWEEPS = 40
"""Each input is changed at most so many times in each part of the search."""
EARLY_COST = 0.1
"""In the middle of the search, an invalid value counts for this share of a wrong level."""
SMALLEST_STEP = 1e-5
"""A number's steps are spread evenly in their logarithm, from this share of its range to all."""
MOVES = ("step", "leap", "step", "blank")
"""The sweeps take turns to change an input a little, to draw it afresh, and to make it blank."""


class SourceSearch:
    def __init__(
        self,
        study: Study,
        drawn: Columns,
        conditions: Sequence[Condition],
        random: np.random.Generator,
    ) -> None:
        self._study = study
        self._drawn = drawn
        self._conditions = conditions
        self._random = random
        self._rows = len(next(iter(drawn.values())))

        derivation = study.derivation
        self._values = {
            name: drawn.get(name, np.full(self._rows, np.nan))
            for name in study.variables
            if name not in derivation.formulas
        }
        # What was omitted stays blank, unless a rule or a measured variable is made from it.
        wanted = {*drawn, *derivation.criteria_columns, *study.cohort.only, *study.cohort.complete}
        sources = derivation.sources(wanted)
        self._free = [name for name in sources if name in self._values and name not in drawn]
        for name in self._free:
            self._values[name] = any_values(study.variables[name], self._rows, random)

    def solve(self) -> tuple[dict[str, Floats], Floats]:
        """Return every variable, and rows × conditions of the gaps that are left."""
        everyone = np.arange(self._rows)
        # Rows first become eligible. They may then be invalid on their way to a match, and at last
        # validity outweighs every match.
        overriding = len(self._conditions)
        for costs in ((1, 0, 0), (overriding, EARLY_COST, 1), (overriding, overriding, 1)):
            counted = [condition for condition in self._conditions if costs[condition.need]]
            if counted and self._free:
                self._search(counted, np.array([costs[condition.need] for condition in counted]))
        values = self._variables(self._study.variables, everyone, {})
        return values, self._gaps(self._conditions, everyone, {})

    def _search(self, conditions: list[Condition], costs: Floats) -> None:
        """Change each input in turn, in the rows that miss a condition on which it bears."""
        gaps = self._gaps(conditions, np.arange(self._rows), {})
        sources = [self._study.derivation.sources(condition.columns) for condition in conditions]
        for move in islice(cycle(MOVES), SWEEPS):
            for name in self._free:
                affected = np.flatnonzero([name in names for names in sources])
                rows = np.flatnonzero(gaps[:, affected].any(axis=1))
                if len(rows):
                    block = np.ix_(rows, affected)
                    chosen = [conditions[position] for position in affected]
                    gaps[block] = self._improve(
                        name, move, rows, chosen, costs[affected], gaps[block]
                    )

    def _improve(
        self,
        name: str,
        move: str,
        rows: Ints,
        conditions: list[Condition],
        costs: Floats,
        gaps: Floats,
    ) -> Floats:
        """Try a random change of one input and then a secant step, and return the rows' gaps."""
        variable = self._study.variables[name]
        start = self._values[name][rows]
        best = gaps.copy()

        def attempt(values: Floats) -> Floats:
            tried = self._gaps(conditions, rows, {name: values})
            better = np.abs(tried) @ costs <= np.abs(best) @ costs
            self._values[name][rows[better]] = values[better]
            best[better] = tried[better]
            return tried

        proposal = self._proposal(variable, move, start)
        tried = attempt(proposal)
        if isinstance(variable, Number | Date) and move != "blank":
            # The secant aims at the condition on a number that this input moved the most.
            before, after = _distances(gaps), _distances(tried)
            aim = np.arange(len(rows)), np.nan_to_num(np.abs(after - before)).argmax(axis=1)
            with np.errstate(all="ignore"):
                root = start - before[aim] * (proposal - start) / (after[aim] - before[aim])
            attempt(tidied(np.where(np.isfinite(root), root, self._values[name][rows]), variable))
        return best

    def _proposal(self, variable: Declared | Date, move: str, values: Floats) -> Floats:
        if move == "blank":
            return np.full(len(values), np.nan)
        random = self._random
        fresh = any_values(variable, len(values), random)
        if move == "leap" or not isinstance(variable, Number | Date):
            return fresh
        low, high = limits(variable)
        sizes = SMALLEST_STEP ** random.random(len(values)) * (high / 2 - low / 2)
        stepped = tidied(values + sizes * random.standard_normal(len(values)), variable)
        return np.where(np.isnan(values), fresh, stepped)

    def _gaps(self, conditions: Sequence[Condition], rows: Ints, changes: Columns) -> Floats:
        names = {name for condition in conditions for name in condition.columns}
        values = self._variables(names, rows, changes)
        drawn = {name: column[rows] for name, column in self._drawn.items()}
        gaps = (np.broadcast_to(rule.gap(values, drawn), len(rows)) for rule in conditions)
        return np.column_stack([*gaps])

    def _variables(self, names: Iterable[str], rows: Ints, changes: Columns) -> dict[str, Floats]:
        """Return these variables and all that they are made from, with some inputs changed."""
        derivation = self._study.derivation
        needed = derivation.needed_for(names)
        values = {name: column[rows] for name, column in self._values.items() if name in needed}
        values |= changes
        for name, formula in derivation.formulas.items():
            if name in needed:
                values[name] = formula.evaluate(values, len(rows))
        return values


def _distances(gaps: Floats) -> Floats:
    """Return a number's signed distance d from its gap, d ÷ (1 + |d|) ÷ 2. Any other gives NaN."""
    room = 1 - 2 * np.abs(gaps)
    return 2 * gaps / np.where(room > 0, room, np.nan)
