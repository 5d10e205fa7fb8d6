"""The coordinator's folder: its keys, its invitation and the sites that it has admitted."""

import ipaddress
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from fedgrove_server.state.applicants import Applicants
from fedgrove_server.state.caps import AnnouncedCaps
from fedgrove_server.state.certificates import Credential, new_authority, new_server
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.secure_aggregation import is_sound_key
from fedgrove_shared.protocol.enrolment import Invite, SiteKeys
from fedgrove_shared.schema import Schema

INVITE_FILE = "invite.json"
LOG_FILE = "coordinator.log"
_AUTHORITY_FILE = "keys/authority.pem"
_SITES_FOLDER = "admitted"
_SERVER_FILE = "keys/server.pem"


class Admission(Schema):
    site: SiteKeys
    admitted: datetime
    revoked: datetime | None = None


class CoordinatorDirectory:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.authority_file = folder / _AUTHORITY_FILE
        self.server_file = folder / _SERVER_FILE
        self._sites = folder / _SITES_FOLDER
        self.applicants = Applicants(folder / "applicants")
        self.caps = AnnouncedCaps(folder / "caps")
        if not self.is_at(folder):
            raise UserError(
                f"{folder} is not a coordinator's folder. See `fedgrove coordinator init`."
            )

    @staticmethod
    def is_at(folder: Path) -> bool:
        return (folder / _SERVER_FILE).parent.is_dir() and (folder / _SITES_FOLDER).is_dir()

    @classmethod
    def create(cls, folder: Path, hosts: Sequence[str], port: int) -> Self:
        with storage.new_folder(folder, private=True) as draft:
            (draft / "keys").mkdir(mode=0o700)
            (draft / _SITES_FOLDER).mkdir()
            cls(draft).issue(hosts, port, new_authority())
        return cls(folder)

    @property
    def invite(self) -> Invite:
        return storage.load(self.folder / INVITE_FILE, Invite)

    def issue(self, hosts: Sequence[str], port: int, authority: Credential) -> None:
        """Issue a server certificate for these hosts, and an invitation to the first of them."""
        hosts = list(dict.fromkeys(map(_host_name, hosts)))
        invite = Invite(host=hosts[0], port=port, authority=authority.public_text)
        authority.save(self.authority_file)
        new_server(authority, hosts).save(self.server_file)
        storage.save(self.folder / INVITE_FILE, invite, durable=True)

    def renew(
        self, hosts: Sequence[str] = (), port: int | None = None, *, replace_authority: bool = False
    ) -> datetime:
        """Replace the certificate, and return when it expires. What is not given stays as it is."""
        before = self.invite
        authority = new_authority() if replace_authority else Credential.load(self.authority_file)
        hosts = hosts or [before.host, *Credential.load(self.server_file).hosts]
        self.issue(hosts, port or before.port, authority)
        return Credential.load(self.server_file).certificate.not_valid_after_utc

    def admissions(self) -> list[Admission]:
        admissions = (storage.load(path, Admission) for path in self._sites.glob("*.json"))
        return sorted(admissions, key=lambda entry: (entry.site.name, entry.admitted))

    def admissions_stamp(self) -> frozenset[tuple[str, int]]:
        """Return a value that is cheap to read, and differs after any admission or revocation."""
        with os.scandir(self._sites) as entries:
            return frozenset((e.name, e.inode()) for e in entries if e.name.endswith(".json"))

    def sites(self) -> dict[str, SiteKeys]:
        return {entry.site.name: entry.site for entry in self.admissions() if not entry.revoked}

    def check_admissible(self, applicants: Sequence[SiteKeys]) -> None:
        admissions = self.admissions()
        revoked = {entry.site.node_key for entry in admissions if entry.revoked}
        known = [entry.site for entry in admissions if not entry.revoked]
        for site in applicants:
            if site.node_key in revoked:
                raise UserError(
                    f"The key in the request of {site.name} was revoked. "
                    "The site must make new keys with `fedgrove site join`."
                )
            if not is_sound_key(site.masking_key):
                raise UserError(f"The key of {site.name} is not one that fedgrove makes.")
            for other in known:
                if other != site and other.name == site.name:
                    raise UserError(
                        f"Another key already has the name {site.name}. If that key is to be "
                        "replaced, revoke it first with `fedgrove coordinator revoke`."
                    )
                shared = other.node_key == site.node_key or other.masking_key == site.masking_key
                if other != site and shared:
                    raise UserError(f"{site.name} presents a key that belongs to {other.name}.")
            known.append(site)

    def admit(self, applicants: Sequence[SiteKeys]) -> None:
        self.check_admissible(applicants)
        for site in applicants:
            if not self._path(site).exists():
                entry = Admission(site=site, admitted=datetime.now(UTC))
                storage.save(self._path(site), entry, durable=True)
            self.applicants.remove(site)

    def revoke(self, name: str) -> None:
        if (site := self.sites().get(name)) is None:
            raise UserError(f"No admitted site is named {name!r}.")
        entry = storage.load(self._path(site), Admission)
        entry = entry.model_copy(update={"revoked": datetime.now(UTC)})
        storage.save(self._path(site), entry, durable=True)

    def _path(self, site: SiteKeys) -> Path:
        return self._sites / f"{site.fingerprint}.json"


def _host_name(text: str) -> str:
    """Return an IP address or a DNS name, in the one spelling that certificates use."""
    try:
        address = ipaddress.ip_address(text.strip("[]"))
    except ValueError:
        name = text.lower().removesuffix(".")
        if len(name) <= 253 and re.fullmatch(r"([a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}", name):
            return name
    else:
        if not address.is_unspecified and "%" not in text:
            return str(address)
    raise UserError(
        f"{text!r} is not a host that sites can dial. Give a DNS name in ASCII or an IP address, "
        "with no https:// and no port."
    )
