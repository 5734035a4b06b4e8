"""A filter that keeps about 1% of logs, written with `row.get` and nested ifs."""

from collections.abc import Iterator

import pyarrow.compute as pc

from benchmarks.transfer import TRANSFER_TOPIC
from blockx.sample import token_address
from engines.cases import compare_with_fastest_pool
from engines.workload import Record, Workload
from harness.report import ReportRow
from harness.runner import Runner
from inputs.chains import create_log_chain

SELECTED_TOKENS = {token_address(rank) for rank in (6, 8)}


def decode_selected_transfer(row: Record) -> Record | None:
    if row.get("topic0") == TRANSFER_TOPIC:
        token = row.get("address")
        if token in SELECTED_TOKENS:
            return {"token": token, "tx_id": row.get("tx_id"), "amount": int(row.get("data", "0x0"), 16)}
    return None


WORKLOAD = Workload(
    decode_selected_transfer,
    columns={"token": "ADDRESS", "tx_id": "TXID", "amount": "UINT256"},
    input_columns=["tx_id", "address", "topic0", "data"],
    arrow_filter=(pc.field("topic0") == TRANSFER_TOPIC) & pc.field("address").isin(sorted(SELECTED_TOKENS)),
)


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    return compare_with_fastest_pool(runner, "Filter that keeps 1%", WORKLOAD, create_log_chain(runner))
