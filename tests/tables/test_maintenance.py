"""`add_column`, table drops and garbage collection."""

import json

import pytest

import blockdb
from support import EVENTS, load_logs, make_log, make_pipeline, read_rows, run_cli
from tasks.helpers import expect_success, read_column, run_calls

TABLE = "test.table.eth"


def build_constant_pipeline(value):
    return make_pipeline(f"def _(row): return {{'id': 'x', 'n': {value}}}", TABLE)


def list_parquet_files(home):
    return set(home.rglob("*.parquet"))


@pytest.fixture(autouse=True)
def events():
    load_logs([make_log(5), make_log(1500), make_log(2500)], (1, 3000))


@pytest.fixture
def table():
    table = blockdb.create_table(TABLE, "block_event", {"n": "INT"})
    build_constant_pipeline(1).backfill(1)
    return table


@pytest.mark.parametrize(
    ("kind", "reader"),
    [("block_event", "EventTable"), ("block_state", "StateTable"), ("normal", "NormalTable"), ("time", "TimeTable")],
)
def test_added_column_is_null_in_old_rows_and_set_in_new_rows(kind, reader):
    table = blockdb.create_table(TABLE, kind, {"n": "INT"}, bucket="1h" if kind == "time" else None)
    lookup_source = f"import blockdb\ndef _(): return blockdb.{reader}({TABLE!r}).get('5').get('extra', 'no column')"
    make_pipeline("def _(row): return {'id': str(row['block_height']), 'n': 1}", TABLE).backfill(1, 2000)
    assert expect_success(run_calls(lookup_source)) == ["no column"]
    table.add_column("extra", "UINT256")
    assert expect_success(run_calls(lookup_source)) == [None]
    make_pipeline("def _(row): return {'id': str(row['block_height']), 'extra': 7}", TABLE).backfill(2001, 3000)
    assert {row["id"]: row["extra"] for row in read_rows(TABLE)} == {"5": None, "1500": None, "2500": "7"}
    assert blockdb.sql(f"select count(n), count(extra) from {TABLE}").fetchall() == [(2, 1)]
    assert [row["id"] for row in getattr(blockdb, reader)(TABLE).find("extra is null", "id")] == ["1500", "5"]


def test_adding_column_for_dropped_key_makes_spans_stale():
    table = blockdb.create_table(TABLE, "block_event", {"n": "INT"})
    pipeline = make_pipeline("def _(row): return {'n': 1, 'colour': 'red'}", TABLE)
    pipeline.backfill(1)
    table.add_column("colour", "STRING")
    pipeline.backfill(1)
    assert read_column(TABLE, "colour") == ["red"] * 3


def test_added_column_supports_sum_merge():
    table = blockdb.create_table(TABLE, "block_state", {"n": "INT"})
    build_constant_pipeline(1).backfill(1, 1000)
    table.add_column("total", "INT", merge="sum")
    make_pipeline("def _(row): return {'id': 'x', 'total': 2}", TABLE).backfill(1001)
    assert read_column(TABLE, "total") == [None, 2, 4]


def test_add_column_rejects_type_change_and_system_name(table):
    for name in ("n", "block_height"):
        with pytest.raises(blockdb.InvalidError, match=name):
            table.add_column(name, "STRING")


def test_recreated_table_has_no_old_data(table):
    lookup_source = f"import blockdb\ndef _(): return blockdb.EventTable({TABLE!r}).get('x')['n']"
    assert expect_success(run_calls(lookup_source)) == [1]
    table.drop()
    with pytest.raises(blockdb.NotFoundError):
        read_rows(TABLE)
    assert blockdb.create_table(TABLE, "block_event", {"n": "INT"}).ranges() == []
    build_constant_pipeline(2).backfill(1)
    assert expect_success(run_calls(lookup_source)) == [2]


def test_gc_removes_only_replaced_and_dropped_files(home):
    source_files = list_parquet_files(home)
    table = blockdb.create_table(TABLE, "block_event", {"n": "INT"})
    build_constant_pipeline(1).backfill(1)
    build_constant_pipeline(2).backfill(1)
    assert blockdb.gc(dry_run=True)["removed_files"] == 3 and len(list_parquet_files(home) - source_files) == 6
    assert json.loads(run_cli("gc", "--json").stdout)["removed_files"] == 3
    assert read_column(TABLE, "n") == [2, 2, 2]
    table.drop()
    blockdb.gc()
    assert list_parquet_files(home) == source_files and len(read_rows(EVENTS)) == 3


@pytest.mark.parametrize("read_api", ["sql", "batches"])
def test_gc_in_another_process_keeps_files_of_open_reader(table, read_api):
    open_reader = blockdb.sql(f"from {TABLE}").select("n") if read_api == "sql" else table.to_batches()
    build_constant_pipeline(2).backfill(1)
    assert json.loads(run_cli("gc", "--json").stdout)["removed_files"] == 0
    if read_api == "sql":
        actual = [value for (value,) in open_reader.fetchall()]
    else:
        actual = open_reader.read_all()["n"].to_pylist()
    assert actual == [1, 1, 1]
    del open_reader
    assert blockdb.gc()["removed_files"] == 3


def test_gc_keeps_replaced_source_files_of_running_task(barrier):
    blockdb.create_table(TABLE, "block_event", {"n": "INT"})
    pipeline = make_pipeline(
        "import barrier\ndef _(row):\n    barrier.wait()\n    return {'n': int(row['data'], 16)}", TABLE
    )
    future = barrier.submit(pipeline.backfill, 1, 1000)
    barrier.wait_for_executors()
    load_logs([make_log(5, amount=2)], (1, 1000), force=True)
    assert blockdb.gc()["removed_files"] == 0
    barrier.release()
    future.result()
    assert read_column(TABLE, "n") == [2]


def test_dropping_target_fails_running_task(barrier):
    table = blockdb.create_table(TABLE, "block_event", {"n": "INT"})
    pipeline = make_pipeline("import barrier\ndef _(row): return barrier.wait() or {'n': 1}", TABLE)
    future = barrier.submit(pipeline.backfill, 1, 1000)
    barrier.wait_for_executors()
    table.drop()
    blockdb.create_table(TABLE, "block_event", {"n": "INT"})
    barrier.release()
    assert "dropped" in str(future.exception())
    assert table.ranges() == []
