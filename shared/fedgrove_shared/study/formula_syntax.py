"""The text of a formula, in the notation of Wilkinson and Rogers (1973), as a list of terms.

formulaic cuts the text into tokens and builds their tree. Those two functions run no code. Its
`Formula`, which would evaluate Python, is never used: the tree is multiplied out here.
"""

import re
from dataclasses import dataclass

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.algos.tokens_to_ast import tokens_to_ast
from formulaic.parser.types import ASTNode, Token

from fedgrove_shared.errors import UserError
from fedgrove_shared.limits import MAX_FORMULA, MAX_FORMULA_TERMS, MAX_SPLINE_DEGREES

_EXAMPLE = '"dead ~ aspirin * sex + spline(age, 4)"'
_SPLINE = re.compile(
    r"spline\(\s*(?:`(?P<quoted>[^`]+)`|(?P<name>[\w.]+))\s*,"
    r"\s*(?:df\s*=\s*)?(?P<degrees>[0-9]{1,9})\s*\)"
)
_ADVICE = {
    "-": "Leave out the terms that you do not want. The intercept always stays.",
    "^": "For a curve write spline(x, 3), and for an interaction a * b.",
    "**": "For a curve write spline(x, 3), and for an interaction a * b.",
    "|": "There are no random effects. To adjust for a variable, add it with +.",
}


@dataclass(frozen=True)
class Factor:
    """This is one variable, as it enters a term."""

    name: str
    degrees: int = 1
    """A spline has so many columns. With 1, a number is a straight line."""

    @property
    def is_spline(self) -> bool:
        return self.degrees > 1


Term = tuple[Factor, ...]
"""This is a main effect, or the interaction of several factors."""


def read_formula(text: str) -> tuple[str, list[Term]]:
    """Return the name on the left, and the terms on the right, with main effects first."""
    if len(text) > MAX_FORMULA:
        raise UserError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_FORMULA:,}."
        )
    left, right = _sides(text)
    if not isinstance(left, Token) or _kind(left) != "name":
        raise UserError(
            "The left of the formula must be the name of one outcome, as under [outcomes]. "
            "Its type chooses the model."
        )
    terms = [term for term in _expand(right) if term]
    if not terms:
        raise UserError(f"The formula names no variable after ~. An example is {_EXAMPLE}.")
    return left.token, sorted(terms, key=len)


def _sides(text: str) -> tuple[ASTNode | Token, ASTNode | Token]:
    try:
        tokens = list(tokenize(text))
        _check_tokens(tokens)
        tree = tokens_to_ast(tokens, DefaultOperatorResolver())
    except FormulaicError as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise UserError(
            f"The formula cannot be read: {reason}. Put a name that has spaces or signs between "
            f"backticks. An example is {_EXAMPLE}."
        ) from None
    if not isinstance(tree, ASTNode) or tree.operator.symbol != "~" or tree.operator.arity != 2:
        raise UserError(f"A formula is an outcome, ~ and then terms, such as {_EXAMPLE}.")
    left, right = tree.args
    return left, right


def _check_tokens(tokens: list[Token]) -> None:
    """Refuse what a formula may not hold, and so many operators that its tree would be deep."""
    operators = [token.token for token in tokens if _kind(token) == "operator"]
    for symbol in operators:
        if symbol not in ("~", "+", ":", "*"):
            advice = _ADVICE.get(symbol.lstrip("~+"), "Put a name that has signs in backticks.")
            raise UserError(f"A formula takes +, : and *, but not {symbol!r}. {advice}")
    if any(_kind(token) == "context" and token.token in "[]" for token in tokens):
        raise UserError("A formula takes round brackets, but not square ones.")
    if operators.count("~") > 1:
        raise UserError("A formula has one ~, after its outcome.")
    if len(operators) > 2 * MAX_FORMULA_TERMS:
        raise _too_many_terms()


def _expand(node: ASTNode | Token) -> list[Term]:
    """Return the terms of a part of the tree: a * b is a + b + a:b, and : distributes over +."""
    if isinstance(node, Token):
        return [_term(node)]
    symbol = node.operator.symbol
    if node.operator.arity != 2:
        raise UserError(f"In the formula, {symbol} needs a term on each side.")
    first, second = map(_expand, node.args)
    terms = [] if symbol == ":" else [*first, *second]
    if symbol != "+":
        terms += [_product(left, right) for left in first for right in second]

    distinct: dict[frozenset[Factor], Term] = {}
    for term in terms:
        distinct.setdefault(frozenset(term), term)
    if len(distinct.keys() - {frozenset()}) > MAX_FORMULA_TERMS:
        raise _too_many_terms()
    return list(distinct.values())


def _product(left: Term, right: Term) -> Term:
    for factor in left:
        if any(other.name == factor.name for other in right):
            raise UserError(
                f"The formula multiplies {factor.name!r} by itself. For a curve, use a spline."
            )
    return (*left, *right)


def _term(token: Token) -> Term:
    """Return the term of one token. The intercept, 1, is the term with no factors."""
    text = token.token
    if text == ".":
        raise UserError("A formula cannot take '.' for every variable. Name each one.")
    if _kind(token) == "name":
        return (Factor(text),)
    if _kind(token) == "python":
        return (_spline(text),)
    if text == "1":
        return ()
    raise UserError(
        f"A formula holds the names of variables, and not {text}. The intercept always stays. "
        "Put a name that is a number between backticks."
    )


def _spline(text: str) -> Factor:
    call = _SPLINE.fullmatch(text)
    if call is None:
        raise UserError(
            f"The formula cannot hold {text!r}. Its only function is spline(name, degrees), as in "
            "spline(age, 4). A category needs none, and [derived] in the study file can transform "
            "a variable."
        )
    degrees = int(call["degrees"])
    if not 2 <= degrees <= MAX_SPLINE_DEGREES:
        raise UserError(f"{text}: a spline has 2 to {MAX_SPLINE_DEGREES} degrees of freedom.")
    return Factor(call["quoted"] or call["name"], degrees)


def _kind(token: Token) -> str:
    return token.kind.value if token.kind else ""


def _too_many_terms() -> UserError:
    return UserError(f"The formula has more than {MAX_FORMULA_TERMS} terms, which is the limit.")
