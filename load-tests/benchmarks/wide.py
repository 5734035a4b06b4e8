"""Wide traces copied with every column, so that no column and no row can be skipped."""

from collections.abc import Iterator

from engines.cases import compare_with_fastest_pool
from engines.workload import Record, Workload
from harness.report import ReportRow
from harness.runner import Runner
from inputs.chains import create_trace_chain


def add_depth(row: Record) -> Record:
    path = row["trace_address"]
    return {**row, "depth": path.count(",") + 1 if path else 0}


WORKLOAD = Workload(
    add_depth,
    columns={
        "tx_id": "TXID",
        "trace_address": "STRING",
        "type": "STRING",
        "call_type": "STRING",
        "from_addr": "ADDRESS",
        "to_addr": "ADDRESS",
        "value": "UINT256",
        "input": "HEXSTRING",
        "output": "HEXSTRING",
        "gas_limit": "INT",
        "gas_used": "INT",
        "error": "STRING",
        "depth": "INT",
    },
)


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    return compare_with_fastest_pool(runner, "Wide trace pass-through", WORKLOAD, create_trace_chain(runner))
