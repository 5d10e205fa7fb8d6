"""A plan in plain words, for the operator who approves it and for an ethics board.

What will leave is read from the declarations that the site's gate enforces, so the two cannot
differ. Nothing here is taken from the coordinator's own description.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping

from fedgrove_client.service.guarantee import guarantee, protected_unit, unconfirmed_keys
from fedgrove_client.state.peers import KeyStanding
from fedgrove_shared.duration import duration_text
from fedgrove_shared.methods import method_named
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.protocol.plan import EXACT_DROP, Plan
from fedgrove_shared.run_limits import most_rounds
from fedgrove_shared.service.text import Line, paragraphs
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Binary, Date, Declared, Number
from fedgrove_shared.workflows import WORKFLOWS, workflow_of


def terms(proposal: Proposal, site: str, peers: Mapping[str, KeyStanding]) -> str:
    """`peers` gives the standing of each other site's key."""
    return paragraphs(term_sections(proposal, site, peers))


def term_sections(
    proposal: Proposal, site: str, peers: Mapping[str, KeyStanding]
) -> list[list[Line]]:
    """Give the terms as sections, each of which opens with its heading."""
    study = proposal.study
    sections: list[Iterable[Line]] = [
        [(0, f'Run {proposal.run} of the study "{study.name}", for the site {site}')],
        _purpose(proposal.plan),
        _sites(proposal, peers),
        _columns(study),
        _method(study) if WORKFLOWS[proposal.workflow].fits_model else [],
        _what_leaves(proposal.plan, site),
        _protection(proposal.plan, site),
        _lost_sites(proposal.plan),
        protected_unit(proposal.plan),
        guarantee(proposal.plan),
        unconfirmed_keys(proposal.plan, peers),
        [
            (0, f"Plan fingerprint: {proposal.fingerprint}"),
            (1, "Every site must have the same one."),
        ],
    ]
    return [lines for section in sections if (lines := [*section])]


def _purpose(plan: Plan) -> Iterator[Line]:
    yield 0, "What it is for"
    workflow = workflow_of(plan)
    yield from ((1, sentence) for sentence in workflow.purpose())
    if plan.study.report.by_site:
        what = workflow.shown_by_site
        how = "with noise, inside the run's ε" if plan.epsilon else "exactly"
        yield 1, f"by_site is on: the coordinator sees {what} for this site by name, {how}."


def _sites(proposal: Proposal, peers: Mapping[str, KeyStanding]) -> Iterator[Line]:
    plan = proposal.plan
    yield 0, f"The {len(plan.sites)} sites, each with the fingerprint of its keys"
    for site in proposal.sites:
        notes = [name for name, members in plan.environments.items() if site.name in members]
        notes.append(peers[site.name].value if site.name in peers else "this site")
        yield 1, f"{site.fingerprint}  {site.name} ({'; '.join(notes)})"


def _columns(study: Study) -> Iterator[Line]:
    yield 0, "The columns that it reads. Every other column is ignored."
    roles: dict[str, Mapping[str, Declared | Date]] = {
        "Predictors": study.features,
        "Outcomes": study.outcome_columns,
        "Inputs": study.inputs,
    }
    for role, variables in roles.items():
        if variables:
            yield 1, role
        for name, variable in variables.items():
            origin = ", derived" if name in study.derived else ""
            yield 2, f"{name}: {_values(variable)}{origin}"
    for name, outcome in study.outcomes.items():
        if len(outcome.columns(name)) > 1:
            yield 1, f"The outcome {name} is {outcome.summary}."
    if omop := study.omop:
        yield 1, "From an OMOP database, by concept id. `fedgrove omop-sql` prints the query."
        yield 2, f"Day 0: the first {omop.index.in_words()}"
        yield 2, f"Days of observation needed before it: {omop.prior_observation}"
        for name, definition in (*omop.features.items(), *omop.outcomes.items()):
            yield 2, f"{name}: {definition.in_words()}"
    if study.derived:
        yield 1, "Derived on this machine, each from its own row"
        for name, expression in study.derived.items():
            yield from ((2, line) for line in f"{name} = {expression.strip()}".split("\n"))
    if study.cohort.where:
        yield 1, "A row takes part only where this holds. The others are only counted."
        yield from ((2, line) for line in study.cohort.where.strip().split("\n"))
    if study.population:
        yield 1, "Subgroups"
        for attribute in study.population.values():
            cuts = ", ".join(f"{cut:g}" for cut in attribute.cuts)
            yield 2, f"by {attribute.column}" + (f", cut at {cuts}" if cuts else "")
    if study.cohort.only or study.cohort.complete:
        yield 1, "Outcomes count only where"
        for column, levels in study.cohort.only.items():
            yield 2, f"{column} is {' or '.join(levels)}"
        for column in study.cohort.complete:
            yield 2, f"{column} is not blank"
    if study.columns.missing:
        yield 1, f"Codes that mean no value in every column: {', '.join(study.columns.missing)}"
    if keys := [name for name in (study.columns.id, study.columns.group) if name]:
        yield 1, f"Used only on this machine, to name rows and split them: {', '.join(keys)}"


def _values(variable: Declared | Date) -> str:
    if isinstance(variable, Date):
        return "a date"
    if isinstance(variable, Number) and variable.range[1] == sys.float_info.max:
        return "a time"
    if isinstance(variable, Number):
        return f"a number from {variable.range[0]:g} to {variable.range[1]:g}"
    return "yes or no" if isinstance(variable, Binary) else f"one of {', '.join(variable.levels)}"


def _method(study: Study) -> Iterator[Line]:
    name = study.model.method
    yield 0, "The method. Only code installed on this machine runs."
    yield 1, f"{name}: {method_named(name).summary}"
    for setting, value in study.model.settings_for(name).items():
        yield 2, f"{setting} = {value}"


def _what_leaves(plan: Plan, site: str) -> Iterator[Line]:
    yield 0, "What will leave: sums over this site's records, in answer to these requests only"
    for request in workflow_of(plan).handlers:
        yield 1, request.purpose
    yield 1, f"It answers at most {most_rounds(plan)} requests for sums in the run."
    yield 1, "If something goes wrong, a numbered code leaves, and the detail stays in site.log."
    yield 1, "The coordinator is told whether you have approved, declined or withdrawn, not why."


def _protection(plan: Plan, site: str) -> Iterator[Line]:
    yield 0, "How it is protected"
    yield 1, "No record, id, prediction or explanation leaves, nor this site's part of the model."
    exception = ", but for the figures by site" if plan.study.report.by_site else ""
    yield 1, f"Each sum is masked: the coordinator reads only a total over the sites{exception}."
    if (position := plan.environment_of(site)) is not None:
        name, members = list(plan.environments.items())[position]
        yield 1, f"Some totals are of the {len(members)} sites of {name}: {', '.join(members)}."
    elif plan.environments:
        rest = [other for other in plan.sites if plan.environment_of(other) is None]
        yield 1, f"Taking the environments away leaves the total of: {', '.join(rest)}."
    yield 1, "The run reads a private copy of the rows, made at approval and deleted when it ends."


def _lost_sites(plan: Plan) -> Iterator[Line]:
    yield 0, "If a site is lost"
    if plan.min_members == len(plan.sites):
        yield 1, f"The run waits: every total is of all {len(plan.sites)} sites."
        return
    yield 1, f"The coordinator may go on with as few as {plan.min_members} of the sites."
    if plan.deadline:
        yield 1, f"It drops a site that has not answered a round in {duration_text(plan.deadline)}."
    if plan.epsilon:
        yield (
            1,
            "The others then add more noise each. A round asked again is paid for within the ε.",
        )
    else:
        yield 1, f"WARNING: {EXACT_DROP} The coordinator can do that to any site, lost or not."
