"""Daft's row-wise `daft.func`."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from engines.warm_up import time_after_warm_up
from engines.workload import Workload
from harness.trial import TrialResult


def run_workload(workload: Workload, files: Sequence[Path]) -> TrialResult:
    import daft

    record_type = daft.DataType.from_arrow_type(pa.struct(workload.schema))
    udf = daft.func(workload.create_udf(), return_dtype=record_type)

    def transform_files(paths: list[str], output_directory: str) -> None:
        source = daft.read_parquet(paths)
        row = daft.functions.to_struct(*map(daft.col, workload.input_columns or source.column_names))
        records = source.select(udf(row).alias("record")).where(daft.col("record").not_null())
        records.select(daft.col("record").unnest()).write_parquet(output_directory, compression="zstd")

    return time_after_warm_up(transform_files, workload, files)
