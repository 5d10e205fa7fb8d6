import shutil

import pytest

import fedgrove
from calculator_form import Form
from console_browser import open_browser


@pytest.fixture(scope="module")
def tab():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with open_browser() as browser:
        yield browser.new_page(viewport={"width": 390, "height": 700})


@pytest.fixture
def form(tab):
    """No page may fail, complain or fetch anything."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    opened = Form(tab)
    opened.faults = faults
    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@pytest.fixture
def exported(form, tmp_path):
    """Export a model, and open its form."""

    def export(model, **options):
        out = tmp_path / "calculator.html"
        fedgrove.export(model, out, format="html", overwrite=True, **options)
        return form.open(out)

    return export
