"""Owns the cursors and temporary files of one import."""

import os
import tempfile
from contextlib import ExitStack

import duckdb
import pyarrow as pa


class Workspace:
    """Creates cursors and temporary files, which are released when `exit_stack` closes."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, exit_stack: ExitStack) -> None:
        self._connection = connection
        self._exit_stack = exit_stack
        # Copies can be as large as a sort's spill files, and the system's temporary directory may be a tmpfs.
        [(spill_directory,)] = self.open_cursor().execute("SELECT current_setting('temp_directory')").fetchall()
        parent_directory = os.path.abspath(spill_directory) if os.path.isdir(spill_directory) else None
        self.scratch_directory = exit_stack.enter_context(
            tempfile.TemporaryDirectory(prefix="blockx-import-", dir=parent_directory)
        )

    def open_cursor(self) -> duckdb.DuckDBPyConnection:
        return self._exit_stack.enter_context(self._connection.cursor())

    def spill_to_disk(self, stream: pa.RecordBatchReader) -> pa.RecordBatchReader:
        """Writes `stream` to a file and returns a reader of that file, so that the query ends and frees its memory."""
        path = os.path.join(tempfile.mkdtemp(dir=self.scratch_directory), "rows.arrow")
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with stream, pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, stream.schema, options=options) as writer:
            for batch in stream:
                writer.write_batch(batch)
        spill_file = self._exit_stack.enter_context(pa.OSFile(path))
        # The disk space is freed as soon as the handle closes, even if the process is killed.
        os.unlink(path)
        return pa.ipc.open_stream(spill_file)
