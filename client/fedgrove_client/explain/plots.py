"""The four plots of SHAP values that Lundberg's `shap` made familiar."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from fedgrove_client.explain.fonts import warn_of_missing
from fedgrove_client.explain.picture import PAPER, PLOT_WIDTH, ROW, SOFT, Colour, Picture
from fedgrove_client.explain.tables import Findings
from fedgrove_client.model.site_model import Explained
from fedgrove_client.report.effects import in_words
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.files.storage import path_name
from fedgrove_shared.outcomes.family import LOG_ODDS
from fedgrove_shared.reporting.cells import cell
from fedgrove_shared.reporting.drawing import Range
from fedgrove_shared.reporting.titles import task_titles, variable_titles
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

VARIABLES_SHOWN = 12
LOW, MIDDLE, HIGH, BLANK = (0, 125, 235), (150, 50, 170), (235, 0, 80), (160, 160, 160)
KEY_HEIGHT = 34
SWARM_BANDS = 150


def write_shap_plots(
    folder: Path, study: Study, tasks: Iterable[int], found: Findings, kept: Rows, patient: int
) -> None:
    """`kept` are the rows of `found.kept`, and `patient` is the one for the waterfall."""
    levels = (level for own in study.features.values() for level in getattr(own, "levels", ()))
    warn_of_missing("".join([*variable_titles(study), *task_titles(study), *levels]))
    one, saving = np.array([patient]), []
    with ThreadPoolExecutor() as pool:  # compressing takes as long as drawing, and frees the lock
        for task in tasks:
            draw = _TaskPlots(study, task, found.importance)
            pictures = {
                "bar": draw.bar(found.rows),
                "beeswarm": draw.beeswarm(found.kept, kept.values),
                "heatmap": draw.heatmap(found.kept),
                "waterfall": draw.waterfall(
                    found.kept.take(one), kept.values[one], kept.ids[patient]
                ),
            }
            stem = path_name(study.tasks[task].name.replace(">=", "_at_least_"))
            for kind, picture in pictures.items():
                saving.append(pool.submit(picture.save, folder / f"{stem}_{kind}.png"))
    for saved in saving:
        saved.result()


class _TaskPlots:
    """The plots of one outcome, or of one level of it. `importance` is variables × tasks."""

    def __init__(self, study: Study, task: int, importance: Floats) -> None:
        self._place, self._task = task, study.tasks[task]
        self._features = [study.features[name] for name in study.feature_names]
        self._names, self._importance = variable_titles(study), importance[:, task]
        self._order = np.argsort(-self._importance, kind="stable")
        self._scale = f"SHAP value ({self._task.unit})"

    def bar(self, rows: int) -> Picture:
        names, means = _with_the_rest(self._names, self._importance, self._order)
        span = 0, 1.15 * (means.max() or 1)
        picture = Picture(self._title(f"what weighs most, over {rows:,} records"), names, span)
        picture.axis(f"Mean absolute {self._scale}")
        for row, mean in enumerate(means):
            picture.bar(row, 0, mean, HIGH, _size(mean))
        return picture

    def beeswarm(self, explained: Explained, values: Floats) -> Picture:
        """A row for the other variables together would have no one value to be coloured by."""
        shown = self._order[:VARIABLES_SHOWN]
        moves, values = explained.values[:, shown, self._place].T, values[:, shown].T
        title = self._title(f"a dot for each of {moves.shape[1]:,} records")
        names = [self._with_levels(variable) for variable in shown]
        picture = Picture(title, names, _span(np.r_[0, moves.ravel()], 0.04), below=KEY_HEIGHT)
        picture.axis(self._scale)
        picture.upright(0)
        across = picture.across(moves)
        down = [picture.down(row) + 0.4 * ROW * _swarm(own) for row, own in enumerate(across)]
        shares = [
            _shares(own, getattr(self._features[variable], "levels", ()))
            for variable, own in zip(shown, values, strict=True)
        ]
        picture.dots(across.ravel(), np.ravel(down), _colours(np.ravel(shares), MIDDLE))
        _key(picture, MIDDLE, "Low, or first level", "High, or last (grey: blank)")
        return picture

    def heatmap(self, explained: Explained) -> Picture:
        totals = explained.log_odds[:, self._place]
        moves = explained.values[np.argsort(totals), :, self._place].T
        names, moves = _with_the_rest(self._names, moves, self._order)
        reach = float(np.quantile(np.abs(moves), 0.99)) or 1
        title = self._title(f"a column for each of {len(totals):,} records")
        picture = Picture(title, names, (0, 1), above=5 * ROW // 2, below=KEY_HEIGHT // 2)
        picture.axis("Records, from the lowest prediction to the highest", marked=False)
        box = picture.left, picture.top, picture.right, picture.floor
        picture.fill(_colours(0.5 + moves / reach / 2, PAPER), box)
        heights = np.interp(
            np.sort(totals), _span(totals, 0.1), (picture.top, picture.top - 2 * ROW)
        )
        places = picture.across(np.linspace(0, 1, 2 * len(totals)))
        picture.pen.line(np.column_stack([places, heights.repeat(2)]).ravel().tolist(), SOFT, 2)
        ends = f"{self._prediction(totals.min())} to {self._prediction(totals.max())}"
        picture.text(picture.left, picture.top - 2.3 * ROW, f"Prediction: {ends}", 0)
        _key(picture, PAPER, _size(-reach), f"{_size(reach, '+')} {self._task.unit}")
        return picture

    def waterfall(self, explained: Explained, values: Floats, patient: str) -> Picture:
        """`explained` and `values` hold one row."""
        moves, base = explained.values[0, :, self._place], explained.base[self._place]
        cells = zip(self._names, self._features, values[0], strict=True)
        names = [f"{name} = {in_words(feature, value)}" for name, feature, value in cells]
        names, moves = _with_the_rest(names, moves, np.argsort(-np.abs(moves), kind="stable"))
        ends = base + np.r_[0, moves[::-1].cumsum()][::-1]
        total = explained.log_odds[0, self._place]
        title = self._title(f"record {patient}, predicted at {self._prediction(total)}")
        picture = Picture(title, names, _span(ends, 0.15))
        average = self._prediction(base)
        picture.axis(f"In {self._task.unit}, upwards from the site's average (the line, {average})")
        picture.upright(base)
        for row, move in enumerate(moves):
            picture.bar(row, ends[row + 1], ends[row], HIGH if move > 0 else LOW, _size(move, "+"))
        return picture

    def _title(self, subject: str) -> str:
        return f"{self._task.title}: {subject}"

    def _prediction(self, value: float) -> str:
        return f"{expit(value):.1%}" if self._task.unit == LOG_ODDS else cell(float(value))

    def _with_levels(self, variable: int) -> str:
        if isinstance(feature := self._features[variable], Number):
            return self._names[variable]
        first, *between, last = feature.levels
        levels = first, *(between if len(between) < 2 else "…"), last
        return f"{self._names[variable]} ({' → '.join(levels)})"


def _with_the_rest(
    names: list[str], values: Floats, order: NDArray[np.intp]
) -> tuple[list[str], Floats]:
    """The first in `order`, and then the sum of the others."""
    if len(order) <= VARIABLES_SHOWN:
        return [names[own] for own in order], values[order]
    shown, rest = np.split(order, [VARIABLES_SHOWN - 1])
    together = np.concatenate([values[shown], values[rest].sum(axis=0, keepdims=True)])
    return [*(names[own] for own in shown), f"{len(rest)} others together"], together


def _span(values: Floats, margin: float) -> Range:
    room = margin * (np.ptp(values) if np.ptp(values) > 1e-9 else 1)
    return values.min() - room, values.max() + room


def _size(value: float, sign: str = "") -> str:
    return (f"{value:{sign},.0f}" if abs(value) >= 9.95 else f"{value:{sign}z#.2g}").replace(
        "-", "−"
    )


def _swarm(across: Floats) -> Floats:
    """From −1 to 1: dots that would cover each other step aside, by turns up and down."""
    bands = (across * SWARM_BANDS / PLOT_WIDTH).astype(int)
    order = np.argsort(bands, kind="stable")
    turn = np.empty(len(bands))
    turn[order] = np.arange(len(bands)) - bands[order].searchsorted(bands[order])
    steps: Floats = np.ceil(turn / 2) * (-1) ** turn
    return steps / max(np.abs(steps).max(), 4)


def _shares(values: Floats, levels: tuple[str, ...]) -> Floats:
    """From 0 to 1, over a category's levels or over the middle nine tenths of a number."""
    if levels:
        return values / (len(levels) - 1)
    known = values[~np.isnan(values)]
    low, high = np.quantile(known, [0.05, 0.95]) if len(known) else (0, 0)
    shares: Floats = 0.5 + (values - (low + high) / 2) / (high - low + 1e-12)
    return shares


def _colours(shares: Floats, middle: Colour) -> NDArray[np.uint8]:
    channels = [np.interp(shares, (0, 0.5, 1), own) for own in zip(LOW, middle, HIGH, strict=True)]
    return np.where(np.isnan(shares)[..., None], BLANK, np.stack(channels, -1)).astype(np.uint8)


def _key(picture: Picture, middle: Colour, low: str, high: str) -> None:
    centre, top = (picture.left + picture.right) // 2, picture.height - KEY_HEIGHT + 4
    picture.fill(
        _colours(np.linspace(0, 1, 160)[None], middle), (centre - 80, top, centre + 80, top + 12)
    )
    picture.text(centre - 88, top + 6, low, 1)
    picture.text(centre + 88, top + 6, high, 0)
