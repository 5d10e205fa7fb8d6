"""Figures of a comparison, and of the few-labels experiment."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedgrove_simulation.comparison.compare import Comparison
from fedgrove_simulation.comparison.few_labels import PERCENTS, FewLabels
from fedgrove_simulation.comparison.models import is_pooled, title_of

FEDERATED = "#0b6e75"
POOLED = "#c2702b"
COSTS = {"rounds": ("Rounds", 1), "bytes": ("kB sent by a site", 1000), "seconds": ("Seconds", 1)}
POOLED_NOTE = "* needs every site's rows in one place"
DOTS_PER_INCH = 110


def plot_comparison(comparison: Comparison, title: str, path: Path) -> None:
    """Paired differences from the reference above, and costs below."""
    names = list(comparison.trials)
    figure = Figure(figsize=(11, 2.4 + 0.5 * len(names)), layout="constrained")
    shown = comparison.shown
    above, below = figure.subplots(2, max(len(shown), len(COSTS)), sharey=True)
    for unused in (*above[len(shown) :], *below[len(COSTS) :]):
        unused.set_visible(False)
    colours = [POOLED if is_pooled(name) else FEDERATED for name in names]
    for axes, (metric, label) in zip(above, shown.items(), strict=False):
        axes.axvline(0, color="0.6", linewidth=0.8)
        for place, name in enumerate(names):
            mean, low, high = comparison.difference(name, metric)
            axes.plot([low, high], [place, place], color=colours[place])
            axes.plot(mean, place, "o", color=colours[place], markersize=5)
        value = comparison.value(names[0], metric).mean
        better = "lower" if metric == "brier" else "higher"
        axes.set_xlabel(f"{label} less {names[0]}'s {value:.3f}\n({better} is better)")
    for axes, (cost, (label, unit)) in zip(below, COSTS.items(), strict=False):
        sizes = [(comparison.costs(name)[cost] or np.nan) / unit for name in names]
        axes.barh(range(len(names)), sizes, color=colours, height=0.6)
        axes.set(xlabel=label, xlim=0)
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(5))
        _plain(axes)
    above[0].set_yticks(range(len(names)), [title_of(name) for name in names])
    above[0].set_ylim(len(names) - 0.5, -0.5)
    figure.suptitle(f"{title}: paired 95% intervals, and costs ({POOLED_NOTE})", parse_math=False)
    figure.savefig(path, dpi=DOTS_PER_INCH)


def plot_few_labels(experiment: FewLabels, title: str, path: Path) -> None:
    """A panel for each target."""
    targets = experiment.targets
    columns = len(targets) if len(targets) <= 3 else math.ceil(math.sqrt(len(targets)))
    rows = math.ceil(len(targets) / columns)
    figure = Figure(figsize=(2.2 + 3.4 * columns, 0.6 + 2.9 * rows), layout="constrained")
    for place, target in enumerate(targets, start=1):
        axes = figure.add_subplot(rows, columns, place)
        for position, model in enumerate(experiment.models):
            curve = [experiment.auc(model, percent, [target]) for percent in PERCENTS]
            if model == "target-only":
                curve[0] = np.nan  # with no labels it is 0.5, which would squash the others
            axes.plot(
                PERCENTS,
                curve,
                linestyle="--" if is_pooled(model) else "-",
                linewidth=1.2 if position else 2.4,
                marker="osD^v<>pPX"[position % 10],
                markersize=4,
                label=title_of(model),
            )
        if np.isnan(curve).all():
            axes.text(0.5, 0.5, "too few of one class", ha="center", transform=axes.transAxes)
            axes.set_yticks([])
        axes.set_title(target, parse_math=False)
        axes.set(xticks=PERCENTS, xlabel="Labels kept at the target (%)", ylabel="AUC")
        _plain(axes)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False)
    figure.suptitle(f"{title} ({POOLED_NOTE})", parse_math=False)
    figure.savefig(path, dpi=DOTS_PER_INCH)


def _plain(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
