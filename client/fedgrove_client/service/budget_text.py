"""The ledger in words, and as JSON."""

from collections.abc import Iterator

from fedgrove_client.guard.ledger import Entry, Ledger
from fedgrove_client.state.directory import Approval
from fedgrove_shared.privacy.accountant import DELTA, DELTA_TEXT
from fedgrove_shared.privacy.budget import total_epsilon
from fedgrove_shared.service.text import Line, paragraphs


def budget_text(ledger: Ledger) -> str:
    note = f"Each ε is for one person, at δ = {DELTA_TEXT}. Runs add in μ², so a total is less "
    sections = [_cohort(ledger, name) for name in ledger.cohorts]
    return paragraphs([*sections, [(0, note + "than the sum of its runs' ε.")]])


def _cohort(ledger: Ledger, name: str) -> Iterator[Line]:
    yield 0, f"Cohort {name!r}: ε = {ledger.total(name):.2f} of a cap of {ledger.cap(name):g}"
    for entry in ledger.of(name):
        yield 1, f"{entry.run}: {entry_text(entry)}"
        if entry.problem:
            yield 2, entry.problem
    yield from _unaccounted(ledger, name)


def entry_text(entry: Entry) -> str:
    if entry.unaccounted:
        return f"unaccounted ({entry.unaccounted})"
    verb = {"open": "reserved", "damaged": "counted"}.get(entry.state, "spent")
    return f"ε = {total_epsilon([entry.cost]):.2f} {verb} ({entry.state})"


def _unaccounted(ledger: Ledger, cohort: str) -> Iterator[Line]:
    if runs := [entry.run for entry in ledger.of(cohort) if entry.unaccounted]:
        yield 1, f"The total leaves out {', '.join(runs)}, for which there is no guarantee."


def cost_text(others: Ledger, approval: Approval) -> str:
    """Say what approving would do to a ledger of the other runs."""
    return paragraphs([_approving(others, approval)])


def _approving(others: Ledger, approval: Approval) -> Iterator[Line]:
    cohort = str(approval.cohort)
    epsilon = approval.proposal.plan.epsilon
    yield 0, f"The privacy budget of the cohort {cohort!r}, whose cap is ε = {others.cap(cohort):g}"
    yield 1, f"So far: ε = {others.total(cohort):.2f}"
    if epsilon is None:
        yield 1, "This run: unaccounted, since its sums are exact"
    else:
        yield 1, f"This run: ε = {epsilon:.2f}"
        yield 1, f"With this run: ε = {others.total(cohort, epsilon):.2f}"
    if not others.of(cohort) and others.entries:
        yield 1, "This cohort is new. That is right only if no one in it is in another cohort."
    yield from _unaccounted(others, cohort)
    yield from (
        (1, f"{entry.run}: {entry.problem}") for entry in others.of(cohort) if entry.problem
    )


def budget_fields(ledger: Ledger) -> dict[str, object]:
    cohorts = {
        name: {
            "epsilon": round(ledger.total(name), 6),
            "cap": ledger.cap(name),
            "runs": {entry.run: _run_fields(entry) for entry in ledger.of(name)},
            "unaccounted": [entry.run for entry in ledger.of(name) if entry.unaccounted],
        }
        for name in ledger.cohorts
    }
    return {"delta": DELTA, "cohorts": cohorts}


def _run_fields(entry: Entry) -> dict[str, object]:
    accounted = not entry.unaccounted
    return {
        "state": entry.state,
        "epsilon": round(total_epsilon([entry.cost]), 6) if accounted else None,
        "mu_squared": entry.cost if accounted else None,
        "unaccounted": entry.unaccounted or None,
        "problem": entry.problem or None,
    }
