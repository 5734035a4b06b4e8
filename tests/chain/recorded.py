"""`MockNode` backends built from the public test data."""

import json

from support import encode_word

from .node import RpcError


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line]


def read_rpc_result(path):
    return json.loads(path.read_text())["result"]


def read_spec_response(path):
    """Returns the JSON-RPC response in an `.io` test case of the execution APIs specification."""
    return json.loads(path.read_text().partition("\n<< ")[2])


def make_placeholder_block(height, transactions=(), **fields):
    """Returns a minimal block for a `height` that has no recorded block."""
    block = {
        "number": hex(height),
        "hash": encode_word(height + 1),
        "parentHash": encode_word(height),
        "timestamp": "0x1",
    }
    return block | {"transactions": list(transactions)} | fields


def make_backend(blocks, **methods):
    """Returns a mainnet backend that serves `blocks`. Each of `methods` maps a call's first parameter to its result."""
    by_tag = {block["number"]: block for block in blocks} | {"latest": blocks[-1], "finalized": blocks[-1]}
    methods["eth_getBlockByNumber"] = by_tag

    def call_rpc(method, *params):
        if method == "eth_chainId":
            return "0x1"
        if method not in methods:
            raise RpcError("Method not found", -32601)
        return methods[method].get(params[0])

    return call_rpc


def make_mainnet_backend(directory):
    """Returns a backend with the RPC responses reconstructed from the ethereum-etl export in `directory`."""
    transactions = read_json_lines(directory / "transactions.json")
    logs = read_json_lines(directory / "logs.json")
    blocks = []
    receipts = {}
    for block in read_json_lines(directory / "blocks.json"):
        block_transactions = [tx for tx in transactions if tx["block_number"] == block["number"]]
        names = "number hash parent_hash timestamp miner gas_limit gas_used base_fee_per_gas logs_bloom"
        blocks.append(
            _make_rpc_object(block, names) | {"transactions": list(map(_make_transaction, block_transactions))}
        )
        receipts[hex(block["number"])] = [_make_receipt(tx, logs) for tx in block_transactions]
    return make_backend(blocks, eth_getBlockReceipts=receipts)


def _make_rpc_object(row, names, **column_by_field):
    def to_camel_case(name):
        return name[0] + name.title().replace("_", "")[1:]

    fields = {to_camel_case(name): row[name] for name in names.split()} | {
        name: row[column] for name, column in column_by_field.items()
    }
    return {name: hex(value) if isinstance(value, int) else value for name, value in fields.items()}


def _make_transaction(tx):
    address_fields = {"from": "from_address", "to": "to_address"}
    return _make_rpc_object(tx, "hash nonce value gas gas_price input", type="transaction_type", **address_fields)


def _make_receipt(tx, logs):
    transaction_logs = [
        _make_rpc_object(log, "address data topics log_index") for log in logs if log["transaction_hash"] == tx["hash"]
    ]
    gas_fields = {"gasUsed": "receipt_gas_used", "effectiveGasPrice": "receipt_effective_gas_price"}
    return _make_rpc_object(tx, "block_hash", transactionHash="hash", status="receipt_status", **gas_fields) | {
        "logs": transaction_logs
    }
