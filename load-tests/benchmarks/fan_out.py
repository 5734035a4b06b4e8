"""One row to many: a debit and a credit for each transfer, written with helper functions that take the row."""

from collections.abc import Iterator

from benchmarks import transfer
from benchmarks.transfer import TRANSFER_TOPIC
from engines.cases import compare_with_fastest_pool
from engines.workload import Record, Workload
from harness.report import ReportRow
from harness.runner import Runner
from inputs.chains import create_log_chain


def is_token_transfer(log: Record) -> bool:
    return log["topic0"] == TRANSFER_TOPIC and log["topic2"] is not None and log["topic3"] is None


def create_entry(log: Record, topic: str, delta: int) -> Record:
    return {"token": log["address"], "holder": f"0x{topic[-40:]}", "delta": delta}


def compute_balance_changes(log: Record) -> list[Record]:
    if not is_token_transfer(log):
        return []
    amount = int(log["data"], 16)
    return [create_entry(log, log["topic1"], -amount), create_entry(log, log["topic2"], amount)]


WORKLOAD = Workload(
    compute_balance_changes,
    columns={"token": "ADDRESS", "holder": "ADDRESS", "delta": "BIGNUM"},
    input_columns=["address", "topic0", "topic1", "topic2", "topic3", "data"],
    arrow_filter=transfer.WORKLOAD.arrow_filter,
)


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    return compare_with_fastest_pool(runner, "One row to many", WORKLOAD, create_log_chain(runner))
