"""Every column type stores its boundary values exactly, and rejects values outside its domain."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest

import blockdb
from support import expect_backfill_error, load_logs, make_log, make_pipeline, read_rows, run_cli

TEXTS = ["", " a ", "nul\0padded\0\0", "'\"\\\n\r\t,", "\x1b[2J\u202e", "🦄\ufeff\U0010ffff", "NULL", "x" * 300_000]
BOUNDARY_VALUES = {
    **dict.fromkeys(["STRING", "TEXT"], TEXTS),
    "CHAINID": ["eth"],
    "TOKENID": ["eth", "0x" + "ab" * 20],
    "ADDRESS": ["0x" + "00" * 20, "0x" + "ff" * 20],
    **{name: ["0x" + "00" * 32, "0x" + "ff" * 32] for name in ["TXID", "BLOCKID", "HASH"]},
    "HEXSTRING": ["0x", "0x00", "0x" + "ab" * 100_000],
    "INT": [-(2**63), -1, 0, 2**53 + 1, 2**63 - 1],
    "BLOCKHEIGHT": [0, 2**63 - 1],
    "UINT256": [0, 10**18, 2**63, 10**38 - 1, 2**127, 2**128, 2**256 - 1],
    "BIGNUM": [0, -1, -(2**63) - 1, -(2**127) - 1, -(2**256), 10**1000 + 1],
    "FLOAT": [0.0, -0.0, 0.1, 5e-324, 1.7976931348623157e308, -1.7976931348623157e308],
    "BOOLEAN": [False, True],
    "TIMESTAMP": [
        datetime.min.replace(tzinfo=UTC),
        datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC),
        datetime.max.replace(tzinfo=UTC),
    ],
    "JSON": [0, False, "", "null", [], {}, 2**256 + 1, 1.0, 1e-7, {"b": [None, {"\0": "🦄"}], "a": -(2**64)}],
}
NOON = datetime(2024, 2, 29, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def single_log():
    load_logs([make_log(7)], (7, 7))


def build_constant_pipeline(columns, records):
    """Creates `test.value` with `columns`, and returns a pipeline that writes the expression `records` to it."""
    blockdb.create_table("test.value", "block_event", columns)
    return make_pipeline(f"import datetime, decimal\ndef _(row): return {records}", "test.value")


def normalize_value(column_type, cell):
    if isinstance(cell, datetime):
        return cell.replace(tzinfo=UTC)
    parse = {"UINT256": int, "BIGNUM": int, "JSON": json.loads}.get(column_type)
    return parse(cell) if parse and cell is not None else cell


def test_boundary_values_round_trip_through_arrow_sql_and_functions():
    columns = {f"a_{column_type.lower()}": column_type for column_type in BOUNDARY_VALUES}
    records = [
        {name: value} for name, column_type in columns.items() for value in [*BOUNDARY_VALUES[column_type], None]
    ]
    build_constant_pipeline(columns, repr(records)).backfill(7)
    expected = [repr([record.get(name) for name in columns]) for record in records]

    def format_rows(rows):
        return [
            repr([normalize_value(column_type, row[name]) for name, column_type in columns.items()]) for row in rows
        ]

    assert format_rows(read_rows("test.value")) == expected
    relation = blockdb.sql('select * from "test.value"')
    assert format_rows(dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()) == expected
    cli_rows = json.loads(run_cli("sql", 'select * from "test.value"', "--json").stdout)
    for row in cli_rows:
        row["a_timestamp"] = row["a_timestamp"] and datetime.fromisoformat(row["a_timestamp"])
    assert format_rows(cli_rows) == expected

    blockdb.create_table("test.seen", "block_event", {"seen": "TEXT"})
    code = f"def _(row): return {{'seen': repr([row[name] for name in {list(columns)}])}}"
    make_pipeline(code, "test.seen", "test.value").backfill(7)
    assert [row["seen"] for row in read_rows("test.seen")] == expected


def test_alternative_representations_are_normalized():
    cases = [
        ("ADDRESS", "0x" + "aB" * 20, "0x" + "ab" * 20),
        ("HEXSTRING", "0xFF", "0xff"),
        ("UINT256", str(2**256 - 1), str(2**256 - 1)),
        ("UINT256", "007", "7"),
        ("BIGNUM", "-0", "0"),
        ("FLOAT", 3, 3.0),
        ("TIMESTAMP", "2024-02-29T14:00:00+02:00", NOON),
        ("TIMESTAMP", int(NOON.timestamp()), NOON),
        ("TIMESTAMP", NOON.astimezone(timezone(timedelta(hours=-5))), NOON),
    ]
    columns = {f"c{index}": column_type for index, (column_type, _, _) in enumerate(cases)}
    record = {f"c{index}": input_value for index, (_, input_value, _) in enumerate(cases)}
    build_constant_pipeline(columns, repr(record)).backfill(7)
    [row] = read_rows("test.value")
    assert [row[name] for name in columns] == [stored_value for _, _, stored_value in cases]


def test_bignum_has_no_digit_limit():
    build_constant_pipeline({"big": "BIGNUM"}, "{'big': -(10**5000)}").backfill(7)
    assert read_rows("test.value")[0]["big"] == "-1" + "0" * 5000


INVALID_VALUES = {
    "INT": ["2**63", "-(2**63) - 1", "1.5", "True", "decimal.Decimal('1.5')"],
    "BLOCKHEIGHT": ["-1"],
    "UINT256": ["-1", "2**256", "1e18", "'1.0'", "''", "10**5000"],
    "BIGNUM": ["0.5", "'1e3'"],
    "FLOAT": ["float('nan')", "float('inf')", "2**53 + 1", "10**400"],
    "BOOLEAN": ["2", "'false'"],
    "STRING": ["5", r"b'\xff'", r"'\ud800'"],
    "ADDRESS": ["'0x' + 'a' * 39", "'0x' + 'g' * 40", "'0x' + '0' * 64"],
    "HASH": ["'0x' + 'a' * 40"],
    "HEXSTRING": ["'0xno'"],
    "TIMESTAMP": ["datetime.datetime(2024, 1, 1)", "'2024-02-30T00:00:00Z'", "1_700_000_000_000", "True"],
    "JSON": ["{1}", "[float('nan')]", "(lambda own: own.append(own) or own)([])"],
}


@pytest.mark.parametrize("column_type", INVALID_VALUES)
def test_invalid_value_error_reports_row_and_column(column_type):
    for value in INVALID_VALUES[column_type]:
        pipeline = build_constant_pipeline({"checked_column": column_type}, f"{{'checked_column': {value}}}")
        error = expect_backfill_error(pipeline, 7)
        [failure] = error.summary.failures
        assert "checked_column" in failure.message and len(failure.message) < 1000, value
        assert (failure.block, failure.row_id) == (7, "7-0"), value
