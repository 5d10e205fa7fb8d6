"""One round over a Flower Grid: send a request to every site, and open the sum of the replies."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from fedgrove_server.checkpoints import Checkpoints, Totals
from fedgrove_shared.errors import Code, UserError
from fedgrove_shared.messages import Envelope, Reply, Request, S, Shapes, releases
from fedgrove_shared.plan import Plan
from fedgrove_shared.records import Floats
from fedgrove_shared.secure_sum import WORD, from_fixed_point
from fedgrove_shared.wire import MESSAGE_TYPE, as_content, payload_of

OnRound = Callable[[int, Request[Any]], None]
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


class GridFederation:
    def __init__(
        self,
        grid: Grid,
        plan: Plan,
        run: str,
        nodes: Mapping[int, str],
        on_round: OnRound | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.plan, self.run, self.rounds = plan, run, 0
        self.bytes_sent: Counter[str] = Counter()
        self._grid, self._nodes, self._on_round = grid, nodes, on_round
        self._checkpoints = checkpoints

    def ask(self, request: Request[S]) -> S:
        self.rounds += 1
        if self._on_round:
            self._on_round(self.rounds, request)
        payload = Envelope(
            plan=self.plan.id,
            run=self.run,
            round=self.rounds,
            kind=request.kind,
            request=request.pack(),
        ).to_bytes()
        digest, saved = hashlib.sha256(payload).hexdigest(), self._checkpoints
        totals = None if saved is None else saved.load(self.rounds, digest)
        if totals is None:
            totals = _add(self.plan, request, digest, self._exchange(payload, digest))
            if saved is not None:
                saved.save(self.rounds, totals)
        self.bytes_sent.update(totals.bytes)
        return _open(self.plan, request, totals)

    def _exchange(self, payload: bytes, digest: str) -> Iterator[tuple[Reply, int]]:
        """Every site's reply, with its length. It raises unless each site answered exactly once."""
        waiting, refusals = set(self.plan.sites), dict[str, Code]()
        messages = [Message(as_content(payload), node, MESSAGE_TYPE) for node in self._nodes]
        for message in self._grid.send_and_receive(messages):
            site = self._nodes.get(message.metadata.src_node_id)
            if site is None:  # a SuperLink's own notice that a node is lost
                continue
            if message.has_error():
                known = message.error.code in set(Code)
                refusals[site] = Code(message.error.code) if known else Code.INTERNAL
                continue
            try:
                content = payload_of(message)
                reply = Reply.from_bytes(content)
            except (ValueError, LookupError, TypeError):
                raise UserError(f"{site} sent a reply that cannot be read.") from None
            if (reply.site, reply.envelope) != (site, digest) or site not in waiting:
                raise UserError(f"{site} sent a reply that does not belong to this round.")
            waiting.remove(site)
            yield reply, len(content)
        if refusals:
            raise SiteError(refusals)
        if waiting:
            raise UserError(f"No reply came from {', '.join(sorted(waiting))}.")


def _add(
    plan: Plan, request: Request[Any], digest: str, replies: Iterable[tuple[Reply, int]]
) -> Totals:
    """Adding every site's reply cancels the masks."""
    sizes = [sum(map(math.prod, shapes.values())) for shapes in _layout(plan, request)]
    overall = np.zeros(sizes[0], WORD)
    by_environment = np.zeros((len(plan.environments), sizes[1]), WORD)
    lengths = {}
    for reply, length in replies:
        parts = [(overall, reply.overall)]
        if (environment := plan.environment_of(reply.site)) is not None:
            parts.append((by_environment[environment], reply.within_environment))
        for total, words in parts:
            if (words.shape, words.dtype) != (total.shape, WORD):
                raise UserError(f"{reply.site} sent a reply of the wrong size.")
            total += words
        lengths[reply.site] = length
    return Totals(envelope=digest, overall=overall, by_environment=by_environment, bytes=lengths)


def _open(plan: Plan, request: Request[S], totals: Totals) -> S:
    overall, within = _layout(plan, request)
    fields = _split(from_fixed_point(totals.overall), overall)
    fields |= _split(from_fixed_point(totals.by_environment), within)
    return cast(S, request.answer_type(**fields))


def _layout(plan: Plan, request: Request[Any]) -> tuple[Shapes, Shapes]:
    """The fields that are summed over all sites, and those summed within each environment."""
    shapes, declared = request.shapes(plan), releases(request.answer_type)
    return (
        {name: shapes[name] for name in declared if not declared[name].by_environment},
        {name: shapes[name] for name in declared if declared[name].by_environment},
    )


def _split(values: Floats, shapes: Shapes) -> dict[str, Floats]:
    fields, start = {}, 0
    for name, shape in shapes.items():
        end = start + math.prod(shape)
        fields[name], start = values[..., start:end].reshape((*values.shape[:-1], *shape)), end
    return fields
