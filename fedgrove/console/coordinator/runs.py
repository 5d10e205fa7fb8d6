"""Following a run, steering it, and reading its results."""

from starlette.responses import Response

from fedgrove.console.coordinator.console import CoordinatorConsole
from fedgrove.console.downloads import download, file_under, files_under
from fedgrove.console.forms import Form, named_plainly, without_folder
from fedgrove.console.jobs import Done
from fedgrove.console.pages import Elsewhere, Page, Routes
from fedgrove_client.tables.findings import some
from fedgrove_server.service import control, exchange, explorations
from fedgrove_server.service.status import describe_round
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.plan import EXACT_DROP
from fedgrove_shared.reporting.page import REPORT_FILE
from fedgrove_shared.transport.signed_file import REPLY, REQUEST, files_in

_BOX_FOLDER = "box"
_RUN = "/runs/{run}"

routes = Routes()


@routes.page("/")
def runs(hub: CoordinatorConsole) -> Page:
    return Page(
        "coordinator/runs.html",
        overviews=hub.overviews(),
        sites=hub.shown.sites(),
        presence=hub.presence(),
    )


@routes.page(_RUN)
def following(hub: CoordinatorConsole, run: str) -> Page:
    overview = hub.overview(run)
    participants = overview.participants()
    return Page(
        "coordinator/run.html",
        run=run,
        overview=overview,
        participants=participants,
        round_text=describe_round(overview.progress),
        tables=sorted(path.name for path in overview.run.results.glob("*.csv")),
        has_synopsis=explorations.synopsis_of(overview.run) is not None,
        others=sorted(hub.shown.sites().keys() - {site.name for site in participants}),
    )


@routes.page("/runs/{run}/plan.json")
def plan_file(hub: CoordinatorConsole, run: str) -> Response:
    return download(hub.overview(run).run.plan_file, f"{run}.json")


@routes.page("/runs/{run}/results/{name:path}")
def result(hub: CoordinatorConsole, run: str, name: str) -> Response:
    return file_under(hub.overview(run).run.results, name)


@routes.action("/runs/{run}/start", "Starting", back=_RUN)
def start(hub: CoordinatorConsole, form: Form, run: str) -> Done:
    stored = hub.run(run)
    if stored.state != "finished":
        stored.enqueue()
    return Done(f"/runs/{run}")


@routes.action("/runs/{run}/cancel", "Cancelling", back=_RUN)
def cancel(hub: CoordinatorConsole, form: Form, run: str) -> Done:
    hub.run(run).cancel()
    return Done(f"/runs/{run}", f"You have cancelled {run}.")


@routes.page("/runs/{run}/drop")
def dropping(hub: CoordinatorConsole, run: str) -> Page:
    return Page("coordinator/drop.html", run=run, overview=hub.overview(run), exact=EXACT_DROP)


@routes.action("/runs/{run}/drop", "Dropping the site")
def drop(hub: CoordinatorConsole, form: Form, run: str) -> Done:
    return Done(f"/runs/{run}", control.drop(hub.run(run), form.exact("site")))


@routes.action("/runs/{run}/deliver", "Offering the model", back=_RUN)
def deliver(hub: CoordinatorConsole, form: Form, run: str) -> Done:
    site = form.exact("site")
    control.deliver(hub.directory, hub.run(run), site)
    return Done(f"/runs/{run}", f"{site} gets the model once it has approved receiving it.")


@routes.page("/runs/{run}/explore")
def exploring(hub: CoordinatorConsole, run: str) -> Page | Elsewhere:
    stored = hub.overview(run).run
    if explorations.synopsis_of(stored) is None:
        return Elsewhere(f"/runs/{run}")
    return Page(
        "coordinator/explore.html",
        run=run,
        study=stored.proposal.study,
        asked=explorations.asked(stored),
    )


@routes.action("/runs/{run}/explore", "Reading the synopsis")
def explore(hub: CoordinatorConsole, form: Form, run: str) -> Done:
    stored = hub.run(run)
    fields = {name: form.text(name) or None for name in explorations.Question.model_fields}
    answer = explorations.ask(stored, explorations.Question(**fields))
    report = (answer / REPORT_FILE).relative_to(stored.results).as_posix()
    return Done(f"/runs/{run}/results/{report}")


@routes.page("/runs/{run}/exchange")
def exchanging(hub: CoordinatorConsole, run: str) -> Page:
    overview = hub.overview(run)
    in_box = files_under(overview.run.folder / _BOX_FOLDER)
    requests = [name for name in in_box if name.endswith(REQUEST)]
    return Page("coordinator/exchange.html", run=run, overview=overview, requests=requests)


@routes.page("/runs/{run}/requests/{name}")
def request(hub: CoordinatorConsole, run: str, name: str) -> Response:
    return file_under(hub.overview(run).run.folder / _BOX_FOLDER, name)


@routes.action("/runs/{run}/exchange", "Moving the run on")
def move_on(hub: CoordinatorConsole, form: Form, run: str) -> Done:
    stored = hub.run(run)
    box = stored.folder / _BOX_FOLDER
    replies = form.files.get("replies", [])
    if others := [reply.name for reply in replies if not reply.name.endswith(REPLY)]:
        raise UserError(f"{others[0]} is not a reply, whose name ends in {REPLY}.")
    said: list[str] = []
    try:
        with named_plainly(box):
            for reply in replies:
                reply.save_in(box)
            waiting = exchange.exchange(hub.directory, stored, box, said.append)
    finally:  # the run's mailbox has kept the good ones, and a bad one would be named every time
        for path in files_in(box, REPLY):
            storage.remove(path)
    if not waiting:
        ending = f"{run} has finished." if stored.state == "finished" else f"{run} has stopped."
    else:
        ending = f"Round {stored.progress.round} waits for {some(waiting)}."
    told = [without_folder(line, box).replace(str(box), "This page") for line in said]
    return Done(f"/runs/{run}/exchange", "\n".join([ending, *told]))
