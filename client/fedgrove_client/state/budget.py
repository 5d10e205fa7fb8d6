"""The ledger, as a site's files give it.

A run leaves three traces: its approval, its account and its `sent.jsonl`. Any one of them puts it
in the ledger, and it costs less than its whole ε only if its account is sound and the run is over.
"""

from fedgrove_client.guard.account import RunAccount
from fedgrove_client.guard.ledger import DEFAULT_COHORT, Entry, Ledger, State
from fedgrove_client.guard.sent_log import SENT_FILE, Sent, SentLog, cost_in, finishing_request
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.budget import DEFAULT_CAP, MAX_CAP, cost_of
from fedgrove_shared.schema import Schema

EXACT = "exact sums"
OLD = "made with fedgrove 0.1.0"
_REMEDY = (
    "The run counts at its whole ε, and this site sends no more sums in it. Restore the newest "
    "copy of that file, or ask the coordinator to go on without this site. With `fedgrove site "
    "approve --model-only` it still receives the model."
)
CAPS_FILE = "caps.json"


class _Caps(Schema):
    caps: dict[str, float]


def sound_account(directory: SiteDirectory, run: str) -> RunAccount:
    try:
        return RunAccount(directory.ledger_folder / run, directory.sent_in(run))
    except UserError as error:
        raise UserError(f"{error} {_REMEDY}") from None


def log_of(directory: SiteDirectory, run: str) -> SentLog:
    return SentLog(directory.results(run) / SENT_FILE, durable=True)


def has_traces(directory: SiteDirectory, run: str) -> bool:
    """Tell whether a run has had an account, so that a new one might forget what it spent."""
    paths = directory.ledger_folder / run, directory.approval_file(run)
    return any(path.exists() for path in paths) or any(line.sums for line in directory.sent_in(run))


def read_ledger(directory: SiteDirectory) -> Ledger:
    approvals = directory.approvals()
    folder = directory.ledger_folder
    accounts = [path.name for path in folder.glob("*/")]
    logs = [path.name for path in directory.folder.glob("runs/*/")]
    old = [path.stem for path in folder.glob("*.json")]
    runs = dict.fromkeys([*approvals, *sorted(accounts + logs + old)])
    entries = (_entry(directory, run, approvals.get(run)) for run in runs)
    return Ledger(tuple(filter(None, entries)), _read_caps(directory))


def _entry(directory: SiteDirectory, run: str, approval: Approval | None) -> Entry | None:
    sent: list[Sent] = []
    try:
        sent = directory.sent_in(run)
        over: State = "finished" if finishing_request(sent) else "withdrawn"
        if _is_old(directory, run, approval, sent):
            return Entry(run, DEFAULT_COHORT, over, 0, OLD)
        if not has_traces(directory, run):
            return None
        account = RunAccount(directory.ledger_folder / run, sent)
    except UserError as error:
        return _damaged(directory, run, approval, sent, str(error))
    assert account.allowance  # only a simulation's account has none
    cohort = account.allowance.cohort
    epsilon = account.allowance.epsilon
    is_open = approval is not None and not approval.withdrawn and over != "finished"
    may_spend = is_open and approval is not None and not approval.model_only
    cost = cost_of(epsilon) * (1 if may_spend or account.was_interrupted else account.spent)
    exact = EXACT * (epsilon is None and bool(may_spend or account.lines))
    return Entry(run, cohort, "open" if is_open else over, cost, exact, granted=cost_of(epsilon))


def _is_old(
    directory: SiteDirectory, run: str, approval: Approval | None, sent: list[Sent]
) -> bool:
    if (directory.ledger_folder / run).exists():
        return False
    if approval:
        return approval.is_old
    return (directory.ledger_folder / f"{run}.json").exists() or any(s.format == 1 for s in sent)


def _damaged(
    directory: SiteDirectory, run: str, approval: Approval | None, sent: list[Sent], cause: str
) -> Entry:
    if approval:
        epsilon = None if approval.is_old else approval.proposal.plan.epsilon
        reason = ""
        if epsilon is None:
            reason = OLD if approval.is_old else EXACT
        cohort = approval.cohort or DEFAULT_COHORT
        return Entry(run, cohort, "damaged", cost_of(epsilon), reason, f"{cause} {_REMEDY}")
    remedy = (
        f"{directory.approval_file(run)} is gone too. Restore either from a backup, or approve "
        "that run's plan file with --model-only, which counts it at its whole ε."
    )
    logged = f" Its log alone shows μ² = {cost_in(sent):.3g}." if sent else ""
    raise UserError(f"What {run} has spent is not known. {cause} {remedy}{logged}")


def set_cap(directory: SiteDirectory, cohort: str, cap: float) -> None:
    if not 0 <= cap <= MAX_CAP:
        raise UserError(f"A cap is an ε from 0 to {MAX_CAP:g}.")
    with directory.lock:
        caps = _Caps(caps={**_read_caps(directory), cohort: cap})
        storage.save(directory.folder / CAPS_FILE, caps, durable=True)


def announced_cap(directory: SiteDirectory) -> float | None:
    """Return the default cohort's cap, which the coordinator is told, or None if it is unreadable.

    The operator chose it, so unlike the ledger's totals it says nothing of the rows.
    """
    try:
        return _read_caps(directory).get(DEFAULT_COHORT, DEFAULT_CAP)
    except UserError:  # `site budget` and `site approve` name a damaged file
        return None


def _read_caps(directory: SiteDirectory) -> dict[str, float]:
    path = directory.folder / CAPS_FILE
    try:
        return storage.load(path, _Caps).caps if path.exists() else {}
    except UserError as error:
        raise UserError(
            f"{error} It holds only the caps. Delete it, and set them again with "
            "`fedgrove site budget DIR --cap`."
        ) from None
