"""Timing for engines that start workers and import modules on first use."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow.parquet as pq

from engines.workload import Workload
from harness.trial import CORE_COUNT, TrialResult, time_call


def time_after_warm_up(
    transform_files: Callable[[list[str], str], None], workload: Workload, files: Sequence[Path]
) -> TrialResult:
    """Times `transform_files(paths, output_directory)` after an untimed run on two 100-row files per core."""
    sample_batch = next(pq.ParquetFile(files[0]).iter_batches(100))
    sample_paths = [str(Path(f"warm-up-{index}.parquet").absolute()) for index in range(2 * CORE_COUNT)]
    for sample_path in sample_paths:
        with pq.ParquetWriter(sample_path, sample_batch.schema) as writer:
            writer.write(sample_batch)
    transform_files(sample_paths, str(Path("warm-up").absolute()))
    output = workload.create_output()
    seconds, _ = time_call(lambda: transform_files([str(path) for path in files], str(output.directory)))
    return TrialResult(seconds, output)
