"""A request or a reply as a file that a person carries.

Three lines of text come first: the format's name, a label in JSON, and an ECDSA signature of those
two lines. The message follows, bound by its length and SHA-256 in the label. So nothing large is
read before the sender is known. A request is signed by the coordinator's authority and a reply by
the site's node key; nothing else that those keys sign can begin with the format's name.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field

from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.enrolment import VERSION, SiteName
from fedgrove_shared.protocol.messages import RunName
from fedgrove_shared.protocol.transport import MAX_MESSAGE_BYTES, Answer
from fedgrove_shared.schema import Schema
from fedgrove_shared.service.text import printable

REQUEST = ".request"
REPLY = ".reply"

_FORMAT = b"fedgrove exchange 1\n"
_HEAD = re.compile(rb"(?P<signed>%b(?P<label>.+\n))(?P<signature>(?:[0-9a-f]{2})+)\n" % _FORMAT)
_MAX_HEAD_BYTES = 4096
_ECDSA = ec.ECDSA(hashes.SHA256())


class RefusedFileError(UserError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Refused {printable(str(path))}: {reason}.")


class Address(Schema):
    """This says which request went to which site.

    A reply has the address of the request that it answers.
    """

    run: RunName
    round: int = Field(ge=0, lt=10**6)
    site: SiteName
    site_fingerprint: str = Field(pattern="^[0-9a-f-]{39}$")
    request_sha256: str

    def file_name(self, suffix: str) -> str:
        # The fingerprint keeps names apart where they are cut short, or where case is ignored.
        site = f"{storage.path_name(self.site)[:40]}.{self.site_fingerprint[:4]}"
        return f"{self.run}.round-{self.round:02}.{site}{suffix}"


class _Label(Schema):
    version: str = Field(pattern="^[!-~]{1,60}$")
    address: Address
    refusal: Code | None
    length: int = Field(ge=0, le=MAX_MESSAGE_BYTES)
    sha256: str


def write_signed(
    path: Path, address: Address, content: Answer, key: ec.EllipticCurvePrivateKey
) -> None:
    refusal, body = (content, b"") if isinstance(content, Code) else (None, content)
    label = _Label(
        version=VERSION,
        address=address,
        refusal=refusal,
        length=len(body),
        sha256=hashlib.sha256(body).hexdigest(),
    )
    signed = _FORMAT + label.model_dump_json().encode() + b"\n"
    signature = key.sign(signed, _ECDSA).hex().encode()
    storage.write_atomically(path, signed + signature + b"\n" + body, durable=True)


def files_in(box: Path, suffix: str) -> Iterator[Path]:
    """Hidden files are the system's own, such as those that macOS leaves on a USB stick."""
    return (path for path in sorted(box.glob(f"[!.]*{suffix}")) if path.is_file())


@dataclass(frozen=True)
class SignedFile:
    path: Path
    _head: re.Match[bytes]
    _label: _Label

    @classmethod
    def open(cls, path: Path) -> Self:
        head = _HEAD.match(_read(path, 0, _MAX_HEAD_BYTES))
        try:
            if head:
                return cls(path, head, _Label.model_validate_json(head["label"]))
        except ValueError:
            pass
        raise RefusedFileError(path, "it is damaged, or is not a file that fedgrove wrote")

    @property
    def address(self) -> Address:
        """As the file claims, until `content` has checked it."""
        return self._label.address

    def content(self, key: ec.EllipticCurvePublicKey, sender: str) -> Answer:
        """Return the message, if `sender`, who holds this key, wrote every byte of the file."""
        label = self._label
        path = self.path
        try:
            key.verify(
                bytes.fromhex(self._head["signature"].decode()), self._head["signed"], _ECDSA
            )
        except InvalidSignature:
            raise RefusedFileError(path, f"it was altered, or {sender} did not sign it") from None
        if label.version != VERSION:
            raise RefusedFileError(path, f"{sender} runs fedgrove {label.version}, not {VERSION}")
        body = _read(path, self._head.end(), label.length + 1)
        if hashlib.sha256(body).hexdigest() != label.sha256:
            raise RefusedFileError(path, "it was altered or cut short on its way. Copy it again")
        return label.refusal or body


def _read(path: Path, start: int, length: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(length)
    except OSError as error:
        raise RefusedFileError(path, f"it cannot be read ({error.strerror})") from None
