"""The few functions of a variable whose products with other variables' are measured.

Each score has the mean 0 among those with a value, and is 0 for a blank, which has an indicator of
its own. A score with a long tail, such as a rare level's indicator, is standardised only halfway,
by the factor (3 ÷ kurtosis)^¼. Its people would otherwise lose most of their weight to clipping.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.life_table import CENSORED, EVENT
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.synopsis.margins import Margin

MAX_LEVEL_SCORES = 50
"""Of a category with more levels, only so many of the commonest have a score."""
MAX_DEGREES = 4
"""A number has at most so many scores."""
NEW_SHARE = 0.15
"""A further curve is kept if the earlier scores leave this share of its variance unexplained."""
MINOR_WEIGHT = 0.5


class Scores(NamedTuple):
    table: Floats
    """This is cells × scores."""
    units: Floats
    """A change of so much in each score is one level against another, or two standard deviations
    of a number, which is the scale on which effects compare (Gelman, 2008)."""
    is_main: Flags
    """The others describe only the curve of an effect. They are not multiplied with each other."""


class _Score(NamedTuple):
    values: Floats
    unit: float
    is_main: bool


def scores_of(margin: Margin, degrees: int, noise: float, *, is_curved: bool) -> Scores:
    """Return the scores. A number has up to `degrees`, and is held within its visible range.

    That range leaves out as many people as a fifth of the `noise` in a count.
    """
    known = margin.people[:-1]
    shares = known / max(known.sum(), 1e-300)
    kind = margin.variable.kind
    if not known.any():
        scores = []
    elif kind == "category":
        scores = [*_indicators(shares)]
    elif kind == "ordinal":
        curves = _cosines(shares, min(len(shares), MAX_LEVEL_SCORES))
        scores = _orthogonal([_ranks(shares), *curves[1:]], shares, 1, 1e-3)
    elif kind == "follow-up":
        functions = _hazard_functions(margin, noise)
        scores = _orthogonal(functions, shares, margin.variable.statuses, 0.01)
    else:
        hidden = min(noise / 5 / known.sum(), 0.01)
        ends = np.searchsorted(shares.cumsum(), [hidden, 1 - hidden]).clip(0, len(shares) - 1)
        functions = [margin.points.clip(*margin.points[ends]), *_cosines(shares, MAX_DEGREES + 1)]
        scores = _orthogonal(functions, shares, degrees if is_curved else 1, NEW_SHARE)[:degrees]
    scores = [score._replace(values=np.r_[score.values, 0]) for score in scores]
    if margin.people[-1] and known.any():
        is_blank = np.arange(len(margin.people)) == len(known)
        scores.append(_indicator(is_blank, margin.people / margin.people.sum()))
    return Scores(
        np.array([score.values for score in scores]).reshape(-1, len(margin.people)).T,
        np.array([score.unit for score in scores]),
        np.array([score.is_main for score in scores], bool),
    )


def unscored_levels(margin: Margin) -> tuple[int, ...]:
    """Return the levels of a category that are too far down its list to have a score."""
    if margin.variable.kind != "category":
        return ()
    by_size = np.argsort(-margin.people[:-1], kind="stable")
    if len(by_size) <= MAX_LEVEL_SCORES + 1:
        return ()
    return tuple(sorted(by_size[MAX_LEVEL_SCORES:].tolist()))


def _indicators(shares: Floats) -> Iterator[_Score]:
    """The commonest level needs none, unless there are too many for all the others to have one."""
    by_size = np.argsort(-shares, kind="stable")
    scored = by_size[1:] if len(shares) <= MAX_LEVEL_SCORES + 1 else by_size[:MAX_LEVEL_SCORES]
    for level in scored:
        if shares[level] > 0:
            yield _indicator(np.arange(len(shares)) == level, shares)


def _indicator(is_in: Flags, shares: Floats) -> _Score:
    values = _standardised(is_in - shares @ is_in, shares)
    return _Score(values, float(np.ptp(values)), True)


def _standardised(centred: Floats, shares: Floats) -> Floats:
    z = centred / np.sqrt(shares @ centred**2)
    scaled: Floats = z * min(3 / float(shares @ z**4), 1) ** 0.25
    return scaled


def _orthogonal(functions: list[Floats], shares: Floats, main: int, least: float) -> list[_Score]:
    """Return what is new in each function, by Gram and Schmidt. The first `main` are main scores.

    A function is passed over unless the `least` share of its variance is new.
    """
    basis = [np.ones(len(shares))]
    scores: list[_Score] = []
    for function in functions:
        centred = function - shares @ function
        residual = centred - sum(earlier * (shares @ (earlier * centred)) for earlier in basis)
        variance = shares @ residual**2
        if variance <= least * (shares @ centred**2) + 1e-18 * (shares @ function**2):
            continue
        basis.append(residual / variance**0.5)
        values = _standardised(residual, shares) * (variance / (shares @ centred**2)) ** 0.25
        unit = max(2 * float(shares @ values**2) ** 0.5, float(np.ptp(values)) / 3)
        if len(scores) < main:
            scores.append(_Score(values, unit, True))
        else:
            scores.append(_Score(MINOR_WEIGHT * values, unit, False))
    return scores


def _ranks(shares: Floats) -> Floats:
    """Return each cell's mid-rank, from 0 to 1."""
    ranks: Floats = shares.cumsum() - shares / 2
    return ranks


def _cosines(shares: Floats, count: int) -> list[Floats]:
    """Return ever less smooth functions of the rank. They are bounded however long the tail is."""
    return [np.cos(np.pi * order * _ranks(shares)) for order in range(1, count + 1)]


def _hazard_functions(margin: Margin, noise: float) -> list[Floats]:
    """Return the functions of a time t and its status on which a Cox model's equations rest.

    The first is the martingale residual δ − H(t), with δ the event's indicator and H the
    Nelson-Aalen cumulative hazard. With δ it is also what imputation needs (White and Royston,
    2009). Then come any competing event, the event by each horizon, the time's rank, and early
    events against late ones.

    H stands still once those at risk are lost in the `noise` of a count. It would otherwise soar
    among people who are not there, and they would soak up every association.
    """
    counts = margin.known
    ending = counts.sum(axis=0)
    at_risk = ending[::-1].cumsum()[::-1] - ending / 2
    hazards = np.where(at_risk > CLEAR * noise, counts[EVENT] / at_risk, 0)
    statuses = np.arange(len(counts)).repeat(counts.shape[1])
    cumulative = np.tile(hazards.cumsum() - hazards / 2, len(counts))
    times = np.tile(margin.points, len(counts))
    event = (statuses == EVENT).astype(float)
    early = np.tile(_cosines(counts[EVENT] / counts[EVENT].sum(), 1)[0], len(counts))
    return [
        event - cumulative,
        event,
        (statuses == CENSORED).astype(float),
        *(event * (times <= horizon) for horizon in reversed(margin.variable.cuts)),
        np.tile(_cosines(ending / ending.sum(), 1)[0], len(counts)),
        event * early,
    ]
