import subprocess
import sys
from contextlib import ExitStack

import pytest

from blockx_runtime import _native
from stack.anvil import Anvil

from .contracts import Chain
from .history import History
from .node import MockNode, make_anvil_backend


@pytest.fixture(scope="session")
def history_anvil(tmp_path_factory):
    with Anvil(tmp_path_factory.mktemp("history"), "--order", "fifo") as anvil:
        yield anvil
        anvil.kill()


@pytest.fixture(scope="session")
def history(history_anvil):
    return History(Chain(history_anvil))


@pytest.fixture
def start_node(monkeypatch):
    """Returns a function that starts a `MockNode` backed by `call_rpc` and configures it as the node of `chain`."""

    def start_node(call_rpc, chain="dev"):
        node = stack.enter_context(MockNode(call_rpc))
        monkeypatch.setenv(f"BLOCKX_RPC_{chain.upper()}", node.url)
        return node

    with ExitStack() as stack:
        yield start_node
        _native.disconnect()


@pytest.fixture
def node(history, history_anvil, start_node):
    """The node of the chain `dev`: a `MockNode` that forwards to the shared `history_anvil`."""
    return start_node(make_anvil_backend(history_anvil))


@pytest.fixture
def switch_home(tmp_path, monkeypatch):
    def switch_home(name):
        _native.disconnect()
        monkeypatch.setenv("BLOCKX_HOME", str(tmp_path / name))

    return switch_home


@pytest.fixture
def start_cli():
    """Returns a function that starts a `blockx` command. The process is killed when the test ends."""

    def start_cli(*arguments, **options):
        command = [sys.executable, "-m", "blockx", *map(str, arguments)]
        output_options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = stack.enter_context(subprocess.Popen(command, **output_options, **options))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start_cli
