"""Creates a benchmark case for an engine and a workload, and compares BlockX with the fastest process pool."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from blockx import Function
from engines import daft_udf, duckdb_udf, embedded, pools, ray_data
from engines.workload import Workload
from harness.report import Measurement, ReportRow, report_min_ratio
from harness.runner import Runner
from harness.trial import Case
from inputs.chains import Chain

# Key in `--peers` -> (display name, function that runs a workload).
_POOL_PEERS = {
    "plain": ("plain pool", pools.run_plain_pool),
    "pruned": ("pruned pool", pools.run_pruned_pool),
    "expert": ("expert pool", pools.run_expert_pool),
}
# These run one trial regardless of `--repeat`.
_SLOW_PEERS = {
    "ray": ("Ray Data", ray_data.run_workload),
    "daft": ("Daft", daft_udf.run_workload),
    "duckdb": ("DuckDB's Python UDF", duckdb_udf.run_workload),
}


def create_blockx_case(workload: Workload, chain: Chain, home: Path | None = None, table_count: int = 1) -> Case:
    """Returns a case in which embedded BlockX backfills `table_count` tables. `home` defaults to the chain's home."""
    code = workload.function
    function = Function(source_code=code) if isinstance(code, str) else Function(code)
    job = partial(embedded.run_backfill, chain.table, function, workload.columns, chain.last_block, table_count)
    return Case("BlockX", job, home or chain.get_home())


def create_peer_case(peer_key: str, workload: Workload, chain: Chain) -> Case:
    name, run_workload = (_POOL_PEERS | _SLOW_PEERS)[peer_key]
    return Case(name, partial(run_workload, workload, chain.get_peer_files()), run_once=peer_key in _SLOW_PEERS)


def _select_pools(runner: Runner, workload: Workload) -> list[str]:
    """Returns the requested pools, except those whose optimization does not apply to `workload`.

    If that leaves none, returns the first requested pool.
    """
    is_applicable = {
        "plain": True,
        "pruned": workload.input_columns is not None,
        "expert": workload.arrow_filter is not None,
    }
    requested_keys = [key for key in _POOL_PEERS if key in runner.peers]
    return [key for key in requested_keys if is_applicable[key]] or requested_keys[:1]


def compare_with_fastest_pool(
    runner: Runner, title: str, workload: Workload, chain: Chain, home: Path | None = None
) -> Iterator[ReportRow]:
    """The target is twice the pool's rate if the function calls take under half of the pool's time, else its rate."""
    pool_cases = [create_peer_case(key, workload, chain) for key in _select_pools(runner, workload)]
    if not pool_cases:
        return
    function_case = Case("the function alone", partial(pools.time_function_calls, workload, chain.get_peer_files()))
    blockx_case = create_blockx_case(workload, chain, home)
    blockx_result, function_result, *pool_results = runner.run_cases(blockx_case, function_case, *pool_cases)
    pool_seconds, pool_name = min(
        (result.seconds, case.name) for result, case in zip(pool_results, pool_cases, strict=True)
    )
    function_fraction = function_result.seconds / pool_seconds
    row_count = chain.count_rows()
    yield report_min_ratio(
        2 if function_fraction < 0.5 else 1,
        f"{title} (the function alone: {function_fraction:.0%} of the peer's time)",
        Measurement.from_rate(row_count, blockx_result.seconds),
        pool_name,
        Measurement.from_rate(row_count, pool_seconds),
    )
