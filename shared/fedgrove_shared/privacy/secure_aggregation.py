"""Pairwise masks over integers, so that only a sum can be opened (Bonawitz and others, 2017).

Each pair of sites in a sum derives one keystream (X25519, HKDF-SHA256, AES-256-CTR). One adds it
and the other subtracts it, modulo 2^64. So whichever sites collude, masks connect all the others,
and nothing less than the sum of those can be opened.
"""

import json
from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedgrove_shared.arrays import Words

WORD = np.dtype("<u8")
_FIELD_PRIME = 2**255 - 19


def derive_key(secret: bytes, context: bytes) -> bytes:
    return HKDF(SHA256(), length=32, salt=None, info=b"fedgrove " + context).derive(secret)


def keystream(key: bytes, length: int) -> bytes:
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(length))


def public_key_text(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def is_sound_key(text: str) -> bool:
    """Whether an X25519 public key is written canonically, and is not of small order.

    X25519 ignores the top bit and reduces modulo its prime, so one key has several spellings
    (RFC 7748, section 5). A point of small order gives everyone the same secret (section 6.1).
    """
    raw = bytes.fromhex(text)
    try:
        X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(raw))
    except ValueError:
        return False
    return int.from_bytes(raw, "little") < _FIELD_PRIME


class Masker:
    """This makes one site's masks."""

    def __init__(self, site: str, key: X25519PrivateKey, public_keys: Mapping[str, str]) -> None:
        self._site = site
        self._key = key
        self._public_keys = public_keys
        self._pair_keys: dict[str, bytes] = {}

    def mask(self, words: Words, members: Sequence[str], context: bytes) -> Words:
        """Hide `words` in a sum over `members`. A context must never serve two values."""
        others = set(members) - {self._site}
        if not others:
            raise ValueError("a sum over one site would hide nothing")
        words = words.copy()
        for other in others:
            key = derive_key(self._pair_key(other), b"mask " + context)
            stream = np.frombuffer(keystream(key, words.nbytes), WORD)
            if self._site < other:
                words += stream
            else:
                words -= stream
        return words

    def _pair_key(self, other: str) -> bytes:
        """Return the key that this site shares with another, bound to both names and both public
        keys.

        Different public keys can give the same X25519 secret (RFC 7748, section 7). Without the
        binding, a colluder with such a key could make two of this site's masks cancel.
        """
        if other not in self._pair_keys:
            public = X25519PublicKey.from_public_bytes(bytes.fromhex(self._public_keys[other]))
            pair = [(name, self._public_keys[name]) for name in sorted((self._site, other))]
            context = b"pair " + json.dumps(pair).encode()
            self._pair_keys[other] = derive_key(self._key.exchange(public), context)
        return self._pair_keys[other]
