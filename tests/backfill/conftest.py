import pytest

import blockdb
from support import load_logs

from .amounts import LOGS, TARGET


@pytest.fixture
def table():
    """An empty target table, with `LOGS` imported as blocks 0 to 4000."""
    load_logs(LOGS, (0, 4000))
    return blockdb.create_table(TARGET, "block_event", {"amount": "UINT256"})
