"""Node responses that are valid JSON-RPC but have inconsistent or unusual contents."""

import pytest

import blockx
from support import encode_word, read_rows, wait_until

from . import synthetic
from .history import LAST_HEIGHT, SAMPLE_HEIGHT, TABLE_KINDS, get_ranges

BLOCK = "eth_getBlockByNumber"
RECEIPTS = "eth_getBlockReceipts"


def override_first_receipt(**fields):
    return lambda receipts: [receipts[0] | fields, *receipts[1:]]


def transform_logs(transform):
    return lambda receipts: [receipt | {"logs": transform(receipt["logs"])} for receipt in receipts]


def remove_last_log(receipts):
    """The bloom filter reveals the missing log, because the token's earlier Transfer has a different recipient."""
    receipts[3]["logs"] = []
    return receipts


CORRUPTIONS = {
    "a null block": (BLOCK, lambda _: None),
    "a broken parent hash": (BLOCK, lambda block: block | {"parentHash": encode_word(1)}),
    "a block of another fork": (BLOCK, lambda block: block | {"hash": encode_word(1)}),
    "another block": (BLOCK, lambda block: block | {"number": "0x2"}),
    "a block missing one transaction": (BLOCK, lambda block: block | {"transactions": block["transactions"][:-1]}),
    "a block without its transactions": (BLOCK, lambda block: block | {"transactions": []}),
    "null receipts": (RECEIPTS, lambda _: None),
    "no receipts": (RECEIPTS, lambda _: []),
    "a null receipt": (RECEIPTS, lambda receipts: [*receipts[:-1], None]),
    "truncated receipts": (RECEIPTS, lambda receipts: receipts[:-1]),
    "a receipt of another fork": (RECEIPTS, override_first_receipt(blockHash=encode_word(1))),
    "no logs": (RECEIPTS, transform_logs(lambda _: [])),
    "truncated logs": (RECEIPTS, remove_last_log),
    "a repeated log": (RECEIPTS, transform_logs(lambda logs: logs * 2)),
    "a repeated log index": (RECEIPTS, transform_logs(lambda logs: [log | {"logIndex": "0x0"} for log in logs])),
    "removed logs": (RECEIPTS, transform_logs(lambda logs: [log | {"removed": True} for log in logs])),
    "data that is not hex": (RECEIPTS, transform_logs(lambda logs: [log | {"data": "0xzz"} for log in logs])),
    "text for receipts": (RECEIPTS, lambda _: "busy"),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_transiently_corrupt_response_is_not_committed(history, node, corruption):
    injected_faults = node.transform_results(*CORRUPTIONS[corruption], height=SAMPLE_HEIGHT, times=1)
    history.assert_ingests()
    assert injected_faults


def test_persistently_corrupt_response_blocks_commit_until_corrected(history, node, start_cli):
    injected_faults = node.transform_results(*CORRUPTIONS["a null receipt"], height=SAMPLE_HEIGHT)
    get_ranges("chain.block.dev")
    process = start_cli("ingest", "--chain", "dev", "--blocks", f"1:{LAST_HEIGHT}", "--tables", ",".join(TABLE_KINDS))
    wait_until(lambda: len(injected_faults) > 5, "a second attempt")
    assert [get_ranges(f"chain.{kind}.dev") for kind in TABLE_KINDS] == [[]] * 3
    node.clear_faults()
    assert process.wait(60) == 0, process.stdout.read()
    history.assert_loaded()


def test_parent_hash_mismatch_with_stored_block_is_refetched(history, node):
    blockx.ingest("dev", 1, SAMPLE_HEIGHT - 1, TABLE_KINDS)
    injected_faults = node.transform_results(*CORRUPTIONS["a broken parent hash"], height=SAMPLE_HEIGHT, times=1)
    history.assert_ingests()
    assert injected_faults


def test_null_transaction_receipt_in_batch_is_refetched(history, node):
    node.disable_methods(RECEIPTS)
    injected_faults = node.transform_results("eth_getTransactionReceipt", lambda _: None, times=1)
    history.assert_ingests()
    assert injected_faults


def test_null_block_below_head_is_retried(start_node):
    node = start_node(synthetic.call_rpc)
    injected_faults = node.transform_results(BLOCK, lambda _: None, height=30, times=6)
    blockx.ingest("dev", 1, 30)
    assert [row["block_height"] for row in read_rows("chain.event.dev")] == [10, 20, 30]
    assert injected_faults


def test_rollup_transaction_types_are_accepted(node):
    def to_rollup_block(block):
        deposit, internal, untyped, oversized, *_ = block["transactions"]
        deposit |= {"type": "0x7e", "mint": "0x1", "sourceHash": encode_word(5), "isSystemTx": False, "gasPrice": None}
        internal |= {"type": "0x6a", "requestId": {"nested": [1.5]}}
        oversized |= {"type": "0xff", "nonce": hex(2**200), "gas": hex(2**64 - 1)}
        del untyped["type"], deposit["nonce"], internal["v"], block["baseFeePerGas"]
        return block | {"l1BlockNumber": "0x10"}

    node.transform_results(BLOCK, to_rollup_block, height=SAMPLE_HEIGHT)
    node.transform_results(RECEIPTS, override_first_receipt(type="0x7e", l1FeeScalar="0.684", depositNonce=7))
    blockx.ingest("dev", SAMPLE_HEIGHT, SAMPLE_HEIGHT, TABLE_KINDS)
    assert [row["type"] for row in read_rows("chain.tx.dev")] == [0x7E, 0x6A, None, 0xFF, 2]
    assert len(read_rows("chain.event.dev")) == 4


def test_uppercase_hex_is_stored_lowercase(history, node):
    def to_uppercase_hex(value):
        if isinstance(value, dict):
            return {name: to_uppercase_hex(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(to_uppercase_hex, value))
        return "0x" + value[2:].upper() if isinstance(value, str) else value

    node.transform_results(BLOCK, to_uppercase_hex)
    node.transform_results(RECEIPTS, to_uppercase_hex)
    history.assert_ingests()
