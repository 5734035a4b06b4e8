"""One bundle runs on all executors in parallel, and its rows are streamed in bounded memory."""

import blockdb
from support import load_logs, make_log, make_pipeline, read_rows, wait_until

from .amounts import TARGET
from .processes import get_resident_mb, start_driver, wait_for_exit


def test_bundle_runs_on_all_executors_and_preserves_row_order(barrier, monkeypatch):
    monkeypatch.setenv("BLOCKX_EXECUTORS", "3")
    load_logs([make_log(height) for height in range(1, 301)], (1, 1000))
    blockdb.create_table(TARGET, "block_event", {"amount": "INT"})
    code = "import barrier\ndef _(row):\n    barrier.wait()\n    return {'amount': row['block_height']}"
    future = barrier.submit(make_pipeline(code, TARGET).backfill, 1)
    assert len(barrier.wait_for_executors(3)) == 3
    barrier.release()
    future.result()
    assert [row["amount"] for row in read_rows(TARGET)] == list(range(1, 301))


def test_module_state_is_reset_for_each_span(table):
    code = "seen = []\ndef _(row):\n    seen.append(row)\n    return {'amount': len(seen)}"
    for height in (1, 2, 500):
        make_pipeline(code, TARGET).backfill(height, height)
    assert [row["amount"] for row in read_rows(TARGET, allow_gaps=True)] == ["1"] * 3


def test_large_output_is_streamed_in_bounded_memory(monkeypatch):
    monkeypatch.setenv("BLOCKX_EXECUTORS", "2")
    load_logs([make_log(1 + n) for n in range(1000)], (1, 1000))
    table = blockdb.create_table(TARGET, "block_event", {"text": "TEXT"})
    code = "def _(row): return [{'text': row['id'] + str(n).ljust(4000)} for n in range(200)]"
    resident_mb_samples = []
    with start_driver(code, 1, 1000) as process:

        def sample_memory_and_check_exit():
            resident_mb_samples.append(get_resident_mb(process))
            return process.poll() is not None

        wait_until(sample_memory_and_check_exit, "the backfill", 120)
        assert wait_for_exit(process) == (0, "")
    assert table.describe()["rows"] == 200_000
    assert max(resident_mb_samples) < 500, "the output is 800 MB"
