"""What all its runs have cost each cohort of a site's people, and the cap on that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from fedgrove_shared.errors import UserError
from fedgrove_shared.privacy.budget import DEFAULT_CAP, cost_of, is_within, total_epsilon

DEFAULT_COHORT = "default"

State = Literal["open", "finished", "withdrawn", "damaged"]


@dataclass(frozen=True)
class Entry:
    run: str
    cohort: str
    state: State
    cost: float
    """The cost is in μ². It is all that the run may spend, unless the run is known to be over."""
    unaccounted: str = ""
    """This says why no ε bounds what the run sent, if none does."""
    problem: str = ""
    """This says what is damaged, and the remedy."""
    granted: float = 0.0
    """This is the μ² that the run was approved for, where that may be more than its cost."""


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...]
    caps: Mapping[str, float]
    """These are the caps that the operator has set."""

    @property
    def cohorts(self) -> list[str]:
        named = (entry.cohort for entry in self.entries)
        return list(dict.fromkeys([DEFAULT_COHORT, *named, *self.caps]))

    def cap(self, cohort: str) -> float:
        return self.caps.get(cohort, DEFAULT_CAP)

    def of(self, cohort: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.cohort == cohort]

    def without(self, run: str) -> "Ledger":
        return Ledger(tuple(entry for entry in self.entries if entry.run != run), self.caps)

    def at_full_cost(self) -> "Ledger":
        """Return the ledger as if each run that has any cost had spent all that it was granted.

        What a run spends can depend on the rows, since a failure on them forfeits the rest. This
        ledger cannot, so it is the one that may decide what is approved with no operator.
        """
        entries = (
            replace(entry, cost=max(entry.cost, entry.granted)) if entry.cost else entry
            for entry in self.entries
        )
        return Ledger(tuple(entries), self.caps)

    def total(self, cohort: str, more: float | None = None) -> float:
        """Return the total as ε, with one more run if its ε is given."""
        return total_epsilon([cost_of(more), *(entry.cost for entry in self.of(cohort))])

    def require_room(self, cohort: str, epsilon: float | None) -> None:
        total = self.total(cohort, epsilon)
        cap = self.cap(cohort)
        if epsilon is None or is_within(total, cap):
            return
        waiting = [entry.run for entry in self.of(cohort) if entry.state == "open" and entry.cost]
        option = "" if cohort == DEFAULT_COHORT else f' --cohort "{cohort}"'
        raise UserError(
            f"This run's ε of {epsilon:.3g} would take the cohort {cohort!r} from ε = "
            f"{self.total(cohort):.2f} to {total:.2f}, past its cap of {cap:g}. Nothing was "
            "approved. Ask for a plan with a smaller epsilon, or, if your ethics approval allows, "
            f"raise the cap: `fedgrove site budget DIR --cap {math.ceil(total)}{option}`. If no "
            "one in this table is in that cohort, name another with --cohort."
            + (f" Withdrawing from {', '.join(waiting)} frees what is unspent." if waiting else "")
        )


def cohort_name(text: str) -> str:
    """Another case or spacing must not start a second budget for the same people."""
    name = " ".join(text.casefold().split())
    if not (name and name.isprintable()):
        raise UserError("A cohort's name needs at least one character, and only printable ones.")
    return name
