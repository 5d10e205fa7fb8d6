"""A model's performance, less each figure from which a count of 1 to 9 people would follow.

A summary such as an AUC needs ten people in each class already. But a point of a curve is a share
of some people, and two points differ by those between them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.life_table import EVENT
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.outcomes.measures.classification import ClassPerformance, Thresholds
from fedgrove_shared.outcomes.measures.errors import NumberPerformance
from fedgrove_shared.outcomes.measures.follow_up import (
    MAX_TABLES,
    RISK_GROUPS,
    Curve,
    FollowUp,
    Horizon,
    SurvivalPerformance,
)
from fedgrove_shared.outcomes.measures.measure import CalibrationPoint, Frame, Performance, merged
from fedgrove_shared.small_counts import is_small, parts_to_tens, to_tens, well_spaced


def guarded(
    performance: Performance, sums: Floats, frame: Frame, earlier: Sequence[Performance]
) -> Performance:
    """`sums` are the measure's own, and `earlier` has what is shown of the measures before it."""
    if isinstance(performance, ClassPerformance) and performance.score:
        return _classes(performance, earlier)
    if isinstance(performance, NumberPerformance) and performance.coverage:
        return _number(performance)
    if isinstance(performance, SurvivalPerformance):
        return _FollowUpGuard(performance, sums, frame).guarded()
    return performance


def guarded_sites(sites: Sequence[Performance], blank: Performance) -> list[Performance]:
    """One measure at each site, or `blank` where it is withheld.

    The width of an interval gives a site's events, and subtraction then gives those of the sites
    that have too few for a figure. If that is a small count, the smallest other site joins them.
    """
    shown = [place for place, site in enumerate(sites) if site.score]
    withheld = [site for site in sites if not site.score]
    people = sum(site.records for site in withheld)
    events = sum(site.events or 0 for site in withheld)
    if shown and is_small(np.array([events, people - events])).any():
        shown.remove(min(shown, key=lambda place: sites[place].records))
    return [site if place in shown else blank for place, site in enumerate(sites)]


def _classes(performance: ClassPerformance, earlier: Sequence[Performance]) -> ClassPerformance:
    """An ordinal outcome's two tasks differ by the people at the levels between them. If those
    are few, the later task keeps no curve, since a curve gives its number of events."""
    events = performance.events or 0
    sizes = np.array([performance.records - events, events])
    shares = parts_to_tens(sizes) / parts_to_tens(sizes).sum()
    performance = replace(performance, brier_of_prevalence=shares.prod())
    siblings = [task for task in earlier if task.measure.outcome == performance.measure.outcome]
    drawn = [task.events or 0 for task in siblings if getattr(task, "calibration", ())]
    if is_small(np.abs(np.array(drawn) - events)).any():
        return replace(performance, calibration=(), thresholds=None)
    return replace(performance, thresholds=_thinned(performance.thresholds, sizes))


def _thinned(thresholds: Thresholds | None, sizes: Floats) -> Thresholds | None:
    if thresholds is None:
        return None
    risk, sensitivity, false_positive_rate, prevalence = thresholds
    treated = np.column_stack([false_positive_rate, sensitivity]) * sizes
    kept = well_spaced(treated.round(), np.array([0 * sizes, sizes.round()]))
    if kept.sum() < 2:
        return None
    return Thresholds(risk[kept], sensitivity[kept], false_positive_rate[kept], prevalence)


def _number(performance: NumberPerformance) -> NumberPerformance:
    people = performance.records
    coverage = performance.coverage
    if coverage and is_small(people * np.array([coverage.value, 1 - coverage.value])).any():
        coverage = None
    counts = to_tens(people * np.array([bar.share for bar in performance.residuals]))
    bars = tuple(
        bar._replace(share=count / to_tens(people).item())
        for bar, count in zip(performance.residuals, counts, strict=True)
    )
    return replace(performance, coverage=coverage, residuals=bars if counts.any() else ())


class _FollowUpGuard:
    """Between any two times at which a curve is shown, none or enough of its people had the event.

    Groups by risk are formed afresh, so that each has enough people with and without it.
    """

    def __init__(self, performance: SurvivalPerformance, sums: Floats, frame: Frame) -> None:
        assert isinstance(performance.measure, FollowUp)
        self._whole = performance
        self._measure = measure = performance.measure
        self._frame = frame
        self._knots = sums.reshape(min(frame.knots, MAX_TABLES), -1)
        edges = measure.edges(frame.knots)
        tables = self._knots[:, : -len(measure.horizons)].reshape(len(self._knots), -1, len(edges))
        self._people = tables.sum(axis=(1, 2))
        self._events = tables[:, EVENT, :-1].cumsum(axis=1)
        """Knots × cells: by the end of each cell."""
        self._horizon_cells = np.searchsorted(edges, measure.horizons) - 1

    def guarded(self) -> SurvivalPerformance:
        whole = self._whole
        shown = self._shown_cells(np.ones(len(self._knots)))
        groups = self._groups() if whole.score else []
        by_group = [self._of_group(group) for group in groups]
        shown_by_group = self._shown_by_group(groups, shown)
        horizons = []
        for place, cell in enumerate(self._horizon_cells):
            horizon = whole.horizons[place]
            parts = [
                group.horizons[place]
                for group, cells in zip(by_group, shown_by_group, strict=True)
                if cells[cell]
            ]
            points = tuple(
                CalibrationPoint(part.expected.value, part.observed)
                for part in parts
                if part.expected and part.observed
            )
            if shown[cell] and horizon.observed:
                horizons.append(horizon._replace(calibration=points))
            else:
                horizons.append(Horizon(horizon.time))
        curves = map(_at_cells, (group.curve for group in by_group), shown_by_group)
        return replace(
            whole,
            horizons=tuple(horizons),
            curve=_at_cells(whole.curve, shown),
            curves_by_risk=tuple(curve for curve in curves if curve),
        )

    def _shown_cells(self, group: Floats) -> Flags:
        """The last horizon has first claim, then the other horizons, and then the other cells."""
        events = group @ self._events
        ends = np.array([[0], [group @ self._people]])
        return well_spaced(events[:, None], ends, first=self._horizon_cells[::-1])

    def _shown_by_group(self, groups: list[Floats], shown_for_all: Flags) -> Flags:
        """Groups × cells. Everyone's events less the groups' must not leave a few."""
        shape = len(groups), len(shown_for_all)
        shown: Flags = np.reshape([self._shown_cells(group) for group in groups], shape) > 0
        events = np.reshape([group @ self._events for group in groups], shape)
        for cell in np.flatnonzero(shown_for_all):
            if is_small(events[~shown[:, cell], cell].sum()):
                with_events = np.flatnonzero(shown[:, cell] & (events[:, cell] >= MIN_COUNT))
                shown[with_events[:1], cell] = False
        return shown

    def _groups(self) -> list[Floats]:
        """Each is 1 at its own knots, and 0 at the others."""
        least = self._people.sum() / (RISK_GROUPS + 1)

        def is_enough(group: Floats) -> bool:
            people = group @ self._people
            events = group @ self._events[:, -1]
            return bool(people >= least and min(events, people - events) >= MIN_COUNT)

        return merged(np.eye(len(self._knots)), is_enough)

    def _of_group(self, group: Floats) -> SurvivalPerformance:
        return self._measure.performance((self._knots * group[:, None]).ravel(), 0, self._frame)


def _at_cells(curve: Curve | None, shown: Flags) -> Curve | None:
    if curve is None or not (cells := np.flatnonzero(shown[: len(curve.risks)])).size:
        return None
    return Curve(curve.times[cells], tuple(curve.risks[cell] for cell in cells))
