"""From the calibrated linear predictors to the prediction columns, as `Family.predictions` does."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fedgrove_client.export.terms import (
    BLANK,
    Define,
    Term,
    as_term,
    case,
    clip,
    interpolated,
    total,
)
from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import MAX_LOG_MEAN
from fedgrove_shared.outcomes import Outcome
from fedgrove_shared.outcomes.survival import SurvivalOutcome

_MAX_EXPONENT = 40
"""Beyond it a risk is within 1e-17 of 0 or 1, and far beyond it EXP fails in some databases."""


def predictions_of(
    outcome: Outcome, linear: list[Term], nuisance: Floats, define: Define
) -> list[Term]:
    match outcome.type:
        case "binary":
            return [_expit(linear[0])]
        case "ordinal":
            at_least = [define(_expit(define(it))) for it in _ordered(linear, nuisance, define)]
            return [high - low for high, low in pairwise([as_term(1), *at_least, as_term(0)])]
        case "number":
            (low, high), mean = outcome.range, define(clip(linear[0], 0, 1))
            ends = (define(mean + interpolated(mean, nuisance[0], own)) for own in nuisance[1:])
            return [share * (high - low) + low for share in (mean, *(clip(e, 0, 1) for e in ends))]
        case "count":
            return [Term.of("exp", clip(define(linear[0]), -_MAX_EXPONENT, MAX_LOG_MEAN))]
        case "survival":
            blank = outcome.blank_horizons(nuisance)
            risks = zip(
                outcome.horizons, _incidence(outcome, linear, nuisance, define), strict=True
            )
            return [BLANK if time in blank else clip(define(risk), 0, 1) for time, risk in risks]


def _ordered(linear: list[Term], gaps: Floats, define: Define) -> list[Term]:
    def running(sign: str, terms: list[Term]) -> list[Term]:
        """The least or greatest so far. By halves, or many levels would make too long a chain."""
        if not (half := len(terms) // 2):
            return terms
        first, second = running(sign, terms[:half]), running(sign, terms[half:])
        best = (case((Term.of(sign, it, first[-1]), it), otherwise=first[-1]) for it in second)
        return [*first, *map(define, best)]

    if not len(gaps):
        return running("<", linear)
    drops = np.r_[0, np.cumsum(gaps)]
    raised = [define(term + drop) for term, drop in zip(linear, drops, strict=True)]
    curves = zip(running("<", raised), running(">", raised[::-1])[::-1], drops, strict=True)
    return [(below + above) / 2 - drop for below, above, drop in curves]


def _incidence(
    outcome: SurvivalOutcome, linear: list[Term], nuisance: Floats, define: Define
) -> Iterator[Term]:
    count, hazards = len(outcome.ends), [define(_softplus(term)) for term in linear]
    whole = [
        [hazards[cause * count + interval] * powers[interval, -1] for interval in range(count - 1)]
        for cause, powers in enumerate(nuisance)
    ]
    entering = [
        define(_decay(total(hazard for own in whole for hazard in own[:interval])))
        for interval in range(count)
    ]
    had = [define(share * (1 - _decay(it))) for share, it in zip(entering, whole[0], strict=False)]
    for interval, power in zip(*outcome.powers(nuisance, np.array(outcome.horizons)), strict=True):
        yield total([*had[:interval], entering[interval] * (1 - _decay(hazards[interval] * power))])


def _decay(rate: Term) -> Term:
    return Term.of("exp", 0 - clip(rate, -_MAX_EXPONENT, _MAX_EXPONENT))


def _expit(log_odds: Term) -> Term:
    return as_term(1) / (_decay(log_odds) + 1)


def _softplus(log_odds: Term) -> Term:
    usual = Term.of("ln", _decay(0 - log_odds) + 1)
    return case((log_odds > _MAX_EXPONENT, log_odds), otherwise=usual)
