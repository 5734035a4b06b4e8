import os
import sys
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from itertools import count
from threading import Thread

import pytest

import blockx
from blockx_runtime import _native
from chain.node import MockNode
from stack.fleet import BLOCKX_COMMAND, Fleet
from stack.process import Process
from support import configure_client

from .forks import ForkingChain


@pytest.fixture
def exit_stack(monkeypatch):
    monkeypatch.setenv("BLOCKX_NODE_POLL_MS", "5")
    with ExitStack() as stack:
        yield stack
    _native.disconnect()


@pytest.fixture
def chain(exit_stack, monkeypatch):
    """The synthetic chain `dev`, with 20 blocks."""
    chain = ForkingChain()
    chain.mine(20)
    monkeypatch.setenv("BLOCKX_RPC_DEV", exit_stack.enter_context(MockNode(chain.call_rpc)).url)
    return chain


@pytest.fixture
def kill_on_teardown(exit_stack):
    """Returns a function that registers a process to be killed at teardown. Its log is displayed if the test fails."""

    def kill_and_print_log(process):
        process.kill()
        print(f"--- {process.name}", *process.read_log().splitlines()[-15:], sep="\n")

    def register_process(process):
        exit_stack.callback(kill_and_print_log, process)
        return process

    return register_process


@pytest.fixture
def start_python(kill_on_teardown, tmp_path):
    """Returns a function that starts a Python process with the test's environment."""
    numbers = count(1)

    def start_python(*arguments):
        name = f"process-{next(numbers)}"
        return kill_on_teardown(Process(name, tmp_path / name, [sys.executable, *arguments], os.environ)).start()

    return start_python


@pytest.fixture
def start_follower(start_python):
    """Returns a function that starts `blockx ingest` without an end block, so that it follows the chain head."""

    def start_follower(*options):
        return start_python(
            *BLOCKX_COMMAND[1:], "ingest", "--chain=dev", "--blocks=0:", *options or ["--tables=block,event"]
        )

    return start_follower


@pytest.fixture
def start_fleet(chain, kill_on_teardown, tmp_path, monkeypatch):
    def start_fleet(command, **settings):
        node_settings = {name: os.environ[name] for name in ("BLOCKX_RPC_DEV", "BLOCKX_NODE_POLL_MS")}
        fleet = Fleet(tmp_path / "fleet", node_settings | {"BLOCKX_LEASE_MS": "2000"} | settings, command)
        kill_on_teardown(fleet.scheduler).start()
        configure_client(fleet, monkeypatch)
        return fleet

    return start_fleet


@pytest.fixture
def running_server(start_fleet):
    """Starts `blockx serve` and configures this process as its client."""
    return start_fleet("serve")


@pytest.fixture
def start_update(exit_stack):
    """Returns a function that runs `pipeline.update(**options)` in a thread and returns its future."""

    def start_update(pipeline, **options):
        def run_update():
            try:
                future.set_result(pipeline.update(**options))
            except Exception as error:
                future.set_exception(error)

        future = Future()
        Thread(target=run_update, daemon=True).start()
        exit_stack.callback(_stop_pipelines, future)
        return future

    return start_update


def _stop_pipelines(future):
    for live_pipeline in blockx.pipelines():
        with suppress(blockx.NotFoundError):
            live_pipeline.stop()
    future.exception(30)
