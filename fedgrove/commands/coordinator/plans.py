"""Proposing a study."""

from pathlib import Path
from typing import Annotated

import typer

from fedgrove.commands.analyse import print_widenings
from fedgrove.commands.coordinator.options import (
    Folder,
    directory_at,
    example,
)
from fedgrove.commands.options import Against
from fedgrove_shared.duration import parse_duration
from fedgrove_shared.errors import UserError

app = typer.Typer()


@app.command(epilog=example("propose hub study.toml"))
def propose(
    folder: Folder,
    study: Annotated[Path, typer.Argument(help="The study file.")],
    out: Annotated[
        Path | None, typer.Option(metavar="PLAN", help="Also write a file, for offline sites.")
    ] = None,
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repeat it to choose sites. By default, all admitted."),
    ] = None,
    quorum: Annotated[
        int | None,
        typer.Option(
            metavar="SITES",
            help="The fewest to go on with. By default two thirds, or with exact sums all.",
        ),
    ] = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Drop a site that takes longer over a round, as in 3d."),
    ] = None,
    describe: Annotated[
        bool, typer.Option("--describe", help="Make Table 1 and a synopsis, and train nothing.")
    ] = False,
    validate: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Test this coordinator's model, frozen.")
    ] = None,
    against: Against = None,
    analyse: Annotated[
        bool, typer.Option("--analyse", help="Run the study's analyses, and train nothing.")
    ] = False,
    synopsis: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Start the analyses from this earlier run's synopsis."),
    ] = None,
) -> None:
    """Make a plan: one run of a study, with its sites and their public keys."""
    from fedgrove import proposing
    from fedgrove_server.aggregation.forecast import noise_lines
    from fedgrove_server.service.spending import refusal_warnings, spending_after, spending_lines
    from fedgrove_server.state import runs
    from fedgrove_shared.files import storage
    from fedgrove_shared.protocol.enrolment import Proposal
    from fedgrove_shared.protocol.plan import WorkflowName
    from fedgrove_shared.service.text import paragraphs
    from fedgrove_shared.study_file import load_study

    kinds: dict[WorkflowName, object] = {
        "describe": describe,
        "validate": validate,
        "analyse": analyse,
    }
    chosen = [kind for kind, is_given in kinds.items() if is_given]
    if len(chosen) > 1:
        raise UserError(f"Give --{chosen[0]} or --{chosen[1]}. Each is a run of its own.")
    if synopsis and not analyse:
        raise UserError("--synopsis names where analyses start from, so it needs --analyse.")
    if against and not validate:
        raise UserError("--against names a score to compare a model with, so it needs --validate.")
    if out and out.exists():
        try:
            storage.load(out, Proposal)
        except UserError:
            raise UserError(f"{out} exists and is not a plan. Choose another name.") from None
    seconds = None if deadline is None else parse_duration(deadline)
    loaded = load_study(study)
    directory = directory_at(folder)
    earlier = runs.synopsis_of(directory, synopsis) if synopsis else None
    options = proposing.RunOptions(
        workflow=chosen[0] if chosen else "train",
        sites=site or (),
        quorum=quorum,
        deadline=seconds,
        model=validate,
        against=against,
        synopsis=earlier,
    )
    run = runs.submit(directory, proposing.draft(directory, loaded, options), earlier)
    proposal = run.proposal
    if out:
        storage.save(out, proposal)
    for remark in proposing.remarks(proposal):
        typer.echo(remark, err=True)
    typer.echo(paragraphs([noise_lines(proposal.plan)]))
    if earlier:
        print_widenings(proposal.plan, earlier)
    if proposal.plan.epsilon:
        spending = spending_after(directory, run)
        typer.echo(paragraphs([spending_lines(spending)]))
        for warning in refusal_warnings(spending):
            typer.echo(warning, err=True)
    typer.echo(f"Run {proposal.run} awaits the approval of {', '.join(proposal.plan.sites)}.")
    typer.echo("Connected sites fetch the plan." + (f" Send {out} to any other." if out else ""))
    typer.echo(f"Plan fingerprint: {proposal.fingerprint}")
