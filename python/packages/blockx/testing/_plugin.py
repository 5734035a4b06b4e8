"""The pytest fixture. Only pytest imports this module."""

from collections.abc import Iterator

import pytest

from blockx.testing._home import Home


@pytest.fixture
def blockx_home() -> Iterator[Home]:
    """A temporary, embedded BlockX home with a mock node. It is the working directory until the test ends."""
    with Home() as home:
        yield home
