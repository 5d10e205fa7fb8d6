"""People at consoles, who use only the keyboard, and a check of every screen that they see."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from consortium import PATIENCE_SECONDS, direct_environment
from fedgrove.console.pages import style_sheet

AXE = Path(sys.prefix, "node_modules/axe-core/axe.min.js")
FIREFOX = os.environ.get("FEDGROVE_FIREFOX")
"""This is the path of a Firefox to use in place of Chromium. Only its foremost window takes Enter
and Space, so there a control is reached with Tab and then clicked."""
PHONE = 390
DESK = 1000
MOST_TABS = 120

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@contextmanager
def open_browser():
    flags = ["--disable-gpu", "--no-proxy-server", "--disable-smooth-scrolling"]
    flags += ["--renderer-process-limit=1", "--disable-site-isolation-trials", "--in-process-gpu"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        if FIREFOX:
            browser = playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        else:
            program = shutil.which("chromium")
            browser = playwright.chromium.launch(executable_path=program, args=flags)
        with browser:
            yield browser


class ConsoleProcess:
    """This is a console as a person starts it."""

    def __init__(self, role, folder):
        command = [sys.executable, "-m", "fedgrove", role, "console", folder, "--no-browser"]
        self.errors = folder.with_suffix(".err")
        with self.errors.open("ab") as errors:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=errors, text=True, env=direct_environment()
            )

    def address(self):
        return next(line.strip() for line in self.process.stdout if line.startswith("http"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        self.process.stdout.close()


class Person:
    """Every control is reached with Tab and worked with a key, so a step that cannot be fails."""

    def __init__(self, window, address, inspect, *, uses_tab=True):
        """Someone who only repeats another's steps need not use Tab, which is slow."""
        self.address = address
        self._uses_tab = uses_tab
        self.page = window.new_page()
        self.page.set_default_timeout(PATIENCE_SECONDS * 1000)
        self._inspect = inspect
        self.requests = []
        self.errors = []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.open()

    def open(self, path=""):
        self.page.goto(self.address + path)

    def sees(self, text, screen=None):
        """Wait for these words. If the screen is given a name, inspect it."""
        expect(self.page.locator("body")).to_contain_text(text, use_inner_text=True)
        if screen:
            self.page.wait_for_load_state()
            self._inspect(screen, self.page.content())

    def sees_title(self, text):
        expect(self.page).to_have_title(re.compile(re.escape(text)))

    def reads(self, selector):
        return self.page.locator(selector).inner_text()

    def _reach(self, control):
        if not self._uses_tab:
            control.focus()
            return
        for _ in range(MOST_TABS):
            steps = control.evaluate(_TABS_TO)
            if not steps:
                return
            for _ in range(abs(steps)):
                self.page.keyboard.press("Tab" if steps > 0 else "Shift+Tab")
        raise AssertionError(f"{control} cannot be reached with the keyboard")

    def _control(self, name):
        controls = self.page.locator("a:visible, button:visible")
        return controls.filter(has_text=re.compile(rf"^\s*{re.escape(name)}")).first

    def presses(self, name):
        """Follow the link, or press the button, whose words start so."""
        control = self._control(name)
        self._reach(control)
        # Playwright misses some of Firefox's navigations, so the page that is left gets a mark.
        self.page.evaluate("document.body.dataset.left = ''")
        self._activate(control)
        self.page.locator("body:not([data-left])").wait_for()

    def _activate(self, control, key="Enter"):
        if FIREFOX:
            control.evaluate("control => control.click()")
        else:
            self.page.keyboard.press(key)

    def downloads(self, name, folder):
        control = self._control(name)
        self._reach(control)
        with self.page.expect_download() as download:
            self._activate(control)
        path = folder / download.value.suggested_filename
        download.value.save_as(path)
        return path

    def _field(self, label):
        field = self.page.get_by_label(re.compile(rf"^\s*{re.escape(label)}")).locator(
            "visible=true"
        )
        self._reach(field.first)
        return field.first

    def types(self, label, text):
        self._field(label)
        self.page.keyboard.press("ControlOrMeta+A")
        self.page.keyboard.insert_text(text)

    def ticks(self, label):
        self._activate(self._field(label), "Space")

    def selects(self, label, option):
        field = self._field(label)
        if FIREFOX:
            field.select_option(label=option)
        else:
            self.page.keyboard.type(option)
        assert field.locator("option:checked").inner_text().startswith(option)

    def chooses(self, label, *files):
        # The dialog that a key would open is the system's own.
        self._field(label).set_input_files(files)


_TABS_TO = """control => {
    if (control === document.activeElement) return 0;
    const stops = [...document.querySelectorAll(
        "a[href], button, select, textarea, summary, input:not([type=radio]:not(:checked))"
    )].filter(stop => stop === control || stop.checkVisibility());
    const from = stops.indexOf(document.activeElement);
    return from < 0 ? 1 : stops.indexOf(control) - from || 1;
}"""


class Inspector:
    """This holds each screen to axe and to a phone's width, in one page that loads axe once.

    If FEDGROVE_SCREENS names a folder, it also leaves pictures of each screen there.
    """

    def __init__(self, browser):
        self._page = browser.new_page(viewport={"width": PHONE, "height": 300})
        self._page.set_content("<!doctype html>")
        self._seen = set()
        if AXE.exists():
            self._page.evaluate(AXE.read_text(encoding="utf-8"))

    def __call__(self, screen, html):
        if screen in self._seen:
            return
        self._seen.add(screen)
        page = self._page
        page.evaluate(_SHOW, [html, style_sheet()])
        if folder := os.environ.get("FEDGROVE_SCREENS"):
            for width in (DESK, PHONE):
                page.set_viewport_size({"width": width, "height": 300})
                page.screenshot(path=Path(folder, str(width), f"{screen}.png"), full_page=True)
        faults = self.faults()
        assert not faults, f"{screen}: {faults}"

    def faults(self):
        page = self._page
        # What is folded away must pass too.
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        is_too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
        faults = ["it is wider than the window"] if is_too_wide else []
        return faults + (page.evaluate(_AXE_FAULTS) if AXE.exists() else [])


_SHOW = """([html, style]) => {
    const screen = new DOMParser().parseFromString(html, "text/html");
    screen.querySelectorAll("link, script, noscript").forEach(part => part.remove());
    screen.head.appendChild(screen.createElement("style")).textContent = style;
    document.documentElement.lang = screen.documentElement.lang;
    document.documentElement.replaceChildren(screen.head, screen.body);
}"""
_AXE_FAULTS = """async () => {
    const {violations} = await axe.run({resultTypes: ["violations"], preload: false});
    return violations.map(fault => `${fault.id}: ${fault.nodes[0].html}`);
}"""
