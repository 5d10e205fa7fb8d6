"""One site's part in one run: from a request's bytes to its reply's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedgrove_client.guard.account import RunAccount
from fedgrove_client.guard.gate import Gate
from fedgrove_client.guard.noise import Sampler, discrete_gaussian
from fedgrove_client.guard.pacing import row_limit_for
from fedgrove_client.guard.rehearsal import Rehearsal
from fedgrove_client.guard.sent_log import Sent, SentLog
from fedgrove_client.guard.validation import MISFITS, Validator, misfit, validate_request
from fedgrove_client.tables.blocks import Blocks
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.privacy.secure_aggregation import WORD, Masker, derive_key
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.codes import Code, RefusalError
from fedgrove_shared.protocol.messages import HEADCOUNT, Envelope, Reply, Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.deliver.messages import Close, CoordinatorModel, Finish
from fedgrove_shared.stages.describe.site import headcount
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.workflows import workflow_of

OnDelivery = Callable[[CoordinatorModel, Rows, SiteData, bool], object]
"""This fits and stores the site's own results, from `Blocks.sample`. The flag says whether its sums
are in the model."""


@dataclass(frozen=True)
class Identity:
    """This is what a site is, across studies. Neither secret ever leaves it."""

    name: str
    masking_key: X25519PrivateKey
    secret: bytes


class ClosedRun:
    """This is a run that has finished here.

    It needs no rows, and only repeats that the model arrived.
    """

    def __init__(self, site: str, plan: Plan, log: SentLog) -> None:
        self.name = site
        self._plan = plan
        self._log = log
        self._handlers = workflow_of(plan).handlers
        self._request_types = {request.kind: request for request in self._handlers}

    def answer(self, envelope: Envelope, digest: str) -> bytes:
        """Return the reply to the envelope whose bytes have this SHA-256."""
        if envelope.kind != Finish.kind or not self._log.answer_to(digest):
            detail = f"{envelope.run} has finished, and an approval is for one run"
            raise RefusalError(Code.TOO_MANY_REQUESTS, detail)
        return self._acknowledge(envelope, digest)

    def note_refusal(self, envelope: Envelope, digest: str, code: Code) -> None:
        kind = envelope.kind if envelope.kind in self._request_types else "undeclared"
        self._log.append(Sent.refusing(code, digest, kind, envelope.round))

    def _acknowledge(self, envelope: Envelope, digest: str) -> bytes:
        """It holds no number, so it needs no account."""
        reply = Reply(site=self.name, envelope=digest, words=np.zeros(0, WORD)).to_bytes()
        line = Sent.answering(envelope, digest, self._request_types[Finish.kind].purpose, reply, ())
        self._log.append(line.again() if self._log.answer_to(digest) else line)
        return reply


class SiteRun(ClosedRun):
    """Everything here comes from the site's own files, never from a request."""

    def __init__(
        self,
        identity: Identity,
        plan: Plan,
        run: str,
        rows: Rows,
        log: SentLog,
        account: RunAccount,
        on_delivery: OnDelivery,
        *,
        sampler: Sampler = discrete_gaussian,
        masked: bool = True,
        row_limit: int | None = None,
        validate: Validator = validate_request,
    ) -> None:
        """Only a simulation is not `masked`. The public `row_limit` sets each reply's time."""
        super().__init__(identity.name, plan, log)
        self._rows = rows.each_alone(plan.study, identity.name)
        self._run = run
        self._account = account
        self._on_delivery = on_delivery
        self._validate = validate
        guarded = masked and plan.epsilon is not None
        sampling_key = derive_key(identity.secret, b"sampling " + run.encode())

        def make_blocks(rows: Rows, kept: dict[str, Total]) -> Blocks:
            return Blocks(
                rows,
                plan.study,
                plan.environment_of(self.name),
                bool(plan.environments),
                site=self.name,
                seed=int.from_bytes(derive_key(identity.secret, b"method seed")[:7]),
                kept=kept,
                whole=not workflow_of(plan).sums_over_people,
                sampling_key=sampling_key if plan.epsilon else None,
            )

        self._blocks = make_blocks(self._rows, account.kept)
        rehearsal = None
        if guarded:
            seed = int.from_bytes(derive_key(identity.secret, b"rehearsal " + run.encode()))
            row_limit = row_limit or row_limit_for(len(rows), identity.secret)
            rehearsal = Rehearsal(plan.study, make_blocks, row_limit, len(rows), seed)
        keys = {member.name: member.masking_key for member in plan.roster}
        masker = Masker(self.name, identity.masking_key, keys) if masked else None
        self._gate = Gate(self.name, plan, account, sampler, masker, rehearsal)

    def answer(self, envelope: Envelope, digest: str) -> bytes:
        if (envelope.plan, envelope.run) != (self._plan.id, self._run):
            raise RefusalError(Code.NOT_APPROVED, "the request is for another plan or run")
        request = self._declared(envelope)
        account = self._account
        statistics = self._validate(envelope, request, self._plan)
        earlier = self._log.answer_to(digest)
        if isinstance(request, Finish | Close):
            self._log.catch_up(account.lines)
            took_part = bool(account.lines) and self.name not in envelope.absent
            if isinstance(request, Finish):
                self._on_delivery(request.model, self._rows, self._blocks.sample(), took_part)
            return self._acknowledge(envelope, digest)
        if (reply := account.earlier_reply(digest)) is None:
            try:
                terms = partial(self._terms, request, HEADCOUNT in statistics)
                reply = self._gate.answer(
                    envelope, digest, request.purpose, statistics, terms, self._blocks
                )
            except MISFITS as error:
                raise misfit(error) from error
            finally:
                account.discard_unpaid()
        self._log.catch_up(account.lines)
        if earlier:
            self._log.append(earlier.again())
        return reply

    def _terms(self, request: Request, recount: bool, data: SiteData) -> Contributions:
        yield from self._handlers[type(request)](request, data)
        if recount:
            yield HEADCOUNT, headcount(data)

    def _declared(self, envelope: Envelope) -> Request:
        try:
            request = envelope.request.unpack(self._request_types[envelope.kind])
        except (LookupError, ValueError) as error:
            raise RefusalError(Code.UNDECLARED_REQUEST, f"{envelope.kind!r}: {error}") from None
        if isinstance(request, Finish) and request.model.study != self._plan.study:
            raise RefusalError(Code.NOT_APPROVED, "the finished model is of another study")
        return request
