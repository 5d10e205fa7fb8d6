"""The four plots of SHAP values that Lundberg's `shap` made familiar, drawn with Matplotlib.

`shap` itself takes seconds to import, and would read a dollar sign in a label as mathematics.
"""

import logging
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.transforms import Bbox
from scipy.special import expit

from fedgrove_client.explain.tables import ShapSummary, scale_of
from fedgrove_client.model.site_model import Explained
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.amounts import with_unit
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.files.storage import path_name
from fedgrove_shared.outcomes.family import LOG_ODDS
from fedgrove_shared.reporting.cells import cell
from fedgrove_shared.reporting.theme import COLOURS
from fedgrove_shared.reporting.titles import task_titles, unit_of, value_words, variable_titles
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

VARIABLES_SHOWN = 12
MAX_LETTERS = 60
"""A longer name is set on two lines."""
SWARM_BANDS = 150
"""Dots in the same one of so many bands along the axis would cover each other."""

LOW = "#007deb"
HIGH = "#eb0050"
INK = COLOURS["ink"][0]
SOFT = COLOURS["soft"][0]
BY_VALUE = LinearSegmentedColormap.from_list("value", [LOW, "#9632aa", HIGH]).with_extremes(
    bad="#a0a0a0"
)
BY_EFFECT = LinearSegmentedColormap.from_list("effect", [LOW, "white", HIGH])

# Lengths are in pixels.
DOTS_PER_INCH = 100
PLOT_WIDTH = 600
ROW = 30
MARGIN = 24
TITLE_HEIGHT = 52
AXIS_HEIGHT = 58


def write_shap_plots(
    folder: Path, study: Study, tasks: Iterable[int], summary: ShapSummary, kept: Rows, patient: int
) -> None:
    """Write four PNG files for each task.

    `kept` are the rows of `summary.kept`, and `patient` is the waterfall's position among them.
    """
    levels = [word for kind in study.features.values() for word in getattr(kind, "level_words", ())]
    units = [unit_of(study, name) for name in (*study.features, *study.outcomes)]
    titles = [*variable_titles(study), *task_titles(study)]
    words = "".join([*titles, *levels, *units, kept.ids[patient]])
    with matplotlib.rc_context(_style(words)), warnings.catch_warnings(record=True) as complaints:
        warnings.filterwarnings("always", "Glyph")
        for task in tasks:
            plots = TaskPlots(study, task, summary.importance)
            figures = {
                "bar": plots.bar(summary.rows),
                "beeswarm": plots.beeswarm(summary.kept, kept.values),
                "heatmap": plots.heatmap(summary.kept),
                "waterfall": plots.waterfall(summary.kept, kept, patient),
            }
            stem = path_name(study.tasks[task].name.replace(">=", "_at_least_"))
            for kind, figure in figures.items():
                figure.savefig(folder / f"{stem}_{kind}.png", pil_kwargs={"compress_level": 1})
    if any(str(complaint.message).startswith("Glyph") for complaint in complaints):
        logging.getLogger("fedgrove").warning(
            "No installed font has some of the study's letters, so the plots show boxes there. "
            "Give the variable a `label` in other letters, or install a font and delete the list "
            "of fonts in %s.",
            matplotlib.get_cachedir(),
        )


def _style(words: str) -> dict[Any, Any]:
    """Return Matplotlib's settings, under which the study's words are never read as markup."""
    families = ["DejaVu Sans"]
    if not words.replace("≥", "").isascii():
        # Matplotlib takes each letter from the first family that has it. Last Resort has boxes.
        upright = (font for font in fontManager.ttflist if font.style == "normal")
        regular = (font for font in upright if font.weight == 400)
        families += sorted({font.name for font in regular if "Last Resort" not in font.name})
    return {
        "font.family": families,
        "font.size": 10,
        "text.parse_math": False,
        "text.usetex": False,
        "text.color": INK,
        "axes.labelcolor": SOFT,
        "xtick.color": SOFT,
        "grid.color": COLOURS["line"][0],
        "axes.formatter.useoffset": False,
    }


class TaskPlots:
    """This draws the plots of one outcome, or of one level or interval of it."""

    def __init__(self, study: Study, task: int, importance: Floats) -> None:
        """`importance` is variables × tasks: the mean absolute SHAP value."""
        self._position = task
        self._ruler = RendererAgg(1, 1, DOTS_PER_INCH)  # type: ignore[no-untyped-call]
        """The plots share their names, and Matplotlib remembers sizes for each renderer."""
        self._task = study.tasks[task]
        self._risk_word = study.outcomes[self._task.outcome].risk_word
        self._unit = "" if self._task.span is None else _unit_of(study, self._task.outcome)
        self._features = [study.features[name] for name in study.feature_names]
        self._names = variable_titles(study)
        self._importance = importance[:, task]
        self._order = np.argsort(-self._importance, kind="stable")
        self._shap_unit = scale_of(study, task)
        self._scale = f"SHAP value ({self._shap_unit})"

    def bar(self, rows: int) -> Figure:
        names, means = _with_the_rest(self._names, self._importance, self._order)
        figure, axes = self._named_rows(f"what weighs most, over {rows:,} records", names)
        _labelled_bars(axes, np.zeros(len(means)), means, [_size(mean) for mean in means])
        axes.set_xlim(0, 1.15 * (means.max() or 1))
        axes.set_xlabel(f"Mean absolute {self._scale}")
        return figure

    def beeswarm(self, explained: Explained, values: Floats) -> Figure:
        """The other variables are left out, since together they have no value to be coloured by."""
        shown = self._order[:VARIABLES_SHOWN]
        effects = explained.values[:, shown, self._position].T
        names = [self._with_levels(variable) for variable in shown]
        subject = f"a dot for each of {len(values):,} records"
        figure, axes = self._named_rows(subject, names, rows_below=1)
        low, high = _span(np.r_[0, effects.ravel()], 0.04)
        bands = ((effects - low) / (high - low) * SWARM_BANDS).astype(np.int64)
        heights = [row + 0.4 * _swarm(bands_of_row) for row, bands_of_row in enumerate(bands)]
        shares = [
            _shares(values[:, variable], getattr(self._features[variable], "levels", ()))
            for variable in shown
        ]
        colours = BY_VALUE(np.ravel(shares).clip(0, 1))
        axes.axvline(0, color=SOFT, linewidth=0.8, zorder=0.9)
        axes.scatter(effects.ravel(), np.ravel(heights), s=14, color=colours, linewidths=0)
        axes.set_xlim(low, high)
        axes.set_xlabel(self._scale)
        _key(figure, axes, BY_VALUE, "Low, or first level", "High, or last (grey: blank)")
        return figure

    def heatmap(self, explained: Explained) -> Figure:
        linear = explained.linear[:, self._position]
        effects = explained.values[np.argsort(linear), :, self._position].T
        names, effects = _with_the_rest(self._names, effects, self._order)
        limit = float(np.quantile(np.abs(effects), 0.99)) or 1
        subject = f"a column for each of {len(linear):,} records"
        figure, axes = self._named_rows(subject, names, rows_above=3, rows_below=1)
        axes.imshow(
            effects,
            BY_EFFECT,
            vmin=-limit,
            vmax=limit,
            aspect="auto",
            interpolation="nearest",
            extent=(0, len(linear), len(names) - 0.5, -0.5),
        )
        # The predictions are drawn above the first row, whose top is at −½.
        heights = np.interp(np.sort(linear), _span(linear, 0.1), (-0.5, -2.5))
        axes.stairs(heights, baseline=None, color=SOFT, linewidth=1.5)
        ends = f"{self._prediction(linear.min())} to {self._prediction(linear.max())}"
        axes.text(0, -2.7, f"{self._predicted.capitalize()}: {ends}", color=SOFT)
        axes.set_xticks([])
        axes.set_xlabel("Records, from the lowest prediction to the highest")
        _key(figure, axes, BY_EFFECT, _size(-limit), f"{_size(limit, '+')} {self._shap_unit}")
        return figure

    def waterfall(self, explained: Explained, rows: Rows, patient: int) -> Figure:
        """The bars lead upwards from the site's average to the prediction for one of `rows`."""
        effects = explained.values[patient, :, self._position]
        base = explained.base[self._position]
        cells = zip(self._names, self._features, rows.values[patient], strict=True)
        names = [f"{name}: {value_words(feature, value)}" for name, feature, value in cells]
        names, effects = _with_the_rest(names, effects, np.argsort(-np.abs(effects), kind="stable"))
        ends = base + np.r_[0, effects[::-1].cumsum()][::-1]
        prediction = self._prediction(explained.linear[patient, self._position])
        subject = f"record {rows.ids[patient]}, {self._predicted} {prediction}"
        figure, axes = self._named_rows(subject, names)
        axes.axvline(base, color=SOFT, linewidth=0.8, zorder=0.9)
        _labelled_bars(axes, ends[1:], effects, [_size(effect, "+") for effect in effects])
        axes.set_xlim(_span(ends, 0.15))
        axes.set_xlabel(
            f"In {self._shap_unit}, upwards from the site's average "
            f"(the line, {self._prediction(base)})"
        )
        return figure

    def _named_rows(
        self, subject: str, names: Sequence[str], rows_above: int = 0, rows_below: int = 0
    ) -> tuple[Figure, Axes]:
        """Return a figure with row k of the axes at y = k, from the top, and its name beside it.

        The figure is sized from its words here, since Matplotlib's layouts would draw it twice.
        """
        figure = Figure(dpi=DOTS_PER_INCH)
        renderer = self._ruler
        axes = figure.add_axes((0, 0, 1, 1), frame_on=False, axisbelow=True, yticks=[])
        axes.grid(axis="x")
        axes.tick_params(length=0)
        axes.set_ylim(len(names) - 0.5, -0.5 - rows_above)
        beside_row = axes.get_yaxis_transform()
        labels = [
            axes.text(
                -0.02, row, _on_two_lines(name), ha="right", va="center", transform=beside_row
            )
            for row, name in enumerate(names)
        ]
        heading = f"{self._task.title}: {subject}"
        title = figure.text(0, 0, " ".join(heading.split()), size="large", va="center")

        left = 1.5 * MARGIN + max(label.get_window_extent(renderer).width for label in labels)
        bottom = AXIS_HEIGHT + ROW * rows_below
        plot_height = ROW * (rows_above + len(names))
        width = max(left + PLOT_WIDTH, MARGIN + title.get_window_extent(renderer).width) + MARGIN
        height = bottom + plot_height + TITLE_HEIGHT
        figure.set_size_inches(width / DOTS_PER_INCH, height / DOTS_PER_INCH)
        title.set_position((MARGIN / width, 1 - TITLE_HEIGHT / 2 / height))
        axes.set_position(_in_figure(figure, left, bottom, PLOT_WIDTH, plot_height))
        return figure, axes

    @property
    def _predicted(self) -> str:
        """Return what `_prediction` gives."""
        if self._task.unit == LOG_ODDS:
            return f"predicted {self._risk_word}"
        return "prediction" if self._task.span else self._task.unit

    def _prediction(self, linear: float) -> str:
        """Return the prediction at this linear predictor, which is in the task's unit."""
        task = self._task
        if task.unit == LOG_ODDS:
            return f"{expit(linear):.1%}"
        if task.span is None:  # A log hazard is not a prediction by itself.
            return cell(float(linear))
        origin, span = task.line
        mean = origin + span * float(task.likelihood.mean(np.array((linear - origin) / span)))
        return with_unit(cell(mean) if abs(mean) >= 1 else f"{mean:.3g}", self._unit)

    def _with_levels(self, variable: int) -> str:
        feature = self._features[variable]
        if isinstance(feature, Number):
            return self._names[variable]
        first, *between, last = feature.level_words
        levels = [first, *(between if len(between) < 2 else ["…"]), last]
        return f"{self._names[variable]} ({' → '.join(levels)})"


def _unit_of(study: Study, outcome: str) -> str:
    """Return the words that follow a prediction of a number or a count."""
    return next(measure.unit for measure in study.measures if measure.outcome == outcome)


def _labelled_bars(axes: Axes, starts: Floats, lengths: Floats, labels: list[str]) -> None:
    colours = [LOW if length < 0 else HIGH for length in lengths]
    bars = axes.barh(range(len(lengths)), lengths, height=0.7, left=starts, color=colours)
    for text, colour in zip(axes.bar_label(bars, labels, padding=4), colours, strict=True):
        text.set_color(colour)


def _key(figure: Figure, axes: Axes, colours: Colormap, low: str, high: str) -> None:
    """Draw a strip of the colours under the axes, with words at its two ends."""
    width = PLOT_WIDTH / 4
    left = axes.bbox.x0 + (PLOT_WIDTH - width) / 2
    strip = np.tile(colours(np.linspace(0, 1, int(width)), bytes=True), (MARGIN // 2, 1, 1))
    figure.figimage(strip, int(left), MARGIN // 2)
    box = _in_figure(figure, left - 8, MARGIN // 2, width + 16, MARGIN // 2)
    middle = (box.y0 + box.y1) / 2
    figure.text(box.x0, middle, low, ha="right", va="center", color=SOFT)
    figure.text(box.x1, middle, high, va="center", color=SOFT)


def _in_figure(figure: Figure, left: float, bottom: float, width: float, height: float) -> Bbox:
    """Return a box that is given in pixels as shares of the figure's size."""
    return Bbox.from_bounds(left, bottom, width, height).transformed(figure.transFigure.inverted())


def _on_two_lines(words: str) -> str:
    """Return the words whole, on as many lines as a row can hold."""
    width = max(MAX_LETTERS, len(words) // 2)
    while len(lines := textwrap.wrap(words, width)) > 2:
        width += 1
    return "\n".join(lines)


def _with_the_rest(names: list[str], values: Floats, order: Ints) -> tuple[list[str], Floats]:
    """Return names and values: the first variables in `order`, and then the others' sum."""
    if len(order) <= VARIABLES_SHOWN:
        return [names[variable] for variable in order], values[order]
    shown, rest = np.split(order, [VARIABLES_SHOWN - 1])
    together = np.concatenate([values[shown], values[rest].sum(axis=0, keepdims=True)])
    return [*(names[variable] for variable in shown), f"{len(rest)} others together"], together


def _span(values: Floats, margin: float) -> tuple[float, float]:
    """Return an axis's limits, which leave this share of the values' range free at each end."""
    room = margin * (np.ptp(values) if np.ptp(values) > 1e-9 else 1)
    return values.min() - room, values.max() + room


def _size(value: float, sign: str = "") -> str:
    """Return the value to two significant digits, or as a whole number if it has more."""
    digits = f"{value:{sign},.0f}" if abs(value) >= 9.95 else f"{value:{sign}z#.2g}"
    return digits.replace("-", "−")


def _swarm(bands: Ints) -> Floats:
    """Return offsets from −1 to 1, by which the dots of a band step aside, by turns up and down."""
    order = np.argsort(bands, kind="stable")
    turn = np.empty(len(bands))
    turn[order] = np.arange(len(bands)) - bands[order].searchsorted(bands[order])
    steps: Floats = np.ceil(turn / 2) * (-1) ** turn
    return steps / max(np.abs(steps).max(), 4)


def _shares(values: Floats, levels: tuple[str, ...]) -> Floats:
    """Return 0 to 1, over a category's levels or over the middle nine tenths of a number."""
    if levels:
        return values / (len(levels) - 1)
    known = values[~np.isnan(values)]
    low, high = np.quantile(known, [0.05, 0.95]) if len(known) else (0, 0)
    shares: Floats = 0.5 + (values - (low + high) / 2) / (high - low + 1e-12)
    return shares
