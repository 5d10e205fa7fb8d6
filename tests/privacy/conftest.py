import pytest

from cohorts import small_table
from privacy.sites import Sites


@pytest.fixture
def sites(tmp_path):
    return Sites(tmp_path)


@pytest.fixture
def table():
    return small_table((80, 70, 60, 50), labelled=0.8)
