"""Ingests responses recorded from real nodes, and compares the rows with those of independent tools."""

import csv

import pytest

import blockdb
import blockx
from blockx.evm import EVM, Call, RevertError
from support import encode_word, make_address, read_rows

from .history import TABLE_KINDS
from .node import RpcError
from .recorded import (
    make_backend,
    make_mainnet_backend,
    make_placeholder_block,
    read_json_lines,
    read_rpc_result,
    read_spec_response,
)

MAINNET_BLOCKS = (17173049, 17173050)


def read_source_rows():
    return {kind: read_rows(f"chain.{kind}.eth") for kind in TABLE_KINDS}


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_mainnet_ingest_matches_import(real_data, start_node, switch_home):
    directory = real_data / "mainnet-17173049"
    start_node(make_mainnet_backend(directory), "eth")
    blockx.ingest("eth", *MAINNET_BLOCKS)
    ingested = read_source_rows()
    switch_home("imported")
    blockx.import_files(
        [directory / f"{name}.json" for name in ("blocks", "transactions", "logs")], "eth", MAINNET_BLOCKS
    )
    assert [len(ingested[kind]) for kind in TABLE_KINDS] == [2, 298, 681]
    assert ingested == read_source_rows()


def test_event_trigger_matches_ethereum_etl_erc20_transfers(real_data, start_node):
    def extract_amount(row):
        return {"amount": row["params"]["value"]}

    directory = real_data / "mainnet-17173049"
    start_node(make_mainnet_backend(directory), "eth")
    blockx.ingest("eth", *MAINNET_BLOCKS, "event")
    blockdb.create_table("token.transfer.eth", "block_event", {"amount": "UINT256"})
    event = "Transfer(address indexed from, address indexed to, uint256 value)"
    blockx.Pipeline([blockx.Trigger("chain.event.eth", extract_amount, event=event)], "token.transfer.eth").backfill(
        *MAINNET_BLOCKS
    )
    erc20_log_keys = {
        (log["block_number"], log["log_index"])
        for log in read_json_lines(directory / "logs.json")
        if len(log["topics"]) == 3
    }
    transfers = read_json_lines(directory / "expected_token_transfers.json")
    expected = [
        transfer["value"]
        for transfer in transfers
        if (transfer["block_number"], transfer["log_index"]) in erc20_log_keys
    ]
    assert len(expected) == 282
    assert [int(row["amount"]) for row in read_rows("token.transfer.eth")] == expected


def test_pre_byzantium_ingest_matches_import(real_data, start_node, switch_home):
    directory = real_data / "rpc-replies/test_stream/blocks_1755634_1755635"
    heights = (1755634, 1755635)
    receipts = {
        receipt["transactionHash"]: receipt
        for receipt in map(read_rpc_result, directory.glob("*eth_getTransactionReceipt*"))
    }
    start_node(
        make_backend(
            list(map(read_rpc_result, sorted(directory.glob("*_true.json")))), eth_getTransactionReceipt=receipts
        ),
        "eth",
    )
    blockx.ingest("eth", *heights)
    ingested = read_source_rows()
    switch_home("imported")
    files = [directory / f"expected_{name}.json" for name in ("blocks", "transactions", "logs")]
    blockx.import_files(files, "eth", heights)
    imported = read_source_rows()
    # The node omits `type` for these transactions, and ethereum-etl writes 0.
    ingested["tx"] = [tx | {"type": tx["type"] or 0} for tx in ingested["tx"]]
    assert ingested == imported


@pytest.mark.parametrize("case", ["block_with_create", "block_with_error", "block_with_suicide"])
@pytest.mark.parametrize("method", ["trace_block", "debug_traceBlockByNumber"])
def test_recorded_traces_produce_expected_rows(real_data, start_node, case, method):
    flat_directory = real_data / "rpc-replies/test_export_traces_job" / case
    directory = (
        flat_directory if method == "trace_block" else real_data / "rpc-replies/test_extract_geth_traces_job" / case
    )
    recorded_traces = read_rpc_result(next(flat_directory.glob("web3_response*")))
    height = recorded_traces[0]["blockNumber"]
    calls = [trace for trace in recorded_traces if trace["type"] != "reward"]
    roots = [
        {"hash": trace["transactionHash"], "from": make_address(1)} for trace in calls if not trace["traceAddress"]
    ]
    responses = {hex(height): read_rpc_result(next(directory.glob("web3_response*")))}
    start_node(
        make_backend(
            [make_placeholder_block(height, roots, hash=recorded_traces[0]["blockHash"])], **{method: responses}
        ),
        "eth",
    )
    blockx.ingest("eth", height, height, "trace")

    names = {"type": "trace_type", "from_addr": "from_address", "to_addr": "to_address", "gas_limit": "gas"}
    names |= {name: name for name in ("value", "input", "output", "call_type", "gas_used", "trace_address", "error")}
    actual = [
        {name: "" if row[name] is None else str(row[name]) for name in names} for row in read_rows("chain.trace.eth")
    ]
    expected = [
        {name: row[csv_column] for name, csv_column in names.items()}
        for row in read_csv(directory / "expected_traces.csv")
    ]
    assert actual == [row | {"value": row["value"] or "0"} for row in expected]


@pytest.mark.parametrize("case", ["token_with_alternative_return_type", "token_with_invalid_data"])
def test_nonstandard_tokens_return_expected_metadata(real_data, start_node, case):
    directory = real_data / "rpc-replies/test_export_tokens_job" / case
    node = start_node(make_backend([make_placeholder_block(1)]), "eth")
    node.handlers["eth_call"] = lambda call, _: read_rpc_result(
        next(directory.glob(f"*{call['data']}_to_{call['to']}*"))
    )
    [token] = read_csv(directory / "expected_tokens.csv")
    signatures = ["symbol()(string)", "name()(string)", "decimals()(uint8)", "totalSupply()(uint256)"]
    actual = EVM("eth").call_many([Call(token["address"], signature) for signature in signatures])
    expected = [token[name] for name in ("symbol", "name", "decimals", "total_supply")]
    assert [str(value).replace("\0", "") for value in actual] == expected


@pytest.mark.parametrize(("case", "reason"), [("error", "user error"), ("panic", "panic 0x01")])
def test_standard_revert_reasons_are_decoded(real_data, start_node, case, reason):
    def raise_revert(*_):
        raise RpcError(**read_spec_response(real_data / f"execution-apis/eth_call/call-revert-abi-{case}.io")["error"])

    start_node(make_backend([make_placeholder_block(1)]), "eth").handlers["eth_call"] = raise_revert
    with pytest.raises(RevertError) as exc_info:
        EVM("eth", encode_word(2)).call(Call(make_address(1), "f()"))
    assert exc_info.value.reason == reason


def test_blocks_and_receipts_of_every_hard_fork_are_parsed(real_data, start_node):
    directory = real_data / "execution-apis"
    names = [
        "genesis",
        *(f"block-{fork}-fork" for fork in ("london", "merge", "shanghai", "cancun", "prague")),
        "latest",
    ]
    blocks = [read_spec_response(directory / f"eth_getBlockByNumber/get-{name}.io")["result"] for name in names]
    receipts = read_spec_response(directory / "eth_getBlockReceipts/get-block-receipts-latest.io")["result"]
    start_node(make_backend(blocks, eth_getBlockReceipts={blocks[-1]["number"]: receipts}))
    for block in blocks:
        height = int(block["number"], 16)
        blockx.ingest("dev", height, height, TABLE_KINDS if block is blocks[-1] else "block")
        [row] = read_rows("chain.block.dev", block_start=height, block_end=height)
        assert (row["block_id"], row["gas_used"]) == (block["hash"], int(block["gasUsed"], 16))
    assert [tx["gas_used"] for tx in read_rows("chain.tx.dev")] == [int(receipt["gasUsed"], 16) for receipt in receipts]
    assert [log["data"] for log in read_rows("chain.event.dev")] == [
        log["data"] for receipt in receipts for log in receipt["logs"]
    ]
