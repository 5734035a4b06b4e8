"""`blockx replay` runs a failed call again on the same row and block."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import blockdb
import blockx
from blockx import function
from support import expect_backfill_failure, make_address, make_pipeline, run_cli

from .amounts import prepare_table, read_amounts, run_cli_json

pytestmark = pytest.mark.usefixtures("deployment_mode")

SCRIPT = """
from blockx import Pipeline, Trigger

TOTAL = 60

def share(log):
    amount = int(log["data"], 16)
    return {"amount": TOTAL // amount}

Pipeline([Trigger("chain.event.eth", share)], "test.amount.eth").backfill(1)
"""


def run_failing_script():
    prepare_table({5: 1, 1005: 2, 1006: 0})
    Path("script.py").write_text(SCRIPT)
    process = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert "ZeroDivisionError" in process.stderr
    Path("script.py").write_text(SCRIPT.replace("// amount", "// (amount or 4)"))


def test_stored_code_runs_unless_file_is_given():
    run_failing_script()
    stored_replay = run_cli("replay", check=False)
    assert stored_replay.returncode == 1 and "row 1006-0 of chain.event.eth at block 1006" in stored_replay.stderr
    assert "TOTAL // amount" in stored_replay.stderr and "ZeroDivisionError" in stored_replay.stderr
    assert run_cli_json("replay", "--file", "script.py") == {"ok": True, "result": {"amount": 15}}
    assert read_amounts() == [60] and len(blockx.failures()) == 1

    Path("renamed.py").write_text(SCRIPT.replace("share", "part").replace("// amount", "+ amount"))
    assert "--function" in run_cli("replay", "--file", "renamed.py", check=False).stderr
    assert run_cli_json("replay", "--file", "renamed.py", "--function", "part")["result"] == {"amount": 60}


def test_edited_file_cannot_write_or_corrupt_json_output():
    run_failing_script()
    Path("edited.py").write_text("import blockdb\nprint('output')\nblockdb.drop_table('test.amount.eth')" + SCRIPT)
    process = run_cli("replay", "--file", "edited.py", "--json", check=False)
    assert "ZeroDivisionError" in json.loads(process.stdout)["error"]
    assert "edited.py, line 3: the operation drop_table is disabled" in process.stderr
    assert read_amounts() == [60]


def test_debugger_opens_in_stored_code():
    run_failing_script()
    process = run_cli("replay", "--pdb", input="p (amount, log['block_height'])\nlist\nquit\n", check=False)
    assert "(0, 1006)" in process.stdout and "TOTAL // amount" in process.stdout and "amount or 4" not in process.stdout


def test_lookups_use_source_row_block():
    def raise_last_amount(log):
        raise ValueError(f"saw {blockdb.StateTable('test.last.eth').get('k')['amount']}")

    table = prepare_table({5: 1, 1005: 2, 2005: 3})
    state_table = blockdb.create_table("test.last.eth", "block_state", {"amount": "UINT256"})
    make_pipeline(lambda log: {"id": "k", "amount": int(log["data"], 16)}, state_table).backfill(1)
    failure = expect_backfill_failure(make_pipeline(raise_last_amount, table, filter="block_height = 1005"), 1)
    assert run_cli_json("replay", failure.task_id, check=False)["error"] == "ValueError: saw 2"


def test_submitted_child_versions_run_unless_file_is_given():
    function.save("share", "def _(n): return 60 // n")
    source = "from blockx import function\ndef _(log): return {'amount': function.call('share', int(log['data'], 16))}"
    failure = expect_backfill_failure(make_pipeline(source, prepare_table({5: 1, 1005: 0})), 1)
    function.save("share", "def _(n): return 7")
    assert "ZeroDivisionError" in run_cli_json("replay", failure.task_id, check=False)["error"]
    Path("same.py").write_text(source)
    assert run_cli_json("replay", failure.task_id, "--file", "same.py")["result"] == {"amount": 7}


def test_event_is_decoded_and_parameter_order_is_preserved():
    def raise_arguments(limit, log):
        raise ValueError(f"{log['params']['to']} got {log['params']['value']} of {limit}")

    event = "Transfer(address indexed from, address indexed to, uint256 value)"
    triggers = [
        blockx.Trigger("chain.event.eth", lambda log: None),
        blockx.Trigger("chain.event.eth", raise_arguments, [2**200, blockx.SOURCE_ROW], event=event),
    ]
    expect_backfill_failure(blockx.Pipeline(triggers, prepare_table({1005: 2**255})), 1)
    assert run_cli_json("replay", check=False)["error"] == f"ValueError: {make_address(2)} got {2**255} of {2**200}"


def test_call_list_entry_is_replayed_with_its_arguments():
    task = blockx.TaskBuilder.build(blockx.CallListCallConfig(lambda a, b: {"x": 1}[a + b], [["x", ""], ["y", "z"]]))
    failure = task.submit().task_result.failure
    assert run_cli_json("replay", failure.task_id, check=False)["error"] == "KeyError: 'yz'"


def test_replay_without_failure_reports_error():
    process = run_cli("replay", check=False)
    assert (process.returncode, process.stderr) == (1, "blockx: there is no failed call to replay\n")
