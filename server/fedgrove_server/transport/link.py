"""The SuperLink's state, inside the coordinator's process.

Flower's LinkState holds the nodes and checks and matches messages. It lives in memory, because the
admissions and the checkpoints on disk are all that a restart needs. Flower hands a message out
once; here it is offered until it is answered, so a site that crashes is simply asked again.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from flwr.app import Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import InMemoryGrid

from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.transport.grid import GridTransport
from fedgrove_shared.protocol.enrolment import SiteKeys
from fedgrove_shared.protocol.transport import OnWait, Transport
from fedgrove_shared.transport.fleet import HEARTBEAT_SECONDS
from fedgrove_shared.transport.pieces import Assembly

SILENCE_SECONDS = 3 * HEARTBEAT_SECONDS
"""After this long with no call, a site whose connection never closed counts as lost."""
_FOR_EVER = 1e9


@dataclass
class RegisteredNode:
    id: int
    site: SiteKeys
    revoked: bool = False
    heard: float | None = None
    """This is when it last called, or None if it never did or has since hung up."""
    problem: str = ""
    unanswered: dict[str, SimpleQueue[Message]] = field(default_factory=dict)
    """This says where the reply goes, for each message that it has yet to answer."""
    arriving: Assembly = field(default_factory=Assembly)

    @property
    def connected(self) -> bool:
        heard = self.heard
        return heard is not None and time.monotonic() - heard < SILENCE_SECONDS


class Link:
    def __init__(self, directory: CoordinatorDirectory) -> None:
        self._directory = directory
        self._stamp = frozenset[tuple[str, int]]()
        self._nodes: dict[bytes, RegisteredNode] = {}
        self._lock = threading.RLock()
        self.on_news: Callable[[], object] = lambda: None
        """Any thread calls this when a held call may have something to return."""
        self.factory = LinkStateFactory(
            FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory()
        )
        self._state = self.factory.state()
        # One Flower run, with no bundle, carries every study. The envelope names the study's run.
        self.run_id = self._state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self._grid = self.attach(InMemoryGrid(self.factory))
        TaskIdentity.run_id = self.run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        TaskIdentity.task_id = self._grid.run.primary_task_id or 0

    def attach(self, grid: InMemoryGrid) -> InMemoryGrid:
        grid.set_run(self._state.get_run_info(run_ids=[self.run_id])[0])
        return grid

    def nodes(self) -> dict[bytes, RegisteredNode]:
        """Return the nodes by public key, as the admissions on disk stand now."""
        with self._lock:
            if (stamp := self._directory.admissions_stamp()) != self._stamp:
                nodes = dict(self._nodes)
                for entry in self._directory.admissions():
                    key = entry.site.node_key.encode()
                    if key not in nodes:
                        node_id = self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)
                        self._state.activate_node(node_id, _FOR_EVER)
                        nodes[key] = RegisteredNode(node_id, entry.site)
                    nodes[key].revoked = entry.revoked is not None
                self._nodes = nodes
                self._stamp = stamp
                self.on_news()
            return self._nodes

    def connected(self) -> set[str]:
        return {n.site.name for n in self._nodes.values() if n.connected and not n.revoked}

    def transport(self, sites: Iterable[SiteKeys], on_wait: OnWait) -> Transport:
        by_key = self.nodes()
        nodes = [by_key[site.node_key.encode()] for site in sites]
        names = {node.id: node.site.name for node in nodes}
        return GridTransport(LinkGrid(self, nodes, on_wait), names)

    def post(self, node: RegisteredNode, message: Message, replies: SimpleQueue[Message]) -> None:
        message.metadata.ttl = _FOR_EVER
        with self._lock:
            (message_id,) = self._grid.push_messages([message])
            node.unanswered[message_id] = replies

    def withdraw(self, node: RegisteredNode, message_id: str) -> None:
        with self._lock:
            node.unanswered.pop(message_id, None)
            self._state.delete_messages({message_id})

    def next_message(self, node: RegisteredNode) -> Message | None:
        with self._lock:
            if not node.unanswered or node.revoked:
                return None
            (message,) = self._state.get_message_ins(node.id, limit=1)
            message.metadata.delivered_at = ""
            return message

    def accept(self, node: RegisteredNode, reply: Message) -> None:
        """Pass a reply on. A second copy, or a reply from before a restart, is dropped."""
        question = reply.metadata.reply_to_message_id
        with self._lock:
            if question not in node.unanswered:
                return
            # The site does not choose the id, or it could displace another site's reply.
            reply.metadata.__dict__["_message_id"] = f"reply to {question}"
            if self._state.store_message_res(reply) is None:
                raise ValueError("the reply does not fit the message that it answers")
            (checked,) = self._grid.pull_messages([question])
            node.unanswered.pop(question).put(checked)


class LinkGrid(InMemoryGrid):
    """This is a Grid that yields each reply as it arrives, for as long as `on_wait` wants it."""

    def __init__(self, link: Link, nodes: Iterable[RegisteredNode], on_wait: OnWait) -> None:
        super().__init__(link.factory)
        link.attach(self)
        self._link = link
        self._nodes = {node.id: node for node in nodes}
        self._on_wait = on_wait

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        replies = SimpleQueue[Message]()
        waiting = dict[int, str]()
        refused = False
        try:
            for message in messages:
                node = self._nodes[message.metadata.dst_node_id]
                self._link.post(node, message, replies)
                waiting[node.id] = message.metadata.message_id
            self._link.on_news()
            while True:
                silent = {
                    self._nodes[node_id].site.name: self._nodes[node_id] for node_id in waiting
                }
                late = [silent[name] for name in self._on_wait(list(silent))]
                # After a refusal the round cannot finish, so hear out only those who are here.
                if not late or (refused and replies.empty() and not any(n.connected for n in late)):
                    return
                try:
                    reply = replies.get(timeout=0.1)
                except Empty:
                    continue
                del waiting[reply.metadata.src_node_id]
                refused |= reply.has_error()
                yield reply
        finally:
            for node_id, message_id in waiting.items():
                self._link.withdraw(self._nodes[node_id], message_id)
