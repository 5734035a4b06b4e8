"""Span boundaries, replacement, writer ownership and staleness."""

import random

import pytest

import blockdb
import blockx
from support import EVENTS, expect_backfill_error, load_logs, make_log, make_pipeline, read_rows

from .amounts import HEIGHTS, LOGS, TARGET, build_pipeline, build_source, get_expected_amounts, read_amounts

DUPLICATE_RECORDS_SOURCE = """
def _(row):
    amount = int(row["data"], 16)
    return [{"amount": amount}] * (amount % 3) + [{"id": f"shared-{amount % 2}", "amount": amount % 2}]
"""


def get_span_counts(summary):
    return summary.succeeded, summary.skipped


@pytest.mark.parametrize("seed", range(3))
def test_rows_are_independent_of_range_partitioning_and_order(seed):
    rng = random.Random(seed)
    heights = sorted(rng.sample(range(1, 2500), 150))
    load_logs([make_log(height, index, rng.randrange(99)) for height in heights for index in range(8)], (1, 2500))
    for name in ("test.whole", "test.partitioned"):
        blockdb.create_table(name, "block_event", {"amount": "UINT256"})
    make_pipeline(DUPLICATE_RECORDS_SOURCE, "test.whole").backfill(1, 2500)
    boundaries = [0, *sorted(rng.sample(heights, 6)), 2500]
    ranges = [(max(1, boundaries[index] + 1 - rng.choice([0, 40])), boundaries[index + 1]) for index in range(7)]
    for first, last in rng.sample(ranges, 7):
        make_pipeline(DUPLICATE_RECORDS_SOURCE, "test.partitioned").backfill(first, last, force=True)
    assert read_rows("test.partitioned") == read_rows("test.whole")


def test_duplicate_ids_are_deduplicated_per_block(table):
    load_logs(
        [make_log(height, index, 10 * height + index) for height in (1, 2) for index in range(3)], (1, 2), force=True
    )
    make_pipeline("def _(row): return {'id': 'x', 'amount': int(row['data'], 16) // 10}", TARGET).backfill(1, 2)
    assert read_amounts() == [(1, 1), (2, 2)]


def test_record_inherits_block_columns_from_source_row(table):
    build_pipeline().backfill(0)
    columns = ["block_height", "block_id", "block_timestamp"]
    assert table.to_arrow().select(columns) == blockdb.Table(EVENTS).to_arrow().select(columns)


def test_partial_overwrite_clips_adjacent_spans_for_all_readers(table):
    build_pipeline().backfill(1, 2000)
    build_pipeline(3).backfill(2, 999)
    build_pipeline(5).backfill(999, 1001)
    expected_amounts = [
        (1, 1),
        (2, 6),
        (500, 1500),
        (999, 4995),
        (1000, 5000),
        (1001, 5005),
        (1500, 1500),
        (2000, 2000),
    ]
    blockdb.gc()
    assert read_amounts() == expected_amounts
    assert blockdb.sql(f'select block_height, amount::int from "{TARGET}" order by 1').fetchall() == expected_amounts
    assert (table.describe()["rows"], table.ranges()) == (len(expected_amounts), [(1, 2000)])


def test_start_block_defaults_to_lowest_requested_height(table):
    build_pipeline().backfill(2001, 3000)
    assert table.ready_height == 3000
    build_pipeline().backfill(1, 10)
    assert table.ready_height == 10
    declared_table = blockdb.create_table("test.declared", "block_event", {"amount": "UINT256"}, start_block=1)
    make_pipeline(build_source(), declared_table.name).backfill(11, 20)
    assert declared_table.ready_height is None
    make_pipeline(build_source(), declared_table.name).backfill(1, 10)
    assert declared_table.ready_height == 20


def test_rerun_skips_committed_spans_unless_forced(table):
    assert get_span_counts(build_pipeline().backfill(1, 1500)) == (2, 0)
    assert get_span_counts(build_pipeline().backfill(1, 1500)) == (0, 2)
    assert build_pipeline().plan(1, 2500).due == [(1501, 2000, "missing"), (2001, 2500, "missing")]
    assert get_span_counts(build_pipeline().backfill(1, 1500, force=True)) == (2, 0)
    assert read_amounts() == get_expected_amounts(1, 1500)


def test_function_or_filter_change_reruns_range(table):
    build_pipeline().backfill(1)
    assert get_span_counts(build_pipeline(2).backfill(1)) == (4, 0)
    assert read_amounts() == get_expected_amounts(1, factor=2)
    assert get_span_counts(build_pipeline(2, filter="block_height > 1000").backfill(1)) == (4, 0)
    assert read_amounts() == get_expected_amounts(1001, factor=2)


def test_new_saved_function_version_reruns_range(table):
    pipeline = blockx.Pipeline([blockx.Trigger(EVENTS, blockx.Function(function_id="scale"))], TARGET)
    for factor, expected_succeeded in [(1, 4), (1, 0), (2, 4)]:
        blockx.function.save("scale", blockx.Function(source_code=build_source(factor)))
        assert pipeline.backfill(1).succeeded == expected_succeeded
        assert read_amounts() == get_expected_amounts(1, factor=factor)


def test_reimport_reruns_only_changed_spans_transitively(table):
    blockdb.create_table("test.copy", "block_event", {"amount": "UINT256"})
    pipelines = [build_pipeline(), make_pipeline("def _(row): return {'amount': row['amount']}", "test.copy", TARGET)]
    assert [get_span_counts(pipeline.backfill(1)) for pipeline in pipelines] == [(4, 0), (4, 0)]
    load_logs(LOGS, (0, 4000))
    build_pipeline().backfill(1, force=True)
    assert [get_span_counts(pipeline.backfill(1)) for pipeline in pipelines] == [(0, 4), (0, 4)]
    load_logs([make_log(height, amount=7 if height == 1500 else height) for height in HEIGHTS], (0, 4000))
    assert build_pipeline().plan(1).due == [(1001, 2000, "input_changed")]
    assert [get_span_counts(pipeline.backfill(1)) for pipeline in pipelines] == [(1, 3), (1, 3)]
    assert [row["amount"] for row in read_rows("test.copy", block_start=1001, block_end=2000)] == ["1001", "7", "2000"]


def test_rows_deleted_from_source_are_deleted_from_target(table):
    build_pipeline().backfill(1)
    load_logs([], (3001, 4000), force=True)
    assert get_span_counts(build_pipeline().backfill(1)) == (1, 3)
    assert read_amounts() == get_expected_amounts(1, 3000)


def test_recreated_source_makes_all_spans_stale(table):
    build_pipeline().backfill(1)
    blockdb.drop_table(EVENTS)
    load_logs([make_log(9, amount=9)], (0, 4000))
    assert get_span_counts(build_pipeline().backfill(1)) == (4, 0)
    assert read_amounts() == [(9, 9)]


@pytest.mark.parametrize("kind", ["block_event", "block_state"])
def test_block_table_rejects_second_writer_unless_forced(table, kind):
    def build_keyed_pipeline(factor=1, **options):
        code = build_source(factor).replace("{", "{'id': row['id'], ")
        return make_pipeline(code, TARGET, **options)

    table.drop()
    blockdb.create_table(TARGET, kind, {"amount": "UINT256"})
    build_keyed_pipeline(name="first").backfill(1, 2000)
    assert "first" in str(expect_backfill_error(build_keyed_pipeline(2, name="second"), 1, 1000))
    assert read_amounts() == get_expected_amounts(1, 2000)
    build_keyed_pipeline(2, name="second").backfill(1, 1000, force=True)
    assert read_amounts() == get_expected_amounts(1, 1000, 2) + get_expected_amounts(1001, 2000)
    assert "second" in str(expect_backfill_error(build_keyed_pipeline(name="first"), 1, 1000))


def test_different_trigger_tables_identify_different_writer(table):
    load_logs([make_log(1)], (1, 10), chain="side")
    build_pipeline().backfill(1, 10)
    assert "writer" in str(expect_backfill_error(build_pipeline(source="chain.event.side"), 1, 10))


def test_pipeline_triggered_by_own_target_is_rejected(table):
    build_pipeline(name="one").backfill(1, 10)
    cyclic_pipeline = make_pipeline("def _(row): return row", TARGET, TARGET, name="one")
    assert "merge" in str(expect_backfill_error(cyclic_pipeline, 1, 10))
