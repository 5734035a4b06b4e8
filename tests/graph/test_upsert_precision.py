"""`Table.upsert` makes stale only the spans that can have read the upserted row."""

import pytest

import blockdb

from .helpers import (
    DOWNSTREAM,
    RATES,
    SECOND_SPAN,
    THIRD_SPAN,
    assert_fresh,
    assert_stale,
    create_table,
    fill_table,
    get_block_time,
    run_backfill,
)

pytestmark = pytest.mark.usefixtures("source_logs")


@pytest.fixture
def rates():
    """Has the ids `id1` and `id2`, but not `id3`."""
    table = create_table(RATES, "normal")
    table.upsert([{"id": "id1", "amount": 10}, {"id": "id2", "amount": 20}])
    return table


@pytest.fixture(params=["get(f'id{amount}')", "get_many([f'id{amount}'])[0]"], ids=["get", "get_many"])
def reader(request, rates):
    """The pipeline whose spans look up `id1`, `id2` and `id3` respectively."""
    lookup = f"blockdb.NormalTable({RATES!r}).{request.param}"
    return fill_table(DOWNSTREAM, expression=f"({lookup} or {{'amount': 0}})['amount']")


def test_an_upsert_of_an_unread_id_makes_nothing_stale(rates, reader):
    rates.upsert([{"id": "unread", "amount": 1}])
    assert run_backfill(reader) == (0, 3)
    assert_fresh(reader, [10, 20, 0])


@pytest.mark.parametrize(
    ("row_id", "stale_span", "expected_amounts"),
    [("id2", SECOND_SPAN, [10, 99, 0]), ("id3", THIRD_SPAN, [10, 20, 99])],
    ids=["hit", "miss"],
)
def test_an_upsert_makes_the_spans_that_looked_up_its_id_stale(rates, reader, row_id, stale_span, expected_amounts):
    rates.upsert([{"id": row_id, "amount": 99}])
    assert_stale(reader, [stale_span], "input_changed", RATES)
    assert run_backfill(reader) == (1, 2)
    assert_fresh(reader, expected_amounts)


def test_find_depends_on_every_id(rates):
    finder = fill_table(DOWNSTREAM, expression=f"len(blockdb.NormalTable({RATES!r}).find()) if amount == 2 else 0")
    rates.upsert([{"id": "unread", "amount": 1}])
    assert_stale(finder, [SECOND_SPAN], "input_changed", RATES)
    assert run_backfill(finder) == (1, 2)
    assert_fresh(finder, [0, 3, 0])


def test_a_time_upsert_makes_only_reads_at_or_after_its_bucket_stale():
    create_table(RATES, "time").upsert([{"id": "a", "time_at": get_block_time(0), "amount": 10}])
    time_reader = fill_table(DOWNSTREAM, expression=f"blockdb.TimeTable({RATES!r}).get('a')['amount']")
    rates = blockdb.Table(RATES)
    rates.upsert([{"id": "a", "time_at": get_block_time(2005) + 3600, "amount": 99}])
    rates.upsert([{"id": "unread", "time_at": get_block_time(0), "amount": 99}])
    assert run_backfill(time_reader) == (0, 3)
    # This time is later than block 1005, but within that block's bucket.
    rates.upsert([{"id": "a", "time_at": get_block_time(1006), "amount": 20}])
    assert_stale(time_reader, [(1001, 3000)], "input_changed", RATES)
    assert run_backfill(time_reader) == (2, 1)
    assert_fresh(time_reader, [10, 20, 20])
