"""Runs one Celery worker with one process per core. The calling process submits the tasks."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from uuid import uuid4

import pyarrow.parquet as pq

from harness.trial import CORE_COUNT, TrialResult, time_call
from stack.process import Process
from stack.services import BUCKET

RESULT_TIMEOUT_SECONDS = 600


class _CeleryWorker(Process):
    def is_ready(self) -> bool:
        return "[queues]" in self.read_log()


@contextmanager
def start_worker(service_settings: Mapping[str, str], *preloaded_modules: str) -> Iterator[ModuleType]:
    """Runs a worker for the duration of the context. Yields the `celery_app` module once a first task has completed."""
    environment = {**service_settings, "BENCH_QUEUE": uuid4().hex, "PYTHONUNBUFFERED": "1"}
    os.environ.update(environment)
    command = [sys.executable, "-m", "celery", "--app", "engines.celery_app", "worker", f"--concurrency={CORE_COUNT}"]
    command += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    command += [f"--include={module}" for module in preloaded_modules]
    with _CeleryWorker("celery", Path("celery-worker").absolute(), command, environment):
        # The module reads `environment` when it is imported.
        celery_app = import_module("engines.celery_app")
        celery_app.do_nothing.delay().get(RESULT_TIMEOUT_SECONDS)
        yield celery_app


def run_backfill(service_settings: Mapping[str, str], workload_module: str, files: Sequence[Path]) -> TrialResult:
    """Runs the `WORKLOAD` of `workload_module` as one task per file, from S3 to S3."""
    with start_worker(service_settings, workload_module) as celery_app:
        s3 = celery_app.get_s3_filesystem()
        prefix = f"{BUCKET}/celery-{uuid4().hex}"
        input_keys = [f"{prefix}/in/{path.name}" for path in files]
        output_keys = [f"{prefix}/out/{path.name}" for path in files]
        for path, input_key in zip(files, input_keys, strict=True):
            with s3.open_output_stream(input_key) as stream:
                stream.write(path.read_bytes())

        def transform_files() -> None:
            pending_results = [
                celery_app.transform_file.delay(workload_module, input_key, output_key)
                for input_key, output_key in zip(input_keys, output_keys, strict=True)
            ]
            for result in pending_results:
                result.get(RESULT_TIMEOUT_SECONDS)

        seconds, _ = time_call(transform_files)
        output = import_module(workload_module).WORKLOAD.create_output()
        for path, output_key in zip(files, output_keys, strict=True):
            pq.write_table(pq.read_table(output_key, filesystem=s3), output.directory / path.name)
    return TrialResult(seconds, output)
