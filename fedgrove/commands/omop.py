"""`fedgrove omop-sql`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command("omop-sql", epilog="Example: fedgrove omop-sql study.toml hospital.omop")
def omop_sql(
    study: Annotated[Path, typer.Argument(help="The study file, or a plan (.json).")],
    source: Annotated[Path, typer.Argument(help="The .omop file that names the database.")],
) -> None:
    """Print the SQL that a study would run on an OMOP database, without connecting to it."""
    from fedgrove_client.tables.findings import UnreadableError
    from fedgrove_client.tables.readers.omop.source import OmopSource
    from fedgrove_shared.errors import UserError
    from fedgrove_shared.files import storage
    from fedgrove_shared.files.toml_file import load_toml
    from fedgrove_shared.protocol.enrolment import Proposal
    from fedgrove_shared.service.text import printable
    from fedgrove_shared.study_file import load_study

    loaded = storage.load(study, Proposal).study if study.suffix == ".json" else load_study(study)
    try:
        sql = load_toml(source, OmopSource).query(loaded).sql
    except UnreadableError as error:
        raise UserError(f"{source}: {error}") from None
    typer.echo("\n".join(map(printable, sql.strip().split("\n"))))
