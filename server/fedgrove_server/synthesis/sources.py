"""Inputs for made-up people, found by search so that `[derived]` gives back what was drawn.

A synopsis holds a derived feature, such as a body mass index, and not the height and weight that a
table must have. Expressions have no general inverse. So each input starts at random, and is changed
in turn, in every row at once. A row keeps a change that leaves its conditions no further from being
met. The inputs that result are consistent, and are otherwise like no one's.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from fedgrove_server.synthesis.conditions import Columns, Condition
from fedgrove_server.synthesis.values import any_values, limits, tidied
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Date, Number

SWEEPS = 60
"""Each input is changed at most so many times."""
SMALLEST_STEP = 1e-5
"""A number's steps are spread evenly in their logarithm, from this share of its range to all."""
BLANK_SHARE = 0.1
LEAP_SHARE = 0.2
"""These shares of the changes make an input blank, and draw it afresh."""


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
        gaps = self._gaps(self._conditions, everyone, {})
        sources = self._study.derivation.sources
        reach = [sources(condition.columns) for condition in self._conditions]
        for _ in range(SWEEPS):
            for name in self._free:
                affected = [position for position, names in enumerate(reach) if name in names]
                rows = np.flatnonzero(gaps[:, affected].any(axis=1))
                if len(rows):
                    block = np.ix_(rows, np.array(affected))
                    conditions = [self._conditions[position] for position in affected]
                    gaps[block] = self._improve(name, rows, conditions, gaps[block])
        return self._variables(self._study.variables, everyone, {}), gaps

    def _improve(self, name: str, rows: Ints, conditions: list[Condition], gaps: Floats) -> Floats:
        """Try a random change of one input and then a secant step, and return the rows' gaps."""
        variable = self._study.variables[name]
        costs = np.array([len(conditions) if rule.is_required else 1 for rule in conditions])
        start = self._values[name][rows]
        best = gaps.copy()

        def attempt(values: Floats) -> Floats:
            tried = self._gaps(conditions, rows, {name: values})
            better = np.abs(tried) @ costs <= np.abs(best) @ costs
            self._values[name][rows[better]] = values[better]
            best[better] = tried[better]
            return tried

        proposal = self._proposal(name, start)
        tried = attempt(proposal)
        if isinstance(variable, Number | Date):
            # The secant aims at the condition on a number that this input moved the most.
            before, after = _distances(gaps), _distances(tried)
            aim = np.arange(len(rows)), np.nan_to_num(np.abs(after - before)).argmax(axis=1)
            with np.errstate(all="ignore"):
                root = start - before[aim] * (proposal - start) / (after[aim] - before[aim])
            attempt(tidied(np.where(np.isfinite(root), root, self._values[name][rows]), variable))
        return best

    def _proposal(self, name: str, values: Floats) -> Floats:
        variable = self._study.variables[name]
        random = self._random
        proposal = any_values(variable, len(values), random)
        if isinstance(variable, Number | Date):
            low, high = limits(variable)
            sizes = SMALLEST_STEP ** random.random(len(values)) * (high / 2 - low / 2)
            stepped = tidied(values + sizes * random.standard_normal(len(values)), variable)
            leaps = np.isnan(values) | (random.random(len(values)) < LEAP_SHARE)
            proposal = np.where(leaps, proposal, stepped)
        return np.where(random.random(len(values)) < BLANK_SHARE, np.nan, proposal)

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
