"""`fedgrove coordinator`."""

import typer

from fedgrove.commands.coordinator import enrolment, plans, runs, serving

app = typer.Typer()
group = typer.Typer(
    help="Run studies across real sites.",
    epilog="Start with console. Or in order: init, serve, admit, propose, run.",
    no_args_is_help=True,
)
app.add_typer(group, name="coordinator")
for module in (enrolment, serving, plans, runs):
    group.add_typer(module.app)
