"""Ingesting complete blocks from a node without faults."""

import json
import threading

import pytest

import blockdb
import blockx
from stack.anvil import Anvil
from support import read_rows, run_cli, wait_until

from . import synthetic
from .history import LAST_HEIGHT, TABLE_KINDS, get_ranges


def test_ingested_rows_match_node(history, node):
    summary = blockx.ingest("dev", 1, LAST_HEIGHT, TABLE_KINDS)
    history.assert_loaded()
    assert (summary.succeeded, summary.written_rows) == (1, sum(map(len, history.expected.values())))
    assert node.count_calls()["eth_getTransactionReceipt"] == 0
    assert len(node.requests) < sum(node.count_calls().values())


def test_cli_ingests_all_tables_from_genesis_and_skips_on_rerun(node):
    command = ("ingest", "--chain", "dev", "--blocks", f"0:{LAST_HEIGHT}", "--json")
    assert json.loads(run_cli(*command).stdout)["succeeded"] == 2
    assert [get_ranges(f"chain.{kind}.dev") for kind in (*TABLE_KINDS, "trace")] == [[(0, LAST_HEIGHT)]] * 4
    node.requests.clear()
    assert json.loads(run_cli(*command).stdout) == {"succeeded": 0, "skipped": 2, "written_rows": 0}
    assert node.count_calls()["eth_getBlockReceipts"] == 0


def test_tables_and_ranges_are_ingested_incrementally(history, node):
    blockx.ingest("dev", 5, 9, "block")
    assert (get_ranges("chain.event.dev"), node.count_calls()["eth_getBlockReceipts"]) == ([], 0)
    blockx.ingest("dev", 12, 15, "event")
    history.assert_ingests()


def test_range_beyond_head_is_rejected(node):
    with pytest.raises(blockx.MissingHeightsError, match="head is block 90"):
        blockx.ingest("dev", 1, 91)


@pytest.mark.parametrize(
    ("arguments", "expected_fragments"),
    [
        (("--chain", "other", "--blocks", "1:2"), "BLOCKX_RPC_OTHER"),
        (("--chain", "dev", "--blocks", "1:2", "--tables", "logs"), "event"),
        (("--chain", "dev", "--blocks", "1:2", "--max-rps", "0"), "rps|rate"),
        (("--chain", "dev", "--blocks", "1:2", "--max-rps", "-1"), "rps|rate"),
    ],
)
def test_invalid_cli_arguments_print_actionable_error(node, arguments, expected_fragments):
    result = run_cli("ingest", *arguments, check=False, timeout=60)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    assert any(fragment in result.stderr for fragment in expected_fragments.split("|")), result.stderr


def test_chain_id_mismatch_with_known_chain_is_rejected(node, monkeypatch):
    monkeypatch.setenv("BLOCKX_RPC_ETH", node.url)
    with pytest.raises(blockx.InvalidError, match=r"wrong chain.*31337"):
        blockx.ingest("eth", 1, 2)
    assert get_ranges("chain.block.eth") == []


@pytest.mark.parametrize("options", [("--chain-id", 5), ("--timestamp", 1000)], ids=["id", "genesis"])
def test_chain_mismatch_with_stored_tables_is_rejected(history, node, options, tmp_path, monkeypatch):
    history.assert_ingests()
    with Anvil(tmp_path / "other", *options) as other_node:
        other_node.call_rpc("anvil_mine", LAST_HEIGHT + 2)
        monkeypatch.setenv("BLOCKX_RPC_DEV", other_node.url)
        with pytest.raises(blockx.InvalidError, match="wrong chain"):
            blockx.ingest("dev", 1, LAST_HEIGHT + 2, TABLE_KINDS)
    history.assert_loaded()


def test_killed_ingest_leaves_consistent_tables_and_resumes(start_node, start_cli):
    node = start_node(synthetic.call_rpc)
    released = threading.Event()

    def get_receipts(height):
        if int(height, 16) > 1100:
            released.wait(60)
        return synthetic.call_rpc("eth_getBlockReceipts", height)

    node.handlers["eth_getBlockReceipts"] = get_receipts
    get_ranges("chain.block.dev")
    process = start_cli("ingest", "--chain", "dev", "--blocks", "1:1500")
    wait_until(
        lambda: get_ranges("chain.event.dev") and [hex(1110)] in node.get_call_params("eth_getBlockReceipts"),
        "the second span",
    )
    process.kill()
    process.wait()
    released.set()
    assert [get_ranges(f"chain.{kind}.dev") for kind in TABLE_KINDS] == [[(1, 1000)]] * 3

    node.requests.clear()
    summary = blockx.ingest("dev", 1, 1500)
    assert (summary.succeeded, summary.skipped) == (1, 1)
    assert min(int(height, 16) for [height] in node.get_call_params("eth_getBlockReceipts")) == 1010
    assert [int(log["data"], 16) for log in read_rows("chain.event.dev")] == list(range(10, 1501, 10))
    assert blockdb.Table("chain.block.dev").ready_height == 1500
