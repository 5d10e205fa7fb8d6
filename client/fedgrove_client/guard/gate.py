"""The one way out of a site. It alone clips, sums, adds noise, masks and charges.

A request chooses each bound, and its round's share of the budget. Neither needs trusting: whatever
the bound, every person is clipped to it and the noise is scaled to it, and the run's account
refuses shares that add up to more than the whole. Nor does its word on which sites are lost: noise
and masks are made for just the sites that it counts on, and cancel in no other sum.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from fedgrove_client.guard.account import RunAccount
from fedgrove_client.guard.noise import Sampler
from fedgrove_client.guard.rehearsal import rehearse
from fedgrove_client.guard.sent_log import Sent, SentSum
from fedgrove_client.guard.totals import Handler, own_totals
from fedgrove_client.guard.validation import MISFITS
from fedgrove_client.tables.blocks import Blocks
from fedgrove_shared.arrays import Ints
from fedgrove_shared.privacy.mechanism import Mechanism, shares_of
from fedgrove_shared.privacy.secure_aggregation import WORD, Masker
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.codes import Code, RefusalError
from fedgrove_shared.protocol.messages import Envelope, Reply
from fedgrove_shared.protocol.plan import Plan

FAILED = "Not answered: the request failed on this site's rows, so the run's budget was forfeited."


class Gate:
    def __init__(
        self, site: str, plan: Plan, account: RunAccount, sampler: Sampler, masker: Masker | None
    ) -> None:
        """Only a simulation goes without masks, which would cancel in its sums."""
        self._site, self._plan, self._account = site, plan, account
        self._sampler, self._masker = sampler, masker

    def answer(
        self,
        envelope: Envelope,
        digest: str,
        purpose: str,
        statistics: Mapping[str, Statistic],
        handler: Handler,
        blocks: Blocks,
    ) -> bytes:
        """The reply to the envelope whose bytes have this SHA-256, stored and paid for.

        A request that does not fit is refused before a row is read. One that then fails all the
        same may have shown something of the rows, or of a kept total. It takes all the budget that
        is left, so that it cannot be tried again.
        """
        mechanism, account = self._mechanism_for(envelope, statistics), self._account
        totals = own_totals(handler, blocks, mechanism, statistics, envelope.sample)
        if not (self._masker and self._plan.epsilon):  # a simulation, or exact sums
            return self._seal(envelope, digest, purpose, statistics, mechanism, totals)
        rehearse(handler, blocks.first, mechanism, statistics, envelope.share)
        try:
            return self._seal(envelope, digest, purpose, statistics, mechanism, totals)
        except MISFITS:
            sums = [one for one in self._itemise(mechanism, statistics, envelope) if one.kept]
            account.discard_unpaid()
            line = Sent.answering(envelope, digest, FAILED, b"", sums)
            account.charge(1 - account.spent, line, b"")
            raise

    def _seal(
        self,
        envelope: Envelope,
        digest: str,
        purpose: str,
        statistics: Mapping[str, Statistic],
        mechanism: Mechanism,
        totals: Iterator[tuple[str, Ints]],
    ) -> bytes:
        share, members = envelope.share, self._plan.members(envelope.absent)
        shares, sent = shares_of(statistics, share), {}
        try:
            with np.errstate(all="ignore"):  # a term that is not finite is dropped
                for name, own in totals:
                    statistic = statistics[name]
                    steps = self._noisy(mechanism, own, statistic, shares[name])
                    if statistic.scope == "kept":
                        self._account.kept[name] = mechanism.decode(steps, statistic, shares[name])
                    sent[name] = steps[:0] if statistic.scope == "kept" else steps
        except OverflowError as error:
            raise RefusalError(Code.UNSAFE_VALUE, str(error)) from None
        words = np.concatenate([np.zeros(0, "<i8"), *(sent[name] for name in statistics)]).view(
            WORD
        )
        if self._masker and len(words):
            words = self._masker.mask(words, members, digest.encode())
        reply = Reply(site=self._site, envelope=digest, words=words).to_bytes()
        line = Sent.answering(
            envelope, digest, purpose, reply, self._itemise(mechanism, statistics, envelope)
        )
        self._account.charge(self._cost(envelope, statistics), line, reply)
        return reply

    def _cost(self, envelope: Envelope, statistics: Mapping[str, Statistic]) -> float:
        return envelope.share if statistics and self._plan.epsilon else 0.0

    def _mechanism_for(self, envelope: Envelope, statistics: Mapping[str, Statistic]) -> Mechanism:
        """If this site is in the round, and can pay for it."""
        if self._site not in (members := self._plan.members(envelope.absent)):
            raise RefusalError(Code.UNDECLARED_REQUEST, "the request leaves this site out")
        self._account.require(self._cost(envelope, statistics))
        return self._plan.mechanism_over(len(members))

    def _itemise(
        self, mechanism: Mechanism, statistics: Mapping[str, Statistic], envelope: Envelope
    ) -> tuple[SentSum, ...]:
        plan, shares = self._plan, shares_of(statistics, envelope.share)
        return tuple(
            SentSum(
                what=statistic.what,
                numbers=statistic.size * plan.blocks(statistic.scope),
                sites=plan.sites_in_total(self._site, statistic.scope, envelope.absent),
                kept=statistic.scope == "kept",
                sensitivity=mechanism.sensitivity(statistic) if plan.epsilon else None,
                noise=mechanism.noise(statistic, shares[name]),
            )
            for name, statistic in statistics.items()
        )

    def _noisy(self, mechanism: Mechanism, own: Ints, statistic: Statistic, share: float) -> Ints:
        plan = self._plan
        steps = np.zeros((plan.blocks(statistic.scope), statistic.size), np.int64)
        steps[plan.block_of(self._site, statistic.scope)] = own
        if deviation := mechanism.site_noise(statistic, share) / mechanism.step(statistic):
            return steps.ravel() + self._sampler(deviation, steps.size)
        return steps.ravel()
