"""A study's derived variables and `[cohort] where`, worked out for one table."""

from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa

from fedgrove_client.tables import spill
from fedgrove_client.tables.parsing.columns import Columns, Parsed
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.expression import Expression
from fedgrove_shared.variables import Number


class DerivedColumns:
    def __init__(self, study: Study, columns: Columns, parse: Callable[[str], Parsed]) -> None:
        self._study = study
        self._columns = columns
        self._parse = parse
        self._formulas = study.derivation.formulas
        self._values: dict[str, Floats] = {}

    def add(self, names: Collection[str]) -> None:
        """Put the derived ones among the table's columns, to be checked like any other.

        An outcome that lacks a column is left out: `died IS NOT NULL` would say that no one died.
        """
        derivation = self._study.derivation
        needed = derivation.needed_for(names)
        for name, formula in self._formulas.items():
            if name not in needed:
                continue
            self._keep(name, self._evaluate(formula))
            complete = all(source in self._columns for source in derivation.sources([name]))
            if name in names and (complete or name not in self._study.outcome_columns):
                self._columns.add(name, self._cells(name, formula))
            self._note_undefined(name, formula)

    def criteria(self, not_collected: Collection[str]) -> list[Flags]:
        """Give the rows that meet each condition of `where`. A blank does not meet one.

        A table for `adapt` may lack the outcomes, and then a condition on them leaves no one out.
        """
        derivation = self._study.derivation
        met = []
        for criterion in derivation.criteria.values():
            sources = derivation.sources(criterion.columns)
            applies = all(name in self._columns or name in not_collected for name in sources)
            met.append((self._evaluate(criterion) == 1) | (not applies))
        return met

    def check_criteria(self, eligible: Flags) -> None:
        """Refuse a cell that excludes its row only because it cannot be read."""
        used = self._study.derivation.needed_for(self._study.derivation.criteria_columns)
        for name in sorted(used & self._study.variables.keys()):
            if name in self._columns and not eligible.all():
                parsed = self._parse(name)
                for at_fault, complaint in parsed.faults:
                    unread = at_fault & ~eligible & np.isnan(parsed.values)
                    self._columns.complain(name, unread, complaint)

    def _evaluate(self, expression: Expression) -> Floats:
        rows = len(self._columns.sheet)
        for name in expression.columns - self._values.keys():
            self._keep(name, self._parse(name).values)
        return expression.evaluate(self._values, rows)

    def _keep(self, name: str, values: Floats) -> None:
        self._values[name] = spill.stack([values], len(values), 1)[:, 0]

    def _cells(self, name: str, formula: Expression) -> pa.Array:
        values = self._values[name]
        variable = self._study.variables.get(name)
        if formula.operator == "lookup" and variable and not isinstance(variable, Number):
            (operand,) = formula.operands
            if operand.kind == "number":
                # As the number itself, so that one which is no level is named, and not lost.
                return pa.array(self._evaluate(operand), from_pandas=True)
        cells = pa.array(values, from_pandas=True)
        return pa.array(formula.levels).take(cells.cast(pa.int32())) if formula.levels else cells

    def _note_undefined(self, name: str, formula: Expression) -> None:
        undefined = np.isnan(self._values[name])
        for operand in formula.columns:
            undefined &= ~np.isnan(self._values[operand])
        if count := undefined.sum():
            self._columns.note(
                f"{name} is blank in {count:,} rows where nothing that it is derived from is "
                "blank, as after a division by zero or a CASE that does not cover them."
            )
