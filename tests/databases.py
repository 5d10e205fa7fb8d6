"""A site's database, on SQLite or PostgreSQL."""

from dataclasses import dataclass
from pathlib import Path

import sqlalchemy


@dataclass
class Database:
    url: str
    engine: sqlalchemy.Engine
    folder: Path

    def run(self, *statements):
        with self.engine.begin() as connection:
            return [connection.exec_driver_sql(it) for it in statements][-1]

    def query_file(self, query, mapping="", name="ward"):
        (self.folder / f"{name}.mapping.toml").write_text(f'database = "{self.url}"\n{mapping}')
        (self.folder / f"{name}.sql").write_text(query, encoding="utf-8")
        return self.folder / f"{name}.sql"

    def omop_file(self, tables, more=""):
        """On PostgreSQL the records, the vocabulary and the cohorts each get a schema."""
        schemas = {}
        if self.engine.name == "postgresql":
            schemas = {"schema": 'Our "CDM"', "vocabulary_schema": "words", "results_schema": "out"}
            self.run('CREATE SCHEMA "Our ""CDM"""', "CREATE SCHEMA words", "CREATE SCHEMA out")
        homes = {"concept": "vocabulary_schema", "cohort": "results_schema"}
        # One transaction is much quicker than a commit for each row.
        with self.engine.execution_options(isolation_level="SERIALIZABLE").begin() as connection:
            for name, table in tables.items():
                schema = schemas.get(homes.get(name.partition("_")[0], "schema"))
                dated = table.select_dtypes("datetime")
                types = {column: sqlalchemy.Date for column in dated if column.endswith("_date")}
                table.to_sql(name, connection, schema=schema, index=False, dtype=types)
        lines = [f"{key} = '{value}'" for key, value in {"database": self.url, **schemas}.items()]
        (self.folder / "ward.omop").write_text("\n".join([*lines, more]))
        return self.folder / "ward.omop"


def sqlite_database(folder):
    engine = sqlalchemy.create_engine(f"sqlite:///{folder}/ward.db", poolclass=sqlalchemy.NullPool)
    return Database("sqlite:///ward.db", engine, folder)
