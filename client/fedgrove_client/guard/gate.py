"""The one way out of a site. It alone clips, sums, adds noise, masks and charges.

A request chooses each bound, and its round's share of the budget. Neither needs trusting: whatever
the bound, every person is clipped to it and the noise is scaled to it, and the run's account
refuses shares that add up to more than the whole. Nor does its word on which sites are lost: noise
and masks are made for just the sites that it counts on, and cancel in no other sum.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from fedgrove_client.guard.account import ForfeitError, RunAccount
from fedgrove_client.guard.noise import Sampler
from fedgrove_client.guard.pacing import paced
from fedgrove_client.guard.rehearsal import Rehearsal
from fedgrove_client.guard.sent_log import Sent, SentSum
from fedgrove_client.guard.totals import Handler, own_totals
from fedgrove_client.tables.blocks import Blocks
from fedgrove_shared.arrays import Ints, Words
from fedgrove_shared.privacy.mechanism import Mechanism, shares_of
from fedgrove_shared.privacy.secure_aggregation import WORD, Masker
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.codes import Code, RefusalError
from fedgrove_shared.protocol.messages import Envelope, Reply
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.run_limits import most_rounds

FAILED = "Not answered: the request failed at this site, so the run's budget was forfeited."


class Gate:
    def __init__(
        self,
        site: str,
        plan: Plan,
        account: RunAccount,
        sampler: Sampler,
        masker: Masker | None,
        rehearsal: Rehearsal | None,
    ) -> None:
        """A simulation has no masks, which would cancel in its sums, and no rehearsal. Nor has a
        run with exact sums a rehearsal, since it has no guarantee to protect."""
        self._site = site
        self._plan = plan
        self._account = account
        self._sampler = sampler
        self._masker = masker
        self._rehearsal = rehearsal
        self._most_rounds = most_rounds(plan)

    def answer(
        self,
        envelope: Envelope,
        digest: str,
        purpose: str,
        statistics: Mapping[str, Statistic],
        handler: Handler,
        blocks: Blocks,
    ) -> bytes:
        """Return the reply to the envelope whose bytes have this SHA-256, stored and paid for.

        A request that does not fit is refused before a row is read. One that then fails all the
        same may have shown something of the rows, or of a kept total. It takes all the budget that
        is left, so that it cannot be tried again.
        """
        mechanism = self._mechanism_for(envelope, statistics)
        totals = own_totals(handler, blocks, mechanism, statistics, envelope.sample)
        sums = self._itemise(mechanism, statistics, envelope)
        try:
            if self._rehearsal is None:
                words = self._words(totals, mechanism, statistics, envelope, nullcontext)
            else:
                with self._account.attempting(digest):
                    kept = self._account.kept
                    seconds = self._rehearsal.rehearse(
                        handler, mechanism, statistics, envelope, kept
                    )
                    words = self._paced_words(seconds, totals, mechanism, statistics, envelope)
        except OverflowError as error:
            raise RefusalError(Code.UNSAFE_VALUE, str(error)) from None
        except ForfeitError as error:
            self._account.discard_unpaid()
            line = Sent.answering(
                envelope, digest, FAILED, b"", [sent for sent in sums if sent.kept]
            )
            self._account.charge(1 - self._account.spent, line, b"")
            raise RefusalError(Code.FORFEITED, FAILED) from error
        if self._masker and len(words):
            words = self._masker.mask(words, self._plan.members(envelope.absent), digest.encode())
        reply = Reply(site=self._site, envelope=digest, words=words).to_bytes()
        line = Sent.answering(envelope, digest, purpose, reply, sums)
        self._account.charge(self._cost(envelope, statistics), line, reply)
        return reply

    def _paced_words(
        self,
        rehearsed_seconds: float,
        totals: Iterator[tuple[str, Ints]],
        mechanism: Mechanism,
        statistics: Mapping[str, Statistic],
        envelope: Envelope,
    ) -> Words:
        """Return what `_words` does, in a time that the rehearsal sets.

        Every failure here is a forfeit.
        """
        try:
            with paced(rehearsed_seconds) as stopwatch:
                return self._words(totals, mechanism, statistics, envelope, stopwatch.running)
        except Exception as error:
            raise ForfeitError("the request failed on the real rows") from error

    def _words(
        self,
        totals: Iterator[tuple[str, Ints]],
        mechanism: Mechanism,
        statistics: Mapping[str, Statistic],
        envelope: Envelope,
        on_rows: Callable[[], AbstractContextManager[None]],
    ) -> Words:
        """Return each total with its noise, in the request's order.

        `on_rows` times the work on rows.
        """
        shares = shares_of(statistics, envelope.share)
        noisy = {}
        with np.errstate(all="ignore"):  # a term that is not finite is dropped
            while True:
                with on_rows():
                    next_total = next(totals, None)
                if next_total is None:
                    break
                name, steps = next_total
                statistic = statistics[name]
                noisy[name] = self._noisy(mechanism, steps, statistic, shares[name])
                if statistic.scope == "kept":
                    self._account.kept[name] = mechanism.decode(
                        noisy[name], statistic, shares[name]
                    )
        sent = [noisy[name] for name, statistic in statistics.items() if statistic.scope != "kept"]
        return np.concatenate([np.zeros(0, "<i8"), *sent]).view(WORD)

    def _cost(self, envelope: Envelope, statistics: Mapping[str, Statistic]) -> float:
        return envelope.share if statistics and self._plan.epsilon else 0.0

    def _mechanism_for(self, envelope: Envelope, statistics: Mapping[str, Statistic]) -> Mechanism:
        """If this site is in the round, and can pay for it."""
        if self._site not in (members := self._plan.members(envelope.absent)):
            raise RefusalError(Code.UNDECLARED_REQUEST, "the request leaves this site out")
        self._account.require(self._cost(envelope, statistics), self._most_rounds)
        return self._plan.mechanism_over(len(members))

    def _itemise(
        self, mechanism: Mechanism, statistics: Mapping[str, Statistic], envelope: Envelope
    ) -> tuple[SentSum, ...]:
        plan = self._plan
        shares = shares_of(statistics, envelope.share)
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

    def _noisy(self, mechanism: Mechanism, total: Ints, statistic: Statistic, share: float) -> Ints:
        plan = self._plan
        steps = np.zeros((plan.blocks(statistic.scope), statistic.size), np.int64)
        steps[plan.block_of(self._site, statistic.scope)] = total
        if deviation := mechanism.site_noise(statistic, share) / mechanism.step(statistic):
            return steps.ravel() + self._sampler(deviation, steps.size)
        return steps.ravel()
