"""The three small documents that a coordinator and its sites exchange. None holds a secret."""

import hashlib
import re
from datetime import datetime
from functools import cached_property
from importlib import metadata
from typing import Annotated

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from pydantic import AfterValidator, Field

from fedgrove_shared.protocol.messages import PROTOCOL_VERSION, RunName
from fedgrove_shared.protocol.plan import (
    Digest,
    Member,
    Plan,
    Quorum,
    Seconds,
    ValidationTarget,
    WorkflowName,
)
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.study.definition import Study

VERSION = f"{metadata.version('fedgrove')}+protocol{PROTOCOL_VERSION}"
"""Every party to a run must have the same, since they compute parts of one sum."""

MAX_NAME_BYTES = 100


def fingerprint(content: bytes) -> str:
    """Return 128 bits of SHA-256, in groups that can be read out over the telephone."""
    digits = hashlib.sha256(content).hexdigest()[:32]
    return "-".join(digits[start : start + 4] for start in range(0, len(digits), 4))


def check_site_name(name: str) -> str:
    if not (
        0 < len(name.encode()) <= MAX_NAME_BYTES and name.isprintable() and name == name.strip()
    ):
        raise ValueError(
            f"A site's name has 1 to {MAX_NAME_BYTES} printable characters, "
            "and no space at either end."
        )
    return name


SiteName = Annotated[str, AfterValidator(check_site_name)]


def _verifying_key(pem: str, *, certified: bool) -> ec.EllipticCurvePublicKey:
    """Return the key from a public key's text, or from exactly one certificate."""
    try:
        if certified:
            (certificate,) = x509.load_pem_x509_certificates(pem.encode())
        key = certificate.public_key() if certified else load_pem_public_key(pem.encode())
    except (UnsupportedAlgorithm, x509.InvalidVersion) as error:
        raise ValueError(str(error)) from None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("not an elliptic-curve public key")
    return key


def _check_node_key(text: str) -> str:
    _verifying_key(text, certified=False)
    return text


def _check_certificate(text: str) -> str:
    _verifying_key(text, certified=True)
    return text


class Invite(Schema):
    """This is `invite.json`: where the coordinator is, and which authority may vouch for it."""

    host: str = Field(pattern="^[0-9A-Za-z._:-]{1,253}$")
    port: int = Field(ge=1, le=65535)
    authority: Annotated[str, AfterValidator(_check_certificate)]

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.authority.encode())

    @property
    def verifying_key(self) -> ec.EllipticCurvePublicKey:
        return _verifying_key(self.authority, certified=True)


class SiteKeys(Member):
    """This is `request.json`: a site's name and its public keys."""

    name: SiteName
    node_key: Annotated[str, AfterValidator(_check_node_key)]
    """It signs the site's calls to the coordinator, and its reply files."""

    @property
    def verifying_key(self) -> ec.EllipticCurvePublicKey:
        return _verifying_key(self.node_key, certified=False)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.to_bytes())


class Proposal(Schema):
    """This is the plan file. Approving it allows one run of one study with these sites and keys."""

    run: RunName
    version: str
    proposed: datetime
    sites: tuple[SiteKeys, ...]
    study: Study
    quorum: Quorum | None = added_key(None)
    deadline: Seconds | None = added_key(None)
    workflow: WorkflowName = added_key("train")
    frozen: ValidationTarget | None = added_key(None)
    synopsis: Digest | None = added_key(None)

    @property
    def protocol(self) -> int | None:
        number = self.version.rpartition("+protocol")[2]
        return int(number) if re.fullmatch("[0-9]{1,9}", number) else None

    @cached_property
    def plan(self) -> Plan:
        roster = (Member(name=site.name, masking_key=site.masking_key) for site in self.sites)
        return Plan(
            study=self.study,
            roster=tuple(roster),
            quorum=self.quorum,
            deadline=self.deadline,
            workflow=self.workflow,
            frozen=self.frozen,
            synopsis=self.synopsis,
        )

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.to_bytes())
