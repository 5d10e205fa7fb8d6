"""The coordinator's own certificate authority, and the server certificate that it signs."""

import ipaddress
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage

AUTHORITY_LIFE = timedelta(days=20 * 365)
SERVER_LIFE = timedelta(days=825)
_SLOW_CLOCK_ALLOWANCE = timedelta(days=2)


@dataclass(frozen=True)
class Credential:
    """This is a certificate with its private key.

    They share one file, so they are replaced together.
    """

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def load(cls, path: Path) -> Self:
        content = path.read_bytes()
        try:
            key = serialization.load_pem_private_key(content, password=None)
            if isinstance(key, ec.EllipticCurvePrivateKey):
                return cls(key, x509.load_pem_x509_certificate(content))
        except ValueError:
            pass
        raise UserError(f"{path} is damaged. `fedgrove coordinator renew` makes a new one.")

    def save(self, path: Path) -> None:
        key = self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        storage.write_atomically(path, key + self.public_text.encode(), private=True, durable=True)

    @property
    def public_text(self) -> str:
        return self.certificate.public_bytes(serialization.Encoding.PEM).decode()

    @property
    def hosts(self) -> list[str]:
        names = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        return [str(name.value) for name in names.value]


def new_authority() -> Credential:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"fedgrove authority {os.urandom(6).hex()}")
    builder = _builder(name, key, AUTHORITY_LIFE, is_authority=True).issuer_name(name)
    return Credential(key, builder.sign(key, hashes.SHA256()))


def new_server(
    authority: Credential, hosts: Sequence[str], life: timedelta = SERVER_LIFE
) -> Credential:
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    # A common name holds only 64 characters, so hosts appear as alternative names alone.
    builder = (
        _builder(_name("fedgrove coordinator"), key, life, is_authority=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(issuer, critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_host_entry, hosts)), critical=False)
    )
    return Credential(key, builder.sign(authority.key, hashes.SHA256()))


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta, *, is_authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    constraints = x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _SLOW_CLOCK_ALLOWANCE)
        .not_valid_after(now + life)
        .add_extension(constraints, critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host_entry(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
