"""A program's terms as JSON, in the form that `program.js` reads."""

from base64 import b64encode

from fedgrove_client.program.arrays import ArrayTerm
from fedgrove_shared.study.expression import Expression


def serialised(term: Expression) -> object:
    """Return a constant, a step's name, or a list of an operator, its operands and its table."""
    if term.operator in ("column", "literal"):
        return term.value
    parts = [term.operator, *map(serialised, term.operands)]
    if term.value is None:
        return parts
    if isinstance(term, ArrayTerm):
        # Bytes are exact, and are shorter and far quicker to write than decimals.
        return [*parts, b64encode(term.value.astype("<f8").tobytes()).decode()]
    return [*parts, term.value]
