import os
from pathlib import Path

import pytest
from hypothesis import settings

import fedgrove_shared  # noqa: F401  (turns Flower's telemetry off before any test imports it)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real studies, which the project does not hold."""
    if not os.environ.get("FEDGROVE_SHARED"):
        pytest.skip("FEDGROVE_SHARED is not set")
    return Path(os.environ["FEDGROVE_SHARED"])
