"""Saved functions: versions, child calls and synchronous calls."""

import json

import pytest

import blockdb
import blockx
from blockx.function import call, invoke, save
from support import load_logs, make_log, make_pipeline, run_cli
from tasks.helpers import expect_failure, expect_success, read_column, run_calls

OUTPUT_TABLE = "test.out.eth"
PRELUDE = "from blockx.function import call, FunctionInvokeError\n"


@pytest.fixture
def events():
    load_logs([make_log(1), make_log(1001), make_log(3001), make_log(4001)], (1, 5000))
    blockdb.create_table(OUTPUT_TABLE, "block_event", {"n": "INT"})


def test_only_changed_code_creates_version():
    assert [save("f", f"def _(): return {n}") for n in (1, 1, 2, 1)] == [1, 1, 2, 3]
    assert (call("f"), blockx.function.versions()) == (1, {"f": 3})


def test_saved_callable_can_call_children():
    def parent(n):
        return blockx.function.call("double", n) + 1

    save("double", "def _(n): return 2 * n")
    save("parent", parent)
    assert call("parent", 2**200) == 2**201 + 1


def test_backfill_uses_child_versions_from_submission(events, barrier):
    save("child", "def _(): return 1")
    pipeline = make_pipeline(
        PRELUDE + "import barrier\ndef _(row): return barrier.wait() or {'n': call('child')}", OUTPUT_TABLE
    )
    future = barrier.submit(pipeline.backfill, 1)
    barrier.wait_for_executors()
    save("child", "def _(): return 2")
    barrier.release()
    future.result()
    assert read_column(OUTPUT_TABLE, "n", allow_stale=True) == [1] * 4
    pipeline.backfill(1)
    assert read_column(OUTPUT_TABLE, "n") == [2] * 4


def test_task_ignores_function_saved_after_submission(barrier):
    future = barrier.submit(run_calls, PRELUDE + "import barrier\ndef _(): return barrier.wait() or call('late')")
    barrier.wait_for_executors()
    save("late", "def _(): return 1")
    barrier.release()
    assert "late" in expect_failure(future.result()).message


def test_saving_missing_child_makes_callers_stale(events):
    source = "def _(row):\n    try: return {'n': call('child')}\n    except FunctionInvokeError: return {'n': 0}"
    pipeline = make_pipeline(PRELUDE + source, OUTPUT_TABLE)
    pipeline.backfill(1)
    save("child", "def _(): return 1")
    pipeline.backfill(1)
    assert read_column(OUTPUT_TABLE, "n") == [1] * 4


def test_child_error_is_catchable_and_shows_both_frames():
    save("child", "def _(n):\n    return 1 // n")
    catching_source = (
        "def _():\n    try: call('child', 0)\n    except FunctionInvokeError as error: return error.function_id"
    )
    assert expect_success(run_calls(PRELUDE + catching_source)) == ["child"]
    task_failure = expect_failure(run_calls(PRELUDE + "def _(): return call('child', 0)"))
    assert (
        task_failure.code == "CALL_FAILED"
        and "1 // n" in task_failure.traceback
        and "call('child', 0)" in task_failure.traceback
    )


def test_child_result_is_same_in_function_and_driver():
    save("child", "def _(): return [(1, 2), {'n': 2**200, 'x': (None,)}]")
    assert expect_success(run_calls(PRELUDE + "def _(): return repr(call('child'))")) == [repr(call("child"))]


def test_child_recursion_depth_is_limited():
    save("count_down", PRELUDE + "def _(n): return n and 1 + call('count_down', n - 1)")
    assert call("count_down", 5) == 5
    with pytest.raises(blockx.FunctionInvokeError, match="deep"):
        call("count_down", 500)


def test_children_share_parent_timeout():
    save("sleep", "import time\ndef _(n): time.sleep(0.1)")
    task_failure = expect_failure(
        run_calls(PRELUDE + "def _(): return [call('sleep', n) for n in range(100)]", call_timeout=0.5)
    )
    assert task_failure.code == "TIMED_OUT"


def test_sync_call_returns_output_even_on_failure():
    save("child", "def _(): print('child')")
    save("f", PRELUDE + "def _(n):\n    print('got', n)\n    call('child')\n    return 6 // n")
    assert invoke("f", 2) == (3, "got 2\nchild\n")
    with pytest.raises(blockx.FunctionInvokeError, match="ZeroDivisionError") as raised:
        invoke("f", 0)
    assert (raised.value.function_id, raised.value.output) == ("f", "got 0\nchild\n")


def test_sync_call_has_separate_timeout(monkeypatch):
    monkeypatch.setenv("BLOCKX_SYNC_CALL_TIMEOUT_MS", "200")
    source = "import time\ndef _(): time.sleep(0.6)"
    save("sleep", source)
    with pytest.raises(blockx.FunctionInvokeError) as raised:
        call("sleep")
    assert raised.value.failure_code == "TIMED_OUT"
    assert expect_success(run_calls(source)) == [None]


@pytest.mark.parametrize(
    "write", ["blockdb.Table('test.t').upsert([{'id': 'x'}])", "blockdb.drop_table('test.t')", "function.save('g', '')"]
)
def test_sync_call_rejects_writes(write):
    blockdb.create_table("test.t", "normal", {})
    save("f", f"import blockdb\nfrom blockx import function\ndef _(): {write}")
    with pytest.raises(blockx.FunctionInvokeError, match="cannot write"):
        call("f")
    assert read_column("test.t", "id") == []


def test_call_command_prints_result_and_output():
    save("f", "def _(n, text):\n    print('hello')\n    return [n + 1, text]")
    process = run_cli("call", "f", 2**256, "0xab", "--json")
    assert json.loads(process.stdout) == {"result": [2**256 + 1, "0xab"], "output": "hello\n"}
    process = run_cli("call", "never.saved", check=False)
    assert process.returncode != 0 and "never.saved" in process.stderr and "Traceback" not in process.stderr
