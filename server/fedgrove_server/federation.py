"""One round over a Flower Grid: send a request to every site, and open the sum of the replies."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from fedgrove_shared.errors import Code, UserError
from fedgrove_shared.messages import Envelope, Reply, Request, S, releases
from fedgrove_shared.plan import Plan
from fedgrove_shared.records import Floats
from fedgrove_shared.secure_sum import WORD, from_fixed_point
from fedgrove_shared.wire import MESSAGE_TYPE, as_content, payload_of

OnRound = Callable[[int, Request[Any]], None]
"""Told each round's number and request before it is sent."""


class SiteError(UserError):
    def __init__(self, site: str, code: Code) -> None:
        super().__init__(f"{site} answered {code.label}: {code.meaning}. Its own log says more.")
        self.site, self.code = site, code


class GridFederation:
    def __init__(
        self,
        grid: Grid,
        plan: Plan,
        run: str,
        nodes: Mapping[int, str],
        on_round: OnRound | None = None,
    ) -> None:
        self.plan, self.run, self.rounds = plan, run, 0
        self.bytes_sent: Counter[str] = Counter()
        self._grid, self._nodes, self._on_round = grid, nodes, on_round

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
        return open_sums(self.plan, request, self._exchange(payload))

    def _exchange(self, payload: bytes) -> Iterable[Reply]:
        digest, waiting = hashlib.sha256(payload).hexdigest(), set(self.plan.sites)
        messages = [Message(as_content(payload), node, MESSAGE_TYPE) for node in self._nodes]
        for message in self._grid.send_and_receive(messages):
            site = self._nodes[message.metadata.src_node_id]
            if message.has_error():
                known = message.error.code in set(Code)
                raise SiteError(site, Code(message.error.code) if known else Code.INTERNAL)
            content = payload_of(message)
            reply = Reply.from_bytes(content)
            if (reply.site, reply.envelope) != (site, digest) or site not in waiting:
                raise UserError(f"{site} sent a reply that does not belong to this round.")
            waiting.remove(site)
            self.bytes_sent[site] += len(content)
            yield reply
        if waiting:
            raise UserError(f"No reply came from {', '.join(sorted(waiting))}.")


def open_sums(plan: Plan, request: Request[S], replies: Iterable[Reply]) -> S:
    """Add every site's reply, which cancels the masks."""
    shapes, declared = request.shapes(plan), releases(request.answer_type)
    overall = {name: shapes[name] for name in declared if not declared[name].by_environment}
    within = {name: shapes[name] for name in declared if declared[name].by_environment}
    total = np.zeros(sum(map(math.prod, overall.values())), WORD)
    totals = np.zeros((len(plan.environments), sum(map(math.prod, within.values()))), WORD)
    for reply in replies:
        total += reply.overall
        if (environment := plan.environment_of(reply.site)) is not None:
            totals[environment] += reply.within_environment
    fields = _split(from_fixed_point(total), overall) | _split(from_fixed_point(totals), within)
    return cast(S, request.answer_type(**fields))


def _split(values: Floats, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Floats]:
    fields, start = {}, 0
    for name, shape in shapes.items():
        end = start + math.prod(shape)
        fields[name], start = values[..., start:end].reshape(*values.shape[:-1], *shape), end
    return fields
