"""What changing one variable does to a typical patient's predictions (Harrell, 2015, section 5.1).

It needs only predictions, so it serves every method, and a reader can repeat it with `predict`.
"""

import math
from typing import NamedTuple

import numpy as np

from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.report.quantities import Quantity, predicted
from fedgrove_shared.amounts import amount, with_unit
from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.metrics.precision import least_count
from fedgrove_shared.reporting.cells import number
from fedgrove_shared.reporting.titles import BLANK, value_words, variable_titles
from fedgrove_shared.variables import Feature, Number

SHOWN = 8
"""So many changes are shown for each outcome."""
LARGEST = 3
"""So many of those are the largest, however rare. The others move the most patients furthest."""
RARE = 0.1
"""A value that under this share of the patients have is called rare."""
CURVE_POINTS = 13
MIN_ROWS = 20
MAX_ROWS = 10_000
"""A smaller site takes the whole study's values. A larger one needs no more of its own."""
STUDY_QUANTILES = 200
"""So many evenly spaced quantiles stand for the whole study's values."""
NO_MOVE = 1e-9


class Change(NamedTuple):
    variable: int
    value: float
    """The variable becomes this. NaN is a blank."""
    words: str
    share: float
    """This share of the patients have the value or, for a step in a number, have any value."""
    usual: tuple[float, ...] = ()
    """For a step in a number these are its quantiles, over which its curve is drawn."""
    is_unsure: bool = False
    """The whole study had too few people with the value to measure its effect."""

    @property
    def is_rare(self) -> bool:
        return not self.usual and self.share < RARE


class Effect(NamedTuple):
    change: Change
    columns: Floats
    """These are the prediction columns after it."""
    after: float
    curve: list[float]
    """This is the prediction at each of `change.usual`."""


class Drivers(NamedTuple):
    """These changes matter most to one outcome, and start from the largest."""

    quantity: Quantity
    before: float
    effects: list[Effect]

    @property
    def headlines(self) -> list[Effect]:
        """Return the largest effect that is common and well measured, and then the largest of all.

        If the second is unsure, the largest sure one comes between them.
        """
        sure = [effect for effect in self.effects if not effect.change.is_unsure]
        common = [effect for effect in sure if not effect.change.is_rare]
        firsts = [effects[0] for effects in (common, sure, self.effects) if effects]
        return [*{effect.change.words: effect for effect in firsts}.values()]


class Effects(NamedTuple):
    patient: list[tuple[str, str]]
    """The typical one: each variable's title and value."""
    values: Floats
    columns: Floats
    """Their prediction columns."""
    is_own: bool
    """They are then typical of this site, and not of the whole study."""
    drivers: list[Drivers]


def effects(
    model: SiteModel, values: Floats, description: Description, asked: list[Quantity]
) -> Effects:
    study = model.study
    is_own = len(values) >= MIN_ROWS
    if not is_own:
        places = (np.arange(STUDY_QUANTILES) + 0.5) / STUDY_QUANTILES
        values = np.column_stack(
            [distribution.quantiles(places) for distribution in description.features]
        )
    typical = np.empty(values.shape[1])
    patient = []
    changes = []
    columns = np.sort(values[:MAX_ROWS].T)
    for variable, title in enumerate(variable_titles(study)):
        feature = study.features[study.feature_names[variable]]
        in_study = description.features[variable]
        typical[variable], tried = _changes(variable, title, feature, columns[variable], in_study)
        patient.append((title, value_words(feature, typical[variable])))
        changes += tried

    # The rows are the typical patient, then each change, and then each change's usual values.
    cells = [(change.variable, change.value) for change in changes]
    cells += [(change.variable, value) for change in changes for value in change.usual]
    rows = np.tile(typical, (1 + len(cells), 1))
    rows[np.arange(1, len(rows)), [place for place, _ in cells]] = [value for _, value in cells]
    predictions = model.probabilities(rows)
    is_typical_unsure, *are_unsure = model.unsure(rows[: 1 + len(changes)])
    changes = [
        change._replace(is_unsure=True) if is_unsure or is_typical_unsure else change
        for change, is_unsure in zip(changes, are_unsure, strict=True)
    ]
    main = [quantity for quantity in asked if quantity.is_main]
    drivers = [
        _drivers(quantity, said.tolist(), predictions, changes)
        for quantity, said in zip(main, predicted(predictions, main).T, strict=True)
    ]
    return Effects(patient, typical, predictions[0], is_own, drivers)


def _drivers(
    quantity: Quantity, said: list[float], columns: Floats, changes: list[Change]
) -> Drivers:
    """`said` and `columns` are the predictions for the rows that `effects` lays out."""
    before = said[0]
    candidates = []
    start = 1 + len(changes)
    for row, change in enumerate(changes, start=1):
        end = start + len(change.usual)
        candidates.append(Effect(change, columns[row], said[row], said[start:end]))
        start = end

    def size(effect: Effect) -> float:
        return abs(effect.after - before)

    def mean_move(effect: Effect) -> float:
        """Return how far the variable moves a prediction, on average over the patients."""
        if not effect.curve:
            return effect.change.share * size(effect)
        moves = [abs(after - before) for after in effect.curve]
        return effect.change.share * sum(moves) / len(moves)

    moving = [each for each in candidates if size(each) > NO_MOVE or mean_move(each) > NO_MOVE]
    by_size = sorted(moving, key=size, reverse=True)
    weightiest = sorted(by_size[LARGEST:], key=mean_move, reverse=True)[: SHOWN - LARGEST]
    return Drivers(quantity, before, sorted(by_size[:LARGEST] + weightiest, key=size, reverse=True))


def _changes(
    variable: int, title: str, feature: Feature, column: Floats, in_study: Distribution
) -> tuple[float, list[Change]]:
    """Return a variable's typical value and the changes to try, from its sorted values here."""
    known = column[: column.searchsorted(np.nan)]
    if not len(known):
        return np.nan, []
    enough = least_count(in_study.variance)

    def instead(typical: float, value: float, here: int, everywhere: float) -> Change:
        words = f"{value_words(feature, value)} instead of {value_words(feature, typical)}"
        share = here / len(column)
        return Change(variable, value, f"{title}: {words}", share, is_unsure=everywhere < enough)

    if isinstance(feature, Number):
        typical, changes = _step(variable, title, feature, known, len(known) / len(column))
        others = known[known != typical]
        if not changes and len(others):  # Nearly everyone has one value, such as a dose of 0.
            at_typical = in_study.counts[np.abs(np.array(in_study.points) - typical).argmin()]
            elsewhere = sum(in_study.counts) - at_typical
            changes = [instead(typical, float(others[len(others) // 2]), len(others), elsewhere)]
    else:
        # A level that no one here has had yet is tried too, since the next patient may have it.
        counts = np.bincount(known.astype(int), minlength=len(feature.levels)).tolist()
        typical = counts.index(max(counts))
        changes = [
            instead(typical, level, count, in_study.counts[level])
            for level, count in enumerate(counts)
            if level != typical
        ]
    if blanks := 1 - len(known) / len(column):
        is_unsure = in_study.blanks < enough
        changes.append(Change(variable, np.nan, f"{title}: {BLANK}", blanks, is_unsure=is_unsure))
    return typical, changes


def _step(
    variable: int, title: str, feature: Number, known: Floats, share: float
) -> tuple[float, list[Change]]:
    """Step from the median by 1, 2 or 5 times a power of ten, within the interquartile range."""
    usual = known[(2 * np.arange(CURVE_POINTS) + 1) * len(known) // (2 * CURVE_POINTS)].tolist()
    median = usual[CURVE_POINTS // 2]
    quarter = CURVE_POINTS // 4
    span = usual[-1 - quarter] - usual[quarter] or max(usual[-1] - median, median - usual[0])
    if not span:
        return median, []
    power = math.floor(math.log10(span) + 1e-9)
    step = max(size * 10.0**power for size in (1, 2, 5) if size * 10.0**power <= span * 1.000001)
    low, high = feature.range
    typical = min(max(round(median, 1 - power), low), high)
    # Upwards, unless that leaves the values that are seen and downwards does not.
    rises = typical + step <= usual[-1] or usual[-1] - typical >= typical - usual[0]
    value = min(max(round(typical + (step if rises else -step), 1 - power), low), high)
    digits = max(len(amount(end, None).partition(".")[2]) for end in (typical, value))
    size = with_unit(number(abs(value - typical), digits), feature.unit)
    ends = f"{number(typical, digits)} to {number(value, digits)}"
    words = f"{title}: {size} {'higher' if rises else 'lower'} ({ends})"
    return typical, [Change(variable, value, words, share, tuple(usual))]
