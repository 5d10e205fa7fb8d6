"""Standing approvals in words: the terms of one, and how each stands."""

from collections.abc import Iterator

from fedgrove_client.state.budget import read_ledger
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.state.plan_comparison import forbidden_differences
from fedgrove_client.state.standing import StandingApproval, objection, standing_approvals
from fedgrove_shared.service.text import Line, paragraphs


def standing_terms(directory: SiteDirectory, standing: StandingApproval) -> Iterator[Line]:
    """Say what the operator agrees to by granting a standing approval."""
    proposal = standing.basis.proposal
    cohort = str(standing.basis.cohort)
    ledger = read_ledger(directory).at_full_cost()
    yield 0, f'A standing approval for later plans of the study "{proposal.study.name}"'
    yield (
        1,
        f"This site will approve them without asking you, until the end of {standing.until} UTC.",
    )
    yield 1, f"Together they may cost each person up to ε = {standing.epsilon:g}."
    yield (
        1,
        f"That could take the cohort {cohort!r} from ε = {ledger.total(cohort):.2f} to "
        f"{ledger.total(cohort, standing.epsilon):.2f}, with every run counted whole. No plan is "
        f"approved past its cap, which is now {ledger.cap(cohort):g}.",
    )
    yield (
        1,
        f"A plan may have another [model] than {proposal.run}, or run other analyses, perhaps from "
        "an earlier synopsis at a lower ε. All else must be identical: the sites and their keys, "
        "the variables and ranges, `derived`, `cohort`, `group`, `by_site` and the noise.",
    )
    yield (
        1,
        "Every run uses the rows as they are now, with the same mapping. A private copy is kept "
        "until the standing approval is over and its runs have finished.",
    )
    yield 1, "Each approval is logged, and you can end the standing approval at any time."
    waiting = directory.unapproved()
    if alike := [run for run in waiting if not forbidden_differences(proposal, waiting[run])]:
        yield 1, f"It also applies to the plans that are waiting now: {', '.join(alike)}."


def standing_text(directory: SiteDirectory) -> str:
    """List each standing approval with its log, and say why any plan still waits."""
    sections = [standing_lines(directory, standing) for standing in standing_approvals(directory)]
    return paragraphs(sections) or "This site has no standing approval."


def standing_lines(directory: SiteDirectory, standing: StandingApproval) -> Iterator[Line]:
    if standing.ended:
        state = f"ended on {standing.ended:%Y-%m-%d}"
    elif standing.state == "expired":
        state = f"expired after {standing.until}"
    else:
        state = f"in force until {standing.until}"
    yield 0, f"{standing.name}, for plans like {standing.basis.proposal.run}: {state}"
    yield 1, f"Granted on {standing.granted:%Y-%m-%d}, for {standing.basis.table} as it was then"
    yield 1, f"Used: ε = {standing.total():.2f} of {standing.epsilon:g}"
    for plan in standing.plans:
        when = f"{plan.approved:%Y-%m-%d %H:%M} UTC"
        yield 2, f"{plan.run}: ε = {plan.epsilon:.3g}, approved at {when} ({plan.fingerprint})"
    if standing.state == "in force":
        for run, proposal in directory.unapproved().items():
            if reason := objection(directory, standing, proposal):
                yield 1, f"It does not cover {run}. {reason}"
