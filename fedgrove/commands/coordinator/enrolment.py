"""The coordinator's identity, and the sites that it admits."""

from pathlib import Path
from typing import Annotated

import typer

from fedgrove.commands.coordinator.options import (
    HOST_HELP,
    Folder,
    directory_at,
    example,
)
from fedgrove.commands.terminal import Yes, confirm, warn

app = typer.Typer()


@app.command(epilog=example("init hub --host study.example.org --port 8443"))
def init(
    folder: Folder,
    host: Annotated[list[str], typer.Option(metavar="NAME", help=HOST_HELP)],
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="The port they dial.")],
) -> None:
    """Make the coordinator's folder, its certificates and DIR/invite.json."""
    from fedgrove_server.state.directory import INVITE_FILE, CoordinatorDirectory

    invite = CoordinatorDirectory.create(folder, host, port).invite
    typer.echo(f"Send {folder / INVITE_FILE} to each site. It holds no secret.")
    typer.echo(f"Coordinator's fingerprint: {invite.fingerprint}")


@app.command(epilog=example("admit hub"))
def admit(
    folder: Folder,
    requests: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[REQUEST]...",
            help="A site's name, fingerprint or request.json. By default, all that have asked.",
        ),
    ] = None,
    yes: Yes = False,
) -> None:
    """Let sites connect."""
    from fedgrove_shared.files import storage
    from fedgrove_shared.protocol.enrolment import SiteKeys

    directory = directory_at(folder)
    asking = directory.applicants
    if requests:
        sites = [
            storage.load_received(Path(word), SiteKeys)
            if Path(word).is_file()
            else asking.find(word)
            for word in requests
        ]
    else:
        sites = asking.uncontested(directory.sites(), warn)
    directory.check_admissible(sites)
    for site in sites:
        typer.echo(f"{site.fingerprint}  {site.name}")
    confirm("Has each site's operator confirmed that fingerprint?", yes)
    directory.admit(sites)
    typer.echo(f"Admitted. The coordinator now has {len(directory.sites())} in all.")


@app.command("list", epilog=example("list hub"))
def list_sites(folder: Folder) -> None:
    """List the sites, with their fingerprints and whether they are connected."""
    from fedgrove_server.service.status import site_lines

    typer.echo("\n".join(site_lines(directory_at(folder))) or "No site has been admitted.")


@app.command(epilog=example("revoke hub north"))
def revoke(
    folder: Folder, site: Annotated[str, typer.Argument(help="Its name.")], yes: Yes = False
) -> None:
    """Shut a site's key out for good. Its runs go on only after `coordinator drop`."""
    directory = directory_at(folder)
    if site in directory.sites():
        confirm(f"Revoke {site}? Its unfinished runs will wait until you drop it.", yes)
    directory.revoke(site)
    typer.echo(f"Revoked {site}.")


@app.command(epilog=example("renew hub"))
def renew(
    folder: Folder,
    host: Annotated[list[str] | None, typer.Option(metavar="NAME", help=HOST_HELP)] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="A new port.")
    ] = None,
    new_authority: Annotated[
        bool, typer.Option("--new-authority", help="Also replace the CA, as after a break-in.")
    ] = False,
) -> None:
    """Replace the certificate, or move to another host or port."""
    from fedgrove_server.state.directory import INVITE_FILE

    directory = directory_at(folder)
    before = directory.invite
    expires = directory.renew(host or (), port, replace_authority=new_authority)
    typer.echo(f"The certificate is valid until {expires:%Y-%m-%d}.")
    if directory.invite.address != before.address:
        typer.echo("Restart `fedgrove coordinator serve` for the new address.")
    if directory.invite != before:
        typer.echo(f"Send {folder / INVITE_FILE} to each site, for `fedgrove site renew`.")
        typer.echo(f"Coordinator's fingerprint: {directory.invite.fingerprint}")
