"""`explain`'s plots, read back from their pixels."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import colors, font_manager, image

import fedgrove
from fedgrove_client.explain import plots
from fedgrove_client.explain.plots import ROW, TITLE_HEIGHT
from outcome_studies import people, study_of

HIGH = np.rint(255 * np.array(colors.to_rgb(plots.HIGH)))
LOW = np.rint(255 * np.array(colors.to_rgb(plots.LOW)))


@pytest.fixture(scope="module")
def why(run, run_folder, table, tmp_path_factory):
    """From a process of its own, which says which slow libraries it loaded."""
    folder = tmp_path_factory.mktemp("plots")
    table[table.site == "a"].to_csv(folder / "a.csv", index=False)
    arguments = [run_folder / "sites/a", folder / "a.csv", "--out", folder / "why"]
    arguments += ["--outcome", "ill", "--patient", "p0007"]
    command = [sys.executable, "-X", "importtime", "-m", "fedgrove", "explain", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    values = pd.read_csv(folder / "why/shap.csv", index_col="id").loc[:, "age":]
    return folder / "why", values, {line.split()[-1] for line in done.stderr.splitlines() if line}


def rows_of(path, count):
    pixels = np.rint(255 * image.imread(path)[..., :3])
    return [
        pixels[TITLE_HEIGHT + ROW * row : TITLE_HEIGHT + ROW * (row + 1)] for row in range(count)
    ]


def bar_in(row, colour):
    """Its two ends, along its top edge, which is clear of the words."""
    (across,) = np.nonzero((row[ROW // 2 - 9] == colour).all(axis=1))
    return across.min(), across.max()


def test_plots_need_no_slow_library(why):
    assert "matplotlib" in why[2]
    assert not why[2] & {"shap", "matplotlib.pyplot", "sklearn"}


def test_bars_are_as_long_as_the_importances(why):
    folder, values, _ = why
    means = values.abs().mean().sort_values(ascending=False)
    lengths = np.ptp([bar_in(row, HIGH) for row in rows_of(folder / "ill_bar.png", 5)], axis=1)
    np.testing.assert_allclose(lengths, lengths[0] * means / means.max(), atol=2)


def test_the_waterfall_steps_by_the_patients_values(why):
    folder, values, _ = why
    moves = values.loc["p0007"].sort_values(key=abs, ascending=False)
    rows = zip(rows_of(folder / "ill_waterfall.png", 5), moves, strict=True)
    ends = np.array(
        [bar_in(row, HIGH) if move > 0 else bar_in(row, LOW)[::-1] for row, move in rows]
    )
    steps = ends[:, 1] - ends[:, 0]
    np.testing.assert_allclose(steps, steps[0] * moves / moves.iloc[0], atol=2)
    np.testing.assert_allclose(ends[1:, 1], ends[:-1, 0], atol=1)


def test_high_values_and_high_predictions_lie_to_the_right(why):
    """Age weighs most, and raises the risk."""
    folder, values, _ = why
    assert values.abs().mean().idxmax() == "age"
    (swarm,) = rows_of(folder / "ill_beeswarm.png", 1)
    young, old = (np.nonzero((swarm == colour).all(axis=2))[1] for colour in (LOW, HIGH))
    assert young.max() < old.min()
    heat = rows_of(folder / "ill_heatmap.png", 4)[3][ROW // 2]
    redness = (heat[:, 0] - heat[:, 2])[-620:-24]
    assert redness[:100].mean() < -50 and redness[-100:].mean() > 50


@pytest.mark.parametrize(
    ("label", "warnings"), [("Rückfall пол", 0), ("の", 0), (r"$\nonsense{$ 5%", 0), ("年齢 年", 1)]
)
def test_words_are_drawn_as_they_are_or_else_one_warning_says_not(
    label, warnings, command, monkeypatch, tmp_path, caplog
):
    """Of the fonts that come with Matplotlib, the default lacks の, and all lack 年."""
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [f for f in manager.ttflist if "mpl-data" in f.fname])
    table = people(90, np.random.default_rng(0)).assign(y=[0, 1] * 45)
    table.to_csv(tmp_path / "rows.csv", index=False)
    study = study_of({"type": "binary", "label": label})
    fedgrove.simulate(study, table).models["a"].save(tmp_path / "model")
    command("explain", tmp_path / "model", tmp_path / "rows.csv", "--out", tmp_path / "why")
    assert len(list(tmp_path.glob("why/y_*.png"))) == 4
    assert caplog.text.count("No installed font has") == warnings
