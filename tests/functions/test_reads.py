"""Table reads from inside functions."""

import pytest

import blockdb
import blockx
from blockx_runtime._native import connect
from support import EVENTS, expect_backfill_failure, load_logs, make_log, make_pipeline, run_cli, wait_until
from tasks.helpers import expect_failure, expect_success, read_column, run_calls, run_rows

STATE_TABLE = "test.state.eth"
OUTPUT_TABLE = "test.out.eth"
HEIGHTS = [4, 5, 6, 1500, 2500]
PRELUDE = f"import blockdb\nfrom blockx.function import call\nstate = blockdb.StateTable({STATE_TABLE!r})\n"
READER_SOURCE = PRELUDE + "def _(row): return {'n': (state.get('x') or {}).get('n')}"
WRITER_SOURCE = "def _(row): return {'id': 'x', 'n': row['block_height']}"


@pytest.fixture(autouse=True)
def create_tables():
    load_logs([make_log(height) for height in HEIGHTS], (1, 3000))
    blockdb.create_table(STATE_TABLE, "block_state", {"n": "INT"}, start_block=1)
    blockdb.create_table(OUTPUT_TABLE, "block_event", {"n": "INT"})


def backfill_state(first=1, last=3000, source=WRITER_SOURCE):
    return make_pipeline(source, STATE_TABLE, filter="block_height in (5, 1500)").backfill(first, last)


@pytest.mark.parametrize("extra_id_count", [0, 20_000], ids=["small", "large"])
def test_read_sees_state_at_end_of_source_block(extra_id_count):
    for sign in (1, -1):
        record = f"{{'id': str(id), 'n': {sign} * row['block_height']}}"
        backfill_state(source=f"def _(row): return [{record} for id in ['x', *range({extra_id_count})]]")
        make_pipeline(READER_SOURCE, OUTPUT_TABLE).backfill(1)
        assert read_column(OUTPUT_TABLE, "n") == [None, *(sign * n for n in (5, 5, 1500, 1500))]


def test_find_and_child_reads_use_source_block():
    backfill_state()
    blockx.function.save("read", PRELUDE + "import time\ndef _(): return time.sleep(0.002) or state.get_many(['x'])[0]")
    source = (
        PRELUDE + "def _(row): return [(call('read') or {}).get('n'), [match['n'] for match in state.find('n > 0')]]"
    )
    assert expect_success(run_rows(source)) == [[None, []], [5, [5]], [5, [5]]]


def test_calls_that_read_are_not_memoized_across_blocks():
    backfill_state()
    source = PRELUDE + "import time\ndef _(same): return time.sleep(0.002) or {'n': (state.get('x') or {}).get('n')}"
    blockx.Pipeline([blockx.Trigger(EVENTS, blockx.Function(source_code=source), ["same"])], OUTPUT_TABLE).backfill(1)
    assert read_column(OUTPUT_TABLE, "n") == [None, 5, 5, 1500, 1500]


def test_read_accepts_earlier_block():
    backfill_state()
    source = (
        f"import blockdb\ndef _(row): return blockdb.StateTable({STATE_TABLE!r}, row['block_height'] - 1).get('x')['n']"
    )
    assert expect_success(run_rows(source, number=2)) == [5]


@pytest.mark.parametrize("covered_range", [(1, 1000), (1001, 3000)])
def test_missing_heights_fail_task_even_if_caught(covered_range):
    backfill_state(*covered_range)
    source = PRELUDE + "def _(row):\n    try: state.get('x')\n    except BaseException: pass\n    return {'n': -1}"
    task_failure = expect_backfill_failure(make_pipeline(source, OUTPUT_TABLE), 1001, 2000)
    assert (
        task_failure.code == "CALL_FAILED"
        and STATE_TABLE in task_failure.message
        and str(1001 if covered_range[0] == 1 else 1000) in task_failure.message
    )
    assert blockdb.Table(OUTPUT_TABLE).ranges() == []


def test_unfilled_table_is_not_read_as_empty():
    assert STATE_TABLE in expect_failure(run_rows(READER_SOURCE)).message
    assert STATE_TABLE in expect_failure(run_calls(READER_SOURCE, [[None]])).message


def test_corrupt_file_fails_task_even_if_caught(home):
    existing_files = set(home.rglob("*.parquet"))
    backfill_state()
    for path in set(home.rglob("*.parquet")) - existing_files:
        path.write_bytes(b"damaged")
    source = PRELUDE + "def _(row):\n    try: return state.get('x')\n    except BaseException: return {'n': -1}"
    assert STATE_TABLE in str(expect_backfill_failure(make_pipeline(source, OUTPUT_TABLE), 1, 1000))
    assert blockdb.Table(OUTPUT_TABLE).ranges() == []


def test_read_waits_for_running_writer(barrier):
    writer_future = barrier.submit(
        backfill_state, 1, 1000, "import barrier\n" + WRITER_SOURCE.replace("return", "return barrier.wait() or")
    )
    barrier.wait_for_executors()
    reader_future = barrier.submit(make_pipeline(READER_SOURCE, OUTPUT_TABLE).backfill, 1, 1000)

    def list_delays():
        jobs = connect().call("list_jobs", limit=5)
        return [connect().call("get_job_progress", job=job["id"], after=0, wait_ms=0)["delay"] for job in jobs]

    wait_until(lambda: reader_future.done() or STATE_TABLE in str(list_delays()), "the reader to wait")
    barrier.release()
    assert writer_future.result().ok and reader_future.result().ok
    assert read_column(OUTPUT_TABLE, "n") == [None, 5, 5]


def test_task_reruns_if_input_changes_before_commit(barrier):
    backfill_state()
    source = PRELUDE + "import barrier\ndef _(row):\n    found = state.get('x')\n    barrier.wait()\n    return found"
    future = barrier.submit(make_pipeline(source, OUTPUT_TABLE).backfill, 2001, 3000)
    barrier.wait_for_executors()
    backfill_state(source="def _(row): return {'id': 'x', 'n': 0}")
    barrier.release()
    future.result()
    assert read_column(OUTPUT_TABLE, "n") == [0]


def test_reading_own_target_suggests_merge():
    assert "merge" in expect_backfill_failure(make_pipeline(READER_SOURCE, STATE_TABLE), 1).message


def test_dependency_cycle_suggests_merge():
    backfill_state()
    make_pipeline(READER_SOURCE, OUTPUT_TABLE).backfill(1)
    reverse_pipeline = make_pipeline(
        f"import blockdb\ndef _(row): blockdb.EventTable({OUTPUT_TABLE!r}).get('x')", STATE_TABLE
    )
    task_failure = expect_backfill_failure(reverse_pipeline, 1)
    assert "merge" in task_failure.message and OUTPUT_TABLE in task_failure.message


def test_dependency_between_tables_can_be_reversed():
    backfill_state()
    make_pipeline(READER_SOURCE, OUTPUT_TABLE).backfill(1)
    make_pipeline(WRITER_SOURCE, OUTPUT_TABLE).backfill(1)
    make_pipeline(
        f"import blockdb\ndef _(row): return blockdb.EventTable({OUTPUT_TABLE!r}).get('x')", STATE_TABLE
    ).backfill(1)
    assert read_column(STATE_TABLE, "n") == HEIGHTS


def test_input_change_makes_later_spans_stale():
    backfill_state()
    pipeline = make_pipeline(READER_SOURCE, OUTPUT_TABLE)
    pipeline.backfill(1)
    backfill_state(source=WRITER_SOURCE + "  # the same rows")
    assert pipeline.plan(1).due == []
    backfill_state(1001, 2000, WRITER_SOURCE.replace("row['block_height']", "7"))
    assert pipeline.plan(1).due == [(1001, 2000, "input_changed"), (2001, 3000, "input_changed")]
    pipeline.backfill(1)
    assert read_column(OUTPUT_TABLE, "n") == [None, 5, 5, 7, 7]


def test_upsert_invalidates_spans_whose_lookup_missed():
    table = blockdb.create_table("test.labels", "normal", {"n": "INT"})
    table.upsert([{"id": "other"}])
    pipeline = make_pipeline(
        "import blockdb\ndef _(row): return blockdb.NormalTable('test.labels').get('x')", OUTPUT_TABLE
    )
    assert pipeline.backfill(1).written_rows == 0
    table.upsert([{"id": "x", "n": 1}])
    pipeline.backfill(1)
    assert read_column(OUTPUT_TABLE, "n") == [1] * 5


@pytest.mark.parametrize(
    ("options", "reader"), [({"kind": "normal"}, "Normal"), ({"kind": "time", "bucket": "1h"}, "Time")]
)
def test_unwritten_upsert_table_is_not_read_as_empty(options, reader):
    table = blockdb.create_table("test.seen.eth", columns={"n": "INT"}, **options)
    source = f"import blockdb\ndef _(row): return {{'n': int(not blockdb.{reader}Table('test.seen.eth').get('x'))}}"
    for pipeline in (
        make_pipeline(source, OUTPUT_TABLE),
        make_pipeline("def _(row): pass", OUTPUT_TABLE, depends=[table.name]),
    ):
        with pytest.raises(blockx.BlockXError, match=r"test\.seen\.eth"):
            pipeline.backfill(1, 3000)
    table.upsert([])
    make_pipeline(source, OUTPUT_TABLE).backfill(1)
    assert (read_column(OUTPUT_TABLE, "n"), read_column(table.name, "n")) == ([1] * 5, [])
    make_pipeline("def _(row): return {'id': 'x'}", table, filter="block_height = 6").backfill(1)
    with pytest.raises(blockx.StaleError, match=r"test\.out\.eth is stale in blocks 1\.\.3000"):
        blockdb.sql(f'select count(*) from "{OUTPUT_TABLE}"')
    assert "is stale" in run_cli("sql", f'select count(*) from "{OUTPUT_TABLE}"', check=False).stderr
    make_pipeline(source, OUTPUT_TABLE).backfill(1)
    assert read_column(OUTPUT_TABLE, "n") == [1, 1, 0, 0, 0]


def test_unknown_table_is_named_in_error():
    assert (
        "no.such"
        in expect_failure(run_rows("import blockdb\ndef _(row): blockdb.NormalTable('no.such').get('x')")).message
    )


def test_module_level_read_without_block_fails():
    backfill_state()
    task_failure = expect_failure(run_rows(PRELUDE + "LATEST = state.get('x')\ndef _(row): return LATEST"))
    assert STATE_TABLE in task_failure.message


def test_child_module_level_read_without_block_fails():
    backfill_state()
    blockx.function.save("cached", PRELUDE + "FOUND = state.get('x')\ndef _(): return FOUND and FOUND['n']")
    assert STATE_TABLE in expect_failure(run_rows(PRELUDE + "def _(row): return call('cached')")).message


def test_recreating_table_makes_readers_stale():
    backfill_state()
    pipeline = make_pipeline(READER_SOURCE, OUTPUT_TABLE)
    pipeline.backfill(1)
    blockdb.drop_table(STATE_TABLE)
    blockdb.create_table(STATE_TABLE, "block_state", {"n": "INT"})
    backfill_state(source="def _(row): return None")
    pipeline.backfill(1)
    assert read_column(OUTPUT_TABLE, "n") == [None] * 5


def test_backfilling_before_table_start_makes_readers_stale():
    blockdb.drop_table(STATE_TABLE)
    blockdb.create_table(STATE_TABLE, "block_state", {"n": "INT"}, merge={"n": "sum"})
    backfill_state(1001, 3000)
    pipeline = make_pipeline(READER_SOURCE, OUTPUT_TABLE)
    pipeline.backfill(1001)
    backfill_state(1, 1000)
    pipeline.backfill(1001)
    assert read_column(OUTPUT_TABLE, "n") == [1505, 1505]


def test_dropping_writer_makes_readers_stale():
    table = blockdb.create_table("test.sums.eth", "normal", {"n": "INT"}, merge={"n": "sum"})
    for name in "ab":
        make_pipeline("def _(row): return {'id': 'x', 'n': 1}", table, name=name).backfill(1)
    pipeline = make_pipeline(
        "import blockdb\ndef _(row): return blockdb.NormalTable('test.sums.eth').get('x')", OUTPUT_TABLE
    )
    pipeline.backfill(1)
    table.drop_writer("a")
    pipeline.backfill(1)
    assert read_column(OUTPUT_TABLE, "n") == [1, 2, 3, 4, 5]


def test_sync_call_times_out_while_waiting_for_writer(barrier):
    blockx.function.save("read", f"import blockdb\ndef _(): return blockdb.StateTable({STATE_TABLE!r}, 5).get('x')")
    barrier.submit(backfill_state, 1, 1000, "import barrier\ndef _(row): barrier.wait()")
    barrier.wait_for_executors()
    error = barrier.submit(blockx.function.invoke, "read", timeout=0.3).exception(timeout=5)
    assert isinstance(error, blockx.FunctionInvokeError) and STATE_TABLE in str(error)
