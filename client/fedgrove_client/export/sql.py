"""A program as one query, in the SQL that SQLite and PostgreSQL have in common.

A step goes in the first of a chain of common table expressions that has all it needs. Each is
MATERIALIZED, or else the database would paste a step's text into every use of it.
"""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fedgrove_client.export.sql_cells import as_double, case_text, cell_text, cell_value
from fedgrove_client.program.steps import Program
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.expression import Expression

MAX_COLUMNS = 1600
"""PostgreSQL allows this many columns in one SELECT. SQLite allows 2,000."""
MAX_LAYERS = 100
"""SQLite adds up the depths of their expressions, and allows 1,000."""

_PRECEDENCE = {"and": 1, **dict.fromkeys(("=", "<>", "<", "<=", ">", ">="), 2)}
_PRECEDENCE |= {"+": 3, "-": 3, "*": 4, "/": 4}
_LINE = 80
_LIMITS = 6
"""With this many, PostgreSQL plans for a millionth of the table's rows."""
_ABOUT_THE_FIRST_SELECT = (
    "The empty SELECT and the LIMITs change no row. They keep PostgreSQL from compiling this "
    "query, which would take far longer than running it."
)


class _Step(NamedTuple):
    text: str
    uses: Iterable[str] = ()


def as_sql(program: Program, notice: str, keep: Sequence[str] = ()) -> str:
    """Return the query. `keep` names columns of the table to put before the predictions."""
    steps = {"place": _Step("ROW_NUMBER() OVER ()")}
    kept = {program.new_name(column): column for column in keep}
    steps |= {name: _Step(f"patients.{_name(column)}") for name, column in kept.items()}
    for name, source in program.sources.items():
        cell = program.new_name("cell")
        steps[cell] = _Step(cell_text(source, f"patients.{_name(source.column)}"))
        steps[name] = _Step(cell_value(source, cell), [cell])
    steps |= {
        name: _Step(as_double(_sql(term)), term.columns) for name, term in program.steps.items()
    }

    results = kept | {term.value: column for column, term in program.outputs.items()}
    columns = {_name(column): name for name, column in results.items()}
    layers = _layers(steps, ["place", *results])
    for count, limit, what in (
        (max(map(len, layers)), MAX_COLUMNS, "columns in one step of a query"),
        (len(layers), MAX_LAYERS, "steps in a query"),
    ):
        if count > limit:
            raise UserError(
                f"This model needs {count:,} {what}, and the limit is {limit:,}. Export it as PMML."
            )
    tables = [f"step_{number}" for number in range(1, len(layers) + 1)]
    selects = [_first_select(layers[0]), *map(_select, layers[1:], tables)]
    chain = ",\n".join(
        f"{table} AS MATERIALIZED (\n{select}\n)"
        for table, select in zip(tables, selects, strict=True)
    )
    query = f"WITH {chain}\n{_select(columns, tables[-1])}\nORDER BY {tables[-1]}.place\n"
    if "\0" in query:
        raise UserError(
            "A name or a level in the study has a NUL character, which SQL cannot hold."
        )
    return f"{_comment(notice)}\n{query}"


def _first_select(columns: dict[str, str]) -> str:
    """Return all the patients, in a form that PostgreSQL expects to be few and cheap.

    By default it compiles a query whose estimated cost is over `jit_above_cost`. For a model's
    thousands of operators that happens from a few thousand rows, and takes minutes. A statement
    cannot change its own settings, so this lowers the estimate. The planner supposes that a LIMIT
    which is not a constant keeps a tenth of the rows, and of the cost that follows the first row
    (`adjust_limit_rows_costs` in its source). An empty SELECT goes first, so that all of a view's
    cost follows the first row.
    """
    blanks = ", ".join(f"NULL AS {name}" for name in columns)
    lines = [
        _comment(_ABOUT_THE_FIRST_SELECT),
        "SELECT * FROM (" * _LIMITS,
        f"SELECT {blanks} WHERE (SELECT 0) = 1",
        "UNION ALL",
        _select(columns, "patients"),
        *[f"LIMIT (SELECT {2**63 - 1})) AS cells"] * _LIMITS,
    ]
    return "\n".join(lines)


def _comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="-- ", subsequent_indent="-- ")


def _layers(steps: dict[str, _Step], wanted: Iterable[str]) -> list[dict[str, str]]:
    """Return each layer's SQL by column: its own steps, and earlier ones that are still needed."""
    first: dict[str, int] = {}
    for name, step in steps.items():
        first[name] = max((first[used] + 1 for used in step.uses), default=0)
    depth = 1 + max(first[name] for name in wanted)
    end = defaultdict(int, dict.fromkeys(wanted, depth))
    for name in reversed(steps):
        for used in steps[name].uses if end[name] else ():
            end[used] = max(end[used], first[name])
    return [
        {
            name: step.text if first[name] == layer else name
            for name, step in steps.items()
            if first[name] <= layer < end[name]
        }
        for layer in range(depth)
    ]


def _sql(node: Expression, least: int = 0) -> str:
    """Return the node's SQL, in brackets if it binds less tightly than `least`."""
    name = node.operator
    operands = node.operands
    match name:
        case "column":
            return str(node.value)
        case "literal":
            return "NULL" if node.is_blank else repr(node.value)
        case "lookup":
            pairs = " ".join(f"WHEN {key:.17g} THEN {result!r}" for key, result in node.value)
            return as_double(f"CASE {_sql(operands[0])} {pairs} END")
        case "case":
            *parts, otherwise = map(_sql, operands)
            branches = zip(parts[::2], parts[1::2], strict=True)
            chosen = [f"WHEN {condition} THEN {result}" for condition, result in branches]
            return case_text(chosen, otherwise)
        case "is_null":
            return f"{_sql(operands[0], 3)} IS NULL"
    if name not in _PRECEDENCE:
        return f"{name.upper()}({', '.join(map(_sql, operands))})"
    binding = _PRECEDENCE[name]
    left = _sql(operands[0], binding)
    right = _sql(operands[1], binding + 1)
    gap = "\n    " if name == "+" and len(left) > _LINE else " "
    text = f"{left}{gap}{name.upper()} {right}"
    return f"({text})" if binding < least else text


def _select(columns: dict[str, str], table: str) -> str:
    named = (name if text == name else f"{text} AS {name}" for name, text in columns.items())
    return "SELECT\n  " + ",\n  ".join(named) + f"\nFROM {table}"


def _name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'
