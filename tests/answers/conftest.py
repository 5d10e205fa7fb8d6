import pytest
from typer.testing import CliRunner

import fedgrove
from cohorts import small_study, small_table
from fedgrove.cli import app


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
def command(run):
    """Run the command line in this process, and return its standard output."""

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke
