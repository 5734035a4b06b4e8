"""Import coverage, validation, and the rules for overwriting existing rows."""

import pytest

import blockdb
import blockx
from support import EVENTS, encode_word, load_logs, make_address, make_log, read_rows, run_cli

from .chain import make_chain
from .formats import to_etl_rows, write_cryo, write_csv, write_etl, write_json_lines

CHAIN = make_chain(996, 1006)
LOGS = [make_log(height, index) for height in (5, 1000, 1001, 2500) for index in range(2)]


def test_import_is_idempotent(tmp_path):
    write_cryo(CHAIN, tmp_path / "files")
    blockx.import_files(tmp_path / "files", "eth")
    original_rows = {table.name: read_rows(table.name) for table in blockdb.tables()}
    second_report = blockx.import_files(tmp_path / "files", "eth")
    assert [(table.written_spans, table.unchanged_spans) for table in second_report.tables] == [(0, 2)] * 4
    assert {name: read_rows(name) for name in original_rows} == original_rows


def test_reimport_adds_rows_and_updates_values():
    load_logs(LOGS, (1, 3000))
    load_logs([make_log(5, 0, amount=9), *LOGS[1:], make_log(2500, 2)], (1, 3000))
    assert [int(row["data"], 16) for row in read_rows(EVENTS)] == [9] + [1] * 8


@pytest.mark.parametrize(
    ("logs", "expected_message"),
    [
        (LOGS[:-1], r"remove rows.*2500"),
        ([], r"remove rows"),
        ([*LOGS[:-1], make_log(2500, 1, transaction_hash=None)], r"blank.*tx_id.*2500"),
    ],
    ids=["one row", "every row", "a value"],
)
def test_data_loss_is_rejected_unless_forced(logs, expected_message):
    load_logs(LOGS, (1, 3000))
    original_rows = read_rows(EVENTS)
    with pytest.raises(blockx.InvalidError, match=expected_message):
        load_logs(logs, (1, 3000))
    assert read_rows(EVENTS) == original_rows
    load_logs(logs, (1, 3000), force=True)
    assert [row["tx_id"] for row in read_rows(EVENTS)] == [log["transaction_hash"] for log in logs]


def test_partial_import_replaces_only_its_heights():
    load_logs([make_log(height) for height in range(1, 11)], (1, 10))
    load_logs([make_log(5, amount=7)], (4, 6), force=True)
    amounts_by_height = {row["block_height"]: int(row["data"], 16) for row in read_rows(EVENTS)}
    assert amounts_by_height == {1: 1, 2: 1, 3: 1, 5: 7, 7: 1, 8: 1, 9: 1, 10: 1}
    assert blockdb.Table(EVENTS).ranges() == [(1, 10)]


@pytest.mark.parametrize(
    ("name", "blocks", "expected_range"),
    [
        ("logs_00000001_00003000.json", (3, 2600), (3, 2600)),
        ("logs_00000001_00003000.json", None, (1, 3000)),
        ("export.json", None, (5, 2500)),
    ],
)
def test_coverage_precedence_is_blocks_then_file_name_then_rows(tmp_path, name, blocks, expected_range):
    blockx.import_files(write_json_lines(tmp_path / name, LOGS), "eth", blocks)
    assert blockdb.Table(EVENTS).ranges() == [expected_range]
    assert len(read_rows(EVENTS)) == len(LOGS)


def test_missing_file_is_gap_until_imported(tmp_path):
    first, middle, last = (
        write_cryo(CHAIN.slice_blocks(*span), tmp_path)["logs"] for span in [(996, 997), (998, 1002), (1003, 1006)]
    )
    blockx.import_files([first, last], "eth")
    table = blockdb.Table(EVENTS)
    assert (table.ranges(), table.ready_height) == ([(996, 997), (1003, 1006)], 997)
    blockx.import_files(middle, "eth")
    assert (table.ranges(), table.ready_height) == ([(996, 1006)], 1006)
    assert [row["data"] for row in read_rows(EVENTS)] == [row["data"] for row in CHAIN.rows["event"]]


def test_invalid_last_row_creates_no_tables(tmp_path):
    traces = write_etl(CHAIN, tmp_path / "files")["traces"]
    *valid_rows, last = to_etl_rows(CHAIN, "trace")
    write_csv(traces, [*valid_rows, last | {"value": "plenty"}])
    with pytest.raises(blockx.InvalidError, match=r"traces_.*1006.*plenty"):
        blockx.import_files(tmp_path / "files", "eth")
    assert blockdb.tables() == []


def test_data_loss_in_one_table_aborts_whole_import(tmp_path):
    paths = write_etl(CHAIN, tmp_path / "files")
    blockx.import_files(paths["traces"], "eth")
    original_rows = read_rows("chain.trace.eth")
    write_csv(paths["traces"], to_etl_rows(CHAIN, "trace")[1:])
    result = run_cli("import", "files", "--chain", "eth", check=False)
    assert result.returncode == 1
    assert "remove rows" in result.stderr and "force" in result.stderr
    assert [table.name for table in blockdb.tables() if table.ranges()] == ["chain.trace.eth"]
    assert read_rows("chain.trace.eth") == original_rows
    run_cli("import", "files", "--chain", "eth", "--force")
    assert len(read_rows("chain.trace.eth")) == len(original_rows) - 1


def test_conflicting_row_error_reports_both_files(tmp_path):
    paths = [write_json_lines(tmp_path / f"copy{amount}.json", [make_log(5, amount=amount)]) for amount in (1, 2)]
    with pytest.raises(blockx.InvalidError, match=r"about data(?=.*copy1\.json)(?=.*copy2\.json)"):
        blockx.import_files(paths, "eth")


def test_logs_from_different_fork_are_rejected(tmp_path):
    blockx.import_files(write_etl(CHAIN, tmp_path)["blocks"], "eth")
    with pytest.raises(blockx.InvalidError, match=r"block 1001 .*fork"):
        load_logs([make_log(1001)], (1001, 1001))


@pytest.mark.parametrize(
    ("overrides", "column"),
    [
        ({"address": make_address(1)[:-2]}, "address"),
        ({"data": "0xzz"}, "data"),
        ({"topics": [encode_word(1)[:20]]}, "topic0"),
        ({"transaction_hash": "0x12"}, "tx_id"),
        ({"log_index": 1.5}, "log_index"),
        ({"block_timestamp": "last week"}, "block_timestamp"),
    ],
)
def test_invalid_value_error_reports_file_block_and_column(overrides, column):
    with pytest.raises(blockx.InvalidError, match=rf"logs_.*\.json.*block 77.*{column}"):
        load_logs([make_log(76), make_log(77) | overrides], (1, 100))


def test_transaction_id_is_validated_lowercase_hash(tmp_path):
    tx = to_etl_rows(CHAIN, "tx")[0]
    blockx.import_files(write_csv(tmp_path / "upper.csv", [tx | {"hash": tx["hash"].upper()}]), "eth")
    assert [row["id"] for row in read_rows("chain.tx.eth")] == [tx["hash"]]
    with pytest.raises(blockx.InvalidError, match=r"truncated\.csv.*block 996 is not a transaction hash"):
        blockx.import_files(write_csv(tmp_path / "truncated.csv", [tx | {"hash": tx["hash"][:20]}]), "other")


def test_unknown_trace_type_is_rejected(tmp_path):
    trace = to_etl_rows(CHAIN, "trace")[0] | {"trace_type": "call."}
    with pytest.raises(blockx.InvalidError, match=r'invalid\.csv: "call\." in block 996 is not a type of trace'):
        blockx.import_files(write_csv(tmp_path / "invalid.csv", [trace]), "eth")
