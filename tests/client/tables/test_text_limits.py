"""A text table past a limit is refused before it is parsed or held in memory."""

import gzip
import tracemalloc

import pytest

from fedgrove_client.tables import sheet
from fedgrove_client.tables.findings import UnreadableError
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.readers import delimited
from fedgrove_client.tables.readers.formats import read_sheet


@pytest.fixture
def read(tmp_path):
    def compressed_and_read(content):
        (tmp_path / "ward.csv.gz").write_bytes(gzip.compress(content, 1))
        return read_sheet(tmp_path / "ward.csv.gz", None, SiteMapping())

    return compressed_and_read


@pytest.mark.parametrize("line", [b"1,2\n", b"1,2\r\n", b"1,2\r", b"1\n", b"\n"])
def test_too_many_rows_are_never_parsed(read, monkeypatch, line):
    monkeypatch.setattr(sheet, "MAX_ROWS", 1000)
    monkeypatch.setattr(delimited, "_layout", lambda *_: pytest.fail("It was parsed."))
    with pytest.raises(UnreadableError, match="more than 1,000 rows, which is the limit"):
        read(b"a,b" + line[-1:] + line * 1260)


@pytest.mark.parametrize("rows_before", [0, 500])
def test_a_long_line_is_never_held_in_memory(read, monkeypatch, rows_before):
    monkeypatch.setattr(delimited, "MAX_LINE_BYTES", 10_000)
    content = b"a,b\n" * rows_before + b"x" * 20_000_000
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableError, match="a line of more than 10,000 bytes") as refusal:
            read(content)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert refusal.value.rows == (rows_before + 1,)
    assert peak < len(content) / 10


@pytest.mark.parametrize("ending", [b"\n", b"\r"])
def test_the_limit_on_a_line_holds_exactly(read, monkeypatch, ending):
    monkeypatch.setattr(delimited, "MAX_LINE_BYTES", 100)
    longest = b"1," + b"2" * 98
    assert len(read(ending.join([b"a,b", *[longest] * 9]))) == 9
    with pytest.raises(UnreadableError, match="more than 100 bytes"):
        read(ending.join([b"a,b", longest, longest + b"2", longest]))
