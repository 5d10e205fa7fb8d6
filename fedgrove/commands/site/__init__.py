"""`fedgrove site`."""

import typer

from fedgrove.commands.site import enrolment, plans, serving, standing

app = typer.Typer()
group = typer.Typer(
    help="Take part in studies with your own table.",
    epilog=(
        "Start with console. Or in order: join, serve, approve. With no network: init, approve, "
        "exchange."
    ),
    no_args_is_help=True,
)
app.add_typer(group, name="site")
for module in (enrolment, serving, plans, standing):
    group.add_typer(module.app)
