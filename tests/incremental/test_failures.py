"""Failure listing, retries and bad rows."""

import pytest

import blockdb
import blockx
from support import expect_backfill_error, make_pipeline, read_rows, run_cli

from .amounts import BUNDLE_2, BUNDLE_3, TABLE, get_due_spans, prepare_table, read_amounts, run_backfill, run_cli_json

pytestmark = pytest.mark.usefixtures("deployment_mode")


def divide_or_raise(log):
    amount = int(log["data"], 16)
    if amount == 13:
        raise ValueError(f"invalid amount \x1b[2J at {log['block_height']}")
    return {"amount": 60 // amount}


def decode_amount(log):
    return {"amount": int(log["data"], 16)}


def test_failures_with_same_cause_are_grouped_until_fixed():
    table = prepare_table({5: 1, 1005: 13, 2005: 13})
    assert expect_backfill_error(make_pipeline(divide_or_raise, table), 1).summary.failed_bundles == [2, 3]
    [group] = run_cli_json("failures")
    assert (group["table"], group["spans"], group["heights"]) == (TABLE, 2, [[1001, 3000]])
    example = group["example"]
    assert example["row_id"] == f"{example['block']}-0" and "raise ValueError" in example["traceback"]
    stdout = run_cli("failures", TABLE).stdout
    assert "2 failed spans" in stdout and f"blockx replay {example['task_id']}" in stdout
    assert "\x1b" not in stdout and "\\x1b[2J" in stdout
    make_pipeline(decode_amount, table).backfill(1)
    assert run_cli("failures").stdout == "There are no failures.\n"


def test_different_causes_form_separate_groups():
    expect_backfill_error(make_pipeline(divide_or_raise, prepare_table({5: 1, 1005: 13, 2005: 0})), 1)
    heights_by_error = {group.example.message.partition(":")[0]: group.heights for group in blockx.failures()}
    assert heights_by_error == {"ValueError": [BUNDLE_2], "ZeroDivisionError": [BUNDLE_3]}


def test_dropping_table_removes_its_failures():
    table = prepare_table({5: 13})
    expect_backfill_error(make_pipeline(divide_or_raise, table), 1)
    with pytest.raises(blockx.BlockXError):
        blockdb.create_table("test.rate", "normal", {"n": "INT"}).upsert({"id": "1", "n": "many"})
    blockdb.drop_table(TABLE)
    blockdb.drop_table("test.rate")
    assert blockx.failures() == []


def test_retry_runs_only_failed_spans():
    def look_up_rate(log):
        return {"amount": blockdb.NormalTable("test.rate").get(str(int(log["data"], 16)))["n"]}

    rates = blockdb.create_table("test.rate", "normal", {"n": "INT"})
    rates.upsert({"id": "1", "n": 10})
    summary = expect_backfill_error(make_pipeline(look_up_rate, prepare_table({5: 1, 1005: 2, 2005: 1})), 1).summary
    retry_result = run_cli("retry", "--wait", check=False)
    assert retry_result.returncode == 1 and "TypeError" in retry_result.stderr
    # A rerun of a succeeded span would read the new value of rate "1".
    rates.upsert([{"id": "1", "n": 11}, {"id": "2", "n": 20}])
    assert run_cli_json("retry", summary.job_id, "--wait")["state"] == "succeeded"
    assert (read_amounts(allow_stale=True), blockx.failures()) == ([10, 20, 10], [])


def test_bad_rows_are_recorded_counted_and_cleared_by_fix():
    table = prepare_table({5: 1, 1005: 13, 1006: 2, 1007: 0, 2005: 13})
    summary = make_pipeline(divide_or_raise, table, max_bad_rows=2).backfill(1)
    assert (summary.bad_rows, read_amounts()) == (3, [60, 30])
    query = f"select block, row_id, split_part(error, ':', 1) from \"{table.bad_rows.name}\" order by 1"
    assert blockdb.sql(query).fetchall() == [
        (1005, "1005-0", "ValueError"),
        (1007, "1007-0", "ZeroDivisionError"),
        (2005, "2005-0", "ValueError"),
    ]
    assert table.describe()["bad_rows"] == [[list(BUNDLE_2), 2], [list(BUNDLE_3), 1]]
    assert blockx.Job(summary.job_id).status()["bad_rows"] == 3
    assert [line.split()[-1] for line in run_cli("tables").stdout.splitlines() if TABLE in line] == ["3"]
    assert [(group.bad_rows, group.example.block) for group in blockx.failures()] == [(2, 1005), (1, 1007)]

    assert make_pipeline(decode_amount, table, max_bad_rows=2).backfill(1).bad_rows == 0
    assert (read_amounts(), read_rows(table.bad_rows.name)) == ([1, 13, 2, 0, 13], [])
    assert (table.describe()["bad_rows"], blockx.failures()) == ([], [])


def test_span_over_bad_row_limit_fails():
    table = prepare_table({5: 13, 6: 1, 1005: 13, 1006: 2, 1007: 0})
    assert expect_backfill_error(make_pipeline(divide_or_raise, table, max_bad_rows=1), 1).summary.failed_bundles == [2]
    assert (read_amounts(), [row["block"] for row in read_rows(table.bad_rows.name)]) == ([60], [5])
    make_pipeline(divide_or_raise, table, max_bad_rows=2).backfill(1)
    assert read_amounts() == [60, 30]


def test_one_invalid_record_discards_all_records_of_its_row():
    table = prepare_table({5: 1, 6: 2})
    pipeline = make_pipeline(lambda log: [{"amount": 7}, {"amount": int(log["data"], 16) - 2}], table, max_bad_rows=1)
    assert (pipeline.backfill(1).bad_rows, read_amounts()) == (1, [7, 0])
    assert (get_due_spans(pipeline), run_backfill(pipeline)) == ({}, (0, 3))
    result = run_cli("replay", check=False)
    assert result.returncode == 1 and "row 5-0" in result.stderr and "does not fit" in result.stderr


def test_removing_max_bad_rows_reruns_spans_with_bad_rows():
    table = prepare_table({5: 1, 1005: 13})
    make_pipeline(divide_or_raise, table, max_bad_rows=1).backfill(1)
    assert expect_backfill_error(make_pipeline(divide_or_raise, table), 1).summary.failed_bundles == [2]


def test_failures_command_rejects_unknown_table_or_job():
    result = run_cli("failures", "tokn.transfer.eth", check=False)
    assert result.returncode == 1 and "tokn.transfer.eth" in result.stderr


@pytest.mark.parametrize("dropped", ["source", "writer"])
def test_bad_rows_survive_source_drop_but_not_writer_drop(dropped):
    table = prepare_table({5: 0})
    source = "def _(log): return {'amount': 1 // int(log['data'], 16)}"
    make_pipeline(source, table, name="w", max_bad_rows=1).backfill(1)
    if dropped == "source":
        blockdb.drop_table("chain.event.eth")
    else:
        table.drop_writer("w")
    assert [group.bad_rows for group in blockx.failures()] == ([1] if dropped == "source" else [])
