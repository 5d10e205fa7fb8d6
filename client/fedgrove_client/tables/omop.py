"""A table that is a site's OMOP database, named in a small `.omop` file."""

from pathlib import Path

from pydantic import Field

from fedgrove_client.tables.database import backend_of, connected, fetch
from fedgrove_client.tables.database_url import DatabaseUrl
from fedgrove_client.tables.findings import UnreadableError, some
from fedgrove_client.tables.omop_query import DIALECTS, OmopQuery
from fedgrove_client.tables.sheet import Sheet
from fedgrove_shared.files.toml_file import load_toml
from fedgrove_shared.schema import Schema
from fedgrove_shared.study.definition import Study


class OmopSource(Schema):
    database: DatabaseUrl
    """The URL of a PostgreSQL or SQLite database. In SQLite, dates must be text such as
    2024-01-31."""
    cdm_schema: str | None = Field(default=None, alias="schema", min_length=1)
    """The schema of the OMOP tables, with its letter case. SQLite needs none."""
    vocabulary_schema: str | None = Field(default=None, min_length=1)
    """The schema of `concept_ancestor`, if that is another."""

    def query(self, study: Study) -> OmopQuery:
        backend = backend_of(self.database)
        if study.omop is None:
            raise UnreadableError("the study has no [omop] table to define its variables.")
        if backend not in DIALECTS:
            raise UnreadableError(f"OMOP is read from {' and '.join(DIALECTS)}, not {backend}.")
        return OmopQuery(study, study.omop, backend, self.cdm_schema, self.vocabulary_schema)


def read_omop(path: Path, study: Study) -> Sheet:
    source = load_toml(path, OmopSource)
    query = source.query(study)
    with connected(source.database, path.parent) as connection:
        unknown = set(query.expanded_concepts)
        if unknown:
            ancestors = query.ancestry("DISTINCT ancestor_concept_id", query.expanded_concepts)
            unknown -= set(map(int, connection.exec_driver_sql(ancestors).scalars()))
        if unknown:
            raise UnreadableError(
                f"its concept_ancestor table lacks {some(sorted(unknown))}, so their descendants "
                "would be missed. Load the vocabulary, or give vocabulary_schema. For a concept "
                "that is not standard, the study needs descendants = false."
            )
        sheet = fetch(connection, query.sql, None)
    if not len(sheet):
        raise UnreadableError(
            "no one in it has the study's index event within an observation period."
            + " In SQLite, dates must be text such as 2024-01-31." * (query.backend == "sqlite")
        )
    # PostgreSQL cuts long names short.
    sheet.header = list(query.columns)
    return sheet
