"""Large, killed and concurrent imports."""

import subprocess
import sys

import duckdb
import pytest

import blockdb
import blockx
from support import EVENTS, load_logs, make_log, read_rows, wait_until

from .formats import write_json_lines

LOG_COUNT = 300_000


def start_import(path):
    return subprocess.Popen([sys.executable, "-m", "blockx", "import", path, "--chain", "eth"])


@pytest.fixture(scope="module")
def unsorted_file(tmp_path_factory):
    """A parquet file with 300 MB of unsorted logs in blocks 1 to 50,000."""
    path = tmp_path_factory.mktemp("unsorted") / "logs.parquet"
    duckdb.sql(f"""
        SELECT i * 7919 % 50000 + 1 AS block_number, i AS log_index, '0x' || repeat('0', 40) AS address,
            []::VARCHAR[] AS topics, '0x' || repeat(md5(i::VARCHAR), 32) AS data
        FROM range({LOG_COUNT}) rows(i)""").write_parquet(str(path), row_group_size=8192)
    return path


def test_unsorted_file_over_memory_limit_is_imported_in_order(unsorted_file, monkeypatch):
    monkeypatch.setenv("BLOCKX_IMPORT_MEMORY_MB", "250")
    blockx.import_files(unsorted_file, "eth")
    positions = []
    for batch in blockdb.Table(EVENTS).to_batches():
        positions += zip(batch["block_height"].to_pylist(), batch["log_index"].to_pylist(), strict=True)
    assert positions == sorted((index * 7919 % 50000 + 1, index) for index in range(LOG_COUNT))


def test_killed_import_is_atomic_and_gc_removes_its_files(unsorted_file, home):
    load_logs([make_log(0)], (0, 0))
    with start_import(unsorted_file) as process:
        wait_until(lambda: len(list((home / "tables").rglob("*.parquet"))) > 3, "the import's first files")
        process.kill()
    load_logs([make_log(0)], (0, 0))
    blockdb.gc()
    description = blockdb.Table(EVENTS).describe()
    assert (description["rows"], description["ranges"]) in [(1, [[0, 0]]), (LOG_COUNT + 1, [[0, 50000]])]
    assert description["gaps"] == []
    assert sum(path.stat().st_size for path in (home / "tables").rglob("*.parquet")) == description["bytes"]


def test_concurrent_imports_into_one_bundle_of_new_home_succeed(tmp_path):
    paths = [write_json_lines(tmp_path / f"{height}.json", [make_log(height)]) for height in range(1, 5)]
    processes = [start_import(path) for path in paths]
    assert [process.wait() for process in processes] == [0] * 4
    assert [row["block_height"] for row in read_rows(EVENTS)] == [1, 2, 3, 4]
