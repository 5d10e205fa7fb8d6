"""What a site has answered before, and which new runs must therefore wait for its operator.

The difference of two runs is a sum too. It may not come down to a few rows or to one site.
"""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

import numpy as np

from fedgrove_client.noise import noise_identity
from fedgrove_client.rows import Rows, hash_text
from fedgrove_client.sent_log import now
from fedgrove_shared import storage
from fedgrove_shared.description import MIN_COUNT
from fedgrove_shared.errors import Code, RefusalError, UserError
from fedgrove_shared.plan import Plan
from fedgrove_shared.records import Array, Record, Words

DRAWS_BEFORE_REVIEW = 5
"""Each new draw of noise over much the same rows lets a coordinator average a little more."""


class Entry(Record):
    run: str
    plan: str
    study: str
    time: datetime
    state: Literal["answered", "held", "released"] = "answered"
    reasons: tuple[str, ...] = ()
    noise: str
    groups: tuple[tuple[str, ...], ...]
    """Each set of sites whose sum the coordinator can open."""
    rows: Array
    labelled: Array
    ids: Array
    """Sorted hashes: of each row's content, of the labelled ones, and of the ids."""

    @classmethod
    def of(cls, run: str, plan: Plan, rows: Rows) -> Self:
        environments = list(plan.environments.values())
        rest = tuple(site for site in plan.sites if plan.environment_of(site) is None)
        return cls(
            run=run,
            plan=plan.id,
            study=plan.study.name,
            time=now(),
            noise=noise_identity(plan, rows.fingerprints),
            groups=tuple(group for group in (plan.sites, *environments, rest) if group),
            rows=np.sort(rows.fingerprints),
            labelled=np.sort(rows.fingerprints[~np.isnan(rows.outcomes).all(axis=1)]),
            ids=np.sort(hash_text(rows.ids)),
        )


class Ledger:
    def __init__(self, folder: Path, *, durable: bool) -> None:
        self.folder, self.durable = folder, durable

    def entries(self) -> list[Entry]:
        entries = [storage.load(path, Entry) for path in sorted(self.folder.glob("*.json"))]
        return sorted(entries, key=lambda entry: entry.time)

    def admit(self, new: Entry) -> None:
        """Record a run before its first answer, or refuse it."""
        path = self._path(new.run)
        if path.exists():
            entry = storage.load(path, Entry)
            if entry.plan != new.plan:
                raise RefusalError(Code.NOT_APPROVED, f"run {new.run} began under another plan")
            if entry.noise == new.noise:
                return _refuse_if_held(entry)
            if entry.state != "held":
                detail = f"the rows are not those with which run {new.run} began. Restore the table"
                raise RefusalError(Code.TABLE_CHANGED, detail)
        earlier = [entry for entry in self.entries() if entry.state != "held"]
        if reasons := _reasons_to_hold(new, earlier):
            new = new.model_copy(update={"state": "held", "reasons": reasons})
        self._save(new)
        return _refuse_if_held(new)

    def release(self, run: str) -> None:
        held = {entry.run: entry for entry in self.entries() if entry.state == "held"}
        if run not in held:
            raise UserError(f"No run {run!r} is held at this site.")
        self._save(held[run].model_copy(update={"state": "released"}))

    def keep_reply(self, run: str, reply: bytes) -> None:
        """So that a round which a crash interrupted gets the very same bytes again."""
        if self.durable:
            storage.write_atomically(self._reply_path(run), reply, private=True, durable=True)

    def last_reply(self, run: str) -> bytes:
        path = self._reply_path(run)
        return path.read_bytes() if path.exists() else b""

    def _save(self, entry: Entry) -> None:
        storage.save(self._path(entry.run), entry, private=True, durable=self.durable)

    def _path(self, run: str) -> Path:
        return self.folder / f"{run}.json"

    def _reply_path(self, run: str) -> Path:
        return self.folder / f"{run}.reply"


def _refuse_if_held(entry: Entry) -> None:
    if entry.state == "held":
        detail = f"run {entry.run} waits for you: " + "; ".join(entry.reasons)
        raise RefusalError(Code.HELD_FOR_OPERATOR, detail)


def _reasons_to_hold(new: Entry, earlier: list[Entry]) -> tuple[str, ...]:
    if any(entry.noise == new.noise for entry in earlier):
        return ()
    related = [
        entry
        for entry in earlier
        if np.isin(entry.ids, new.ids).any() or np.isin(entry.rows, new.rows).any()
    ]
    reasons = [reason for entry in related for reason in _narrow_differences(new, entry)]
    reviewed = max((i for i, entry in enumerate(related) if entry.state == "released"), default=0)
    if len({entry.noise for entry in related[reviewed:]}) >= DRAWS_BEFORE_REVIEW:
        reasons.append(
            f"{DRAWS_BEFORE_REVIEW} runs have already used these people with different noise, "
            "and averaging many runs wears the noise down"
        )
    return tuple(reasons)


def _narrow_differences(new: Entry, old: Entry) -> list[str]:
    reasons = []
    counts = [_differing(getattr(new, part), getattr(old, part)) for part in _ROW_SETS]
    if few := [count for count in counts if 0 < count < MIN_COUNT]:
        reasons.append(
            f"its rows differ from those of run {old.run} ({old.study}) by {few[0]}, "
            "so subtracting the two runs would single out those people"
        )
    differences = (set(ours) ^ set(theirs) for ours in new.groups for theirs in old.groups)
    if exposed := sorted({site for sites in differences if len(sites) == 1 for site in sites}):
        reasons.append(
            f"its sites differ from those of run {old.run} ({old.study}) by {', '.join(exposed)} "
            "alone, so subtracting the two runs would expose that site's totals"
        )
    return reasons


_ROW_SETS = ("rows", "labelled", "ids")


def _differing(first: Words, second: Words) -> int:
    """Rows added or rows removed, whichever is more. An edited row counts once."""
    _, kinds = np.unique(np.concatenate([first, second]), return_inverse=True)
    surplus = np.bincount(kinds, np.repeat([1, -1], [len(first), len(second)]))
    return int(max(surplus[surplus > 0].sum(), -surplus[surplus < 0].sum()))
