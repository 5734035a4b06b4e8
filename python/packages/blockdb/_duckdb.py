"""DuckDB connections and SQL quoting, shared by queries and imports."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb

    from blockx_runtime._native import Runtime


def open_connection(runtime: Runtime, **config: str) -> duckdb.DuckDBPyConnection:
    """Returns a connection that spills to the runtime's scratch directory, uses UTC and downloads no extension."""
    import shutil
    import tempfile

    import duckdb

    spill_directory = tempfile.mkdtemp(prefix="duckdb-", dir=runtime.scratch_directory)
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": spill_directory, **config}
    )
    finalizer = weakref.finalize(connection, shutil.rmtree, spill_directory, ignore_errors=True)
    finalizer.atexit = False
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
