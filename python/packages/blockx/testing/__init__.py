"""Test functions in a temporary home, with rows that you load and contract reads that you stub.

Under pytest, request the fixture `blockx_home`. Anywhere else, write `with Home() as home`.
"""

from blockx.testing._abi import address, event
from blockx.testing._home import Home

__all__ = ["Home", "address", "event"]

pytest_plugins = ["blockx.testing._plugin"]
