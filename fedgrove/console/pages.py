"""What a console is made of: pages, which only read, and actions, which run as jobs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from fedgrove.console import guard, wording
from fedgrove.console.forms import Form, read_form
from fedgrove.console.jobs import Done, Job, Jobs, in_words
from fedgrove.console.serving import Serving
from fedgrove.console.settings import Settings
from fedgrove_client.tables.findings import some
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.enrolment import VERSION
from fedgrove_shared.reporting.theme import page_style
from fedgrove_shared.service.text import printable

SET_UP = "/set-up"
"""Until its folder is made, a console has this page alone."""
_PATIENCE_SECONDS = 1.0
"""A job that takes longer than this gets a page on which to wait for it."""

Handler = TypeVar("Handler", bound=Callable[..., Any])


class Alert(NamedTuple):
    """This needs the person's attention. It heads every page, and the first is in the title."""

    tone: Literal["bad", "caution"]
    title: str
    text: str
    page: str


class Page:
    def __init__(self, template: str, **facts: Any) -> None:
        self.template = template
        self.facts = facts


class Elsewhere(NamedTuple):
    """A page gives this when it has nothing to show yet, and another page comes first."""

    page: str


class _Action(NamedTuple):
    title: str
    back: str
    work: Callable[..., Done]


class Routes:
    """Each handler is given its console, then an action's form, then the parts of its path."""

    def __init__(self) -> None:
        self.pages: dict[str, Callable[..., Page | Elsewhere | Response]] = {}
        self.actions: dict[str, _Action] = {}

    def page(self, path: str) -> Callable[[Handler], Handler]:
        def add(show: Handler) -> Handler:
            self.pages[path] = show
            return show

        return add

    def action(
        self, path: str, title: str, back: str | None = None
    ) -> Callable[[Handler], Handler]:
        """`title` is shown while it works. If it fails, the page `back`, or its own, says why."""

        def add(work: Handler) -> Handler:
            self.actions[path] = _Action(title, back or path, work)
            return work

        return add


class Console(ABC):
    role: ClassVar[str]
    menu: ClassVar[dict[str, str]]
    """This gives the title of each page in the menu, by its path."""

    def __init__(self, folder: Path, serve: Callable[[Path], None]) -> None:
        self.folder = folder.absolute()
        self.secret = guard.new_secret()
        self.jobs = Jobs()
        self.serving = Serving(self.folder, serve, self.is_set_up)
        if not self.is_set_up() and folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise UserError(
                f"{folder} is not a {self.role}'s folder, and is not empty. Give the {self.role}'s "
                "own folder, or a name for a new one."
            )

    @abstractmethod
    def is_set_up(self) -> bool:
        """Tell whether the folder has been made, with its keys."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Give the name that heads every page, once the console is set up."""

    @abstractmethod
    def alerts(self) -> Iterator[Alert]:
        """Yield what needs attention, once the console is set up."""

    @property
    def settings(self) -> Settings:
        return Settings.of(self.folder)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.serving.kept_up():
            # The first page would otherwise wait for what every page needs.
            for template in ("page.html", "parts.html", f"{self.role}/parts.html"):
                _templates().get_template(template)
            with suppress(UserError, OSError):  # that page will name a damaged file
                list(self.alerts() if self.is_set_up() else ())
            yield


def application(console: Console, groups: list[Routes], port: int) -> ASGIApp:
    router = _Router(console)
    routes = [
        Route("/style.css", lambda _: Response(style_sheet(), media_type="text/css")),
        Route(
            "/script.js", lambda _: Response(_static("console.js"), media_type="text/javascript")
        ),
        Route("/alerts{page:path}", router.showing(_alerts, needs_set_up=False)),
        Route("/working/{job}", router.waiting),
    ]
    for group in groups:
        for path, show in group.pages.items():
            routes.append(Route(path, router.showing(show, needs_set_up=path != SET_UP)))
        for path, action in group.actions.items():
            routes.append(Route(path, router.acting(action), methods=["POST"]))
    app = Starlette(
        routes=[Mount(router.root, routes=routes)], exception_handlers={404: router.not_found}
    )
    return guard.Guard(app, console.secret, port)


def _alerts(console: Console, page: str) -> Page:
    """Give an empty page with another's alerts, which is all that the other needs to follow."""
    return Page("page.html", here=page)


class _Router:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.root = f"/{console.secret}"

    def showing(
        self, show: Callable[..., Page | Elsewhere | Response], *, needs_set_up: bool
    ) -> Callable[[Request], Response]:
        def answer(request: Request) -> Response:
            try:
                if needs_set_up and not self._console.is_set_up():
                    shown: Page | Elsewhere | Response = Elsewhere(SET_UP)
                else:
                    shown = show(self._console, **request.path_params)
                if isinstance(shown, Elsewhere):
                    return self._redirect(shown.page, self._job_of(request))
                return self._rendered(request, shown) if isinstance(shown, Page) else shown
            except HTTPException:
                raise
            except Exception as error:  # noqa: BLE001
                return self._rendered(request, Page("failure.html", problem=in_words(error)), 500)

        return answer

    def acting(self, action: _Action) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            jobs = self._console.jobs
            parts = request.path_params
            quoted = {name: quote(part, safe="") for name, part in parts.items()}
            back = action.back.format(**quoted)
            job = Job(action.title, request.url.path, Form())
            try:
                form = await read_form(request)
                job.typed = Form(form.fields)
                if any(other.path == job.path for other in jobs.unfinished()):
                    raise UserError("The console is still at work on that. Wait for it to finish.")
            except UserError as error:
                jobs.refuse(job, str(error), back)
            except ClientDisconnect:
                return Response(status_code=400)
            else:
                jobs.start(job, lambda: action.work(self._console, form, **parts), back)
                job.outlived_its_form = not await run_in_threadpool(
                    job.ended.wait, _PATIENCE_SECONDS
                )
            return self._after(job) or self._redirect(f"/working/{job.id}")

        return answer

    def waiting(self, request: Request) -> Response:
        if (job := self._console.jobs.find(request.path_params["job"])) is None:
            return self._redirect("/")
        return self._after(job) or self._rendered(request, Page("working.html", work=job))

    def not_found(self, request: Request, error: Exception) -> Response:
        problem = (
            "There is no such page or file. It may belong to a plan that is no longer offered."
        )
        return self._rendered(request, Page("failure.html", problem=problem), 404)

    def _after(self, job: Job) -> Response | None:
        return self._redirect(job.outcome.page, job) if job.outcome else None

    def _redirect(self, page: str, job: Job | None = None) -> Response:
        return RedirectResponse(f"{self.root}{page}" + (f"?job={job.id}" if job else ""), 303)

    def _job_of(self, request: Request) -> Job | None:
        job = self._console.jobs.find(request.query_params.get("job"))
        return job if job and job.outcome else None

    def _rendered(self, request: Request, page: Page, status: int = 200) -> Response:
        console = self._console
        name = None
        alerts = []
        try:
            if console.is_set_up():
                name = console.name
                alerts = sorted(console.alerts(), key=lambda alert: alert.tone != "bad")
        except (UserError, OSError) as error:
            alerts = [Alert("bad", "A file is damaged", in_words(error), "/")]
        job = self._job_of(request)
        if (missed := console.jobs.unseen_failure()) and missed is not job:
            title = f"{missed.title} failed"
            alerts.insert(0, Alert("bad", title, "Open it to see why.", f"/working/{missed.id}"))
        has_failed = job and job.outcome and job.outcome.is_failure
        template = _templates().get_template(page.template)
        html = template.render(
            root=self.root,
            here=page.facts.pop("here", request.url.path.removeprefix(self.root)),
            console=console,
            name=name,
            alerts=alerts,
            job=job,
            typed=job.typed if job and has_failed else None,
            **page.facts,
        )
        return HTMLResponse(html, status)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        words=wording.words,
        sentence=wording.sentence,
        unwrapped=wording.unwrapped,
        counted=wording.counted,
        printable=printable,
        some=some,
    )
    environment.globals.update(
        version=VERSION.partition("+")[0], zip=zip, upload_limit=guard.MAX_UPLOAD_BYTES // 2**20
    )
    return environment


@cache
def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def style_sheet() -> str:
    return str(page_style()) + _static("console.css")
