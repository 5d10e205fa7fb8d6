"""A time to an event: C, the observed curve, calibration at each horizon, and the Brier score.

It keeps a `life_table` for each knot of `places`, by the risk at the last horizon, and beside it
the sum of the risks at each horizon. C is Harrell's, up to the last horizon, with those who had a
competing event as never having the event (Wolbers and others, 2009). The Brier score weights for
censoring (Graf and others, 1999). Variances come from the delta method, along random directions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from scipy.special import logit

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.life_table import COMPETING, EVENT
from fedgrove_shared.estimation.tally import Scored, Tally
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures.measure import (
    MAX_KNOTS,
    CalibrationPoint,
    Frame,
    Headlines,
    Measure,
    Performance,
    least_count,
    merged,
    mutual_training,
)
from fedgrove_shared.outcomes.measures.places import (
    DEVIATES,
    nearest_knots,
    outranking,
    projection,
    tents,
)
from fedgrove_shared.outcomes.measures.slope import calibration_slope
from fedgrove_shared.privacy.knots import Knots

MAX_HORIZONS = 12
"""With more, an even choice of them is measured."""
MAX_TABLES = 13
MIN_CELLS, MAX_CELLS = 9, 36
"""In all, with the most noise and with none."""
RISK_GROUPS = 5
DIRECTIONS = 128


class TimeToEvent(Protocol):
    """What this needs of a survival outcome."""

    @property
    def horizons(self) -> tuple[float, ...]: ...

    @property
    def causes(self) -> tuple[str, ...]: ...

    @property
    def ends(self) -> Floats: ...

    def follow_up(self, values: Floats) -> tuple[Floats, Ints]: ...

    def risks(self, linear: Floats, nuisance: Floats, times: Floats) -> Floats: ...


class Curve(NamedTuple):
    times: Floats
    risks: tuple[Estimate, ...]
    """Of having had the event by each."""


class Horizon(NamedTuple):
    time: float
    observed: Estimate | None = None
    expected: Estimate | None = None
    observed_expected: Estimate | None = None
    calibration: tuple[CalibrationPoint, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SurvivalPerformance(Performance):
    horizons: tuple[Horizon, ...]
    competing: bool
    brier: Estimate | None = None
    """At the last horizon."""
    curve: Curve | None = None
    curves_by_risk: tuple[Curve, ...] = ()
    """From the lowest predicted risk to the highest."""

    def headlines(self) -> Headlines:
        name = self.measure.name
        overall = {"c": self.score, "brier": self.brier, "slope": self.slope}
        return {name: overall} | horizon_headlines(name, self.horizons)


def horizon_headlines(name: str, horizons: tuple[Horizon, ...]) -> Headlines:
    keys = "observed", "expected", "observed_expected"
    return {
        life_table.named(name, horizon.time): {key: getattr(horizon, key) for key in keys}
        for horizon in horizons
    }


@dataclass(frozen=True)
class FollowUp(Measure):
    family: TimeToEvent

    template: ClassVar[str] = "follow_up.html"
    score_name: ClassVar[str] = "C"
    score_key: ClassVar[str] = "c"
    what: ClassVar[str] = "people by band of risk and by when and how follow-up ended"

    @property
    def horizons(self) -> Floats:
        return np.array(life_table.evenly_chosen(self.family.horizons, MAX_HORIZONS))

    def edges(self, knots: int) -> Floats:
        cells = MIN_CELLS + (MAX_CELLS - MIN_CELLS) * knots // MAX_KNOTS
        return life_table.grid(self.horizons, max(cells // len(self.horizons), 1))

    def counts(self, classes: Floats) -> tuple[float, float]:
        return classes[0].sum(), classes[: len(self.family.ends), 1].sum()

    def size(self, knots: int) -> int:
        return min(knots, MAX_TABLES) * (self._table_size(knots) + len(self.horizons))

    def tally(self, rows: Scored, frame: Frame) -> Tally:
        time, status = self.family.follow_up(rows.values)
        risks = self.family.risks(rows.linear, frame.nuisance, self.horizons)
        _, typical, units = self._expected(frame)
        standardised = self.standardised(risks[:, -1], frame)
        weights = rows.weights * ~np.isnan(time + risks.sum(axis=1))
        knots, shares = nearest_knots(standardised, weights, len(typical))
        table, count = self._table_size(frame.knots), len(self.horizons)
        ends, parts = life_table.tally(time, status, self.edges(frame.knots))
        cells = np.hstack([ends, np.tile(table + np.arange(count), (len(time), 1))])
        cells = cells[:, None] + (table + count) * knots[..., None]
        # Only the departure from the knot's usual risk is summed, which needs less room.
        departures = np.nan_to_num((risks[:, None] - typical[knots]) / units)
        amounts = np.concatenate([parts[:, None].repeat(2, axis=1), departures], axis=2)
        shape = len(time), 2 * (2 + count)
        return Tally(cells.reshape(shape), (amounts * shares[..., None]).reshape(shape))

    def standardised(self, risks: Floats, frame: Frame) -> Floats:
        """From risks at the last horizon to scores that are about standard normal."""
        # Rounding can make risks that are nearly 1 fall a little.
        rising = Knots(np.maximum.accumulate(self._expected(frame)[0][:, -1]))
        return rising.interpolate(risks, DEVIATES)

    def pairs(self, values: Floats) -> Floats:
        time, status = self.family.follow_up(values)
        edges = self.edges(MAX_KNOTS)[:, None]
        event = (status == EVENT) & (np.maximum(time, edges[1]) > edges[:-1]) & (time <= edges[1:])
        spared = (time > edges[1:]) | (time == edges[1:]) & (status != EVENT)
        return np.array([spared | (status == COMPETING) & (time >= 0), event], float)

    def ranking(self, linear: Floats, nuisance: Floats) -> Floats:
        return self.family.risks(linear, nuisance, self.horizons[-1:])[:, 0]

    def score(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        tables = self._tables(sums.reshape(min(frame.knots, MAX_TABLES), -1))
        events = tables[:, EVENT, :-1]
        sizes = np.array([events.sum(), tables.sum() - events.sum()])
        if sizes.min() < least_count(noise * events.size) or _pairs(tables)[1] < MIN_COUNT**2:
            return None
        value, sampling, added = _through(lambda own: np.divide(*_pairs(own)), tables, noise)
        signal = (value - 0.5) ** 2 * 12 / (1 / sizes).sum()
        sampling = max(sampling, (1 / sizes**2).sum()) * mutual_training(signal)
        return Estimate.around(value, sampling + added)

    def slope(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        """At the last horizon."""
        tables = self._tables(sums.reshape(min(frame.knots, MAX_TABLES), -1))
        log_odds = logit(self._expected(frame)[0][:, -1].clip(1e-12, 1 - 1e-12))
        people, spread = _outcomes(tables), log_odds.std() + 1e-12
        if people.sum(axis=1).min() < MIN_COUNT or not (
            found := calibration_slope(people, (log_odds - log_odds.mean()) / spread, spread)
        ):
            return None
        influence = found.influence
        moves = _through(lambda own: (_outcomes(own) * influence).sum(axis=(-1, -2)), tables, noise)
        return found.estimate(moves[1:].sum())

    def performance(self, sums: Floats, noise: float, frame: Frame) -> SurvivalPerformance:
        (along, typical, units), edges = self._expected(frame), self.edges(frame.knots)
        knots = sums.reshape(len(typical), -1)
        tables, count = self._tables(knots), len(self.horizons)
        sizes = tables.sum(axis=(1, 2))
        expected = knots[:, -count:] * units + sizes[:, None] * typical
        whole, events = tables.sum(axis=0), tables[:, EVENT].sum()

        def curve_of(table: Floats, knots: float) -> Curve:
            return _curve(table, noise * knots, edges)

        least = max(sizes.sum() / (RISK_GROUPS + 1), MIN_COUNT)
        groups = merged(
            np.column_stack([np.ones(len(sizes)), sizes, expected, tables.reshape(len(sizes), -1)]),
            lambda own: own[1] >= max(least, least_count(noise * own[0] * whole.size)),
        )
        curves = [curve_of(own[2 + count :].reshape(whole.shape), own[0]) for own in groups]
        curve, horizons = curve_of(whole, len(sizes)), []
        for place, time in enumerate(self.horizons):
            cell = int(np.searchsorted(edges, time)) - 1
            seen = whole[EVENT, : cell + 1].sum() >= least_count(noise * len(sizes) * (cell + 1))
            if cell >= len(curve.risks) or not seen:
                horizons.append(Horizon(time))
                continue
            observed, mean = curve.risks[cell], expected[:, place].sum() / sizes.sum()
            mean = max(mean, along[0, place], 1e-9)
            doubt = whole.size * ((typical[:, place] - mean) ** 2).sum()
            doubt = noise * (doubt + len(sizes) * units[place] ** 2) / sizes.sum() ** 2
            ratio = observed.value / mean
            points = (
                CalibrationPoint(float(np.clip(own[2 + place] / own[1], 0, 1)), found.risks[cell])
                for own, found in zip(groups, curves, strict=True)
                if cell < len(found.risks)
            )
            variance = (observed.variance + ratio**2 * doubt) / mean**2
            horizons.append(
                Horizon(
                    time,
                    observed,
                    Estimate.around(mean, doubt + along[:, place].var() / sizes.sum()),
                    Estimate.of_ratio(ratio, variance) if ratio else None,
                    tuple(points),
                )
            )
        brier, score = None, self.score(sums, noise, frame)
        if score and horizons[-1].observed:
            value, *variances = _through(lambda own: _brier(own, along[:, -1]), tables, noise)
            brier = Estimate.around(value, sum(variances))
        shown = any(own.observed for own in horizons)
        return SurvivalPerformance(
            measure=self,
            records=sizes.sum(),
            events=events,
            score=score,
            horizons=tuple(horizons),
            competing=len(self.family.causes) > 1,
            brier=brier,
            curve=curve if shown else None,
            curves_by_risk=tuple(own for own in curves if own.risks) if score else (),
        )

    def _table_size(self, knots: int) -> int:
        return (1 + len(self.family.causes)) * len(self.edges(knots))

    def _tables(self, knots: Floats) -> Floats:
        """Knots × statuses × cells."""
        return knots[:, : -len(self.horizons)].reshape(len(knots), 1 + len(self.family.causes), -1)

    def _expected(self, frame: Frame) -> tuple[Floats, Floats, Floats]:
        """Risks at each horizon: by place, by knot, and the units that departures are in."""
        middle, spread = frame.middle, frame.spread
        # A higher risk of the event comes with no particular risk of a competing one.
        rising = np.arange(len(middle)) < len(self.family.ends)
        linear = middle + DEVIATES[:, None] * spread * rising
        along = self.family.risks(linear, frame.nuisance, self.horizons)
        shapes = tents(min(frame.knots, MAX_TABLES))
        units = 2 * np.sqrt(len(self.horizons)) * (along.std(axis=0) + along.mean(axis=0) / 2)
        return along, shapes @ along / shapes.sum(axis=1)[:, None], units


def _pairs(tables: Floats) -> tuple[Floats, Floats]:
    """Those ranked rightly, and all. Two events in one cell count as a tie."""
    events, order = tables[..., EVENT, :-1], outranking(tables.shape[-3])
    competing = tables[..., COMPETING:, :-1].sum(axis=-2)
    spared = life_table.at_risk(tables) - events + competing.cumsum(axis=-1) - competing
    each = events.sum(axis=-2)
    tied = (each * (each - 1)).clip(0).sum(axis=-1) / 2
    won = (events * (order @ spared)).sum(axis=(-1, -2))
    return won + tied / 2, (each * spared.sum(axis=-2)).sum(axis=-1) + tied


def _outcomes(tables: Floats) -> Floats:
    """… × 2 × places: people without and with the event in the end, weighted for censoring."""
    whole, sizes = tables.sum(axis=-3), tables.sum(axis=(-1, -2))
    ended = life_table.incidence(life_table.hazards(whole)).sum(axis=-2)
    weights = (1 - np.insert(ended[..., :-1], 0, 0, axis=-1)) / life_table.at_risk(whole).clip(1e-9)
    events = (tables[..., EVENT, :-1] * weights[..., None, :]).sum(axis=-1)
    events *= sizes.sum(axis=-1, keepdims=True)
    people: Floats = np.stack([sizes - events, events], axis=-2) @ projection(tables.shape[-3])
    return people


def _brier(tables: Floats, risks: Floats) -> Floats:
    people = _outcomes(tables)
    squares = people[..., 0, :] @ risks**2 + people[..., 1, :] @ (1 - risks) ** 2
    score: Floats = squares / tables.sum(axis=(-1, -2, -3))
    return score


def _curve(table: Floats, noise: float, edges: Floats) -> Curve:
    """For as long as enough people are at risk. Greenwood's variance is the sampling part."""
    later = len(table) * np.arange(len(edges), 1, -1)
    enough = life_table.at_risk(table) >= np.maximum(3 * np.sqrt(noise * later), MIN_COUNT / 2)
    cells = int(np.cumprod(enough).sum())

    def incidence(own: Floats) -> Floats:
        return life_table.incidence(life_table.hazards(own)[..., :cells])[..., 0, :]

    if not cells:
        return Curve(edges[:0], ())
    value, sampling, added = _through(incidence, table, noise)
    rising = (np.maximum.accumulate(value) + np.minimum.accumulate(value[::-1])[::-1]) / 2
    variances = np.maximum(sampling, (1 / table.sum()) ** 2) + added
    return Curve(edges[1 : cells + 1], tuple(map(Estimate.around, rising, variances)))


def _through(figure: Callable[[Floats], Floats], counts: Floats, noise: float) -> Floats:
    """A function of Poisson counts, and its variances from sampling and from the noise."""
    value, step = figure(counts), 1e-4
    directions = step * _directions(counts.size).reshape(-1, *counts.shape)
    # A count that is within the noise of nothing is taken at a fair guess, not at its floor.
    spreads = np.sqrt(counts.clip(0) * counts.sum() / counts.clip(0).sum()), np.sqrt(noise)
    moves = (
        figure(counts + directions * own) - value if np.any(own) else [0 * value] for own in spreads
    )
    return np.array([value, *(np.mean(np.square(own), axis=0) / step**2 for own in moves)])


@lru_cache(maxsize=16)
def _directions(size: int) -> Floats:
    """Orthogonal where there are enough of them, which makes the variance exact."""
    draws = np.random.default_rng(0).standard_normal((DIRECTIONS, size))
    return np.linalg.qr(draws).Q * np.sqrt(DIRECTIONS) if size <= DIRECTIONS else draws
