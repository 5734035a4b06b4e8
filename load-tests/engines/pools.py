"""Peers that use a `multiprocessing` pool and pyarrow, with one task per file."""

import multiprocessing
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from engines.workload import Record, RowFunction, Workload
from harness.trial import CORE_COUNT, TrialResult, time_call

# A batch of dicts fits in the CPU cache, and a row group is large enough to compress well.
_ROWS_PER_BATCH = 2048
_ROWS_PER_GROUP = 65536


def run_plain_pool(workload: Workload, files: Sequence[Path]) -> TrialResult:
    """Reads every column, and calls the function on every row."""
    return run_expert_pool(replace(workload, input_columns=None, arrow_filter=None), files)


def run_pruned_pool(workload: Workload, files: Sequence[Path]) -> TrialResult:
    """Reads only `workload.input_columns`, and calls the function on every row."""
    return run_expert_pool(replace(workload, arrow_filter=None), files)


def run_expert_pool(workload: Workload, files: Sequence[Path]) -> TrialResult:
    """Reads only `workload.input_columns`, and calls the function on the rows that match `workload.arrow_filter`."""
    output = workload.create_output()
    # Triggers pyarrow's lazy imports before the fork, because start-up is excluded from the timing.
    pa.array([0])
    import_module("pyarrow.acero")
    task = partial(_transform_into_directory, workload, output.directory)
    with multiprocessing.get_context("fork").Pool(CORE_COUNT) as pool:
        seconds, _ = time_call(lambda: pool.map(task, files, chunksize=1))
    return TrialResult(seconds, output)


def time_function_calls(workload: Workload, files: Sequence[Path]) -> TrialResult:
    """Times only the function calls, on rows that are already dicts.

    Measures the first file, and extrapolates to all `files` with perfect parallelism across the cores.
    """
    function = workload.load_peer_function()

    def time_batch(rows: list[Record]) -> float:
        seconds, _ = time_call(partial(_apply_function, function, rows))
        return seconds

    batches = _read_row_batches(replace(workload, arrow_filter=None), files[0])
    total_seconds = sum(time_batch(rows) for rows in batches)
    return TrialResult(total_seconds * len(files) / min(CORE_COUNT, len(files)))


def _transform_into_directory(workload: Workload, output_directory: Path, input_path: Path) -> None:
    transform_file(workload, input_path, output_directory / input_path.name)


def transform_file(workload: Workload, input_file: Path | pa.NativeFile, output_file: Path | pa.NativeFile) -> None:
    """Applies the workload's function to the parquet `input_file`, and writes the records to `output_file`."""
    function = workload.load_peer_function()
    row_group: list[pa.RecordBatch] = []
    with pq.ParquetWriter(output_file, workload.schema, compression="zstd") as writer:
        for rows in _read_row_batches(workload, input_file):
            row_group.append(_convert_to_arrow(workload, _apply_function(function, rows)))
            if sum(map(len, row_group)) >= _ROWS_PER_GROUP:
                writer.write_table(pa.Table.from_batches(row_group))
                row_group.clear()
        writer.write_table(pa.Table.from_batches(row_group, workload.schema))


def _read_row_batches(workload: Workload, input_file: Path | pa.NativeFile) -> Iterator[list[Record]]:
    parquet_file = pq.ParquetFile(input_file)
    for batch in parquet_file.iter_batches(_ROWS_PER_GROUP, columns=workload.input_columns, use_threads=False):
        filtered_batch = batch if workload.arrow_filter is None else batch.filter(workload.arrow_filter)
        for offset in range(0, len(filtered_batch), _ROWS_PER_BATCH):
            yield filtered_batch.slice(offset, _ROWS_PER_BATCH).to_pylist()


def _apply_function(function: RowFunction, rows: list[Record]) -> list[Record]:
    records: list[Record] = []
    for row in rows:
        if result := function(row):
            if isinstance(result, list):
                records += result
            else:
                records.append(result)
    return records


def _convert_to_arrow(workload: Workload, records: list[Record]) -> pa.RecordBatch:
    for name in workload.big_integer_columns:
        for record in records:
            record[name] = str(record[name])
    return pa.RecordBatch.from_struct_array(pa.array(records, pa.struct(workload.schema)))
