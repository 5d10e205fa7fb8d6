"""`fedgrove init`."""

from pathlib import Path
from typing import Annotated

import typer

from fedgrove.commands.options import given_mapping

app = typer.Typer()


@app.command(epilog="Example: fedgrove init patients.xlsx --outcome flu --out study.toml")
def init(
    table: Annotated[
        Path, typer.Argument(help="A table with a header, or a folder with one for each site.")
    ],
    outcome: Annotated[
        list[str] | None,
        typer.Option(
            help="A column to predict, TIME:STATUS for survival, or START:STOP:STATUS for "
            "start-stop rows. End it with =CODES to say which codes are the event, as in "
            "time:status=2. Repeat it for several."
        ),
    ] = None,
    censored: Annotated[
        list[str] | None,
        typer.Option(
            help="A status that means no event. Any other competes with the event. Repeat it for "
            "several."
        ),
    ] = None,
    site: Annotated[str | None, typer.Option(help="The column that holds the site.")] = None,
    group: Annotated[
        str | None,
        typer.Option(help="The column that says which rows are one person's."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new file for the draft, which is otherwise printed.")
    ] = None,
    dictionary: Annotated[
        Path | None, typer.Option(help="A REDCap data dictionary, for types, levels and labels.")
    ] = None,
    mapping: Annotated[
        Path | None, typer.Option(help="A mapping, for the table's encoding, decimal or sheet.")
    ] = None,
) -> None:
    """Draft a study file for a table. It leaves out identifiers and free text.

    It says how it read a status, and asks where a code could mean either.

    For numbers such as "> 89" it writes a mapping beside the table, if there is none.
    """
    from fedgrove_client.tables.dictionary import read_dictionary
    from fedgrove_client.tables.drafting.draft import NOT_PRIVATE, draft_study
    from fedgrove_client.tables.drafting.mapping_files import write_mappings
    from fedgrove_shared.errors import UserError

    fields = read_dictionary(dictionary) if dictionary else None
    settings = given_mapping(mapping)
    draft = draft_study(table, settings, outcome or (), site, fields, group, censored or ())
    # A study file is UTF-8, whatever the terminal's encoding.
    content = draft.text.encode()
    if out is None:
        typer.echo(content, nl=False)
    else:
        try:
            with out.open("xb") as file:
                file.write(content)
        except FileExistsError:
            raise UserError(f"{out} already exists. Remove it, or give another --out.") from None
        except OSError as error:
            raise UserError(f"{out}: {error.strerror}.") from None
        typer.echo(f"Wrote {out}.")
    for line in (*draft.assumptions, *write_mappings(draft, mapping), NOT_PRIVATE):
        typer.echo(line, err=True)
