"""The source tables are independent of the file format and of the import order."""

import json
import random
from datetime import UTC, datetime

import pytest

import blockdb
import blockx
from support import EVENTS, read_rows, run_cli

from .chain import make_chain
from .formats import WRITERS, to_etl_rows, write_aws, write_cryo, write_csv, write_etl

CHAIN = make_chain(996, 1006)
AMOUNT_COLUMNS = ("value", "gas_price", "base_fee_per_gas")


def generate_expected_rows(kind, format_name):
    for row in CHAIN.rows[kind]:
        row = row | {name: str(row[name]) for name in AMOUNT_COLUMNS if row.get(name) is not None}
        row["block_timestamp"] = datetime.fromtimestamp(row["block_timestamp"], UTC)
        if "value" in row:
            row |= (
                {"value": None, "value_approx": float(row["value"])} if format_name == "aws" else {"value_approx": None}
            )
        if kind == "block" and format_name.startswith("cryo"):
            row |= {"parent_id": None, "gas_limit": None}
        if row.get("type") == "reward":
            row["trace_address"] = None
        yield row


def sort_rewards(kind, rows):
    """Sorts reward traces by recipient, because they have no defined position within a block."""
    if kind != "trace":
        return rows
    return sorted(rows, key=lambda row: (row["block_height"], row["to_addr"] if row["type"] == "reward" else ""))


@pytest.mark.parametrize("format_name", WRITERS)
def test_every_format_imports_same_rows_ids_and_order(tmp_path, format_name):
    WRITERS[format_name](CHAIN, tmp_path / "files")
    blockx.import_files(tmp_path / "files", "eth")
    write_etl(CHAIN, tmp_path / "other")
    blockx.import_files(tmp_path / "other", "other")
    for kind in CHAIN.rows:
        rows = read_rows(f"chain.{kind}.eth")
        expected = list(generate_expected_rows(kind, format_name))
        projected_rows = [{name: row[name] for name in expected[0]} for row in sort_rewards(kind, rows)]
        assert projected_rows == sort_rewards(kind, expected)
        ids = [(row["id"], row.get("to_addr")) for row in rows]
        assert ids == [(row["id"], row.get("to_addr")) for row in read_rows(f"chain.{kind}.other")]
        assert len(dict(ids)) == len(rows)
        assert blockdb.Table(f"chain.{kind}.eth").ranges() == [(996, 1006)]


def test_mixed_formats_are_deduplicated_and_merged(tmp_path):
    for format_name, write in WRITERS.items():
        write(CHAIN, tmp_path / "files" / format_name)
    blockx.import_files(tmp_path / "files", "eth")
    blockx.import_files(tmp_path / "files" / "etl-csv", "other")
    for kind in CHAIN.rows:
        assert read_rows(f"chain.{kind}.eth") == read_rows(f"chain.{kind}.other")


@pytest.mark.parametrize("step", [1, -1], ids=["blocks first", "blocks last"])
def test_block_columns_are_filled_in_either_import_order(tmp_path, step):
    paths = write_cryo(CHAIN, tmp_path / "files")
    for path in list(paths.values())[::step]:
        blockx.import_files(path, "eth")
    blockx.import_files(tmp_path / "files", "together")
    for kind in CHAIN.rows:
        assert read_rows(f"chain.{kind}.eth") == read_rows(f"chain.{kind}.together")


def test_block_columns_are_null_unless_block_is_imported(tmp_path):
    blockx.import_files(write_cryo(CHAIN, tmp_path / "all")["logs"], "eth")
    assert {(row["block_id"], row["block_timestamp"]) for row in read_rows(EVENTS)} == {(None, None)}
    blockx.import_files(write_cryo(CHAIN.slice_blocks(999, 1002), tmp_path / "some")["blocks"], "eth")
    expected = [row["block_id"] if 999 <= row["block_height"] <= 1002 else None for row in CHAIN.rows["event"]]
    assert [row["block_id"] for row in read_rows(EVENTS)] == expected


def test_shuffled_overlapping_files_import_as_sorted_table(tmp_path):
    logs = to_etl_rows(CHAIN, "event")
    blockx.import_files(write_csv(tmp_path / "sorted.csv", logs), "other")
    random.Random(3).shuffle(logs)
    parts = [logs[:30], logs[20:], logs[::3] * 2]
    blockx.import_files([write_csv(tmp_path / f"{index}.csv", part) for index, part in enumerate(parts)], "eth")
    assert read_rows(EVENTS) == read_rows("chain.event.other")


def test_exact_amounts_overwrite_floats_but_not_the_reverse(tmp_path):
    float_path = write_aws(CHAIN, tmp_path)["transactions"]
    exact_paths = write_etl(CHAIN, tmp_path)
    blockx.import_files(float_path, "eth")
    blockx.import_files([exact_paths["transactions"], exact_paths["receipts"]], "eth")
    with pytest.raises(blockx.InvalidError, match=r"blank.*value"):
        blockx.import_files(float_path, "eth")
    assert [int(row["value"]) for row in read_rows("chain.tx.eth")] == [row["value"] for row in CHAIN.rows["tx"]]


def test_import_command_reports_tables_and_skipped_files(tmp_path):
    write_cryo(CHAIN, tmp_path / "files")
    (tmp_path / "files" / "notes.md").write_text("exported on Tuesday")
    report = json.loads(run_cli("import", "files", "--chain", "eth", "--blocks", "996:1006", "--json").stdout)
    counts = {f"chain.{kind}.eth": (len(rows), [[996, 1006]]) for kind, rows in CHAIN.rows.items()}
    assert {table["table"]: (table["rows"], table["ranges"]) for table in report["tables"]} == counts
    assert [skipped["path"] for skipped in report["skipped"]] == ["files/notes.md"]
