"""The five facts that matter most in a plan's terms, for an operator to read first."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from fedgrove_client.guard.ledger import Ledger
from fedgrove_client.state.peers import KeyStanding
from fedgrove_client.tables.findings import some
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.service.text import printable
from fedgrove_shared.workflows import workflow_of


class Fact(NamedTuple):
    question: str
    answer: str
    detail: str
    """It may have several lines."""
    tone: Literal["plain", "caution", "bad"] = "plain"


def key_facts(
    plan: Plan, peers: Mapping[str, KeyStanding], other_runs: Ledger, cohort: str
) -> list[Fact]:
    """`other_runs` is the site's ledger without this run, which would be charged to `cohort`."""
    purpose, *more = workflow_of(plan).purpose()
    return [
        Fact("What is it for?", purpose, "\n".join(map(printable, more))),
        _what_leaves(plan),
        _cost(plan, other_runs, cohort),
        _protected_unit(plan),
        _peers(peers),
    ]


def _what_leaves(plan: Plan) -> Fact:
    study = plan.study
    question = "What leaves this site?"
    answer = "Only sums over your patients. No record, id or prediction leaves."
    variables = f"The sums are of {printable(some([*study.features, *study.outcomes]))}."
    if study.report.by_site:
        detail = f"{variables} The coordinator also sees some figures for this site by name."
        return Fact(question, answer, detail, "caution")
    return Fact(question, answer, f"{variables} The coordinator reads only totals over sites.")


def _cost(plan: Plan, other_runs: Ledger, cohort: str) -> Fact:
    question = "What is the privacy risk?"
    if plan.epsilon is None:
        detail = (
            "A coordinator who altered fedgrove could rebuild single patients' records. Approve "
            "only if your ethics approval covers that."
        )
        return Fact(question, "There is no guarantee: the sums are exact.", detail, "bad")
    answer = f"ε = {plan.epsilon:.3g} for each patient. Smaller is safer."
    before = other_runs.total(cohort)
    after = other_runs.total(cohort, plan.epsilon)
    totals = f"It takes your total from {before:.2f} to {after:.2f}"
    cap = f"your cap of {other_runs.cap(cohort):g}"
    try:
        other_runs.require_room(cohort, plan.epsilon)
    except UserError:
        return Fact(question, answer, f"{totals}, past {cap}, so it cannot be approved.", "bad")
    meaning = "Noise in the sums limits what can be learnt of anyone, and ε measures that limit."
    return Fact(question, answer, f"{meaning} {totals}, within {cap}.")


def _protected_unit(plan: Plan) -> Fact:
    question = "Who counts as one patient?"
    if group := plan.study.columns.group:
        answer = f"All the rows with one {group}."
        return Fact(
            question, answer, f"That is right only if no patient has more than one {group}."
        )
    return Fact(question, "Each row.", "That is right only if no patient is in your table twice.")


def _peers(peers: Mapping[str, KeyStanding]) -> Fact:
    question = "Who else takes part?"
    answer = f"{some([*peers], 8)}."
    why = "Their keys are what hides your sums from the coordinator."
    if changed := [name for name, standing in peers.items() if standing is KeyStanding.CHANGED]:
        detail = f"{why} The key of {some(changed)} has changed, so you must confirm it again."
        return Fact(question, answer, detail, "bad")
    confirmed = sum(standing is KeyStanding.CONFIRMED for standing in peers.values())
    detail = f"{why} You have confirmed {confirmed} of {len(peers)}."
    return Fact(question, answer, detail, "plain" if confirmed == len(peers) else "caution")
