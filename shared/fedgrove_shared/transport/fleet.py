"""The calls that a site makes to its coordinator: Flower's Fleet protocol, and three of our own."""

from enum import IntEnum, StrEnum
from typing import Literal

from pydantic import Field

from fedgrove_shared.protocol.enrolment import Proposal, SiteKeys
from fedgrove_shared.protocol.messages import RunName
from fedgrove_shared.schema import Schema

KEY_HEADER = "flwr-public-key"
SIGNATURE_HEADER = "flwr-signature"
TIMESTAMP_HEADER = "flwr-timestamp"
VERSION_HEADER = "fedgrove-version"
CLOCK_HEADER = "fedgrove-clock"
"""This header gives the coordinator's time on every response, in seconds since 1970."""
CAP_HEADER = "fedgrove-cap"
"""This header gives a site's cap on ε when it asks for the open plans."""

PULL_SECONDS = 10.0
HEARTBEAT_SECONDS = 3.0
"""The coordinator holds each call open for this long."""
PATIENCE_SECONDS = 30.0
"""Either side waits this long for the other within one call."""

MAX_OFFERS = 100


class Route(StrEnum):
    ACTIVATE = "/v1/fleet/activate-node"
    HEARTBEAT = "/v1/fleet/send-node-heartbeat"
    PULL = "/v1/fleet/pull-messages"
    PUSH = "/v1/fleet/push-messages"
    PULL_PIECE = "/v1/fleet/pull-object"
    PUSH_PIECE = "/v1/fleet/push-object"
    PLANS = "/v1/fedgrove/plans"
    DECISIONS = "/v1/fedgrove/decisions"
    APPLY = "/v1/fedgrove/apply"
    """Only this path is open to a key which has not been admitted."""


class Application(Schema):
    """This is a request to be admitted."""

    site: SiteKeys
    invitation: str
    """This is the invitation's fingerprint. A passer-by does not know it, since TLS shows only the
    server's own key."""


class Offers(Schema):
    """These are the open plans that include one site."""

    plans: tuple[Proposal, ...] = Field(default=(), max_length=MAX_OFFERS)


Decision = Literal["approved", "declined", "withdrawn"]


class Decisions(Schema):
    """This is what a site's operator has decided on each open plan. It gives no reason."""

    by_run: dict[RunName, Decision] = Field(default_factory=dict, max_length=MAX_OFFERS)


class Rejection(IntEnum):
    """The coordinator turns a caller away with one of these HTTP statuses."""

    UNREADABLE = 400
    BAD_SIGNATURE = 401
    NOT_ADMITTED = 403
    NO_SUCH_ROUTE = 404
    NOT_INVITED = 409
    REVOKED = 410
    TOO_LARGE = 413
    OTHER_VERSION = 426
    TOO_OFTEN = 429

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Rejection.UNREADABLE: "The coordinator could not read the call, or could not store it.",
    Rejection.BAD_SIGNATURE: "The call is not signed by a site's key, or its clock is off.",
    Rejection.NOT_ADMITTED: "The coordinator has not admitted this site's key.",
    Rejection.NO_SUCH_ROUTE: (
        "Refused: a fedgrove coordinator only exchanges messages with admitted sites. "
        "Nodes cannot be registered, nor runs started, over the network."
    ),
    Rejection.NOT_INVITED: "This site's invitation is not the coordinator's present one.",
    Rejection.REVOKED: "The coordinator has revoked this site's key.",
    Rejection.TOO_LARGE: "The call is larger than the coordinator accepts.",
    Rejection.OTHER_VERSION: "Version mismatch: the coordinator runs another version.",
    Rejection.TOO_OFTEN: "The coordinator has had too many requests to be admitted this minute.",
}
