"""A short anvil chain that tests share read-only, and the rows expected from ingesting it."""

from datetime import UTC, datetime

import blockdb
import blockx
from support import TRANSFER_TOPIC, encode_word, read_rows

TABLE_KINDS = ("block", "tx", "event")
SUPPLY = 2**255 + 1
CALL_TYPES_HEIGHT = 5
NESTED_CALLS_HEIGHT = 6
MANY_LOGS_HEIGHT = 7
SAMPLE_HEIGHT = 10
LAST_HEIGHT = 20
# The number of logs that the first transaction at `MANY_LOGS_HEIGHT` emits.
MANY_LOGS_COUNT = 60


class History:
    """Blocks up to `LAST_HEIGHT` are finalized. Those from `MANY_LOGS_HEIGHT` to it contain transfers of `token`."""

    def __init__(self, chain):
        self.chain = chain
        self.call_rpc = chain.call_rpc
        self.accounts = chain.accounts
        self.token = chain.deploy_contract("Token", "Gold", "GLD", 18, SUPPLY)
        self.collectible = chain.deploy_contract("Collectible")
        self.probe = chain.deploy_contract("Probe")
        chain.mine_blocks()
        self.probe.send_transaction("produceTraces", self.accounts[9], value=10**20 + 1)
        with chain.batch_transactions():
            self.probe.send_transaction("callRecursively", 3, 2)
            self.probe.send_transaction("revertWithReason", "no")
        with chain.batch_transactions():
            self.probe.send_transaction(
                "emitLogs", [TRANSFER_TOPIC, encode_word(1), encode_word(2)], encode_word(3), MANY_LOGS_COUNT
            )
            self.token.send_transaction("transfer", self.accounts[1], 2**200 + 1)
        for height in range(MANY_LOGS_HEIGHT + 1, LAST_HEIGHT + 1):
            with chain.batch_transactions():
                self.token.send_transaction("transfer", self.accounts[2], height)
                self.collectible.send_transaction("transferTo", self.accounts[3], height)
                self.token.send_transaction("approve", self.accounts[4], height)
                self.token.send_transaction("transfer", self.accounts[5], 1)
                self.probe.send_transaction("setValue", height * 100)
        chain.mine_blocks(70)
        self.expected = fetch_expected_rows(self.call_rpc, LAST_HEIGHT)

    def assert_loaded(self):
        for kind in TABLE_KINDS:
            assert blockdb.Table(f"chain.{kind}.dev").ranges() == [(1, LAST_HEIGHT)]
            assert_rows(f"chain.{kind}.dev", self.expected[kind])

    def assert_ingests(self):
        blockx.ingest("dev", 1, LAST_HEIGHT, TABLE_KINDS)
        self.assert_loaded()


def assert_rows(table, expected):
    """Asserts that the rows of `table` equal `expected` in the columns that `expected` contains."""
    assert expected
    assert [{name: row[name] for name in expected[0]} for row in read_rows(table)] == expected


def get_ranges(table):
    """Returns the committed block ranges of `table`, or an empty list if it does not exist."""
    try:
        return blockdb.Table(table).ranges()
    except blockx.NotFoundError:
        return []


def fetch_expected_rows(call_rpc, last_height):
    rows_by_kind = {kind: [] for kind in TABLE_KINDS}
    for height in range(1, last_height + 1):
        block = call_rpc("eth_getBlockByNumber", hex(height), True)
        timestamp = datetime.fromtimestamp(int(block["timestamp"], 16), UTC)
        block_columns = {"block_height": height, "block_id": block["hash"], "block_timestamp": timestamp}
        rows_by_kind["block"].append(block_columns | _make_block_row(block))
        for tx in block["transactions"]:
            receipt = call_rpc("eth_getTransactionReceipt", tx["hash"])
            rows_by_kind["tx"].append(block_columns | _make_transaction_row(tx, receipt))
            rows_by_kind["event"] += [block_columns | _make_log_row(log) for log in receipt["logs"]]
    return rows_by_kind


def _make_block_row(block):
    return {
        "parent_id": block["parentHash"],
        "miner": block["miner"],
        "gas_limit": int(block["gasLimit"], 16),
        "gas_used": int(block["gasUsed"], 16),
        "base_fee_per_gas": str(int(block["baseFeePerGas"], 16)),
    }


def _make_transaction_row(tx, receipt):
    return {
        "id": tx["hash"],
        "tx_index": int(tx["transactionIndex"], 16),
        "from_addr": tx["from"],
        "to_addr": tx["to"],
        "value": str(int(tx["value"], 16)),
        "input": tx["input"],
        "nonce": int(tx["nonce"], 16),
        "type": int(tx["type"], 16),
        "gas_limit": int(tx["gas"], 16),
        "gas_price": str(int(receipt["effectiveGasPrice"], 16)),
        "gas_used": int(receipt["gasUsed"], 16),
        "status": receipt["status"] == "0x1",
    }


def _make_log_row(log):
    topics = [*log["topics"], None, None, None, None]
    return {
        "tx_id": log["transactionHash"],
        "tx_index": int(log["transactionIndex"], 16),
        "log_index": int(log["logIndex"], 16),
        "address": log["address"],
        "data": log["data"],
    } | {f"topic{index}": topics[index] for index in range(4)}
