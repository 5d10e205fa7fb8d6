"""A design's columns as they are fitted: centred, scaled, and without those that others fix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedgrove_shared.arrays import Flags, Floats

ALIASED = 1e-11
"""A column is fixed by the earlier ones if they leave less than this share of its variance."""
NEGLIGIBLE = 1e-5
"""A part of a linear relation counts only if it passes this many standard deviations."""


@dataclass(frozen=True)
class Basis:
    centres: Floats
    spans: Floats
    """Each is how far apart two ordinary people lie: 1 for an indicator, and otherwise two standard
    deviations (Gelman and others, 2008)."""
    kept: Flags
    relations: Floats
    """This is columns × those dropped. Each combination of scaled columns is constant over rows."""
    constants: Floats

    @classmethod
    def of(cls, x: Floats, weights: Floats) -> Self:
        centres = np.average(x, axis=0, weights=weights)
        deviations = np.sqrt(np.average((x - centres) ** 2, axis=0, weights=weights))
        is_constant = np.ptp(x, axis=0) == 0
        spans = np.where(np.isin(x, (0, 1)).all(axis=0) | is_constant, 1, 2 * deviations)

        # Whether columns are aliased depends on which rows there are, and not on their weights.
        scaled = (x - centres) / spans
        means = scaled.mean(axis=0)
        varying = (scaled - means) * ~is_constant
        gram = varying.T @ varying
        kept = _independent(gram)
        relations = np.eye(len(kept))[:, ~kept]
        relations[kept] = -np.linalg.solve(gram[kept][:, kept], gram[kept][:, ~kept])
        return cls(centres, spans, kept, relations, means @ relations)

    def scaled(self, x: Floats) -> Floats:
        """Return rows × the kept columns."""
        scaled: Floats = ((x - self.centres) / self.spans)[:, self.kept]
        return scaled

    def can_predict(self, x: Floats) -> Flags:
        """Say of each row whether its prediction is the same, whichever columns are dropped."""
        departures = (x - self.centres) / self.spans @ self.relations - self.constants
        return np.asarray((np.abs(departures) < NEGLIGIBLE).all(axis=1))

    @property
    def estimable(self) -> Flags:
        """Say of each column whether its coefficient is the same, whichever are dropped."""
        return np.asarray((np.abs(self.relations) < NEGLIGIBLE).all(axis=1))

    def to_study_scale(self, intercepts: int) -> Floats:
        """Return the matrix that takes fitted parameters to intercepts at 0 and a slope a unit."""
        slopes = np.diag(1 / self.spans)[:, self.kept]
        shifts = np.tile(-self.centres @ slopes, (intercepts, 1))
        return np.block(
            [[np.eye(intercepts), shifts], [np.zeros((len(slopes), intercepts)), slopes]]
        )


def _independent(gram: Floats) -> Flags:
    """Say which columns the earlier ones do not fix, by Gaussian elimination in their order."""
    residual = gram.copy()
    kept = np.zeros(len(gram), bool)
    for column in range(len(gram)):
        pivot = residual[column, column]
        if pivot > ALIASED * gram[column, column]:
            kept[column] = True
            residual -= np.outer(residual[column], residual[column]) / pivot
    return kept
