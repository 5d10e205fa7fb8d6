import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove_shared.reporting.cells import alike
from fedgrove_shared.reporting.drawing import Chart, plain
from fedgrove_shared.reporting.table import ReportTable, Row


@pytest.mark.parametrize(
    ("ends", "is_ratio", "expected"),
    [
        ((1.0512, 0.9871, 1.1203), True, "1.05 0.99 1.12"),
        ((9.04, 4.513, 18.11), True, "9.04 4.51 18.11"),
        ((1.0031, 1.0012, 1.005), True, "1.0031 1.0012 1.0050"),
        ((0.02, 0.0031, 0.13), True, "0.020 0.003 0.130"),
        ((22.365, 0.00124, 403035.748), True, "22 0.0012 400,000"),
        ((-0.004, -3.21, 3.2), False, "0.0 −3.2 3.2"),
        ((1520.4, 1103.9, 1936.9), False, "1,520 1,104 1,937"),
    ],
)
def test_an_interval_is_written_as_a_journal_would(ends, is_ratio, expected):
    assert " ".join(alike(*ends, is_ratio=is_ratio)) == expected


@given(st.floats(-1e4, 1e4), st.floats(1e-4, 1e4))
def test_an_intervals_ends_differ_and_have_the_estimates_decimals(value, margin):
    texts = alike(value, value - margin, value + margin)
    assert len({len(text.partition(".")[2]) for text in texts}) == 1
    assert len(set(texts)) == 3
    assert abs(float(texts[0].replace("−", "-").replace(",", "")) - value) < margin / 5


def test_a_variable_is_named_once_on_paper_and_on_each_card_and_line_of_the_file():
    rows = [Row(["Sex", "female", 12]), Row(["Sex", "male", 30]), Row(["Age", "mean", 61])]
    table = ReportTable(["Variable", "Level", "Everyone"], rows, 2, None)
    lines = table.html("label").split("<tr")[2:]
    assert ["class=more" in line for line in lines] == [False, True, False]
    assert 'data-name="Sex"' in lines[1]
    assert table.csv().count("Sex") == 2


def test_a_chart_grows_to_hold_every_word_of_its_axes():
    title = "Systolic blood pressure on the morning after admission (mmHg)"
    short = Chart((0, 1), (0, 1)).draw("x", "y", plain, plain)
    long = Chart((0, 1), (0, 1)).draw(title, title, plain, plain)
    assert " ".join(re.findall(">([^<]+)</text>", long.inline())).count(title) == 2
    assert long.width > short.width
    assert long.height > short.height
