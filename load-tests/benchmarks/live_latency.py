"""The latency from the commit of a 300-log block to the commit of its derived rows, compared with a Celery no-op."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

import blockx
from benchmarks.empty_tasks import time_celery_round_trip
from benchmarks.transfer import WORKLOAD
from engines import fleet, live
from harness.homes import HOME
from harness.report import Measurement, ReportRow, report_max_ratio
from harness.runner import Runner
from harness.services import start_services
from harness.trial import Case, TrialResult
from inputs.chains import Chain, create_log_chain


class BackgroundLoad(NamedTuple):
    """The input of a backfill that runs concurrently with the live pipeline."""

    chain: Chain
    raw_directory: Path


class Scenario(NamedTuple):
    name: str
    max_ratio: float
    service_settings: Mapping[str, str] | None = None
    """None selects embedded BlockX."""
    load: BackgroundLoad | None = None


@contextmanager
def _start_background_load(load: BackgroundLoad) -> Iterator[None]:
    """Keeps every executor busy by repeating the transfer backfill for the duration of the context."""
    blockx.import_files(load.raw_directory, "eth")
    pipeline = fleet.create_pipeline(WORKLOAD, load.chain.table)
    stop_event = Event()

    def repeat_backfill() -> None:
        while not stop_event.is_set():
            pipeline.backfill(1, load.chain.last_block, force=True)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat_backfill)
        try:
            yield
        finally:
            stop_event.set()
        future.result()


def _run_blockx(scenario: Scenario, block_count: int) -> TrialResult:
    with ExitStack() as exit_stack:
        node = exit_stack.enter_context(live.create_node())
        home = HOME.absolute()
        if scenario.service_settings:
            settings = {**scenario.service_settings, **live.get_node_settings(node)}
            running_fleet = exit_stack.enter_context(fleet.start_fleet(settings))
            home = running_fleet.scheduler.home
        pipeline = exit_stack.enter_context(live.start_pipeline(node, home))
        if scenario.load:
            exit_stack.enter_context(_start_background_load(scenario.load))
        return TrialResult(pipeline.measure_latency(block_count))


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    block_count = runner.scale_count(200, minimum=10)
    round_trip_count = runner.scale_count(500, minimum=20)
    chain = create_log_chain(runner)
    load = BackgroundLoad(chain, chain.get_raw_directory())
    with start_services() as service_settings:
        scenarios = [
            Scenario("Live block, embedded", max_ratio=5),
            Scenario("Live block, embedded, beside a backfill", max_ratio=10, load=load),
            Scenario("Live block, fleet", max_ratio=5, service_settings=service_settings),
            Scenario(
                "Live block, fleet, beside a backfill", max_ratio=10, service_settings=service_settings, load=load
            ),
        ]
        celery_case = Case("Celery", partial(time_celery_round_trip, service_settings, round_trip_count))
        blockx_cases = [Case(scenario.name, partial(_run_blockx, scenario, block_count)) for scenario in scenarios]
        celery_result, *blockx_results = runner.run_cases(celery_case, *blockx_cases)
    celery_latency = Measurement.from_seconds(celery_result.seconds)
    for scenario, result in zip(scenarios, blockx_results, strict=True):
        title = f"{scenario.name}: median latency"
        latency = Measurement.from_seconds(result.seconds)
        yield report_max_ratio(scenario.max_ratio, title, latency, "Celery's empty round trip", celery_latency)
