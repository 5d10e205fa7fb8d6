"""What changing one variable does to a typical patient's predictions (Harrell, 2015, section 5.1).

It needs only predictions, so it serves every method, and a reader can repeat it with `predict`.
"""

import math
from typing import NamedTuple

import numpy as np

from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.report.quantities import Quantity, predicted
from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.variables import Feature, Number

SHOWN = 8
"""Changes, for each outcome."""
CURVE_POINTS = 13
MAX_LEVELS = 12
"""The commonest of a category's levels are tried."""
MIN_ROWS = 20
MAX_ROWS = 10_000
"""A smaller site takes the whole study's values. A larger one needs no more of its own."""
BLANK = "not recorded"


class Change(NamedTuple):
    variable: int
    value: float
    """The variable becomes this. NaN is a blank."""
    words: str
    usual: tuple[float, ...]
    """The values whose effect says how much it matters: a number's quantiles, or just `value`."""
    share: float
    """Each of `usual` stands for this share of the patients."""


class Effect(NamedTuple):
    change: Change
    columns: Floats
    """The prediction columns after it."""
    after: float
    curve: list[float]
    """The prediction at each of `change.usual`."""


class Drivers(NamedTuple):
    """These changes move one outcome most for most patients, and start from the largest."""

    quantity: Quantity
    before: float
    effects: list[Effect]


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
        places = (np.arange(200) + 0.5) / 200
        values = np.column_stack(
            [distribution.quantiles(places) for distribution in description.features]
        )
    typical = np.empty(values.shape[1])
    patient = []
    changes = []
    for variable, column in enumerate(np.sort(values[:MAX_ROWS].T)):
        feature = study.features[name := study.feature_names[variable]]
        title = feature.label or name
        typical[variable], of_variable = _changes(variable, title, feature, column)
        patient.append((title, in_words(feature, typical[variable])))
        changes += of_variable

    tried = [
        (change.variable, value) for change in changes for value in (change.value, *change.usual)
    ]
    rows = np.tile(typical, (1 + len(tried), 1))
    rows[np.arange(1, len(rows)), [place for place, _ in tried]] = [value for _, value in tried]
    columns = model.probabilities(rows)
    main = [quantity for quantity in asked if quantity.is_main]
    drivers = [
        _drivers(quantity, said, columns, changes)
        for quantity, said in zip(main, predicted(columns, main).T, strict=True)
    ]
    return Effects(patient, typical, columns[0], is_own, drivers)


def _drivers(quantity: Quantity, said: Floats, columns: Floats, changes: list[Change]) -> Drivers:
    """The rows are the typical patient's, and then each change's `value` and its `usual` ones."""
    values = said.tolist()
    start = 1
    weighed = []
    for change in changes:
        end = start + 1 + len(change.usual)
        move = change.share * sum([abs(after - values[0]) for after in values[start + 1 : end]])
        weighed.append((move, start, end, change))
        start = end
    effects = [
        Effect(change, columns[start], values[start], values[start + 1 : end])
        for move, start, end, change in sorted(weighed, reverse=True)[:SHOWN]
        if move > 1e-9
    ]
    effects.sort(key=lambda effect: -abs(effect.after - values[0]))
    return Drivers(quantity, values[0], effects)


def _changes(
    variable: int, title: str, feature: Feature, column: Floats
) -> tuple[float, list[Change]]:
    """A variable's typical value and the changes to try, from its sorted values."""
    known = column[: column.searchsorted(np.nan)]
    if not len(known):
        return np.nan, []
    if isinstance(feature, Number):
        typical, changes = _step(variable, title, feature, known, len(known) / len(column))
    else:
        counts = np.bincount(known.astype(int)).tolist()
        typical, *others = sorted(range(len(counts)), key=lambda level: -counts[level])[:MAX_LEVELS]
        changes = []
        levels = feature.levels
        for level in others:
            words = f"{title} = {levels[level]} instead of {levels[int(typical)]}"
            changes.append(Change(variable, level, words, (level,), counts[level] / len(column)))
    if blanks := 1 - len(known) / len(column):
        changes.append(Change(variable, np.nan, f"{title} {BLANK}", (np.nan,), blanks))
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
    size = in_words(feature, abs(value - typical))
    ends = f"{typical:.10g} to {value:.10g}"
    words = f"{title} {size} {'higher' if rises else 'lower'} ({ends})"
    return typical, [Change(variable, value, words, tuple(usual), share / CURVE_POINTS)]


def in_words(feature: Feature, value: float) -> str:
    if math.isnan(value):
        return BLANK
    if isinstance(feature, Number):
        return f"{value:.10g} {feature.unit or ''}".strip().replace(" %", "%")
    return feature.levels[int(value)]
