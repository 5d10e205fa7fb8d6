"""One site's part in one run: from a request's bytes to its reply's."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedgrove_client.gate import Gate
from fedgrove_client.handlers import handlers_for
from fedgrove_client.ledger import Entry, Ledger
from fedgrove_client.noise import Noise
from fedgrove_client.results import write_results
from fedgrove_client.rows import Rows
from fedgrove_client.sent_log import SENT_FILE, Sent, SentLog, SentSum, now
from fedgrove_shared.coordinator_model import Finish
from fedgrove_shared.errors import Code, RefusalError
from fedgrove_shared.messages import Envelope, Request, releases
from fedgrove_shared.methods import method_named
from fedgrove_shared.plan import Plan
from fedgrove_shared.records import Record
from fedgrove_shared.secure_sum import Masker, derive_key


@dataclass(frozen=True)
class Identity:
    """What a site is, across studies. Neither secret ever leaves it."""

    name: str
    masking_key: X25519PrivateKey
    noise_secret: bytes


class SiteRun:
    """Everything here comes from the site's own files, never from a request."""

    def __init__(
        self, identity: Identity, plan: Plan, run: str, rows: Rows, folder: Path, ledger: Ledger
    ) -> None:
        self.name, self._plan, self._run, self._rows = identity.name, plan, run, rows
        self._folder, self._ledger = folder, ledger
        self._log = SentLog(folder / SENT_FILE, durable=ledger.durable)
        self._entry, self._admitted = Entry.of(run, plan, rows), False
        self._handlers = handlers_for(plan.study)
        self._request_types = {request.kind: request for request in self._handlers}

        study, environment = plan.study, plan.environment_of(self.name)
        seed = int.from_bytes(derive_key(identity.noise_secret, b"method seed")[:7])
        self._data = rows.for_methods(study, environment, seed)
        keys = {member.name: member.masking_key for member in plan.roster}
        masker = Masker(self.name, identity.masking_key, keys)
        noise = Noise(identity.noise_secret, self._entry.noise, environment)
        self._noisy_gate = Gate(self.name, plan, masker, noise)
        self._exact_gate = Gate(self.name, plan, masker, None)

    def answer(self, envelope: Envelope, digest: str) -> bytes:
        """The reply to the envelope whose bytes have this SHA-256."""
        if (envelope.plan, envelope.run) != (self._plan.id, self._run):
            raise RefusalError(Code.NOT_APPROVED, "the request is for another plan or run")
        if not self._admitted:
            self._ledger.admit(self._entry)
            self._admitted = True
        request = self._declared(envelope)
        if earlier := self._log.answer_to(digest):
            return self._repeat(earlier, request, envelope)
        if self._is_noisy(request) and self._log.answers_of_kind(request.kind) >= request.limit:
            raise RefusalError(
                Code.TOO_MANY_REQUESTS, f"more than {request.limit} of {request.kind}"
            )
        reply = self._reply(request, envelope, digest)
        self._ledger.keep_reply(self._run, reply)
        self._log.append(
            Sent(
                time=now(),
                round=envelope.round,
                kind=request.kind,
                purpose=request.purpose,
                request_sha256=digest,
                reply_sha256=hashlib.sha256(reply).hexdigest(),
                bytes=len(reply),
                sums=self._describe(request),
            )
        )
        return reply

    def note_refusal(self, envelope: Envelope, digest: str, code: Code) -> None:
        known = envelope.kind in self._request_types
        self._log.append(
            Sent(
                time=now(),
                round=envelope.round,
                kind=envelope.kind if known else "undeclared",
                purpose=f"Refused: {code.meaning}.",
                request_sha256=digest,
                refusal=code.label,
            )
        )

    def _declared(self, envelope: Envelope) -> Request[Any]:
        try:
            return envelope.request.unpack(self._request_types[envelope.kind])
        except (KeyError, ValueError) as error:
            raise RefusalError(Code.UNDECLARED_REQUEST, f"{envelope.kind!r}: {error}") from None

    def _is_noisy(self, request: Record) -> bool:
        study = self._plan.study
        method = method_named(study.model.method)
        exempt = not method.meets_noise_promise and type(request) in method.site.handlers
        return study.privacy.noise and not exempt

    def _gate(self, request: Request[Any]) -> Gate:
        return self._noisy_gate if self._is_noisy(request) else self._exact_gate

    def _reply(self, request: Request[Any], envelope: Envelope, digest: str) -> bytes:
        answer = self._handlers[type(request)](request, self._data)
        if isinstance(request, Finish):
            write_results(self._folder, self.name, request.model, self._rows, self._data)
            self._data.forget()
        request_digest = f"{envelope.kind} {envelope.request.digest()}"
        return self._gate(request).seal(request, answer, request_digest, digest).to_bytes()

    def _repeat(self, earlier: Sent, request: Request[Any], envelope: Envelope) -> bytes:
        """The earlier reply, bit for bit: its masks must never hide a second value."""
        reply = self._ledger.last_reply(self._run)
        if hashlib.sha256(reply).hexdigest() != earlier.reply_sha256:
            reply = self._reply(request, envelope, earlier.request_sha256)
        if hashlib.sha256(reply).hexdigest() != earlier.reply_sha256:
            raise RefusalError(
                Code.ANSWER_CHANGED, f"round {earlier.round} now comes out otherwise"
            )
        self._log.append(earlier.model_copy(update={"time": now(), "repeat": True}))
        return reply

    def _describe(self, request: Request[Any]) -> tuple[SentSum, ...]:
        shapes, gate = request.shapes(self._plan), self._gate(request)
        return tuple(
            SentSum(
                what=release.what,
                numbers=math.prod(list[int](shapes[field])),
                sites=len(gate.members(release)),
                noise=round(release.variance**0.5 / release.one_record, 2)
                * self._is_noisy(request),
            )
            for field, release in releases(request.answer_type).items()
            if gate.members(release) and math.prod(list[int](shapes[field]))
        )
