"""Whether predictions are right on average, in any groups of a site's people at once."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import rel_entr, stdtrit

from fedgrove_client.report.concordance import MIN_IN_CLASS
from fedgrove_client.report.quantities import Quantity
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.metrics.intervals import Estimate, wilson
from fedgrove_shared.schema import Schema

USEFUL = 0.6
"""The least concordance that the report calls better than chance."""
SMALL_MISS = 0.1
"""Of a risk, or of a number's standard deviation. A smaller miss is never reported."""


class Check(Schema):
    """One risk or number, among some people. A figure is null where they are too few."""

    records: int
    """Those in which the outcome is known."""
    events: int | None
    """For a risk: those with the outcome."""
    concordance: Estimate | None = None
    """The share of pairs that are put in the right order."""
    predicted: float | None = None
    """The mean prediction."""
    observed: Estimate | None = None
    """The share with the outcome, or a number's mean."""
    observed_expected: Estimate | None = None
    """For a risk: the ratio of those two."""
    squared_error: float | None = None
    """Its mean. For a risk it is the Brier score."""
    miss: Literal["too high", "too low"] | None = None
    """What the predictions are on average, if that is beyond chance and large enough to matter."""

    @property
    def is_useless(self) -> bool:
        return self.concordance is not None and self.concordance.value < USEFUL


def terms(seen: Floats, said: Floats, counts: Floats, weights: Floats) -> Floats:
    """What `Means` sums, as terms × rows × quantities. `counts` are those of `observed`."""
    known = ~np.isnan(seen + said)
    seen, said, people = (
        np.where(known, seen, 0),
        np.where(known, said, 0),
        known * weights[:, None],
    )
    own = counts * people
    weighted = own, own * counts, own * seen, own * seen**2, own * (seen - said) ** 2
    return np.array([known, seen, people, people * said, *weighted])


def terms_at_risk(seen: Floats, expected: Floats, spell_weights: Floats, people: Ints) -> Floats:
    """Terms × rows, for a risk under delayed entry. `expected` holds each row's expected events.

    Both means are then events for each person, while under observation. A count of events varies
    as Poisson's does, so the effective size is that at which a share would vary as much.
    """
    known = ~np.isnan(seen + expected) & (spell_weights > 0)
    heads = known / np.bincount(people, known).clip(1)[people]
    events = np.where(known, seen * spell_weights, 0)
    expected = np.where(known, expected * spell_weights, 0)
    spared = max(1 - events.sum() / max(heads.sum(), 1), 0.1)
    cases = known & (seen == 1)
    return np.array(
        [heads, cases, heads, expected, heads, heads / spared, events, events, 0 * heads]
    )


class Means(NamedTuple):
    """Each is groups × quantities."""

    records: Floats
    events: Floats
    size: Floats
    """Kish's effective number of people. It is cautious for a person's rows, which count as one."""
    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats
    squared_error: Floats
    surprise: Floats
    """The gap between the two means in standard errors, or 0 if it is too small to matter."""

    @classmethod
    def of(cls, sums: Floats, asked: Sequence[Quantity]) -> "Means":
        """From `terms` summed in each group."""
        is_risk = np.array([own.is_risk for own in asked])
        records, events, people, said, total, squares = sums[:6]
        mean, second, error = sums[6:] / (total + 1e-300)
        expected, size = said / (people + 1e-300), total**2 / (squares + 1e-300)
        freedom = np.maximum(size - 1, 1)
        spread = np.sqrt(np.maximum(second - mean**2, 1e-24) * (freedom + 1) / freedom)
        doubt, gap = spread / np.sqrt(freedom + 1), np.abs(mean - expected)
        margin = doubt * (0 if is_risk.all() else stdtrit(freedom, 0.975))
        share, risk = mean.clip(0, 1), expected.clip(1e-12, 1 - 1e-12)
        low, high = np.where(is_risk, wilson(share, size), (mean - margin, mean + margin))
        # The deviance's root is near normal even where under one event is expected.
        deviance = 2 * size * (rel_entr(share, risk) + rel_entr(1 - share, 1 - risk))
        surprise = np.where(is_risk, np.abs(deviance) ** 0.5, gap / doubt)
        surprise *= gap > SMALL_MISS * np.where(is_risk, np.minimum(risk, 1 - risk), spread)
        return cls(records, events, size, expected, mean, low, high, error, surprise)

    def checks(
        self, asked: Sequence[Quantity], ranked: Sequence[Sequence[Estimate | None]], sure: float
    ) -> list[list[Check]]:
        """Quantities × groups, given groups × measures of concordance. A miss is `sure` errors."""
        return [
            [
                _check(own, found[own.measure] if own.is_ranked else None, figures, sure)
                for found, figures in zip(ranked, groups, strict=True)
            ]
            for own, groups in zip(asked, np.array(self).T.tolist(), strict=True)
        ]


def _check(quantity: Quantity, ranked: Estimate | None, figures: list[float], sure: float) -> Check:
    records, events, size, expected, mean, low, high, error, surprise = figures
    records = round(records)
    cases, ratio = int(events) if quantity.is_risk else None, None
    if size < MIN_IN_CLASS - 1e-9:
        return Check(records=records, events=cases)
    if quantity.is_risk and expected > 0:
        ratio = Estimate(value=mean / expected, low=low / expected, high=high / expected)
    return Check(
        records=records,
        events=cases,
        concordance=ranked,
        predicted=expected,
        observed=Estimate(value=mean, low=low, high=high),
        observed_expected=ratio,
        squared_error=None if quantity.question.has_entry else error,
        miss=("too high" if expected > mean else "too low") if surprise > sure else None,
    )
