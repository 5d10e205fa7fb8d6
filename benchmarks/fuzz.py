"""Feed damaged bytes to every decoder of what another party sends.

    python benchmarks/fuzz.py [--cases 2000] [--seed 0] [--only NAME] [--method joint]
        [--kind train] [--exact]

Each input is a genuine one from a small run, with one seeded change. It must be used, or be refused
in the way that its decoder promises, within the caps on memory and CPU time. Nothing is dialled but
a coordinator in this process. The caps need Linux.
"""

import argparse
import logging
import os
import resource
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace

import httpx
from flwr.app import Message
from flwr.common.serde import message_from_proto
from flwr.proto import fleet_pb2

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from kinds_of_run import KINDS, options_for, study_for, with_noise

from bare_line import listening
from cohorts import small_study, small_table
from consortium import COORDINATOR, Consortium, attempt
from fedgrove_client.guard.account import RunAccount
from fedgrove_client.guard.noise import seeded
from fedgrove_client.model.site_model import fit_site
from fedgrove_client.responder import respond
from fedgrove_client.site_run import Identity, SiteRun
from fedgrove_client.state.budget import sound_account
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.transport.box import Letter, SiteBox
from fedgrove_client.transport.connection import FAILURES, Connection
from fedgrove_client.transport.diagnosis import diagnose
from fedgrove_client.transport.node import Node
from fedgrove_server.aggregation.federation import SecureFederation
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.transport.box import CoordinatorBox
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.transport.fleet import Application, Offers, Route
from fedgrove_shared.transport.flower import MESSAGE_TYPE, as_content
from fedgrove_shared.transport.pieces import split
from fedgrove_shared.workflows import workflow_of
from mutations import damaged_bytes, damaged_json, damaged_message

MAX_SECONDS, MAX_EXTRA_BYTES = 5, 2**30


class OverTheCap(BaseException):
    """No `except Exception` in the code under test can swallow it."""


class Decoders:
    """Each public method damages a genuine input, and returns whether it was still accepted."""

    def __init__(self, folder, study, kind, stack):
        self._stack, self._scratch = stack, folder / "scratch"
        self._all = Consortium(folder, dict(list(small_table((150, 120)).groupby("site"))))
        self._site, self._hub = SiteDirectory(folder / "a"), CoordinatorDirectory(self._all.hub)
        options = options_for(kind, lambda: self._trained(study))
        self._run = self._all.propose(study, options=options)
        self._plan = self._run.proposal.plan
        self._rows = self._site.rows_for(self._site.approvals()[self._run.name])
        self._requests, self._replies, box = [], [], folder / "box"
        while self._all.exchange(COORDINATOR, self._run, box).status == 3:
            self._requests.append(pending := self._run.mailbox.pending())
            for name in self._all.sites:
                assert self._all.exchange(name, self._run, box).ok
            self._files = {path.suffix: path.read_bytes() for path in box.glob("*.a.*")}
            if not self._replies:
                list(CoordinatorBox(box, self._hub, self._run).take_replies())
                kept = (self._run.mailbox.reply_file(pending.digest, name) for name in "ab")
                self._replies = [path.read_bytes() for path in kept]
        assert self._run.state == "finished", self._run.progress.problem
        self._requests.append(self._run.mailbox.pending())
        self._kept, self._line = sound_account(self._site, self._run.name).kept, None

    def _trained(self, study):
        run = self._all.propose(study)
        self._all.finish_by_files(run, self._all.folder / "training")
        return run

    def request(self, random):
        def fit(model, rows, data, took_part):
            with suppress(ValueError, LookupError, TypeError, ArithmeticError):  # only logged
                fit_site(model, data, took_part=took_part)

        secrets, account = self._site.secrets, RunAccount(None)
        account.kept.update(self._kept)
        identity = Identity("a", secrets.masking_key, b"secret")
        log = SimpleNamespace(answer_to=lambda _: None, append=id, catch_up=id)
        plan, name = self._plan, self._run.name
        run = SiteRun(identity, plan, name, self._rows, log, account, fit, sampler=seeded(0))
        answer = respond(
            damaged_message(random.choice(self._requests).request, random), lambda _: run
        )
        assert answer is not Code.INTERNAL, LAST_ERROR.text
        return isinstance(answer, bytes)

    def reply(self, random):
        envelope = Envelope.from_bytes(self._requests[0].request)
        kinds = {own.kind: own for own in workflow_of(self._plan).handlers}
        answers = [("a", damaged_message(self._replies[0], random)), ("b", self._replies[1])]
        transport = SimpleNamespace(exchange=lambda request, sites: answers)
        with suppress(UserError):
            federation = SecureFederation(transport, self._plan, self._run.name)
            return bool(
                federation.ask(envelope.request.unpack(kinds[envelope.kind]), envelope.share)
            )
        return False

    def plan(self, random):
        content = self._run.plan_file.read_bytes().replace(self._run.name.encode(), b"another")
        plan, table = self._file(damaged_json(content, random)), self._all.table("a")
        told = attempt(
            "site", "approve", self._site.folder, plan, "--data", table, typed="n\n"
        ).text
        assert told.isprintable(), ascii(told)
        return "Nothing was changed" in told

    def invitation(self, random):
        invite = self._file(damaged_json(self._all.invite.read_bytes(), random))
        folder = self._scratch / "site"
        if not attempt("site", "init", folder, "--name", "new", "--invite", invite).ok:
            return False
        return self._hears(SiteDirectory(folder), b"", Connection.apply)

    def request_to_be_admitted(self, random):
        if random.random() < 0.5:
            genuine = Application(site=self._site.secrets.public, invitation="").model_dump_json()
            with suppress(ValueError):
                return bool(Application.model_validate_json(damaged_json(genuine.encode(), random)))
            return False
        file = self._file(damaged_json((self._site.folder / "request.json").read_bytes(), random))
        told = attempt("coordinator", "admit", self._all.hub, file, typed="n\n").text
        return "Nothing was changed" in told

    def request_file(self, random):
        content = damaged_bytes(self._files[".request"], random)
        (found,) = SiteBox(self._file(content, ".request").parent, self._site).requests()
        assert isinstance(found, Letter) == (content == self._files[".request"])
        return isinstance(found, Letter)

    def reply_file(self, random):
        content = damaged_bytes(self._files[".reply"], random)
        box = CoordinatorBox(self._file(content, ".reply").parent, self._hub, self._run)
        (told,) = box.take_replies()
        # The genuine file is refused too, but only as stale, and only after it has been verified.
        assert ("stale" in told) == (content == self._files[".reply"]), told
        return "stale" in told

    def offered_plans(self, random):
        content = damaged_json(
            Offers(plans=(self._run.proposal,)).model_dump_json().encode(), random
        )
        return self._hears(self._site, content, Connection.fetch_plans)

    def coordinators_response(self, random):
        self._connect()
        head, tree, _ = split(Message(as_content(b"request"), 2, MESSAGE_TYPE))
        pulled = fleet_pb2.PullMessagesResponse(messages_list=[head], message_object_trees=[tree])
        content = damaged_bytes(pulled.SerializeToString(), random)
        return self._hears(self._site, content, Node(lambda request: b"reply").answer_next)

    def sites_call(self, random):
        line = self._connect()
        (asked,) = fleet_pb2.PullMessagesResponse.FromString(
            line.call(Route.PULL, b"").content
        ).messages_list
        head, tree, _ = split(Message(as_content(b"reply"), reply_to=message_from_proto(asked)))
        push = fleet_pb2.PushMessagesRequest(messages_list=[head], message_object_trees=[tree])
        route = random.choice([Route.PUSH] * 6 + [Route.PUSH_PIECE, Route.PULL_PIECE, Route.PLANS])
        try:
            return bool(line.call(route, damaged_bytes(push.SerializeToString(), random)))
        except httpx.HTTPStatusError as error:
            assert error.response.status_code in (400, 413)
            return False
        finally:
            assert self._asking.is_alive()

    def _connect(self):
        """To a coordinator that asks site a the same thing for ever."""
        if self._line is None:
            transport, over = self._stack.enter_context(listening(self._all)), threading.Event()

            def ask():
                while not over.is_set():
                    with suppress(UserError):
                        list(
                            transport(lambda silent: [] if over.is_set() else silent).exchange(
                                b"?", ["a"]
                            )
                        )

            self._asking = threading.Thread(target=ask, daemon=True)
            self._asking.start()
            self._line = self._stack.enter_context(closing(Connection(self._site)))
            self._stack.callback(self._asking.join)
            self._stack.callback(over.set)
        return self._line

    def _hears(self, directory, content, action):
        """With a stand-in for the network, whose first response holds `content`."""
        bodies = iter([content])

        def response(request):
            body = next(bodies, b"")
            return httpx.Response(200, content=body, headers={"content-length": str(len(body))})

        with closing(Connection(directory)) as connection:
            connection._client._transport = httpx.MockTransport(response)
            assert not connection._client._mounts  # which would pass the stand-in by
            try:
                action(connection)
            except FAILURES as error:
                assert diagnose(error, connection.invite).isprintable()
                return False
        return True

    def _file(self, content, suffix=".json"):
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        (path := self._scratch / f"received{suffix}").write_bytes(content)
        return path


class _LastError(logging.Handler):
    text = ""

    def emit(self, record):
        self.text = self.format(record)


LAST_ERROR = _LastError()


def fuzz(name, decoder, cases, seed):
    """Return how many inputs were neither used nor properly refused."""
    counts, slowest, seen = Counter(), 0.0, set()
    for case in range(cases):
        began = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
        try:
            counts["accepted" if decoder(Random(f"{seed} {case}")) else "refused"] += 1
        except (Exception, OverTheCap):  # noqa: BLE001
            counts["FAILED"] += 1
            text = traceback.format_exc(-3)
            if (
                place := tuple(line for line in text.splitlines() if "File" in line)[-2:]
            ) not in seen:
                seen.add(place)
                print(f"{name}, case {case}:\n{text[-900:]}", file=sys.stderr)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        slowest = max(slowest, time.process_time() - began)
    totals = ", ".join(f"{counts[own]} {own}" for own in ("refused", "accepted", "FAILED"))
    print(f"{name}: {totals}; the slowest took {slowest:.2f} s of CPU", flush=True)
    return counts["FAILED"]


def _over_the_cap(*_):
    raise OverTheCap(f"more than {MAX_SECONDS} s")


def main():
    names = [name for name in vars(Decoders) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=2000, help="for each decoder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=names, action="append")
    parser.add_argument("--method", default="joint")
    parser.add_argument("--kind", choices=KINDS[:-1], default="train")
    parser.add_argument("--exact", action="store_true")
    options = parser.parse_args()
    for name in [name for name in os.environ if "proxy" in name.lower()]:
        del os.environ[name]
    warnings.simplefilter("ignore")
    logging.getLogger().addHandler(LAST_ERROR)
    logging.getLogger("flwr").disabled = True
    signal.signal(signal.SIGPROF, _over_the_cap)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        study = with_noise(small_study(method=options.method), not options.exact)
        decoders = Decoders(Path(folder), study_for(options.kind, study), options.kind, stack)
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + MAX_EXTRA_BYTES,) * 2)
        failures = [
            fuzz(name, getattr(decoders, name), options.cases, options.seed)
            for name in options.only or names
        ]
    sys.exit(any(failures))


if __name__ == "__main__":
    main()
