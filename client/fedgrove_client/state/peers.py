"""Which other sites' keys the operator has confirmed with them.

Masks hide a site's sums only from those who lack its peers' keys, and the coordinator is who passes
those on. A key that no one has confirmed could be the coordinator's own.
"""

import re
from collections.abc import Iterable, Mapping
from enum import Enum

from fedgrove_client.state.directory import SiteDirectory
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.enrolment import Proposal, SiteKeys
from fedgrove_shared.schema import Schema

PEERS_FILE = "peers.json"


class KeyStanding(Enum):
    """This says how a key in a plan stands, in the words of the terms."""

    CONFIRMED = "confirmed"
    UNCONFIRMED = "as before, but not confirmed"
    NEW = "NEW, not confirmed"
    CHANGED = "CHANGED, not confirmed"


class _Peers(Schema):
    confirmed: dict[str, str]
    """This holds each site's fingerprint, by its name."""


def standings(directory: SiteDirectory, proposal: Proposal) -> dict[str, KeyStanding]:
    """Give the standing of the key of each of the plan's other sites."""
    return key_standings(directory, proposal.sites)


def key_standings(directory: SiteDirectory, sites: Iterable[SiteKeys]) -> dict[str, KeyStanding]:
    confirmed = _confirmed(directory)
    approved = (approval.proposal for approval in directory.approvals().values())
    latest = {site.name: site for plan in approved for site in plan.sites}
    seen = {name: site.fingerprint for name, site in latest.items()}

    def standing(name: str, fingerprint: str) -> KeyStanding:
        if name in confirmed:
            return KeyStanding.CONFIRMED if confirmed[name] == fingerprint else KeyStanding.CHANGED
        if name in seen:
            return KeyStanding.UNCONFIRMED if seen[name] == fingerprint else KeyStanding.CHANGED
        return KeyStanding.NEW

    peers = (site for site in sites if site.name != directory.secrets.name)
    return {site.name: standing(site.name, site.fingerprint) for site in peers}


def confirm_keys(directory: SiteDirectory, fingerprints: Mapping[str, str]) -> None:
    """Record fingerprints that their own sites gave, by name. They replace any earlier ones."""
    tidied = {name: tidied_fingerprint(text) for name, text in fingerprints.items()}
    with directory.lock:
        peers = _Peers(confirmed=_confirmed(directory) | tidied)
        storage.save(directory.folder / PEERS_FILE, peers, durable=True)


def _confirmed(directory: SiteDirectory) -> dict[str, str]:
    path = directory.folder / PEERS_FILE
    try:
        return storage.load(path, _Peers).confirmed if path.exists() else {}
    except UserError as error:
        raise UserError(f"{error} Delete it, and confirm the other sites' keys again.") from None


def tidied_fingerprint(text: str) -> str:
    """Spell a fingerprint as fedgrove prints it, however it was taken down."""
    digits = re.sub(r"[\s-]", "", text.lower())
    if not re.fullmatch("[0-9a-f]{32}", digits):
        raise UserError(f"{text!r} is no fingerprint. One has eight groups of four of 0-9 and a-f.")
    return "-".join(re.findall("....", digits))
