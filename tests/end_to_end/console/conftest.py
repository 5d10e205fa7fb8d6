import shutil

import pytest

from console_browser import Inspector, open_browser
from console_visitor import Consoles


@pytest.fixture(scope="module")
def browser():
    if shutil.which("chromium"):
        with open_browser() as opened:
            yield opened
    else:
        yield None


@pytest.fixture(scope="module")
def inspect(browser):
    return Inspector(browser) if browser else lambda screen, html: None


@pytest.fixture
def consoles(tmp_path, inspect):
    with Consoles(tmp_path, inspect) as opened:
        yield opened
