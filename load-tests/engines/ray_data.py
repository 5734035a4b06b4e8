"""Ray Data's `flat_map`, on a single-node local cluster."""

import os
from collections.abc import Sequence
from pathlib import Path

from engines.warm_up import time_after_warm_up
from engines.workload import Record, Workload
from harness.trial import CORE_COUNT, TrialResult


def run_workload(workload: Workload, files: Sequence[Path]) -> TrialResult:
    _declare_local_cluster()
    import ray

    udf = workload.create_udf()

    def transform_row(row: Record) -> list[Record]:
        record = udf(row)
        return [] if record is None else [record]

    def transform_files(paths: list[str], output_directory: str) -> None:
        source = ray.data.read_parquet(paths, columns=workload.input_columns)
        source.flat_map(transform_row).write_parquet(output_directory, compression="zstd")

    with ray.init("local", num_cpus=CORE_COUNT, include_dashboard=False, _node_ip_address="127.0.0.1"):
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        # The v2 reader starts actors for every read, which takes seconds and has no benefit on local files.
        context.use_datasource_v2 = False
        return time_after_warm_up(transform_files, workload, files)


def _declare_local_cluster() -> None:
    """Without this file in `$HOME`, Ray queries cloud metadata endpoints even when usage statistics are disabled."""
    os.environ["HOME"] = os.getcwd()
    Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
