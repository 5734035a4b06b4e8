"""The documented backfill entry points: a bundle task, `backfill_block_bundles` and `Pipeline.backfill`."""

import pytest

import blockdb
import blockx
from blockx import (
    SOURCE_ROW,
    BlockBundleCallConfig,
    BlockBundleCallConfigTemplate,
    BlockTableWriteHandler,
    Function,
    InvalidError,
    Pipeline,
    TaskBuilder,
    Trigger,
    backfill_block_bundles,
)
from support import EVENTS, expect_backfill_error, load_logs, make_log, read_rows

from .amounts import TARGET, build_pipeline, get_expected_amounts, read_amounts

CODE = """
def _(chain, row):
    assert chain == "eth" and type(row) is dict
    return {"amount": int(row["data"], 16)}
"""


def build_triggers(code=CODE):
    return [{"table": EVENTS, "func": Function(source_code=code), "params": ["eth", SOURCE_ROW]}]


def build_failing_source(height):
    return CODE.replace("assert ", f"assert row['block_height'] != {height} and ")


def build_bundle_task(number, code=CODE, written_bundle=None):
    return TaskBuilder.build(
        BlockBundleCallConfig(number=number, triggerSources=build_triggers(code)),
        BlockTableWriteHandler(targetTable=TARGET, block_bundle=written_bundle or number),
    )


def backfill_bundles(first, last, code=CODE):
    config = BlockBundleCallConfigTemplate(triggerSources=build_triggers(code))
    return backfill_block_bundles(first, last, config, BlockTableWriteHandler(targetTable=TARGET))


def build_chain_pipeline(**options):
    trigger = Trigger(table=EVENTS, func=Function(source_code=CODE), params=["eth", SOURCE_ROW])
    return Pipeline(triggers=[trigger], target_table=TARGET, **options)


@pytest.mark.parametrize(("number", "heights"), [(0, (0, 0)), (1, (1, 1000)), (2, (1001, 2000)), (3, (2001, 3000))])
def test_bundle_is_readable_after_task_succeeds(table, number, heights):
    task = build_bundle_task(number)
    result = task.submit()
    assert (result.task_result.success, result.task_result.failure_code) == (True, None)
    assert task.task_id and result.handler_result["job_id"]
    assert result.handler_result["written_rows"] == len(get_expected_amounts(*heights))
    assert (read_amounts(), table.ranges()) == (get_expected_amounts(*heights), [heights])


def test_empty_bundle_output_replaces_existing_rows(table):
    backfill_bundles(1, 2)
    assert build_bundle_task(1, "def _(chain, row): pass").submit().task_result.success
    assert (read_amounts(), table.ranges()) == (get_expected_amounts(1001, 2000), [(1, 2000)])


def test_failed_bundle_preserves_existing_rows(table):
    backfill_bundles(1, 1)
    result = build_bundle_task(1, build_failing_source(1000).replace("int(", "2 * int(")).submit().task_result
    assert (result.success, result.failure_code, result.retryable) == (False, "CALL_FAILED", False)
    assert read_amounts(allow_stale=True) == get_expected_amounts(1, 1000)


def test_partially_covered_bundle_fails_with_missing_heights(table):
    load_logs([make_log(4001)], (4001, 4200))
    result = build_bundle_task(5).submit().task_result
    assert not result.success and "4201..5000" in result.error and EVENTS in result.error
    assert table.ranges() == []


def test_mismatched_read_and_write_bundles_are_rejected(table):
    result = build_bundle_task(1, written_bundle=2).submit().task_result
    assert result.failure_code == "PLUGIN_FAILED" and "would write blocks 1001..2000" in result.error
    assert table.ranges() == []


def test_resubmitted_task_returns_first_result_without_writing(table):
    task = build_bundle_task(1)
    first_result = task.submit()
    build_bundle_task(1, "def _(chain, row): pass").submit()
    assert task.submit() == first_result
    assert read_amounts() == []


def test_bundle_range_is_inclusive(table):
    summary = backfill_bundles(2, 4)
    assert (summary.ok, summary.succeeded, summary.failed_bundles, summary.failure_codes) == (True, 3, [], {})
    assert (read_amounts(), table.ranges()) == (get_expected_amounts(1001), [(1001, 4000)])


def test_bundle_range_stops_when_first_bundle_fails(table):
    summary = backfill_bundles(1, 4, build_failing_source(500))
    assert (summary.ok, summary.succeeded, summary.failed_bundles, table.ranges()) == (False, 0, [1], [])


def test_bundle_range_continues_after_later_failure(table):
    summary = backfill_bundles(1, 4, build_failing_source(1500))
    assert (summary.succeeded, summary.failed_bundles, summary.failure_codes) == (3, [2], {"CALL_FAILED": 1})
    assert (table.ranges(), table.ready_height) == ([(1, 1000), (2001, 4000)], 1000)


def test_entry_points_skip_spans_committed_by_other_entry_points(table):
    build_bundle_task(1).submit()
    assert backfill_bundles(1, 2).skipped == 1
    summary = build_chain_pipeline().backfill(block_start=1, block_end=4000)
    assert (summary.succeeded, summary.skipped) == (2, 2)
    assert read_amounts() == get_expected_amounts(1)


def test_partial_bundle_at_each_range_end_is_one_span(table):
    summary = build_chain_pipeline().backfill(block_start=500, block_end=3001)
    assert (summary.ok, summary.succeeded, summary.written_rows) == (True, 4, 7)
    assert read_amounts() == get_expected_amounts(500, 3001)
    assert table.ranges() == [(500, 3001)]
    assert table.ready_height == 3001


def test_open_range_ends_at_first_source_gap(table):
    load_logs([make_log(4500)], (4400, 4600))
    build_chain_pipeline().backfill(block_start=2)
    assert (read_amounts(), table.ranges()) == (get_expected_amounts(2), [(2, 4000)])


def test_dependency_bounds_open_range_without_triggering_calls(table):
    load_logs([make_log(7)], (1, 1500), chain="side")
    build_chain_pipeline(depends=["chain.event.side"]).backfill(block_start=1)
    assert (read_amounts(), table.ranges()) == (get_expected_amounts(1, 1500), [(1, 1500)])


def test_missing_dependency_heights_are_reported(table):
    load_logs([], (1, 1500), chain="side")
    error = expect_backfill_error(build_chain_pipeline(depends=["chain.event.side"]), 1, 2000)
    assert "chain.event.side" in str(error) and "1501..2000" in str(error)
    assert (table.ready_height or 0) <= 1500


def test_missing_source_heights_are_reported_and_not_committed(table):
    load_logs([], (4101, 6000))
    assert "4001..4100" in str(expect_backfill_error(build_chain_pipeline(), 3001, 6000))
    assert not any(first <= 4100 and last >= 4001 for first, last in table.ranges())


@pytest.mark.parametrize(("blocks", "expected_message"), [((4500,), "4500"), ((20, 10), "20"), ((-5, 10), "-5")])
def test_empty_or_invalid_range_is_rejected(table, blocks, expected_message):
    assert expected_message in str(expect_backfill_error(build_chain_pipeline(), *blocks))


def test_misspelled_table_error_suggests_existing_table(table):
    assert EVENTS in str(expect_backfill_error(build_pipeline(source="chain.events.eth"), 1, 10))
    assert TARGET in str(expect_backfill_error(Pipeline(build_triggers(), "test.amounts.eth"), 1, 10))


def test_multiple_triggers_write_in_height_trigger_row_order(table):
    blockdb.create_table("test.other", kind="block_event", columns={"log_index": "INT"})
    other_source = (
        "def _(row): return [{'log_index': n} for n in {1: [0, 1], 2: [], 1000: [0]}.get(row['block_height'], [])]"
    )
    Pipeline([Trigger(EVENTS, Function(source_code=other_source))], "test.other").backfill(1, 1200)
    offset_triggers = [
        Trigger(name, Function(source_code=f"def _(row): return {{'amount': {offset} + row['log_index']}}"))
        for name, offset in [(EVENTS, 10), ("test.other", 20), (EVENTS, 30)]
    ]
    Pipeline(offset_triggers, TARGET).backfill(1)
    assert read_amounts(block_end=3) == [(1, 10), (1, 20), (1, 21), (1, 30), (2, 10), (2, 30)]
    assert table.ranges() == [(1, 1200)]
    assert len({row["id"] for row in read_rows(TARGET)}) == len(read_rows(TARGET))


def test_triggers_on_two_chains_are_rejected(table):
    load_logs([make_log(1)], (1, 1000), chain="side")
    two_chain_triggers = [
        Trigger(name, Function(source_code="def _(row): pass")) for name in (EVENTS, "chain.event.side")
    ]
    with pytest.raises(blockx.BackfillError, match="a writer has one chain"):
        Pipeline(two_chain_triggers, TARGET).backfill(1)


def test_filter_selects_triggering_rows(table):
    build_pipeline(at_height=500, statement="raise ValueError", filter="block_height in (2, 1500)").backfill(1)
    assert read_amounts() == [(2, 2), (1500, 1500)]


def test_create_table_is_idempotent_and_rejects_different_definition(table):
    build_chain_pipeline().backfill(0)
    blockdb.create_table(TARGET, kind="block_event", columns={"amount": "UINT256"})
    with pytest.raises(InvalidError, match="amount"):
        blockdb.create_table(TARGET, kind="block_event", columns={"amount": "INT"})
    assert read_amounts() == get_expected_amounts()
