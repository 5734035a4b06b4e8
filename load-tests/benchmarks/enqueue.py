"""The time to submit a backfill as long as Ethereum's history, and to query its status."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import blockx
from benchmarks.transfer import WORKLOAD
from engines import fleet
from harness.report import Measurement, ReportRow
from harness.runner import Runner
from harness.services import start_services
from harness.trial import BenchmarkError, Case, TrialResult, time_call
from inputs.chains import BUNDLE_SIZE
from inputs.sparse import get_sparse_logs

STEP_TITLES = {"submit": "Enqueueing {:,} bundles", "status": "The status of {:,} bundles"}


def _time_step(step: str, service_settings: Mapping[str, str], raw_directory: Path, bundle_count: int) -> TrialResult:
    """Runs both steps on a fleet without workers, and returns the time of `step`."""
    with fleet.start_fleet(service_settings, worker_count=0):
        blockx.import_files(raw_directory, "eth")
        pipeline = fleet.create_pipeline(WORKLOAD, "chain.event.eth")
        submit_seconds, job = time_call(lambda: pipeline.start(1, bundle_count * BUNDLE_SIZE))
        status_seconds, status = time_call(job.status)
    if status["tasks"] != bundle_count:
        raise BenchmarkError(f"expected {bundle_count} enqueued tasks, but the job has {status['tasks']}")
    return TrialResult(submit_seconds if step == "submit" else status_seconds)


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    bundle_count = runner.scale_count(25_000)
    raw_directory = get_sparse_logs(bundle_count, nonempty_count=1)
    with start_services() as service_settings:
        cases = [
            Case(step, partial(_time_step, step, service_settings, raw_directory, bundle_count)) for step in STEP_TITLES
        ]
        results = runner.run_cases(*cases)
    for title, result in zip(STEP_TITLES.values(), results, strict=True):
        yield ReportRow(title.format(bundle_count), Measurement.from_seconds(result.seconds).text)
