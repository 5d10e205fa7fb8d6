"""A database reads as a number just the text that Python does."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from export_engines import in_postgres, in_sqlite
from fedgrove_client.export.sql_cells import cell_value
from fedgrove_client.program.steps import UNREADABLE, InputColumn
from fedgrove_shared.variables import Number

SHORT_TEXTS = [
    "".join(letters) for length in range(1, 6) for letters in product("+-.e1x", repeat=length)
]
LONG_TEXTS = ["-12.50e-003", "1e-250", "0." + "3" * 60, "37,5", "1 2", "1e1.5", "1e5e5"]
BEYOND_A_DOUBLE = ["1e999", "1e-999", "9" * 400, "1e" + "9" * 400]


def as_python_reads(text):
    try:
        return float(text)
    except ValueError:
        return UNREADABLE


@pytest.mark.parametrize("name", ["sqlite", "postgresql"])
def test_numbers(name, request):
    texts = [text for text in SHORT_TEXTS + LONG_TEXTS if text != "."]  # which is SAS's blank
    expected = [*map(as_python_reads, texts), *[UNREADABLE] * len(BEYOND_A_DOUBLE)]
    table = pd.DataFrame({"cell": texts + BEYOND_A_DOUBLE})
    source = InputColumn("cell", Number(type="number", range=(0, 1)), ())
    query = f"SELECT {cell_value(source, 'cell')} AS number FROM patients"
    if name == "sqlite":
        read = in_sqlite(query, table)
    else:
        read = in_postgres(request.getfixturevalue("database"), query, table)
    np.testing.assert_allclose(read["number"], expected, rtol=1e-14)
