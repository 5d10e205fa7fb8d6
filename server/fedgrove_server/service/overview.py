"""How one run stands with each of its sites."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from fedgrove_server.service.status import Presence
from fedgrove_server.state.runs import Progress, State, StoredRun
from fedgrove_shared.transport.fleet import Decision

Part = Literal["", "answered", "holding up", "dropped", "owed the model"]


@dataclass(frozen=True)
class Participant:
    name: str
    is_connected: bool
    decision: Decision | None
    part: Part


class RunOverview:
    """This reads a run's files once, so that all that is said of the run is of one moment."""

    def __init__(self, run: StoredRun, presence: Presence) -> None:
        self.run = run
        self.state: State = run.state
        self._presence = presence

    @cached_property
    def progress(self) -> Progress:
        return self.run.progress

    @cached_property
    def rounds(self) -> int:
        """Return how many rounds have finished."""
        return len(self.run.checkpoints)

    @cached_property
    def dropped(self) -> set[str]:
        return set(self.run.attendance.dropped())

    @cached_property
    def decisions(self) -> dict[str, Decision]:
        """Return each site's last word. One that has answered a round has plainly approved."""
        answered = self.members if self.rounds else []
        implied: dict[str, Decision] = dict.fromkeys(answered, "approved")
        return implied | self.run.decisions()

    @cached_property
    def members(self) -> list[str]:
        return [site.name for site in self.run.proposal.sites if site.name not in self.dropped]

    @cached_property
    def yet_to_approve(self) -> list[str]:
        return [name for name in self.members if self.decisions.get(name) != "approved"]

    @property
    def refusing(self) -> list[str]:
        refusals = ("declined", "withdrawn")
        return [name for name in self.members if self.decisions.get(name) in refusals]

    @property
    def can_spare_a_site(self) -> bool:
        return self.state != "finished" and len(self.members) > self.run.proposal.plan.min_members

    def participants(self) -> list[Participant]:
        """Return the sites, with those that need attention first."""
        owed = self.run.owed()
        connected = set(self._presence.connected)
        names = dict.fromkeys([*(site.name for site in self.run.proposal.sites), *owed])
        sites = [
            Participant(name, name in connected, self.decisions.get(name), self._part(name, owed))
            for name in names
        ]
        return sorted(
            sites, key=lambda site: (site.part != "holding up", site.decision == "approved")
        )

    def _part(self, name: str, owed: list[str]) -> Part:
        if name in owed:
            return "owed the model"
        if name in self.dropped:
            return "dropped"
        if self.state != "running" or not self.progress.waiting:
            return ""
        return "holding up" if name in self.progress.waiting else "answered"
