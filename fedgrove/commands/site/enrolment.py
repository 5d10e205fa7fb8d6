"""Becoming a site of a coordinator."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgrove.commands.site.options import Folder, InviteFile, directory_at, example
from fedgrove.commands.terminal import Yes, confirm

if TYPE_CHECKING:
    from fedgrove_client.state.directory import SiteDirectory
    from fedgrove_shared.protocol.enrolment import Invite

app = typer.Typer()

SiteName = Annotated[str, typer.Option(metavar="SITE", help="As the study file spells it.")]


@app.command(epilog=example("join ward --name north --invite invite.json"))
def join(folder: Folder, name: SiteName, invite: InviteFile) -> None:
    """Make the site's folder and its keys, and ask the coordinator to admit it."""
    from fedgrove_client.service.enrolment import apply
    from fedgrove_client.state.directory import SiteDirectory

    directory = SiteDirectory.join(folder, name, _invitation(invite))
    typer.echo(apply(directory))
    _show_fingerprints(directory)


@app.command(epilog=example("init ward --name north --invite invite.json"))
def init(folder: Folder, name: SiteName, invite: InviteFile) -> None:
    """Make the site's folder, its keys and DIR/request.json, with no network."""
    from fedgrove_client.state.directory import REQUEST_FILE, SiteDirectory

    directory = SiteDirectory.create(folder, name, _invitation(invite))
    typer.echo(f"Send {folder / REQUEST_FILE} to the coordinator. It holds no secret.")
    _show_fingerprints(directory)


@app.command(epilog=example("renew ward --invite invite.json"))
def renew(folder: Folder, invite: InviteFile, yes: Yes = False) -> None:
    """Take a new invitation, after the coordinator has moved or replaced its CA."""
    directory = directory_at(folder)
    new = _invitation(invite)
    typer.echo(f"Until now: {directory.invite.fingerprint} at {directory.invite.address}")
    typer.echo(f"From now:  {new.fingerprint} at {new.address}")
    confirm("Has the coordinator confirmed this?", yes)
    directory.accept(new)


def _invitation(path: Path) -> "Invite":
    from fedgrove_shared.files import storage
    from fedgrove_shared.protocol.enrolment import Invite

    return storage.load_received(path, Invite)


def _show_fingerprints(directory: "SiteDirectory") -> None:
    invite = directory.invite
    typer.echo(f"This site's fingerprint:   {directory.secrets.public.fingerprint}")
    typer.echo(f"Coordinator's fingerprint: {invite.fingerprint} at {invite.address}")
    typer.echo("Compare both with the coordinator by another route, such as the telephone.")
