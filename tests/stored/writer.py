"""Writes a small home of generated data. `python tests/stored/writer.py` archives one for the installed version."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import blockdb
from blockx import Function, Pipeline, Trigger, function

LOGS = [(1, 2**256 - 1), (2, 5), (1500, 7)]
"""Heights and amounts."""

TABLES = {
    "kept.event.eth": ({"kind": "block_event"}, ""),
    "kept.state.eth": ({"kind": "block_state", "merge": {"amount": "sum"}}, "'id': 'all',"),
    "kept.normal.eth": ({"kind": "normal"}, "'id': 'all',"),
    "kept.time.eth": ({"kind": "time", "bucket": "1h", "merge": {"amount": "sum"}}, "'id': 'all',"),
}


def build_pipeline(table):
    source = f"def _(row): return {{{TABLES[table][1]} 'amount': int(row['data'], 16)}}"
    return Pipeline([Trigger("chain.event.eth", Function(source_code=source))], table)


def populate_home():
    from support import load_logs, make_log

    load_logs([make_log(height, amount=amount) for height, amount in LOGS], (1, 2000))
    for table, (options, _) in TABLES.items():
        blockdb.create_table(table, columns={"amount": "BIGNUM"}, **options)
        build_pipeline(table).backfill(1, 2000)
    blockdb.Table("kept.normal.eth").upsert([{"id": "typed", "amount": -1}])
    function.save("kept.double", Function(source_code="def _(n): return 2 * n"))


def archive_home(module, suffix=""):
    """Runs `stored.<module>.populate_home()` in a new home, and archives it as `home-<version><suffix>.zip`."""
    archive_directory = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory, "home")
        staging = Path(directory, "staging")
        environment = {
            "BLOCKX_HOME": str(home),
            "PYTHONPATH": str(archive_directory.parent),
            "PATH": os.environ["PATH"],
        }
        script = f"from stored import {module}; {module}.populate_home()"
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        shutil.copytree(home / "tables", staging / "tables")
        sqlite3.connect(home / "ledger.sqlite").execute("VACUUM INTO ?", [str(staging / "ledger.sqlite")])
        shutil.make_archive(str(archive_directory / f"home-{version('blockx')}{suffix}"), "zip", staging)


if __name__ == "__main__":
    archive_home("writer")
