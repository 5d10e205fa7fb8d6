"""Consoles in this process, which do not serve, and a client that fills in their forms."""

import html
import re
from contextlib import ExitStack
from html.parser import HTMLParser

import httpx

from console_study import SITES, STUDY, study_tables
from consortium import HOST, wait_until
from fedgrove.console import coordinator, site
from fedgrove.console.listening import listening


class _Forms(HTMLParser):
    """This reads what each of a page's forms would send if nothing in it were changed."""

    def __init__(self, page):
        super().__init__()
        self.by_action = {}
        self._fields = {}
        self._select = None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self._fields = self.by_action[given["action"]] = {}
        elif tag == "button" and "formaction" in given:
            self.by_action[given["formaction"]] = self._fields
        elif tag == "select":
            self._select = given["name"]
        elif tag == "option" and ("selected" in given or self._select not in self._fields):
            self._fields[self._select] = [given["value"]]
        elif tag == "input" and given["type"] != "file":
            is_unticked = given["type"] in ("checkbox", "radio") and "checked" not in given
            if not is_unticked:
                self._fields.setdefault(given["name"], []).append(given["value"])


class Visitor:
    def __init__(self, console, address, inspect):
        self.console = console
        self.folder = console.folder
        self.address = address.removesuffix("/")
        self.origin = self.address.rpartition("/")[0]
        self.client = httpx.Client(
            follow_redirects=True, trust_env=False, verify=False, timeout=None
        )
        self._inspect = inspect
        self.html = ""

    def get(self, path):
        response = self.client.get(self.address + path)
        self.html = response.text
        return response

    def form(self, path):
        """Give the fields of the page's form that goes to this path."""
        return _Forms(self.html).by_action[f"/{self.console.secret}{path}"]

    def send(self, path, fields=(), files=()):
        headers = {"origin": self.origin}
        response = self.client.post(
            self.address + path, data=dict(fields), files=files or None, headers=headers
        )
        self.html = response.text
        return response

    def post(self, path, fields=(), files=()):
        """Send a form, wait for its job, and open the page that follows."""
        response = self.send(path, fields, files)
        if "/working/" in response.url.path:
            wait_until(lambda: not self.console.jobs.unfinished(), path)
            self.html = self.client.get(response.url).text

    def submit(self, path, files=(), **changes):
        self.post(path, self.form(path) | changes, files)

    @property
    def text(self):
        return " ".join(html.unescape(re.sub("<[^>]*>", "", self.html)).split())

    def sees(self, text, screen=None):
        assert text in self.text
        assert not re.search(r"\s--[a-z]|fedgrove (site|coordinator) ", self.text), "a command"
        if screen:
            self._inspect(screen, self.html)

    def downloads(self, suffix):
        """Give each file that the page links to, if its name ends so."""
        paths = re.findall(rf'href="([^"]*{re.escape(suffix)})"', self.html)
        return [
            (path.split("/")[-1], self.client.get(self.origin + path).content) for path in paths
        ]


class Consoles(ExitStack):
    """A coordinator and its sites, which exchange files."""

    def __init__(self, folder, inspect):
        super().__init__()
        self.folder = folder
        self._inspect = inspect
        self.tables = study_tables((120, 110, 100))
        self.hub = self.open("hub", coordinator.CoordinatorConsole, coordinator.ROUTES)
        self.sites = {}

    def open(self, name, console_type=site.SiteConsole, routes=site.ROUTES):
        console = console_type(self.folder / name)
        visitor = Visitor(console, self.enter_context(listening(console, routes)), self._inspect)
        self.callback(visitor.client.close)
        return visitor

    def enrol(self, names=SITES[:2]):
        hub = self.hub
        if not hub.console.is_set_up():
            hub.post("/set-up", {"host": HOST, "port": "1", "by_files": "yes"})
        invitation = hub.get("/invite.json").content
        for name in names:
            self.sites[name] = joining = self.open(name)
            fields = {"name": name, "by_files": "yes"}
            joining.post("/set-up", fields, {"invitation": ("invite.json", invitation)})
            request = joining.get("/request.json").content
            hub.post("/sites/requests", files={"requests": ("request.json", request)})
            hub.post(
                "/sites/admit", {"fingerprint": joining.console.shown.secrets.public.fingerprint}
            )
        return [self.sites[name] for name in names]

    def propose(self, study=STUDY, **choices):
        hub = self.hub
        hub.post("/study", {"text": study})
        hub.get("/propose")
        hub.submit("/propose", **choices)
        return self.hand_out()

    def hand_out(self):
        """Propose the run whose cost is shown, give each site its plan, and return its name."""
        hub = self.hub
        run = hub.console.preview.proposal.run
        hub.submit("/propose/cost")
        plan = hub.get(f"/runs/{run}/plan.json").content
        for visitor in self.sites.values():
            visitor.post("/plan-file", files={"plan": ("plan.json", plan)})
        return run

    def check(self, name, run, table=None):
        """Give a site its table, accept every match, and open what the check found."""
        visitor = self.sites[name]
        table = self.tables[name] if table is None else table
        visitor.post(
            f"/runs/{run}/upload", files={"table": ("ward.csv", table.to_csv(index=False))}
        )
        visitor.submit(f"/runs/{run}/columns")
        visitor.submit(f"/runs/{run}/codes")
        return visitor

    def approve(self, run):
        for name in self.sites:
            self.check(name, run).submit(f"/runs/{run}/approve")

    def exchange(self, run):
        """Carry one round's files there and back."""
        hub = self.hub
        hub.post(f"/runs/{run}/exchange")
        requests = [("requests", file) for file in hub.downloads(".request")]
        replies = []
        for visitor in self.sites.values():
            visitor.post("/exchange", files=requests)
            replies += [("replies", file) for file in visitor.downloads(".reply") if run in file[0]]
        hub.post(f"/runs/{run}/exchange", files=replies)

    def finish(self, run):
        stored = self.hub.console.run(run)
        for _ in range(20):
            has_finished = stored.state == "finished"
            self.exchange(run)
            if has_finished:
                return
        raise AssertionError(self.hub.text)
