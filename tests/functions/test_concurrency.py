"""Concurrent calls, memoization, and isolation between calls."""

import pytest

import blockdb
import blockx
from support import load_logs, make_log
from tasks.helpers import expect_failure, expect_success, make_block_config, make_trigger, run_calls, submit_task

PRELUDE = "import blockdb\nfrom blockx.function import call\ntable = blockdb.NormalTable('test.numbers')\n"


@pytest.fixture(autouse=True)
def single_executor(monkeypatch):
    monkeypatch.setenv("BLOCKX_EXECUTORS", "1")


def create_numbers_table(count):
    table = blockdb.create_table("test.numbers", "normal", {"n": "INT", "tags": "JSON"})
    table.upsert({"id": str(n), "n": n, "tags": [n]} for n in range(count))


def make_call_list(count):
    return [[n] for n in range(count)]


def test_other_calls_run_while_one_waits_for_read():
    create_numbers_table(20_000)
    source = """
waiting = set()
def _(n):
    waiting.add(n)
    found = table.get(str(n))["n"]
    concurrent_count = len(waiting)
    waiting.remove(n)
    return [n, found, concurrent_count]
"""
    results = expect_success(run_calls(PRELUDE + source, make_call_list(300)))
    assert all(n == found for n, found, _ in results)
    assert max(concurrent_count for _, _, concurrent_count in results) > 1


def test_decimal_contexts_are_preserved_across_waits():
    create_numbers_table(20_000)
    source = """
import decimal
decimal.getcontext().prec = 60
def _(n):
    before = decimal.getcontext().prec
    with decimal.localcontext(prec=n + 1):
        table.get(str(n))
        local_precision = decimal.getcontext().prec
    table.get(str(n + 1000))
    return [before, local_precision - n, decimal.getcontext().prec]
"""
    assert expect_success(run_calls(PRELUDE + source, make_call_list(200))) == [[60, 1, 60]] * 200


def test_failure_after_wait_is_attributed_to_its_call():
    create_numbers_table(20_000)
    task_failure = expect_failure(
        run_calls(PRELUDE + "def _(n): assert table.get(str(n))['n'] != 41", make_call_list(80), task_id="job")
    )
    assert task_failure.call_id == "job-41"


def test_concurrent_finds_return_separate_results():
    create_numbers_table(50)
    source = "def _(n): return [table.find({'n': n})[0]['n'], table.get(str(n))['n'], len(table.find(f'n < {n}'))]"
    assert expect_success(run_calls(PRELUDE + source, make_call_list(50))) == [[n] * 3 for n in range(50)]


SLOW_SOURCE = "import time, uuid\ndef _(n):\n    time.sleep(0.002)\n    return uuid.uuid4().hex"


def test_slow_calls_are_memoized_only_within_task():
    first, second = (expect_success(run_calls(SLOW_SOURCE, [[1]] * 200)) for _ in range(2))
    assert len(first) == 200 and len(set(first)) < 20 and not set(first) & set(second)


def test_slow_child_calls_are_memoized():
    blockx.function.save("slow", SLOW_SOURCE)
    assert len(set(expect_success(run_calls(PRELUDE + "def _(n): return call('slow', 1)", make_call_list(200))))) < 20


def test_in_flight_duplicate_calls_are_memoized():
    create_numbers_table(20_000)
    source = PRELUDE + SLOW_SOURCE.replace("    time.sleep", "    table.get(str(n))\n    time.sleep")
    assert len(set(expect_success(run_calls(source, [[n // 20] for n in range(200)])))) < 100


def test_equal_arguments_of_different_types_are_not_memoized_together():
    source = "import time\ndef _(x): return time.sleep(0.002) or repr(x)"
    assert expect_success(run_calls(source, [[1], [1.0], [True], ["1"]] * 3)) == ["1", "1.0", "True", "'1'"] * 3


@pytest.mark.parametrize("size", [1, 20_000], ids=["small", "large"])
def test_mutating_read_row_does_not_affect_other_calls(size):
    create_numbers_table(size)
    source = """
def _(n):
    found = [table.get("0"), *table.get_many(["0", "0"]), *table.find("id = '0'")]
    for row in found:
        row["n"] += 1
        row["tags"].append(1)
    return [[row["n"], row["tags"]] for row in found]
"""
    assert expect_success(run_calls(PRELUDE + source, make_call_list(20))) == [[[1, [0, 1]]] * 4] * 20


def test_child_arguments_and_result_are_copied():
    blockx.function.save("child", "import time\ndef _(xs):\n    time.sleep(0.002)\n    xs.append(1)\n    return [xs]")
    source = """
def _(n):
    items = []
    result = call("child", items)
    result[0].append(2)
    return [items, result]
"""
    assert expect_success(run_calls(PRELUDE + source, make_call_list(20))) == [[[], [[1, 2]]]] * 20


def test_mutating_source_row_or_parameter_does_not_affect_other_calls():
    load_logs([make_log(1, index) for index in range(20)], (1, 1))
    source = "def _(row, seen):\n    seen['ids'].append(row.pop('id'))\n    return len(seen['ids'])"
    triggers = [make_trigger(source, params=["${chain.event.eth}", {"ids": []}])] * 2
    assert expect_success(submit_task(make_block_config(1, *triggers))) == [1] * 40


def test_result_is_copied_when_call_returns():
    source = "shared = {}\ndef _(n):\n    shared['n'] = n\n    return shared"
    assert expect_success(run_calls(source, make_call_list(100))) == [{"n": n} for n in range(100)]


def test_waiting_does_not_reset_call_timeout():
    create_numbers_table(1)
    source = "import time\ndef _():\n    for n in range(60):\n        time.sleep(0.05)\n        table.find(f'n = {n}')"
    assert expect_failure(run_calls(PRELUDE + source, call_timeout=0.5)).code == "TIMED_OUT"


def test_call_timeout_excludes_time_spent_in_other_calls():
    create_numbers_table(1)
    source = "import time\ndef _(n):\n    table.find(f'n = {n}')\n    time.sleep(0.04 * (n >= 100))"
    assert expect_success(run_calls(PRELUDE + source, make_call_list(140), call_timeout=1)) == [None] * 140
