"""The task JSON, and the calls that each builder generates."""

import hashlib

import pytest

import blockx
from support import EVENTS, load_logs, make_log
from tasks.helpers import (
    expect_failure,
    expect_success,
    make_block_config,
    make_bundle_config,
    make_call_list_config,
    make_trigger,
    run_calls,
    submit_task,
)

ROW_PLACEHOLDER = "${chain.event.eth}"
ROW_ID_SOURCE = "def _(row): return row['id']"
PRINTING_SOURCE = "def _(*arguments):\n    print('ran')"


@pytest.fixture
def events():
    load_logs([make_log(0), make_log(1), make_log(7, 0), make_log(7, 1), make_log(1000), make_log(1001)], (0, 2000))


def test_call_list_passes_positional_arguments_and_preserves_nulls():
    source = "def _(a, b=10): return None if a is None else a - b"
    assert expect_success(submit_task(make_call_list_config(source, [[5, 2], [None], [1]]))) == [3, None, -9]


def test_json_values_round_trip_exactly():
    inputs = [2**256 - 1, -(2**255), 0.1, 1.0, 1e300, 'é\0"😀', True, None, [], {"a": [{"b": 2**64}]}]
    assert repr(expect_success(run_calls("def _(x): return x", [[value] for value in inputs]))) == repr(inputs)


def test_long_call_list_returns_one_result_per_call():
    results = expect_success(run_calls("def _(n): return 2 * n", [[n] for n in range(30_000)]))
    assert sorted(results) == list(range(0, 60_000, 2))


def test_empty_call_list_succeeds():
    assert expect_success(submit_task(make_call_list_config(PRINTING_SOURCE, []))) == []


def test_task_without_writer_runs_calls_and_returns_none():
    result, returned = submit_task(make_call_list_config(PRINTING_SOURCE, [[1], [2]]), None)
    assert (result.success, result.output, returned) == (True, "ran\nran\n", None)


def test_call_list_and_block_builders_accept_saved_function(events):
    blockx.function.save("echo", "def _(x): return x")
    call_list_builder = {"type": "CallListCallConfig", "config": {"function": "echo", "callList": [[4]]}}
    assert expect_success(submit_task(call_list_builder)) == [4]
    block_builder = make_block_config(1, {"table": EVENTS, "functionId": "echo", "params": [5]})
    assert expect_success(submit_task(block_builder)) == [5]


def test_block_builder_calls_only_rows_of_its_block(events):
    assert expect_success(submit_task(make_block_config(7, make_trigger(ROW_ID_SOURCE)))) == ["7-0", "7-1"]
    assert expect_success(submit_task(make_block_config(8, make_trigger(ROW_ID_SOURCE)))) == []


def test_bundle_ends_at_multiple_of_1000_and_genesis_is_bundle_0(events):
    results = [
        expect_success(submit_task(make_bundle_config(number, make_trigger(ROW_ID_SOURCE)))) for number in range(3)
    ]
    assert results == [["0-0"], ["1-0", "7-0", "7-1", "1000-0"], ["1001-0"]]


def test_each_trigger_generates_its_own_calls(events):
    triggers = [make_trigger(ROW_ID_SOURCE), make_trigger("def _(row): return 'x'", operator="log_index = 1")]
    results = expect_success(submit_task(make_block_config(7, *triggers)))
    assert sorted(results) == ["7-0", "7-1", "x"]


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ([], [["7-0"], ["7-1"]]),
        ([1, ROW_PLACEHOLDER, ROW_PLACEHOLDER], [[1, "7-0", "7-0"], [1, "7-1", "7-1"]]),
        (["a", 2], [["a", 2]] * 2),
    ],
)
def test_params_placeholder_is_replaced_by_source_row(events, params, expected):
    source = "def _(*arguments): return [value['id'] if type(value) is dict else value for value in arguments]"
    assert expect_success(submit_task(make_block_config(7, make_trigger(source, params=params)))) == expected


def test_call_list_failure_reports_task_index_and_code_digest():
    source = "def _(n):\n    return 1 // n\n"
    task_failure = expect_failure(submit_task(make_call_list_config(source, [[1], [2], [0]]), id="job"))
    assert task_failure.code == "CALL_FAILED"
    assert task_failure.retryable is False
    assert task_failure.call_id == "job-2"
    assert task_failure.input == "[0]"
    assert task_failure.function_id == "inline-" + hashlib.sha256(source.encode()).hexdigest()[:8]
    assert "ZeroDivisionError" in task_failure.message and "1 // n" in task_failure.traceback


@pytest.mark.parametrize(("builder", "number"), [(make_block_config, 7), (make_bundle_config, 1)])
def test_row_call_failure_reports_task_table_height_and_index(events, builder, number):
    task_failure = expect_failure(
        submit_task(builder(number, make_trigger("def _(row): assert row['id'] != '7-1'")), id="job")
    )
    assert task_failure.call_id == f"job-{EVENTS}-7-1"
    assert task_failure.table == EVENTS
    assert task_failure.block == 7
    assert task_failure.row_id == "7-1"


def test_tasks_are_deduplicated_by_id_and_not_by_content():
    builder = make_call_list_config("import uuid\ndef _(): return uuid.uuid4().hex", [[]])
    first, repeated, other = (expect_success(submit_task(builder, id=task_id)) for task_id in "aab")
    assert first == repeated != other


@pytest.mark.parametrize(
    ("invalid_trigger", "expected_message"),
    [
        (make_trigger(PRINTING_SOURCE, "no.such.table"), "no.such.table"),
        (make_trigger(PRINTING_SOURCE, 'x"; drop'), "drop"),
        (make_trigger(PRINTING_SOURCE, operator="nope = 1"), "nope"),
        (make_trigger(PRINTING_SOURCE, functionId="saved"), "not both"),
        (make_trigger(PRINTING_SOURCE, params=["${chain.tx.eth}"]), "chain.tx.eth"),
        (make_trigger(PRINTING_SOURCE, parms=[]), "parms"),
        ({"table": EVENTS}, "function"),
        ({"table": EVENTS, "functionId": "never.saved"}, "never.saved"),
        (make_trigger("def _(row:"), "SyntaxError"),
        (make_trigger("def main(row): pass"), "no entry point"),
        (make_trigger("def _(row, extra): pass"), "argument"),
        (make_trigger("def _(row):\n    import socket"), "socket"),
    ],
)
def test_invalid_trigger_fails_before_any_call_runs(events, invalid_trigger, expected_message):
    result = submit_task(make_bundle_config(1, make_trigger(PRINTING_SOURCE), invalid_trigger)).task_result
    assert (result.failure_code, result.retryable, result.output) == ("BUILDER_FAILED", False, "")
    assert expected_message in result.failure.message


def test_non_list_call_error_reports_its_index():
    task_failure = expect_failure(submit_task(make_call_list_config(PRINTING_SOURCE, [[1], 2])))
    assert task_failure.code == "BUILDER_FAILED" and "callList[1]" in task_failure.message


@pytest.mark.parametrize(("invalid_call", "argument_count"), [([], 0), ([[1, 2], {"a": 1, "b": ","}], 2)])
def test_wrong_argument_count_fails_before_any_call_runs(invalid_call, argument_count):
    builder = make_call_list_config("def _(value): print('ran')", [[[1, 2]], ["],["], invalid_call])
    result = submit_task(builder).task_result
    assert (result.failure_code, result.output) == ("BUILDER_FAILED", "")
    assert f"the call passes {argument_count}" in result.failure.message


def test_block_missing_from_source_fails_task(events):
    task_failure = expect_failure(submit_task(make_block_config(2001, make_trigger(ROW_ID_SOURCE))))
    assert task_failure.code == "BUILDER_FAILED" and "2001" in task_failure.message


def test_unknown_task_field_is_rejected():
    with pytest.raises(blockx.InvalidError, match="timeOut"):
        submit_task(make_call_list_config(PRINTING_SOURCE, [[]]), timeOut=5)


@pytest.mark.parametrize("returned", ["object()", "iter([])", "float('nan')", "blockdb.NormalTable('a.b')"])
def test_non_json_result_fails_its_call(returned):
    task_failure = expect_failure(run_calls(f"import blockdb\ndef _(): return {returned}", task_id="job"))
    assert (task_failure.code, task_failure.call_id) == ("CALL_FAILED", "job-0")
