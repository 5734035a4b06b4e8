"""mypy checks user scripts against the package's type annotations."""

import re
import subprocess
import sys
from pathlib import Path

from support import run_cli

VALID_SCRIPT = """
from typing import Any, assert_type

import blockdb
import blockx
from blockx import SOURCE_ROW, BackfillError, Function, Pipeline, Trigger

def symbol(row: dict[str, Any]) -> dict[str, Any] | None:
    return blockdb.NormalTable("token.info").get(row["address"])

table = blockdb.create_table("a.b", kind="block_event", columns={"symbol": "STRING"})
pipe = Pipeline([Trigger("chain.event.eth", Function(symbol), params=[SOURCE_ROW])], table, max_bad_rows=1)
try:
    assert_type(pipe.backfill(1).written_rows, int)
except BackfillError as error:
    assert_type(error.summary.failed_bundles, list[int])
assert_type(pipe.plan().due[0].reason, str)
assert_type(table.changes().added, list[tuple[int, int]])
assert_type(blockx.evm.EVM("eth").get_balance("0x"), int)
assert_type(blockx.function.save("symbol", symbol), int)
blockdb.sql("select 1").fetchall()
"""
INVALID_SCRIPT = """import blockdb, blockx
blockx.Pipeline([], "a.b").backfill("1")
blockx.Pipeline([], "a.b").backfill(1).rows_written
blockdb.Table("a.b").ready_height + 1
blockdb.NormalTable("a.b").get("k")["n"]
blockx.Trigger("a.b", 5)
blockx.evm.EVM("eth").call("decimals()")
"""


def test_mypy_accepts_valid_script_and_reports_each_type_error():
    run_cli("init")
    Path("valid.py").write_text(VALID_SCRIPT)
    Path("invalid.py").write_text(INVALID_SCRIPT)
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *Path().glob("*.py")], capture_output=True, text=True
    )
    errors = re.findall(r"^(\S+):(\d+): error: .*\[([\w-]+)\]$", result.stdout, re.MULTILINE)
    codes = ["arg-type", "attr-defined", "operator", "index", "arg-type", "arg-type"]
    assert errors == [("invalid.py", str(line), code) for line, code in enumerate(codes, 2)], (
        result.stdout + result.stderr
    )
