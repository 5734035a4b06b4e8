"""Latency, file count and ledger row count after 10,000 live blocks, compared with the same offset in bundle 1."""

import os
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from engines import live
from harness.cache import create_scratch_directory
from harness.process import run_in_subprocess
from harness.report import Measurement, ReportRow, report_max_ratio
from harness.runner import Runner
from inputs.chains import BUNDLE_SIZE
from stack.fleet import BLOCKX_COMMAND, Fleet

MAX_GROWTH_RATIO = 1.15
LATENCY_SAMPLE_COUNT = 300
# By default, garbage collection keeps replaced files for a day.
GC_GRACE_SECONDS = 2
SETTINGS = {"BLOCKX_GC_GRACE_MS": str(GC_GRACE_SECONDS * 1000), "BLOCKX_BACKUP_EVERY_MS": "1000"}


class Snapshot(NamedTuple):
    latency: Measurement
    file_count: Measurement
    ledger_row_count: Measurement


def _take_snapshot(pipeline: live.LivePipeline, home: Path) -> Snapshot:
    """Measures the latency of the next blocks, runs `blockx gc`, and counts the remaining files and ledger rows."""
    latency_seconds = pipeline.measure_latency(LATENCY_SAMPLE_COUNT)
    time.sleep(2 * GC_GRACE_SECONDS)
    subprocess.run([*BLOCKX_COMMAND, "gc"], check=True)
    ledger_row_count = 0
    for (table_name,) in pipeline.ledger.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
        [(row_count,)] = pipeline.ledger.execute(f"SELECT count(*) FROM {table_name}").fetchall()
        ledger_row_count += row_count
    file_count = sum(1 for _ in home.glob("tables/**/*.parquet"))
    return Snapshot(
        latency=Measurement.from_seconds(latency_seconds),
        file_count=Measurement.from_count(file_count),
        ledger_row_count=Measurement.from_count(ledger_row_count),
    )


def _measure_growth(block_count: int) -> tuple[Snapshot, Snapshot]:
    """Returns two snapshots that start `block_count` blocks apart."""
    with (
        live.create_node() as node,
        Fleet(Path("serve").absolute(), SETTINGS | live.get_node_settings(node), "serve") as fleet,
    ):
        os.environ.update(fleet.get_client_environment())
        with live.start_pipeline(node, fleet.scheduler.home) as pipeline:
            start_height = pipeline.head_height
            before = _take_snapshot(pipeline, fleet.scheduler.home)
            pipeline.advance_to(start_height + block_count)
            after = _take_snapshot(pipeline, fleet.scheduler.home)
    return before, after


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    block_count = runner.scale_count(10) * BUNDLE_SIZE
    with create_scratch_directory() as directory:
        (before, after), _ = run_in_subprocess(partial(_measure_growth, block_count), directory)
    for metric, initial, final in (
        ("median latency", before.latency, after.latency),
        ("files", before.file_count, after.file_count),
        ("ledger rows", before.ledger_row_count, after.ledger_row_count),
    ):
        title = f"After {block_count:,} live blocks: {metric}"
        yield report_max_ratio(MAX_GROWTH_RATIO, title, final, "at first", initial)
