"""One round: send a request to the sites, and open the sum of the replies.

Masks cancel only when every site that the request counts on has replied. So a round in which a
site is dropped is given up, and asked afresh of the others. They are charged for both.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from fedgrove_server.aggregation.checkpoints import Aggregate, Checkpoints
from fedgrove_server.aggregation.rescaling import Rescaling, unsampled
from fedgrove_shared.errors import UserError
from fedgrove_shared.privacy.mechanism import shares_of
from fedgrove_shared.privacy.secure_aggregation import WORD
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.messages import BudgetSpentError, Envelope, Reply, Request, Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.transport import Transport
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.describe.messages import CountMarginals, Histograms
from fedgrove_shared.stages.stage import Results
from fedgrove_shared.study.size import declared_terms, fewest_for_exact_sums
from fedgrove_shared.workflows.workflow import Workflow

RESERVE = 1 / 3
"""A run that expects to lose sites keeps this share of what is left from its last paid round."""
_NOTHING = 1e-6
"""A share of the budget that is this small counts as none."""

OnRound = Callable[[int, Request], None]
"""Told each round's number and request before it is sent."""


class SiteError(UserError):
    """One or more sites declined a round. `site` and `code` are those of the first by name."""

    def __init__(self, refusals: Mapping[str, Code]) -> None:
        self.refusals = dict(sorted(refusals.items()))
        self.site, self.code = next(iter(self.refusals.items()))
        sentences = []
        for code in dict.fromkeys(self.refusals.values()):
            sites = ", ".join(site for site in self.refusals if refusals[site] is code)
            sentences.append(f"{sites} answered {code.label}: {code.meaning}.")
        super().__init__(" ".join([*sentences, "The site's own log says more."]))


class _StartAgainError(Exception):
    pass


class Round(Schema):
    round: int
    """Its number."""
    kind: str
    """The kind of request."""
    purpose: str
    """What it was for, in words."""
    share: float
    """Its share of the run's μ²."""
    absent: tuple[str, ...]
    """The sites that were not asked."""
    used: bool
    """Whether the results rest on it. If not, a site was dropped, and it was asked again."""


class SecureFederation:
    def __init__(
        self,
        transport: Transport,
        plan: Plan,
        run: str,
        on_round: OnRound | None = None,
        checkpoints: Checkpoints | None = None,
        dropped: Callable[[], Collection[str]] = tuple,
        *,
        simulated: bool = False,
    ) -> None:
        self._simulated = simulated
        self.plan = plan
        self.run = run
        self.remaining = 1.0
        self.history: list[Round] = []
        self.bytes_sent: Counter[str] = Counter()
        self._transport = transport
        self._on_round = on_round
        self._checkpoints = checkpoints
        self._dropped = dropped
        self._rescaling = Rescaling(plan)

    @property
    def rounds(self) -> int:
        return len(self._used)

    @property
    def absent(self) -> tuple[str, ...]:
        return self.history[-1].absent if self.history else ()

    @property
    def _used(self) -> list[Round]:
        return [past for past in self.history if past.used]

    def conduct(self, workflow: Workflow) -> Results:
        """Exact sums cost no budget, so such a run starts again whenever it loses a site. Its
        results are then just those of the sites that are left."""
        while True:
            try:
                return workflow.run(self)
            except _StartAgainError:
                self.history = [past.model_copy(update={"used": False}) for past in self.history]
                self.remaining = 1.0

    def ask(self, request: Request, part: float, sample: float = 1.0) -> Totals:
        if not self.plan.epsilon:
            sample = 1.0
        while (totals := self._attempt(request, part, sample)) is None:
            continue
        if isinstance(request, CountMarginals) and not self.plan.epsilon:
            self._require_enough_people(float(totals["people"].value[1]))
        return totals

    def _require_enough_people(self, labelled: float) -> None:
        """No exact sum of a model is asked for over fewer people than its terms need."""
        study = self.plan.study
        if not 0 < round(labelled) < fewest_for_exact_sums(study):
            return
        problem = (
            f"With exact sums, a model of {declared_terms(study)} terms needs at least "
            f"{fewest_for_exact_sums(study)} people with an outcome, or its sums could give their "
            "records away. The sites have fewer. Declare fewer features, or turn the noise on."
        )
        if not self._simulated:
            raise UserError(problem)
        logging.getLogger("fedgrove").warning("Real sites would not run this study. %s", problem)

    def _attempt(self, request: Request, part: float, sample: float) -> Totals | None:
        plan = self.plan
        number = len(self.history) + 1
        has_sums = bool(request.statistics(plan))
        if has_sums and plan.epsilon and self.remaining < _NOTHING:
            raise BudgetSpentError
        absent = self._absent_from(number)
        if has_sums and not plan.epsilon and any(past.absent != absent for past in self._used):
            raise _StartAgainError
        if part > 1 - _NOTHING and plan.epsilon and (absent or plan.deadline):
            part = 1 - RESERVE
        if self._on_round:
            self._on_round(number, request)
        envelope = Envelope(
            plan=plan.id,
            run=self.run,
            round=number,
            share=part * self.remaining,
            absent=absent if has_sums else self._not_in_the_model(),
            recount=has_sums and self._rescaling.needs_recount(absent),
            sample=sample,
            kind=request.kind,
            request=request.pack(),
        )
        statistics = envelope.statistics(request, plan)
        members = plan.members(absent)
        sent = {name: asked for name, asked in statistics.items() if asked.scope != "kept"}
        aggregate = self._aggregate(envelope, members, plan.words(sent.values()))
        self.remaining -= envelope.share
        self.history.append(
            Round(
                round=number,
                kind=request.kind,
                purpose=request.purpose,
                share=envelope.share,
                absent=absent,
                used=aggregate is not None,
            )
        )
        if aggregate is None:
            return None
        self.bytes_sent.update(aggregate.bytes)
        totals = self._open(aggregate, sent, shares_of(statistics, envelope.share), len(members))
        return self._rescaling.applied(request, absent, sent, unsampled(sent, totals, sample))

    def _absent_from(self, number: int) -> tuple[str, ...]:
        dropped = tuple(sorted(self._dropped()))
        saved = self._checkpoints
        return dropped if saved is None else saved.begin(number, dropped).absent

    def _not_in_the_model(self) -> tuple[str, ...]:
        counting = CountMarginals.kind, Histograms.kind
        return next((past.absent for past in self._used if past.kind not in counting), ())

    def _open(
        self,
        aggregate: Aggregate,
        sent: Mapping[str, Statistic],
        shares: Mapping[str, float],
        members: int,
    ) -> Totals:
        plan = self.plan
        totals = {}
        ends = np.cumsum([plan.words([statistic]) for statistic in sent.values()], dtype=int)
        parts = np.split(aggregate.words.view("<i8"), ends)
        for (name, statistic), steps in zip(sent.items(), parts, strict=False):
            blocks = (
                steps
                if statistic.scope == "all"
                else steps.reshape(plan.blocks(statistic.scope), -1)
            )
            totals[name] = plan.mechanism_over(members).decode(blocks, statistic, shares[name])
        return totals

    def _aggregate(self, envelope: Envelope, members: Sequence[str], size: int) -> Aggregate | None:
        """Return the round's sum, or None if the round was given up."""
        payload = envelope.to_bytes()
        saved = self._checkpoints
        digest = hashlib.sha256(payload).hexdigest()
        if saved is not None:
            earlier = saved.load(envelope.round, digest)
            if earlier or saved.was_given_up(envelope.round):
                return earlier
        aggregate = self._exchange(payload, digest, members, size)
        if saved is not None and aggregate:
            if not self.plan.epsilon:
                saved.mark_confidential()
            saved.save(envelope.round, aggregate)
        return aggregate

    def _exchange(
        self, payload: bytes, digest: str, members: Sequence[str], size: int
    ) -> Aggregate | None:
        words = np.zeros(size, WORD)
        lengths = dict[str, int]()
        refusals = dict[str, Code]()
        waiting = set(members)
        for site, content in self._transport.exchange(payload, members):
            if isinstance(content, Code):
                refusals[site] = content
                continue
            try:
                reply = Reply.from_bytes(content)
            except (ValueError, LookupError, TypeError):
                raise UserError(f"{site} sent a reply that cannot be read.") from None
            if (reply.site, reply.envelope) != (site, digest) or site not in waiting:
                raise UserError(f"{site} sent a reply that does not belong to this round.")
            if (reply.words.shape, reply.words.dtype) != (words.shape, WORD):
                raise UserError(f"{site} sent a reply of the wrong size.")
            waiting.remove(site)
            words += reply.words
            lengths[site] = len(content)
        dropped = self._dropped()
        if size and waiting.intersection(dropped):
            return None
        if refusals := {site: code for site, code in refusals.items() if site not in dropped}:
            raise SiteError(refusals)
        # A delivery has no sums, so it needs no reply from a site that takes it as a file.
        if size and waiting:
            raise UserError(f"No reply came from {', '.join(sorted(waiting))}.")
        return Aggregate(envelope=digest, words=words, bytes=lengths)
