import gc
import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings
from typer.main import get_command
from typer.testing import CliRunner

import fedgrove
import fedgrove_shared  # noqa: F401  (turns Flower's telemetry off before any test imports it)
from cohorts import mixed_study, mixed_table, small_study, small_table
from fedgrove.cli import app

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries' objects last for the whole session, so no collection need visit them."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def commands_are_built_once():
    """Typer's runner would otherwise rebuild every command from its signature at each call."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("typer.testing._get_command", cache(get_command))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real studies, which the project does not hold."""
    if not os.environ.get("FEDGROVE_SHARED"):
        pytest.skip("FEDGROVE_SHARED is not set")
    return Path(os.environ["FEDGROVE_SHARED"])


@pytest.fixture(scope="session")
def postgres():
    """A real server: `postgres.engine(postgres.new_database())` connects to an empty database."""
    from postgres_server import find_programs, running

    if not (programs := find_programs()):
        pytest.skip("PostgreSQL is not installed")
    with running(programs) as server:
        yield server


@pytest.fixture(scope="session")
def table():
    return small_table()


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("answers") / "run"


@pytest.fixture(scope="session")
def run(table, run_folder):
    return fedgrove.simulate(small_study(), table, run_folder)


@pytest.fixture(scope="session")
def mixed_folder(tmp_path_factory):
    """A default run with an outcome of every type."""
    out = tmp_path_factory.mktemp("mixed") / "run"
    fedgrove.simulate(mixed_study(), mixed_table(), out)
    return out


@pytest.fixture(scope="session")
def command(run):
    """Run the command line in this process, and return its standard output."""

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke
