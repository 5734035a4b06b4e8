"""Killed, interrupted and concurrent backfills produce the same rows as an uninterrupted run."""

import os
import random
import signal

import pytest

import blockdb
from support import expect_backfill_error, load_logs, make_log, make_pipeline, read_rows, wait_until

from .amounts import TARGET, build_pipeline, build_source, get_expected_amounts, read_amounts
from .processes import is_running, start_driver, wait_for_exit

BUNDLE_COUNT = 40
LAST_HEIGHT = BUNDLE_COUNT * 1000
SLOW_SOURCE = "import time\ndef _(row):\n    time.sleep(0.01)\n    return [{'amount': int(row['data'], 16)}] * 50"
INFINITE_LOOP_SOURCE = build_source(at_height=1500, statement="while True: pass")


@pytest.fixture
def large_backfill():
    """Returns an empty target table and the rows that an uninterrupted backfill of `BUNDLE_COUNT` bundles writes."""
    load_logs([make_log(height, amount=height) for height in range(250, LAST_HEIGHT + 1, 250)], (1, LAST_HEIGHT))
    blockdb.create_table("test.clean", "block_event", {"amount": "UINT256"})
    make_pipeline(SLOW_SOURCE, "test.clean").backfill(1)
    return blockdb.create_table(TARGET, "block_event", {"amount": "UINT256"}), read_rows("test.clean")


def count_committed_bundles(table):
    return sum(last - first + 1 for first, last in table.ranges()) // 1000


def wait_until_blocked(table):
    wait_until(lambda: table.ranges() == [(1, 1000), (2001, 4000)], "all bundles except the blocked one to commit")


@pytest.fixture(autouse=True)
def two_executors(monkeypatch):
    monkeypatch.setenv("BLOCKX_EXECUTORS", "2")


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=lambda signal_number: signal_number.name)
def test_interrupted_backfill_resumes_unfinished_spans_and_matches_clean_run(large_backfill, signal_number):
    table, expected_rows = large_backfill
    for min_commits in [0, *sorted(random.Random(signal_number).sample(range(1, BUNDLE_COUNT - 10), 4))]:
        with start_driver(SLOW_SOURCE, 1, LAST_HEIGHT) as process:
            wait_until(
                lambda min_commits=min_commits: (
                    process.poll() is not None or (process.children() and count_committed_bundles(table) >= min_commits)
                ),
                f"{min_commits} spans",
            )
            children = process.children(recursive=True) if process.poll() is None else []
            if children and signal_number == signal.SIGKILL:
                process.kill()
            elif children:
                os.killpg(process.pid, signal_number)
            assert wait_for_exit(process)[0] in (0, -signal_number)
        wait_until(lambda children=children: not any(map(is_running, children)), "the executors to exit", 20)
        committed_ranges = table.ranges()
        assert read_rows(TARGET, allow_gaps=True) == [
            row
            for row in expected_rows
            if any(first <= row["block_height"] <= last for first, last in committed_ranges)
        ]
    committed_count = count_committed_bundles(table)
    summary = make_pipeline(SLOW_SOURCE, TARGET).backfill(1)
    assert (summary.skipped, summary.succeeded) == (committed_count, BUNDLE_COUNT - committed_count)
    assert read_rows(TARGET) == expected_rows


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], ids=lambda signal_number: signal_number.name
)
def test_executor_in_infinite_loop_exits_with_driver(table, signal_number):
    with start_driver(INFINITE_LOOP_SOURCE, 1, 4000, call_timeout=600) as process:
        wait_until_blocked(table)
        children = process.children(recursive=True)
        process.send_signal(signal_number)
        assert wait_for_exit(process)[0] == -signal_number
    wait_until(lambda: not any(map(is_running, children)), "the executors to exit", 20)
    build_pipeline().backfill(1)
    assert read_amounts() == get_expected_amounts(1)


def test_spans_of_killed_executor_are_retried(large_backfill):
    table, expected_rows = large_backfill
    with start_driver(SLOW_SOURCE, 1, LAST_HEIGHT) as process:
        wait_until(lambda: count_committed_bundles(table) >= 3, "3 committed spans")
        for executor in process.children(recursive=True):
            executor.kill()
        assert wait_for_exit(process)[0] == 0
    assert read_rows(TARGET) == expected_rows


def test_concurrent_processes_backfill_overlapping_ranges(large_backfill):
    table, expected_rows = large_backfill
    with (
        start_driver(SLOW_SOURCE, 1, 25_500) as first,
        start_driver(SLOW_SOURCE, 12_345, LAST_HEIGHT) as second,
        start_driver(SLOW_SOURCE, 1, LAST_HEIGHT) as third,
    ):
        assert [wait_for_exit(process) for process in (first, second, third)] == [(0, "")] * 3
    assert (read_rows(TARGET), table.ranges()) == (expected_rows, [(1, LAST_HEIGHT)])


def test_newer_run_supersedes_unfinished_spans_of_older_run(table):
    with start_driver(INFINITE_LOOP_SOURCE, 1, 4000, call_timeout=600) as older_process:
        wait_until_blocked(table)
        build_pipeline(2).backfill(1)
        exit_code, stderr = wait_for_exit(older_process)
    assert exit_code == 1 and "SUPERSEDED" in stderr
    assert read_amounts() == get_expected_amounts(1, factor=2)


def test_active_writer_excludes_second_writer(table):
    with start_driver(INFINITE_LOOP_SOURCE, 1, 4000, call_timeout=600, name="busy"):
        wait_until_blocked(table)
        assert "busy" in str(expect_backfill_error(build_pipeline(name="other"), 1001, 2000))


def test_span_commits_new_rows_when_source_changes_during_run(table, barrier, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    with start_driver(
        "import barrier\n" + build_source(at_height=1500, statement="barrier.wait()"), 1, 4000
    ) as process:
        barrier.wait_for_executors()
        load_logs([make_log(1500, amount=7)], (1500, 1500))
        barrier.release()
        exit_code, error_output = wait_for_exit(process)
    assert exit_code == 0
    # The driver reports the requeue only if it polls during the backoff.
    assert error_output == "" or "chain.event.eth changed from block 1500" in error_output
    assert read_amounts(block_start=1001, block_end=2000) == [(1001, 1001), (1500, 7), (2000, 2000)]
