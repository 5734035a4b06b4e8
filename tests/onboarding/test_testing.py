"""The public `blockx.testing` API."""

import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import blockdb
from blockx import BlockXError, InvalidError, Pipeline, Trigger
from blockx.evm import EVM, Call, RevertError
from blockx.testing import Home, address, event
from blockx_runtime import _native
from stack.network import allocate_port
from support import EVENTS, TRANSFER_TOPIC, encode_word, read_rows

TOKEN = address(7)
TOTAL_SUPPLY_CALL = Call(TOKEN, "totalSupply()(uint256)")


@pytest.fixture
def temporary_home():
    with Home() as home:
        yield home


def read_supply(log):
    try:
        return {"supply": EVM("eth").call(TOTAL_SUPPLY_CALL)}
    except RevertError as error:
        return {"reason": error.reason}


def test_importing_blockx_does_not_import_pytest():
    code = "import sys, blockx, blockx.testing; assert 'pytest' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_home_is_embedded_regardless_of_settings_and_cleans_up(tmp_path, monkeypatch):
    unreachable_url = f"http://127.0.0.1:{allocate_port()}"
    Path("blockx.toml").write_text(
        f"url = '{unreachable_url}'\nrpc_base = '{unreachable_url}'\nallow_packages = ['yaml']"
    )
    monkeypatch.setenv("BLOCKX_URL", unreachable_url)
    monkeypatch.setenv("BLOCKX_RPC_ETH", unreachable_url)
    original_environment = dict(os.environ)
    with Home() as home:
        assert not _native.connect().is_fleet and _native.get_allowed_packages() == ["yaml"]
        for chain in ("eth", "base"):
            with pytest.raises(InvalidError, match="not stubbed"):
                EVM(chain).call(TOTAL_SUPPLY_CALL)
        os.chdir(tmp_path)
        with pytest.raises(InvalidError, match="left its temporary home"):
            home.load(EVENTS, {})
    assert (dict(os.environ), Path.cwd(), os.listdir()) == (original_environment, tmp_path, ["blockx.toml"])
    assert not home.path.exists()


def test_omitted_source_fields_get_defaults(temporary_home):
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    temporary_home.load(EVENTS, [{"block_height": 18_000_000, "block_timestamp": noon}, {"data": b"\1"}])
    temporary_home.load(EVENTS, {"block_height": 18_000_002})
    temporary_home.load("chain.tx.eth", {"value": 2**200})
    temporary_home.load("chain.trace.eth", [{}, {"trace_address": "0", "error": "Reverted"}])
    logs = read_rows(EVENTS)
    [tx] = read_rows("chain.tx.eth")
    blocks = read_rows("chain.block.eth")
    assert [(log["id"], log["data"]) for log in logs] == [
        ("18000000-0", "0x"),
        ("18000000-1", "0x01"),
        ("18000002-0", "0x"),
    ]
    assert (tx["id"], tx["value"], tx["block_timestamp"]) == (logs[0]["tx_id"], str(2**200), noon)
    assert [block["parent_id"] for block in blocks[1:]] == [block["id"] for block in blocks[:2]]
    assert [(trace["tx_id"], trace["status"]) for trace in read_rows("chain.trace.eth")] == [
        (tx["id"], True),
        (tx["id"], False),
    ]


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ({"adress": TOKEN}, "no column adress"),
        ({"address": "0x1"}, "address"),
        ({"block_height": 10**7}, "apart"),
        ({"block_height": "5"}, "must be an integer"),
    ],
)
def test_invalid_row_is_reported_and_discarded(temporary_home, row, expected_message):
    temporary_home.load(EVENTS, {"block_height": 1})
    with pytest.raises(InvalidError, match=expected_message):
        temporary_home.load(EVENTS, row)
    temporary_home.load(EVENTS, {})
    assert len(read_rows(EVENTS)) == 2


@pytest.mark.parametrize(("explicit_height", "default_height"), [(5, 1), (18_000_000, 18_000_000)])
def test_default_height_is_1_unless_explicit_height_is_distant(temporary_home, explicit_height, default_height):
    temporary_home.load("chain.tx.eth", {"value": 1, "block_height": None})
    temporary_home.load(EVENTS, [{}, {"block_height": explicit_height}])
    assert [row["block_height"] for row in read_rows("chain.tx.eth") + read_rows(EVENTS)] == [
        default_height,
        default_height,
        explicit_height,
    ]


def test_rows_of_same_block_are_merged(temporary_home):
    temporary_home.load("chain.block.eth", {"block_height": 5, "miner": TOKEN})
    temporary_home.load("chain.block.eth", {"block_height": 5, "gas_used": 7})
    assert [(row["miner"], int(row["gas_used"])) for row in read_rows("chain.block.eth")] == [(TOKEN, 7)]


@pytest.mark.parametrize(("name", "source"), [("dex.pool.v2", EVENTS), ("dex.pool.side", "chain.event.side")])
def test_table_name_suffix_is_chain_only_if_chain_exists(temporary_home, name, source):
    temporary_home.load(blockdb.create_table(name, "block_state", {"n": "INT"}), {"id": "a", "n": 1})
    temporary_home.load(source, {"block_height": 100})
    assert temporary_home.run(Trigger(source, lambda log: blockdb.StateTable(name).get("a")["n"])) == [1]


def test_dropping_table_discards_loaded_rows(temporary_home):
    for row_id in "ab":
        table = blockdb.create_table("t.state.eth", "block_state", {"n": "INT"})
        temporary_home.load(table, {"id": row_id, "n": 1})
        assert [row["id"] for row in read_rows(table.name)] == [row_id]
        table.drop()
    temporary_home.load(EVENTS, {})
    blockdb.drop_table(EVENTS)
    temporary_home.load(EVENTS, {})
    assert len(read_rows(EVENTS)) == 1


def test_event_encoding_round_trips_through_trigger(temporary_home):
    assert event("Transfer(address indexed a, address indexed b, uint c)", TOKEN, TOKEN, 1)["topic0"] == TRANSFER_TOPIC
    signature = f"event {'Long' * 40}(int indexed n, (uint8 a, string b)[] items, string indexed tag, bool flag)"
    temporary_home.load(EVENTS, [event(signature, -5, [(1, "x")], "", True), {}])
    [params] = temporary_home.run(Trigger(EVENTS, lambda log: log["params"], event=signature))
    assert (params["n"], params["flag"], len(params["items"])) == (-5, True, 1)
    assert params["tag"] == "0xc5d2460186f7233c927e7db2dcc703c0e500b653ca82273b7bfad8045d85a470"


def test_lookups_read_each_table_kind_as_of_source_row(temporary_home):
    def look_up_tables(log):
        tables = blockdb.NormalTable("t.normal"), blockdb.StateTable("t.state.eth"), blockdb.TimeTable("t.time")
        return {"seen": [table.get("k")["n"] for table in tables]}

    temporary_home.load(blockdb.create_table("t.normal", "normal", {"n": "UINT256"}), {"id": "k", "n": 2**255})
    temporary_home.load(blockdb.create_table("t.state.eth", "block_state", {"n": "UINT256"}), {"id": "k", "n": 2**254})
    temporary_home.load(blockdb.create_table("t.time", "time", {"n": "INT"}, bucket="1h"), {"id": "k", "n": 3})
    temporary_home.load(EVENTS, [{"block_height": 5_000_000}, {"block_height": 5_000_009}])
    temporary_home.load("t.state.eth", {"id": "k", "n": 9, "block_height": 5_000_005})
    assert temporary_home.run(Trigger(EVENTS, look_up_tables)) == [
        {"seen": [2**255, 2**254, 3]},
        {"seen": [2**255, 9, 3]},
    ]


def test_stub_applies_from_its_block_and_can_be_replaced(temporary_home):
    temporary_home.load(
        EVENTS, [{"block_height": 1}, {"block_height": 2, "block_id": encode_word(77)}, {"block_height": 3}]
    )
    temporary_home.stub(TOTAL_SUPPLY_CALL, 2**255)
    temporary_home.stub_revert(TOTAL_SUPPLY_CALL, "paused", block=3)
    assert temporary_home.run(Trigger(EVENTS, read_supply)) == [
        {"supply": 2**255},
        {"supply": 2**255},
        {"reason": "paused"},
    ]
    temporary_home.stub(TOTAL_SUPPLY_CALL, 1)
    assert temporary_home.run(Trigger(EVENTS, read_supply), block=2) == [{"supply": 1}]


def test_every_chain_read_can_be_stubbed(temporary_home):
    call = Call(TOKEN, "function slot(uint key) view returns (uint160 price, string name)", [1])
    temporary_home.stub(call, (5, "x"), chain="base")
    temporary_home.stub_balance(TOKEN, 9, chain="base")
    temporary_home.stub_code(TOKEN, "0x60", chain="base")
    temporary_home.stub_storage(TOKEN, 2, 3, chain="base")
    for evm in (EVM("base"), EVM("base", 4)):
        results = evm.call(call), evm.get_balance(TOKEN), evm.get_code(TOKEN), evm.get_storage_at(TOKEN, 2)
        assert results == ((5, "x"), 9, "0x60", encode_word(3))


def test_unstubbed_read_fails_permanently_and_is_not_a_revert(temporary_home):
    temporary_home.load(EVENTS, {"block_height": 8})
    with pytest.raises(BlockXError, match=f"not stubbed .* at block 8, eth_call of {TOKEN} with 0x18160ddd"):
        temporary_home.run(Trigger(EVENTS, lambda log: EVM("eth").call_many([TOTAL_SUPPLY_CALL], raise_on_error=False)))
    temporary_home.stub(TOTAL_SUPPLY_CALL, 4)
    assert temporary_home.run(Trigger(EVENTS, read_supply)) == [{"supply": 4}]


def test_pipeline_records_are_validated_but_not_written(temporary_home):
    temporary_home.load(EVENTS, {})
    table = blockdb.create_table("t.out.eth", "block_event", {"n": "UINT256"})
    assert [row["n"] for row in temporary_home.run(Pipeline([Trigger(EVENTS, lambda log: {"n": "12"})], table))] == [12]
    with pytest.raises(BlockXError, match="does not fit"):
        temporary_home.run(Pipeline([Trigger(EVENTS, lambda log: {"n": -1})], table))
    assert table.ranges() == []
