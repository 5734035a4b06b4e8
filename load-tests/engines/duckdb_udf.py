"""DuckDB's row-wise Python UDF."""

from collections.abc import Sequence
from pathlib import Path

import duckdb

from engines.workload import Workload
from harness.duckdb_connection import COPY_OPTIONS, connect_duckdb
from harness.trial import TrialResult, time_call


def run_workload(workload: Workload, files: Sequence[Path]) -> TrialResult:
    output = workload.create_output()
    with connect_duckdb() as connection:
        source = connection.read_parquet([str(path) for path in files]).select(*workload.input_columns or ["*"])
        source.create_view("source")
        row_type = _get_row_type(source)
        record_type = _get_row_type(connection.from_arrow(workload.schema.empty_table()))
        # `side_effects` stops the optimizer from evaluating the UDF a second time for the WHERE clause.
        connection.create_function(
            "convert", workload.create_udf(), [row_type], record_type, null_handling="special", side_effects=True
        )
        query = "SELECT record.* FROM (SELECT convert(source) AS record FROM source) WHERE record IS NOT NULL"
        output_path = str(output.directory / "records.parquet")
        connection.execute("SET preserve_insertion_order = false")
        seconds, _ = time_call(lambda: connection.execute(f"COPY ({query}) TO ? ({COPY_OPTIONS})", [output_path]))
    return TrialResult(seconds, output)


def _get_row_type(relation: duckdb.DuckDBPyRelation) -> duckdb.sqltypes.DuckDBPyType:
    return duckdb.struct_type(dict(zip(relation.columns, relation.types, strict=True)))
