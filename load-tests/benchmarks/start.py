"""The wall-clock time of a script that backfills one block, including interpreter start-up."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.report import Measurement, ReportRow, report_max_ratio
from harness.runner import Runner
from harness.trial import Case, TrialResult, time_call
from inputs.chains import create_log_chain

SCRIPT = """
import blockdb
from blockx import Pipeline, Trigger

def extract_address(row):
    return {"address": row["address"]}

table = blockdb.create_table("bench.emitter.eth", "block_event", {"address": "ADDRESS"})
summary = Pipeline([Trigger("chain.event.eth", extract_address)], table).backfill(500, 500)
assert summary.written_rows == summary.input_rows and summary.succeeded == 1
print(summary)
"""


def _time_python(*arguments: str) -> TrialResult:
    seconds, _ = time_call(lambda: subprocess.run([sys.executable, *arguments], check=True))
    return TrialResult(seconds)


def _time_script() -> TrialResult:
    Path("one_block.py").write_text(SCRIPT)
    return _time_python("one_block.py")


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    baseline_case = Case("`import pyarrow.parquet`", partial(_time_python, "-c", "import pyarrow.parquet"))
    blockx_case = Case("BlockX", _time_script, create_log_chain(runner).get_home())
    blockx_result, baseline_result = runner.run_cases(blockx_case, baseline_case)
    blockx_time = Measurement.from_seconds(blockx_result.seconds)
    baseline_time = Measurement.from_seconds(baseline_result.seconds)
    yield report_max_ratio(2, "One-block script, start to result", blockx_time, baseline_case.name, baseline_time)
