"""What a coordinator may ask, and what a site may send back. A round is one `Request`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, ClassVar, Protocol

from pydantic import Field

from fedgrove_shared.errors import UserError
from fedgrove_shared.limits import MAX_SITES
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Packed, RawArray, Schema, added_key

PROTOCOL_VERSION = 3

HEADCOUNT = "headcount"
HEADCOUNT_WEIGHT = 0.1
"""A round after a drop adds a headcount, with this weight beside all the request's own sums."""

RunName = Annotated[str, Field(pattern="^[0-9A-Za-z][0-9A-Za-z_-]{0,63}$")]
"""Sites name a folder after it."""

Totals = Mapping[str, Total]


class BudgetSpentError(UserError):
    def __init__(self) -> None:
        super().__init__(
            "A site was dropped in a round that took the last of the privacy budget, so that round "
            "cannot be asked again. Propose a new run. One with a --deadline keeps some back."
        )


class Request(Shaped, ABC):
    kind: ClassVar[str]
    purpose: ClassVar[str]
    """Why it is asked, in words for an ethics board."""

    @abstractmethod
    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        """Return the sums that it asks for, by name. They come from public values alone."""


class Federation(Protocol):
    """These are the sites, as the coordinator's side of a stage sees them."""

    @property
    def plan(self) -> Plan: ...

    @property
    def rounds(self) -> int:
        """Return the number of rounds so far, without those that were given up."""

    @property
    def remaining(self) -> float:
        """Return the share of the run's μ² that is still unspent."""

    @property
    def absent(self) -> tuple[str, ...]:
        """Return the sites that were not in the latest round."""

    def ask(self, request: Request, part: float, sample: float = 1.0) -> Totals:
        """Run one round, on this part of the budget that remains.

        With noise and a `sample`, only that share of the people is summed, and the totals are
        scaled up to everyone. Exact sums are always over everyone. If a site is dropped the round
        is asked again, on that part of what then remains, or else it raises `BudgetSpentError`.
        """


class Envelope(Schema):
    """An envelope is a request as it travels.

    Every site gets the same bytes, and masks are bound to them.
    """

    protocol: int = PROTOCOL_VERSION
    plan: str
    run: RunName
    round: int
    share: float = Field(default=0, ge=0, le=1)
    """This is the round's share of the run's μ². Each site sizes its noise by it, and holds the
    shares' sum to 1."""
    absent: tuple[str, ...] = Field(default=(), max_length=MAX_SITES)
    """These are the sites that are not in its sums, or, on delivery, not in the model."""
    recount: bool = False
    sample: float = added_key(1.0, gt=0, le=1)
    """With noise, a person enters its sums with this chance. Each site chooses them in secret."""
    kind: str
    request: Packed

    def statistics(self, request: Request, plan: Plan) -> dict[str, Statistic]:
        statistics = request.statistics(plan)
        if not (self.recount and statistics):
            return statistics
        weight = HEADCOUNT_WEIGHT * sum(statistic.weight for statistic in statistics.values())
        what = "people, and those with an outcome, at the sites that are left"
        return {**statistics, HEADCOUNT: Statistic(what, (2,), 2**0.5, weight, "environment")}


class Reply(Schema):
    """This is all that leaves a site: one masked vector."""

    site: str
    envelope: str
    """This is the SHA-256 of the envelope's bytes."""
    words: RawArray
