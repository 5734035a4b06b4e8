"""Read, merge and writer semantics of each table kind."""

from datetime import UTC, datetime

import pytest

import blockdb
from support import GENESIS_TIME, expect_backfill_failure, load_logs, make_address, make_log, make_pipeline, read_rows
from tasks.helpers import expect_success, read_column, run_calls, write_block

TABLE = "test.table.eth"
AMOUNT_SOURCE = "def _(row): return {'id': 'x', 'n': int(row['data'], 16)}"


def get_balance_deltas(row):
    amount = int(row["data"], 16)
    return [{"id": row["topic1"][-1], "balance": -amount}, {"id": row["topic2"][-1], "balance": amount}]


@pytest.fixture
def events():
    load_logs([make_log(5, amount=1), make_log(1500, amount=10), make_log(2500, amount=100)], (1, 3000))


@pytest.fixture
def balance_pipeline():
    transfers = [(5, 2**255, 0, 1), (1500, 7, 1, 2), (2500, 3, 2, 2)]
    load_logs(
        [
            make_log(height, 0, amount, sender=sender, receiver=receiver)
            for height, amount, sender, receiver in transfers
        ],
        (1, 3000),
    )
    blockdb.create_table(TABLE, "block_state", {"balance": "UINT256"}, start_block=1, merge={"balance": "sum"})
    return make_pipeline(get_balance_deltas, TABLE)


def test_balances_are_exact_at_every_block(balance_pipeline):
    balance_pipeline.backfill(1)
    rows = [blockdb.StateTable(TABLE, height).get_many(["1", "2"]) for height in (4, 5, 1499, 1500, 3000)]
    expected = [[None, None], [2**255, None], [2**255, None], [2**255 - 7, 7], [2**255 - 7, 7]]
    assert [[row and row["balance"] for row in pair] for pair in rows] == expected


def test_sum_read_is_rejected_while_earlier_heights_are_missing(balance_pipeline):
    balance_pipeline.backfill(1001, 3000)
    for read in (
        lambda: blockdb.StateTable(TABLE, 2000).get("1"),
        lambda: blockdb.StateTable(TABLE).get("1"),
        lambda: blockdb.sql(f"from {TABLE}"),
        lambda: read_rows(TABLE, block_start=1001, block_end=2000),
    ):
        with pytest.raises(blockdb.MissingHeightsError):
            read()


def test_summed_state_table_triggers_with_totals_and_propagates_staleness(balance_pipeline):
    balance_pipeline.backfill(1)
    blockdb.create_table("test.copy.eth", "block_event", {"balance": "BIGNUM"})
    copy_pipeline = make_pipeline("def _(row): return {'balance': row['balance']}", "test.copy.eth", TABLE, "id = '1'")
    copy_pipeline.backfill(1)
    assert read_column("test.copy.eth", "balance") == [str(2**255), str(2**255 - 7)]
    load_logs([make_log(5, amount=50, sender=0, receiver=1)], (1, 1000), force=True)
    balance_pipeline.backfill(1)
    copy_pipeline.backfill(1)
    assert read_column("test.copy.eth", "balance") == ["50", "43"]


def test_state_table_triggers_once_per_version(events):
    blockdb.create_table(TABLE, "block_state", {"n": "INT"})
    make_pipeline("def _(row): return [{'id': 'x', 'n': 0}, {'id': 'x', 'n': row['block_height']}]", TABLE).backfill(1)
    blockdb.create_table("test.copy.eth", "block_event", {"n": "INT"})
    make_pipeline("def _(row): return {'n': row['n']}", "test.copy.eth", TABLE).backfill(1)
    assert read_column("test.copy.eth", "n") == [5, 1500, 2500]


def test_daily_volume_sums_within_utc_days():
    midnight_height = (86_400 - GENESIS_TIME % 86_400 + 11) // 12
    load_logs(
        [
            make_log(1, amount=1),
            make_log(midnight_height - 1, amount=2),
            make_log(midnight_height, amount=4),
            make_log(1500, amount=8),
        ],
        (1, 2000),
    )
    blockdb.create_table(TABLE, "time", {"n": "UINT256"}, merge={"n": "sum"}, bucket="1d")
    make_pipeline(AMOUNT_SOURCE, TABLE).backfill(1)
    days = blockdb.sql(f"select time_at, n::int from {TABLE} order by 1").fetchall()
    assert days == [(datetime(2023, 11, 14, tzinfo=UTC), 3), (datetime(2023, 11, 15, tzinfo=UTC), 12)]


def test_time_table_returns_latest_value_at_or_before_time():
    table = blockdb.create_table(TABLE, "time", {"n": "INT"}, bucket="1h")
    table.upsert([{"id": "x", "time_at": "2024-01-01T12:30:00+02:00", "n": 1}])
    table.upsert([{"id": "x", "time_at": datetime(2024, 1, 1, 15, tzinfo=UTC), "n": 2}])
    rows = [blockdb.TimeTable(TABLE, f"2024-01-01T{time}Z").get("x") for time in ("09:59:59", "14:59:59", "15:00:00")]
    assert [row and (row["time_at"].hour, row["n"]) for row in rows] == [None, (10, 1), (15, 2)]
    with pytest.raises(blockdb.InvalidError, match="time_at"):
        table.upsert([{"id": "x", "n": 3}])


def test_upsert_updates_only_supplied_fields():
    table = blockdb.create_table(TABLE, "normal", {"a": "INT", "b": "INT", "c": "INT"})
    table.upsert([{"id": "x", "a": 1, "b": 2, "c": 3}])
    table.upsert([{"id": "x", "b": None}, {"id": "x", "c": 4}])
    assert read_rows(TABLE) == [{"id": "x", "a": 1, "b": None, "c": 4}]


def test_upsert_without_height_is_folded_after_all_blocks(events):
    blockdb.create_table(TABLE, "normal", {"n": "INT"}).upsert([{"id": "x", "n": -1}])
    make_pipeline(AMOUNT_SOURCE, TABLE).backfill(1)
    assert blockdb.NormalTable(TABLE).get("x") == {"id": "x", "n": -1}


def test_repeated_delta_upsert_is_summed_each_time():
    table = blockdb.create_table(TABLE, "normal", {"n": "INT"}, merge={"n": "sum"})
    for expected in (5, 10, 15):
        table.upsert([{"id": "x", "n": 5}])
        assert read_column(TABLE, "n") == [expected]


def test_sum_overflow_raises_error():
    table = blockdb.create_table(TABLE, "normal", {"count": "INT"}, merge={"count": "sum"})
    table.upsert([{"id": "x", "count": 2**62}] * 2)
    with pytest.raises(blockdb.BlockXError, match="count"):
        blockdb.NormalTable(TABLE).get("x")


def test_named_writers_are_summed_and_can_be_dropped(events):
    table = blockdb.create_table(TABLE, "normal", {"n": "INT"}, merge={"n": "sum"})
    for name in ("a", "b", "a"):
        make_pipeline(AMOUNT_SOURCE, TABLE, name=name).backfill(1, force=True)
    assert read_column(TABLE, "n") == [222]
    table.drop_writer("a")
    assert read_column(TABLE, "n") == [111]


def test_ready_height_is_minimum_over_writers(events):
    table = blockdb.create_table(TABLE, "normal", {"n": "INT"}, merge={"n": "sum"})
    make_pipeline(AMOUNT_SOURCE, TABLE, name="a").backfill(1, 3000)
    make_pipeline(AMOUNT_SOURCE, TABLE, name="b").backfill(1, 2000)
    assert table.ready_height == 2000
    assert blockdb.NormalTable(TABLE).get("x")["n"] == 22


def test_every_column_type_converts_to_python_value():
    cases = {
        "a": ("ADDRESS", make_address(0xAB).upper().replace("X", "x"), make_address(0xAB)),
        "b": ("UINT256", str(2**256 - 1), 2**256 - 1),
        "c": ("BIGNUM", -(2**300), -(2**300)),
        "d": ("TIMESTAMP", 86_400, datetime(1970, 1, 2, tzinfo=UTC)),
        "e": ("JSON", {"k": [2**70, None]}, {"k": [2**70, None]}),
        "f": ("FLOAT", 2, 2.0),
        "g": ("BOOLEAN", False, False),
    }
    table = blockdb.create_table(TABLE, "normal", {name: column_type for name, (column_type, _, _) in cases.items()})
    table.upsert([{"id": "x"} | {name: input_value for name, (_, input_value, _) in cases.items()}])
    expected = {"id": "x"} | {name: python_value for name, (_, _, python_value) in cases.items()}
    assert blockdb.NormalTable(TABLE).get("x") == expected
    source = f"import blockdb\ndef _(): return repr(blockdb.NormalTable({TABLE!r}).get('x'))"
    assert expect_success(run_calls(source)) == [repr(expected)]


def test_find_filters_orders_and_limits_as_of_block():
    blockdb.create_table(TABLE, "block_state", {"n": "UINT256"})
    write_block(TABLE, 1, [{"id": "a", "n": 9}, {"id": "b", "n": 10}, {"id": "c", "n": 2**200}])
    write_block(TABLE, 2, [{"id": "c", "n": 0}])

    def find_ids(height, **options):
        return "".join(row["id"] for row in blockdb.StateTable(TABLE, height).find(**options))

    assert (find_ids(1, order_by="-n", limit=2), find_ids(2, order_by="n desc")) == ("cb", "bac")
    assert (find_ids(1, filters="n > 9", order_by="id"), find_ids(2, filters=[("n", ">", 9)])) == ("bc", "b")
    assert (find_ids(1, filters={"n": 0}), find_ids(2, filters={"n": 0}), find_ids(2, limit=0)) == ("", "c", "")


def test_wrong_reader_class_error_suggests_correct_class():
    blockdb.create_table(TABLE, "normal", {})
    with pytest.raises(blockdb.InvalidError, match="NormalTable"):
        blockdb.StateTable(TABLE).get("x")


def test_pipeline_with_syntax_error_leaves_target_readable(events):
    blockdb.create_table(TABLE, "normal", {"n": "INT"}).upsert([{"id": "x", "n": 1}])
    assert expect_backfill_failure(make_pipeline("def _(row:", TABLE), 1).code == "BUILDER_FAILED"
    assert read_rows(TABLE) == [{"id": "x", "n": 1}]


def test_invalid_upsert_reports_row_and_changes_nothing():
    table = blockdb.create_table(TABLE, "normal", {"count": "INT"})
    with pytest.raises(blockdb.InvalidError) as exc_info:
        table.upsert([{"id": "first", "count": 1}, {"id": "second", "count": "many"}])
    assert read_rows(TABLE) == []
    assert "count" in str(exc_info.value) and "second" in str(exc_info.value)
