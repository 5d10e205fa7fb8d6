"""What a reader can work out about the empty cells of a table, by integer programming."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp


def pinned(sums, shown, limits, targets):
    """Those of `targets` that have one possible value.

    Each of `sums` is two lists of cells with the same total. `shown` has the cells that are
    printed, and `limits` the least and the most that each other cell can be.
    """
    unknown = {cell: place for place, cell in enumerate(limits)}
    matrix, totals = np.zeros((len(sums), len(unknown))), np.zeros(len(sums))
    for row, sides in enumerate(sums):
        for sign, side in zip((1, -1), sides, strict=True):
            for cell in side:
                if cell in unknown:
                    matrix[row, unknown[cell]] += sign
                else:
                    totals[row] -= sign * shown[cell]
    used = matrix.any(axis=1)
    assert not totals[~used].any(), "the printed cells do not add up"
    seen = {cell: set() for cell in targets}
    for target in targets:
        for direction in (1, -1):
            if len(seen[target]) > 1:
                break
            objective = np.zeros(len(unknown))
            objective[unknown[target]] = direction
            solution = milp(
                objective,
                constraints=LinearConstraint(matrix[used], totals[used], totals[used]),
                bounds=Bounds(*np.array([*limits.values()], float).clip(0, 1e6).T),
                integrality=1,
            )
            assert solution.success, "no table fits what is printed"
            for cell, values in seen.items():
                values.add(round(solution.x[unknown[cell]]))
    return [cell for cell, values in seen.items() if len(values) == 1]
