import pytest

from .transfers import fill_table


@pytest.fixture
def table():
    return fill_table((1, 3000))


@pytest.fixture
def table_with_gap():
    return fill_table((1, 1000), (1801, 3000))
