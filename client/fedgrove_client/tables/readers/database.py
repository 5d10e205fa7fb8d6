"""A table that is a `SELECT` on a database, which is never written to."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy
import sqlglot
from sqlglot import exp

from fedgrove_client.tables.cells import Column, blank_rows, from_objects, is_blank
from fedgrove_client.tables.findings import UnreadableError
from fedgrove_client.tables.mapping import MAPPING_SUFFIX, PASSWORD_VARIABLE, SiteMapping
from fedgrove_client.tables.sheet import Sheet, Wanted, refuse_if_too_large, wanted_positions

_BATCH_ROWS = 20_000
_CONNECT_SECONDS = 15
_DIALECTS = {"postgresql": "postgres", "mssql": "tsql", "mariadb": "mysql"}
"""Where sqlglot's name for a database is not SQLAlchemy's."""
_OPENED_READ_ONLY = ("sqlite", "postgresql")
_REMEDIES = {
    "password": f"The password is read from {PASSWORD_VARIABLE}.",
    "invalid byte sequence": "Give its encoding in the URL, such as ?client_encoding=WIN1252.",
}
"""Each is under words of the database's own message."""


def read_query(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    if mapping.database is None:
        raise UnreadableError(
            f"a query needs a database. Name it in {path.stem}{MAPPING_SUFFIX}, such as "
            'database = "sqlite:///ward.db".'
        )
    try:
        query = path.read_text(mapping.encoding or "utf-8-sig")
    except UnicodeError:
        raise UnreadableError("it is not UTF-8 text. Save it with the encoding UTF-8.") from None
    query = _one_select(query, backend_of(mapping.database))
    with connected(mapping.database, path.parent) as connection:
        return fetch(connection, query, wanted)


def backend_of(database: str) -> str:
    backend = sqlalchemy.make_url(database).get_backend_name()
    return "postgresql" if backend == "postgres" else backend


@contextmanager
def connected(database: str, folder: Path) -> Iterator[sqlalchemy.Connection]:
    """Connect in a transaction that is never committed. SQLite's path starts from `folder`."""
    password = os.environ.get(PASSWORD_VARIABLE) or None
    try:
        with _engine(database, folder, password).connect() as connection:
            yield connection
    except (ImportError, sqlalchemy.exc.NoSuchModuleError) as error:
        raise UnreadableError(f"the database's driver is not installed ({error}).") from None
    except sqlalchemy.exc.SQLAlchemyError as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())[:400]
        advice = "".join(
            f" {remedy}" for sign, remedy in _REMEDIES.items() if sign in cause.lower()
        )
        cause = cause.replace(password, "***") if password else cause
        raise UnreadableError(f"the database says: {cause.rstrip('.^ ')}.{advice}") from None


def fetch(connection: sqlalchemy.Connection, query: str, wanted: Wanted) -> Sheet:
    """Run one statement, so that its rows are those of one moment."""
    options = {"stream_results": True, "no_parameters": True}
    with connection.exec_driver_sql(query, execution_options=options) as result:
        header = list(result.keys())
        count = 0
        chunks: dict[int, list[Column]] = {i: [] for i in wanted_positions(header, wanted)}
        blank: list[int] = []
        for batch in result.partitions(_BATCH_ROWS):
            refuse_if_too_large(rows=count + len(batch))
            for position, cells in enumerate(zip(*batch, strict=True)):
                if position in chunks:
                    chunks[position].append(_as_text(cells))
            for row in blank_rows((parts[-1] for parts in chunks.values()), len(batch)):
                if is_blank(from_objects(batch[row])).all():
                    blank.append(count + row)
            count += len(batch)
    columns = {position: pa.chunked_array(parts, pa.string()) for position, parts in chunks.items()}
    return Sheet(header, columns, np.arange(1, count + 1)).without(np.array(blank, np.int64))


def _engine(database: str, folder: Path, password: str | None) -> sqlalchemy.Engine:
    url = sqlalchemy.make_url(database)
    backend = backend_of(database)
    options: dict[str, Any] = {}
    if backend == "sqlite":
        file = (folder / (url.database or "")).resolve()
        if not file.is_file():
            raise UnreadableError(f"there is no database file {file}.")
        url = url.create("sqlite")
        options["creator"] = lambda: sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)
    elif backend == "postgresql":
        driver = url.drivername.partition("+")[2] or "psycopg"
        url = url.set(drivername=f"{backend}+{driver}")
        options["execution_options"] = {"postgresql_readonly": True}
        if driver.startswith("psycopg"):
            # A SQL_ASCII database has no encoding of its own, and would give bytes for text.
            defaults = {"connect_timeout": str(_CONNECT_SECONDS), "client_encoding": "UTF8"}
            url = url.set(query={**defaults, **url.query})
    if password and backend != "sqlite":
        url = url.set(password=password)
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options)


def _one_select(query: str, backend: str) -> str:
    """Give the query without a closing semicolon, or refuse one that could write."""
    dialect = sqlglot.Dialect.get(_DIALECTS.get(backend, backend))
    refusal = UnreadableError("it must hold one SELECT, and no other statement.")
    try:
        tokens = sqlglot.tokenize(query, dialect)
        while tokens and tokens[-1].token_type.name == "SEMICOLON":
            tokens.pop()
        kinds = [token.token_type.name for token in tokens]
        if not kinds or kinds[0] not in ("SELECT", "WITH", "L_PAREN") or "SEMICOLON" in kinds:
            raise refusal
        query = query[: tokens[-1].end + 1]
        if backend not in _OPENED_READ_ONLY:
            tree = sqlglot.parse_one(query, dialect=dialect)
            if not isinstance(tree, exp.Query) or tree.find(exp.DML, exp.Into):
                raise refusal
    except sqlglot.errors.SqlglotError:
        raise UnreadableError("it cannot be read as one SELECT. Check its quotes.") from None
    return query


def _as_text(cells: Sequence[object]) -> Column:
    """Spell each cell as `text_of` does, so that no other cell's type can change its spelling."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds not in ({int}, {float}, {str}):
        return from_objects(cells)
    encoded = pa.array(cells).dictionary_encode()  # each distinct value is spelt once
    return from_objects(encoded.dictionary.to_pylist()).take(encoded.indices)
