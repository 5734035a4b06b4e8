"""Ingest and contract reads in a fleet where only the workers have the node URL."""

import uuid

import pytest

import blockdb
import blockx
from blockx_runtime import _native
from stack.fleet import Fleet
from stack.services import Services
from support import configure_client, make_pipeline, read_rows

from . import synthetic
from .node import API_KEY, make_error_response


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("services")) as services:
        yield services


@pytest.fixture
def node(start_node):
    return start_node(synthetic.call_rpc)


@pytest.fixture
def fleet(services, node, tmp_path, monkeypatch):
    with Fleet(tmp_path / "fleet", services.get_environment(uuid.uuid4().hex) | {"BLOCKX_EXECUTORS": "1"}) as fleet:
        fleet.start_workers(2, BLOCKX_RPC_DEV=node.url)
        monkeypatch.delenv("BLOCKX_RPC_DEV")
        configure_client(fleet, monkeypatch)
        yield fleet
        _native.disconnect()
        fleet.kill()


def test_rate_limit_is_shared_across_workers(fleet, node):
    rate = 400
    blockx.ingest("dev", 700, 2200, "block,event", max_rps=rate)
    assert [int(log["data"], 16) for log in read_rows("chain.event.dev")] == list(range(700, 2201, 10))
    timestamps = [timestamp for timestamp, calls in node.requests for _ in calls]
    assert len(timestamps) <= rate * (max(timestamps) - min(timestamps) + 0.5)
    assert (
        max(sum(start <= timestamp < start + 2 for timestamp in timestamps) for start in timestamps[::20]) <= 2.5 * rate
    )


def test_redis_read_cache_survives_worker_and_code_changes_and_refills_after_flush(fleet, node, services):
    def run_backfill(offset):
        code = f"""
from blockx.evm import EVM, Call

def _(row):
    echo = Call(row["address"], "echo(uint256)(uint256)", [row["block_height"]])
    return {{"value": EVM("dev").call(echo) + {offset}}}
"""
        node.requests.clear()
        make_pipeline(code, "echo.value.dev", "chain.event.dev").backfill(901, 1100)
        assert [row["value"] - offset for row in read_rows("echo.value.dev")] == list(range(910, 1101, 10))
        return sum(node.count_calls().values())

    blockx.ingest("dev", 901, 1100, "event")
    blockdb.create_table("echo.value.dev", "block_event", {"value": "INT"})
    assert run_backfill(1) >= 20
    for worker in fleet.workers:
        worker.stop()
    fleet.start_workers(1, BLOCKX_RPC_DEV=node.url)
    assert run_backfill(2) == 0
    services.redis.run_command("flushall")
    assert run_backfill(3) >= 20


def test_api_key_is_redacted_from_logs_and_ledger(fleet, node):
    injected_faults = node.fail_requests(
        make_error_response(500, f"upstream of {node.url} failed for {API_KEY}"), 8, "eth_getBlockReceipts"
    )
    blockx.ingest("dev", 1, 10, "event")
    files = [path for path in fleet.directory.rglob("*") if path.is_file()]
    assert [path for path in files if API_KEY.encode() in path.read_bytes()] == []
    assert injected_faults
