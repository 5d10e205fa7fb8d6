"""How a person's score would change had they taken no part, without fitting again.

Let g be the person's term of the gradient, and R the response of the weights to a gradient, which
is the inverse of the penalised information. Their *influence* on the score of a row x is xᵀ·R·g.
The fit has already moved towards them, which made g smaller by the factor 1 − h. Here h is their
*leverage*, the sum of v·xᵀ·R·x over their rows, where v is the curvature that R's information gave
the row: its own variance function, or the mean one if the fit used that. So one Newton step away
from the person lowers the score by

    influence ÷ (1 − h)

(Pregibon, 1981). For a linear smoother and a person with one row, that is exact (Hastie and
Tibshirani, 1990, section 3.4). Otherwise it is an approximation.

These results enter sums, so every product goes through `rowwise`.
"""

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.privacy.contribution import person_sums
from fedgrove_shared.privacy.rowwise import row_dots, rowwise

MAX_LEVERAGE = 0.8
"""As the leverage nears 1 the step grows without limit, and a noisy R can take it beyond 1."""


def deletion_change(influence: Floats, leverage: Floats) -> Floats:
    """Return what to subtract from a fitted score. The two arrays are broadcast together."""
    change: Floats = influence / (1 - leverage.clip(0, MAX_LEVERAGE))
    return change


def person_influence(people: Ints, rows: Floats, gradients: Floats, response: Floats) -> Floats:
    """Return xᵀ·R·g for each row x, where g is the sum of its own person's `gradients`.

    `rows` is rows × terms, `gradients` is rows × directions, and `response` is terms × directions.
    """
    moves = rowwise(person_sums(people, gradients), response.T)
    return row_dots(rows, moves[people])


def person_leverage(people: Ints, rows: Floats, slopes: Floats, response: Floats) -> Floats:
    """Return the leverage h of each row's person.

    `slopes` holds v·x as rows × directions: how fast a row's gradient falls as its score rises.
    """
    return person_sums(people, row_dots(rowwise(rows, response), slopes))[people]
