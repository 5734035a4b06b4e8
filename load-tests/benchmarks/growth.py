"""Time per row and peak memory of the transfer backfill, with ten times the rows, bundles or tables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from benchmarks.transfer import WORKLOAD
from engines.cases import create_blockx_case, create_peer_case
from harness.report import Measurement, ReportRow, report_max_ratio
from harness.runner import Runner
from harness.trial import Case
from inputs.chains import Chain, create_log_chain

MAX_GROWTH_RATIO = 1.15
MEMORY_LIMIT_BYTES = 2**30


class BackfillSize(NamedTuple):
    chain: Chain
    table_count: int = 1

    def count_rows(self) -> int:
        return self.chain.count_rows() * self.table_count

    def create_cases(self, name: str) -> tuple[Case, Case]:
        """Returns the BlockX case, and a pool case that runs once to check BlockX's output."""
        blockx_case = create_blockx_case(WORKLOAD, self.chain, table_count=self.table_count)
        pool_case = create_peer_case("expert", WORKLOAD, self.chain)
        return (
            replace(blockx_case, name=name, output_group=name, measure_memory=True),
            replace(pool_case, name=f"{name} (check)", output_group=name, run_once=True),
        )


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    base_size = BackfillSize(create_log_chain(runner, bundle_count=4, logs_per_block=100))
    sizes_by_dimension = {
        "rows": (
            BackfillSize(create_log_chain(runner, bundle_count=1, logs_per_block=500)),
            BackfillSize(create_log_chain(runner, bundle_count=1, logs_per_block=5000)),
        ),
        "bundles": (base_size, BackfillSize(create_log_chain(runner, bundle_count=40, logs_per_block=100))),
        "tables": (base_size, base_size._replace(table_count=10)),
    }
    for dimension, (small, large) in sizes_by_dimension.items():
        small_name = f"a tenth of the {dimension}"
        large_name = f"Ten times the {dimension}"
        cases = [*small.create_cases(small_name), *large.create_cases(large_name)]
        small_result, _, large_result, _ = runner.run_cases(*cases)

        small_time = Measurement.from_seconds(small_result.seconds / small.count_rows())
        large_time = Measurement.from_seconds(large_result.seconds / large.count_rows())
        yield report_max_ratio(MAX_GROWTH_RATIO, f"{large_name}: time per row", large_time, small_name, small_time)

        small_memory = Measurement.from_bytes(small_result.peak_bytes)
        large_memory = Measurement.from_bytes(large_result.peak_bytes)
        yield report_max_ratio(MAX_GROWTH_RATIO, f"{large_name}: peak memory", large_memory, small_name, small_memory)
        if dimension == "rows":
            title = f"One bundle of {large.count_rows():,} rows: peak memory"
            yield report_max_ratio(1, title, large_memory, "the limit", Measurement.from_bytes(MEMORY_LIMIT_BYTES))
