"""The ServerApp as a stock SuperLink loads it, for `flwr run`.

The run's configuration gives `coordinator`, the coordinator's folder on the SuperLink's machine,
and `run`, the name that `fedgrove coordinator propose` printed.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp
from threadpoolctl import threadpool_limits

from fedgrove_server.aggregation.federation import SecureFederation
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import find_run
from fedgrove_server.study_run import run_study
from fedgrove_server.transport.grid import GridTransport
from fedgrove_shared.errors import UserError
from fedgrove_shared.service.process import sole_server_of
from fedgrove_shared.transport.flower import NAME_MESSAGE_TYPE, payload_of

Convene = Callable[[Grid, Context], tuple[SecureFederation, Path]]
"""This gives the sites of the run that a Grid serves, and the folder for the results."""


def build_server_app(convene: Convene) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        run_study(*convene(grid, context))

    return app


_JOINING_SECONDS = 120
_held_until_exit = ExitStack()


def _convene(grid: Grid, context: Context) -> tuple[SecureFederation, Path]:
    directory = CoordinatorDirectory(Path(str(context.run_config["coordinator"])))
    _held_until_exit.enter_context(sole_server_of(directory.folder))
    run = find_run(directory, str(context.run_config["run"]))
    if run.state == "finished":
        raise UserError(f"{run.name} has already finished. The results are in {run.results}")
    run.require_runnable()
    plan = run.proposal.plan
    nodes = _find_nodes(grid, set(plan.members(run.attendance.dropped())))
    threadpool_limits(1, user_api="blas")
    return SecureFederation(
        GridTransport(grid, nodes), plan, run.name, None, run.checkpoints, run.attendance.dropped
    ), run.results


def _find_nodes(grid: Grid, sites: set[str]) -> dict[int, str]:
    """Ask each SuperNode which site it is. One that lies cannot unmask anything."""
    nodes: dict[int, str] = {}
    asked = set[int]()
    deadline = time.monotonic() + _JOINING_SECONDS
    while missing := sites - set(nodes.values()):
        if time.monotonic() > deadline:
            raise UserError(
                f"No SuperNode answered as {', '.join(sorted(missing))}. Each needs fedgrove "
                "installed, and the site's folder as fedgrove-site in its --node-config."
            )
        if not (new := set(grid.get_node_ids()) - asked):
            time.sleep(1)
            continue
        asked |= new
        questions = [Message(RecordDict(), node, NAME_MESSAGE_TYPE) for node in new]
        for reply in grid.send_and_receive(questions, timeout=_JOINING_SECONDS):
            if reply.has_content() and (name := payload_of(reply).decode()) in sites:
                if name in nodes.values():
                    raise UserError(f"Two SuperNodes claim to be {name}.")
                nodes[reply.metadata.src_node_id] = name
    return nodes


app = build_server_app(_convene)
