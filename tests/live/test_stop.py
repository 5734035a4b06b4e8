"""The output of `blockx stop` and `blockx retry`, and the exit of a stopped `update()`."""

import subprocess
import sys

import blockdb
import blockx
from support import load_logs, make_log, run_cli, wait_until

TABLE = "test.copy.eth"
SCRIPT = f"""
import blockx
copy = blockx.Function(source_code="def _(row): return None")
blockx.Pipeline([blockx.Trigger("chain.event.eth", copy)], "{TABLE}").update()
print("update returned")
"""


def test_stopped_update_raises_with_reason():
    load_logs([make_log(1)], (1, 1))
    blockdb.create_table(TABLE, "block_event", {"amount": "INT"})
    process = subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        [live_pipeline] = wait_until(blockx.pipelines, "the update")
        assert run_cli("stop", TABLE).stdout == f"Stopped pipeline {live_pipeline.id} of {TABLE}.\n"
        output = process.communicate(timeout=30)[0].decode()
    finally:
        process.kill()
    assert process.returncode == 1
    assert output.endswith(f"BlockXError: the update of {TABLE} was stopped, or replaced by another pipeline\n")


def test_retry_without_failed_spans_reports_nothing_to_retry():
    assert run_cli("retry").stdout == "There are no failed spans to retry.\n"
    assert run_cli("retry", "--json").stdout == "[]\n"
