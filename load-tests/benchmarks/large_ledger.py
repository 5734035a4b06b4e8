"""How long ledger operations on 400,000 bundles take, and how long they block a writer in another process."""

import multiprocessing
import sqlite3
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import NamedTuple, TypeVar

import blockdb
import blockx
from harness.cache import create_scratch_directory
from harness.homes import HOME
from harness.process import run_in_subprocess
from harness.report import Measurement, ReportRow, report_max_ratio
from harness.runner import Runner
from harness.trial import time_call
from inputs.chains import BUNDLE_SIZE
from inputs.sparse import get_sparse_logs

T = TypeVar("T")

SOURCE_TABLE = "chain.event.eth"
MAX_LOCK_WAIT_SECONDS = 1.0
_PROBE_INTERVAL_SECONDS = 0.002


class OperationTiming(NamedTuple):
    name: str
    seconds: float
    longest_wait_seconds: float
    """The longest time that another process waited for the ledger's write lock during the operation."""


def _probe_write_lock(ledger_path: Path, longest_wait: "Synchronized[float]") -> None:
    """Acquires and releases the ledger's write lock until killed, and stores the longest wait in `longest_wait`."""
    connection = sqlite3.connect(ledger_path, timeout=600, isolation_level=None)
    while True:
        seconds, _ = time_call(lambda: connection.executescript("BEGIN IMMEDIATE; ROLLBACK"))
        longest_wait.value = max(longest_wait.value, seconds)
        time.sleep(_PROBE_INTERVAL_SECONDS)


def _create_pipeline(target_table: str, function_body: str) -> blockx.Pipeline:
    table = blockdb.create_table(target_table, "block_event", {"value": "INT"})
    function = blockx.Function(source_code=f"import time\ndef _(row):\n    {function_body}")
    return blockx.Pipeline([blockx.Trigger(SOURCE_TABLE, function)], table)


def _wait_until_finished(job: blockx.Job) -> None:
    while job.status()["state"] == "running":
        time.sleep(_PROBE_INTERVAL_SECONDS)


def _measure_operations(raw_directory: Path, last_block: int) -> list[OperationTiming]:
    # Creates the ledger, which the probe opens.
    blockdb.tables()
    context = multiprocessing.get_context("spawn")
    longest_wait = context.Value("d", 0.0)
    probe = context.Process(target=_probe_write_lock, args=(HOME.absolute() / "ledger.sqlite", longest_wait))
    probe.start()
    timings = []

    def time_operation(name: str, operation: Callable[[], T]) -> T:
        longest_wait.value = 0.0
        seconds, result = time_call(operation)
        # The probe reports a wait only after it has acquired the lock.
        time.sleep(0.3)
        timings.append(OperationTiming(name, seconds, longest_wait.value))
        return result

    try:
        time_operation("Import, in one commit", lambda: blockx.import_files(raw_directory, "eth"))
        blocked_pipeline = _create_pipeline("bench.blocked.eth", "time.sleep(20)")
        time_operation("Submit", lambda: blocked_pipeline.start(1, last_block))
        edited_pipeline = _create_pipeline("bench.blocked.eth", "time.sleep(21)")
        job = time_operation("Supersede", lambda: edited_pipeline.start(1, last_block))
        time_operation("Cancel", job.cancel)
        failing_pipeline = _create_pipeline("bench.failing.eth", "return 1 / 0")
        time_operation("Abort", lambda: _wait_until_finished(failing_pipeline.start(1, last_block)))
        time_operation("Query of one block", lambda: blockdb.Table(SOURCE_TABLE).to_arrow(last_block, last_block))
        time_operation("Drop", lambda: blockdb.drop_table(SOURCE_TABLE))
        time_operation("Purge after the drop", blockdb.gc)
    finally:
        probe.kill()
    return timings


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    bundle_count = runner.scale_count(400_000)
    job = partial(_measure_operations, get_sparse_logs(bundle_count, nonempty_count=1), bundle_count * BUNDLE_SIZE)
    with create_scratch_directory() as directory:
        timings, _ = run_in_subprocess(job, directory)
    limit = Measurement.from_seconds(MAX_LOCK_WAIT_SECONDS)
    for timing in timings:
        duration = Measurement.from_seconds(timing.seconds)
        title = f"{timing.name} at {bundle_count:,} bundles ({duration.text}): longest wait of another writer"
        yield report_max_ratio(1, title, Measurement.from_seconds(timing.longest_wait_seconds), "the limit", limit)
