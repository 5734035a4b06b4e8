"""A graph that 0.2.0 wrote stays readable, and backfilling it applies chain order. Never replace its archive."""

import shutil
from pathlib import Path

import pytest

import blockdb
import blockx
from graph.helpers import get_stale_ranges, read_amounts, run_backfill
from stored.graph_writer import TABLE_KINDS, build_pipelines

STALE_TABLE = "stored.stale.eth"
STORED_AMOUNTS = {
    "stored.single.eth": [1, 2, 3, 4, 5, 6],
    "stored.two_triggers.eth": [2, 5],
    "stored.even.eth": [1, 3, 4, 6],
    "stored.odd.eth": [2, 5],
    "stored.merged.eth": [2, 5],
    "stored.two_writers.eth": [5],
    "stored.lookup.eth": [10, 10],
    "stored.failed.eth": [2, 5],
}
UNORDERED_TABLES = [f"stored.{name}.eth" for name in ("two_triggers", "even", "odd", "merged", "two_writers")]


@pytest.fixture(autouse=True)
def released_home(home):
    shutil.unpack_archive(Path(__file__).with_name("home-0.2.0-graph.zip"), home)


def get_due_reasons(table):
    return [[span.reason for span in pipeline.plan(1, 2000).due] for pipeline in build_pipelines(table)]


@pytest.mark.parametrize("table", STORED_AMOUNTS)
def test_fresh_table_stays_readable(table):
    assert get_stale_ranges(table) == []
    assert read_amounts(table) == STORED_AMOUNTS[table]
    queried = blockdb.sql(f'SELECT amount FROM "{table}" ORDER BY amount').fetchall()
    assert [amount for (amount,) in queried] == STORED_AMOUNTS[table]


def test_stale_table_read_is_rejected():
    assert get_stale_ranges(STALE_TABLE) == [(1, 2000)]
    with pytest.raises(blockx.StaleError):
        read_amounts(STALE_TABLE)
    with pytest.raises(blockx.StaleError):
        blockdb.sql(f'FROM "{STALE_TABLE}"')
    assert read_amounts(STALE_TABLE, allow_stale=True) == [10, 10]


def test_only_merges_and_their_triggers_are_planned_as_unordered():
    expected = {table: [[]] for table in TABLE_KINDS} | {STALE_TABLE: [["input_changed"] * 2]}
    expected |= {table: [["unordered"] * 2] * len(build_pipelines(table)) for table in UNORDERED_TABLES}
    assert {table: get_due_reasons(table) for table in TABLE_KINDS} == expected


def test_backfills_in_topological_order_apply_chain_order():
    for table in TABLE_KINDS:
        expected_counts = (2, 0) if table in [*UNORDERED_TABLES, STALE_TABLE] else (0, 2)
        for pipeline in build_pipelines(table):
            assert run_backfill(pipeline, 1, 2000) == expected_counts, table
    assert {table: read_amounts(table) for table in TABLE_KINDS} == STORED_AMOUNTS | {
        "stored.two_triggers.eth": [3, 6],
        "stored.merged.eth": [3, 6],
        "stored.two_writers.eth": [6],
        STALE_TABLE: [20, 20],
    }
    assert [table for table in TABLE_KINDS if any(get_due_reasons(table))] == []


def test_upsert_makes_stored_lookup_stale():
    blockdb.Table("stored.rates").upsert([{"id": "a", "amount": 30}])
    assert get_stale_ranges("stored.lookup.eth") == [(1, 2000)]


def test_new_positions_change_a_table_that_was_already_folded():
    table = "stored.two_writers.eth"
    assert read_amounts(table) == [5]
    for pipeline in build_pipelines(table):
        pipeline.backfill(1, 2000)
    assert read_amounts(table) == [6]
