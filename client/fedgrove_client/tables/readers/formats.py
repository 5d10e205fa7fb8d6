"""The file formats, by suffix."""

from collections.abc import Callable
from pathlib import Path

from fedgrove_client.tables.findings import UnreadableError
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.readers.delimited import COMPRESSIONS, TEXT_SUFFIXES, read_delimited
from fedgrove_client.tables.readers.typed import STATISTICAL_READERS, read_parquet, read_statistical
from fedgrove_client.tables.readers.workbook import read_workbook
from fedgrove_client.tables.sheet import Sheet, Wanted

OMOP_SUFFIX = ".omop"
_OTHER_FORMATS = (
    ("a SQLite database. Give a .sql file that selects from it", b"SQLite format 3", ""),
    ("an R data file. Save it with write.csv", b"RDX", ".rds .rdata .rda"),
    ("an Access database. Export the table as .xlsx", b"\0\1\0\0Standard ", ".mdb .accdb"),
    ("an Arrow file. Save it as .parquet", b"ARROW1", ".feather .arrow"),
    ("JSON. Save it as .csv", b"[{", ".json .jsonl"),
    ("XML or a web page. Save it as .csv", b"<?xml", ".xml .html .htm"),
    ("a document. Give the table itself", b"%PDF", ".pdf .docx .doc"),
    ("an archive. Unpack it", b"7z\xbc\xaf", ".7z .rar .tar .tgz .xz"),
    (
        "a spreadsheet of another kind. Save it as .xlsx",
        b"\xd0\xcf\x11\xe0",
        ".xls .xlsb .ods .numbers",
    ),
    ("a workbook or an archive. Name it .xlsx or .zip", b"PK\3\4", ""),
    ("compressed. Name it .gz", b"\x1f\x8b", ""),
    ("a Parquet file. Name it .parquet", b"PAR1", ""),
    ("an SPSS file. Name it .sav", b"$FL2", ""),
)
"""Each entry says what a file is and what to do, how it starts, and its suffixes."""


def _read_text(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    with path.open("rb") as file:
        start = file.read(16)
    for kind, signature, suffixes in _OTHER_FORMATS:
        if start.startswith(signature) or path.suffix.lower() in suffixes.split():
            raise UnreadableError(f"it is {kind}.")
    return read_delimited(path, wanted, mapping)


def _read_query(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    from fedgrove_client.tables.readers.database import read_query

    return read_query(path, wanted, mapping)


def _ask_for_a_study(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    raise UnreadableError("an OMOP database has no columns until a study's [omop] defines them.")


READERS: dict[str, Callable[[Path, Wanted, SiteMapping], Sheet]] = {
    **dict.fromkeys(TEXT_SUFFIXES, _read_text),
    **dict.fromkeys((*COMPRESSIONS, ".zip"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys(STATISTICAL_READERS, read_statistical),
    ".sql": _read_query,
    OMOP_SUFFIX: _ask_for_a_study,
    # Listed so that a site's table in a folder is refused, and not passed over.
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), _read_text),
}


def files_in(folder: Path) -> list[Path]:
    """List a folder by name, without hidden files and the lock files of open workbooks."""
    return [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$"))]


def tables_in(folder: Path) -> list[Path]:
    files = files_in(folder)
    return [path for path in files if path.suffix.lower() in READERS and not path.is_dir()]


def read_sheet(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    """Read a file by its suffix. One with an unknown suffix is taken for delimited text."""
    try:
        if not path.is_file():
            path.stat()
            raise UnreadableError("a table must be a file, not a folder or a pipe.")
        path.open("rb").close()
        return READERS.get(path.suffix.lower(), _read_text)(path, wanted, mapping)
    except OSError as error:
        raise UnreadableError(f"{error.strerror or error}.") from None
