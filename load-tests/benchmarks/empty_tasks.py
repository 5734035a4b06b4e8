"""The throughput and round-trip latency of durably recorded no-op tasks, compared with Celery."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from statistics import median
from typing import Any, TypeAlias

import blockx
from engines import celery_peer, fleet
from harness.report import Measurement, ReportRow, report_min_ratio, report_ratio
from harness.runner import Runner
from harness.services import start_services
from harness.trial import Case, TrialResult, time_call

RunTasks: TypeAlias = Callable[[int], list[Any]]
"""Submits the given number of tasks, then waits for all their results."""

StartEngine: TypeAlias = Callable[[], AbstractContextManager[RunTasks]]

WARM_UP_TASK_COUNT = 20


def do_nothing() -> None:
    return None


@contextmanager
def _start_blockx(service_settings: Mapping[str, str]) -> Iterator[RunTasks]:
    def run_tasks(task_count: int) -> list[Any]:
        tasks = [blockx.TaskBuilder.build(config, handler) for _ in range(task_count)]
        results = blockx.results(blockx.start_tasks(tasks))
        return [result.handler_result[0] if result.task_result.success else result for result in results]

    with fleet.start_fleet(service_settings):
        config = blockx.CallListCallConfig(do_nothing, [[]])
        handler = blockx.ReturnValueResultHandler()
        yield run_tasks


@contextmanager
def _start_celery(service_settings: Mapping[str, str]) -> Iterator[RunTasks]:
    def run_tasks(task_count: int) -> list[Any]:
        pending_results = [celery_app.do_nothing.delay() for _ in range(task_count)]
        return [result.get(celery_peer.RESULT_TIMEOUT_SECONDS) for result in pending_results]

    with celery_peer.start_worker(service_settings) as celery_app:
        yield run_tasks


def _time_batch(start_engine: StartEngine, task_count: int) -> TrialResult:
    """Returns the total time of `task_count` tasks that are submitted together."""
    with start_engine() as run_tasks:
        run_tasks(WARM_UP_TASK_COUNT)
        seconds, results = time_call(partial(run_tasks, task_count))
    return TrialResult(seconds, results)


def _time_round_trip(start_engine: StartEngine, task_count: int) -> TrialResult:
    """Returns the median latency of `task_count` tasks that are submitted sequentially."""
    latencies = []
    results = []
    with start_engine() as run_tasks:
        run_tasks(WARM_UP_TASK_COUNT)
        for _ in range(task_count):
            seconds, result = time_call(partial(run_tasks, 1))
            latencies.append(seconds)
            results.append(result)
    return TrialResult(median(latencies), results)


def time_celery_round_trip(service_settings: Mapping[str, str], task_count: int) -> TrialResult:
    return _time_round_trip(partial(_start_celery, service_settings), task_count)


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    batch_size = runner.scale_count(5000)
    round_trip_count = runner.scale_count(500, minimum=5)
    with start_services() as service_settings:
        start_blockx = partial(_start_blockx, service_settings)
        start_celery = partial(_start_celery, service_settings)
        blockx_batch, celery_batch = runner.run_cases(
            Case("BlockX", partial(_time_batch, start_blockx, batch_size)),
            Case("Celery", partial(_time_batch, start_celery, batch_size)),
        )
        blockx_round_trip, celery_round_trip = runner.run_cases(
            Case("BlockX", partial(_time_round_trip, start_blockx, round_trip_count)),
            Case("Celery", partial(_time_round_trip, start_celery, round_trip_count)),
        )
    blockx_rate = Measurement.from_rate(batch_size, blockx_batch.seconds, "tasks")
    celery_rate = Measurement.from_rate(batch_size, celery_batch.seconds, "tasks")
    yield report_min_ratio(5, f"{batch_size:,} empty tasks", blockx_rate, "Celery", celery_rate)
    blockx_latency = Measurement.from_seconds(blockx_round_trip.seconds)
    celery_latency = Measurement.from_seconds(celery_round_trip.seconds)
    yield report_ratio("Empty task, median round trip", blockx_latency, "Celery", celery_latency)
