"""A CPU-bound row function that dominates the run time, passed as source code."""

from collections.abc import Iterator

from engines.cases import compare_with_fastest_pool
from engines.workload import Workload
from harness.report import ReportRow
from harness.runner import Runner
from inputs.chains import create_log_chain

SOURCE = """
def _(row):
    '''The invariant of a two-coin stable pool by Newton's method, for a range of amplifications.'''
    x = int(row["data"][2:66] or "0", 16) % 2**112 + 10**18
    y = x + x * (row["log_index"] + 1) // 50
    total = 0
    for amplification in range(100, 1100, 100):
        d, previous = x + y, 0
        for step in range(255):
            product = d * d // (2 * x) * d // (2 * y)
            d, previous = (amplification * (x + y) + 2 * product) * d // ((amplification - 1) * d + 3 * product), d
            if abs(d - previous) <= 1:
                break
        total += d
    return {"pool": row["address"], "invariant": total // 10}
"""

WORKLOAD = Workload(
    SOURCE, columns={"pool": "ADDRESS", "invariant": "UINT256"}, input_columns=["log_index", "address", "data"]
)


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    return compare_with_fastest_pool(
        runner, "Compute-heavy function", WORKLOAD, create_log_chain(runner, logs_per_block=25)
    )
