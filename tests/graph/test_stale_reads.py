"""Every read path rejects stale heights unless the caller allows them."""

import json

import pytest

import blockdb
import blockx
from support import expect_backfill_error, run_cli, wait_until

from .helpers import (
    DOWNSTREAM,
    FIRST_SPAN,
    LEAF,
    READERS,
    SECOND_SPAN,
    THIRD_SPAN,
    UPSTREAM,
    add_failpoint,
    assert_fresh,
    assert_stale,
    build_pipeline,
    create_table,
    fill_table,
    load_amounts,
    read_amounts,
    run_backfill,
)

pytestmark = pytest.mark.usefixtures("source_logs")

QUERY = f'SELECT amount FROM "{UPSTREAM}" ORDER BY block_height'
RANGE_READS = {
    "sql": lambda blocks, **options: [row[0] for row in blockdb.sql(QUERY, blocks=blocks, **options).fetchall()],
    "to_arrow": lambda blocks, **options: blockdb.Table(UPSTREAM).to_arrow(*blocks, **options)["amount"].to_pylist(),
    "to_batches": lambda blocks, **options: (
        blockdb.Table(UPSTREAM).to_batches(*blocks, **options).read_all()["amount"].to_pylist()
    ),
}


def create_stale_upstream(kind="event"):
    """Returns the pipeline of a table whose second span is stale, since its input amount changed from 2 to 20."""
    upstream = fill_table(UPSTREAM, kind)
    load_amounts({1005: 20}, SECOND_SPAN)
    return upstream


def test_stale_error_is_distinct_from_missing_heights_error():
    assert blockdb.StaleError is blockx.StaleError
    assert issubclass(blockx.StaleError, blockx.BlockXError)
    assert not issubclass(blockx.StaleError, blockx.MissingHeightsError)


@pytest.mark.parametrize("read", RANGE_READS.values(), ids=RANGE_READS)
@pytest.mark.parametrize("kind", ["event", "state"])
def test_a_range_read_rejects_only_stale_heights(kind, read):
    create_stale_upstream(kind)
    for blocks in [(None, None), SECOND_SPAN, (1000, 1001), (2000, 2001)]:
        with pytest.raises(blockx.StaleError):
            read(blocks)
    assert (read(FIRST_SPAN), read(THIRD_SPAN)) == ([1], [3])
    assert read((None, None), allow_stale=True) == [1, 2, 3]


@pytest.mark.parametrize(("kind", "expected_stale_amounts"), [("sum", [6]), ("normal", [3]), ("time", [1, 2, 3])])
def test_a_cumulative_read_needs_every_earlier_height(kind, expected_stale_amounts):
    create_stale_upstream(kind)
    assert read_amounts(UPSTREAM, block_start=1, block_end=1000) == [1]
    with pytest.raises(blockx.StaleError):
        read_amounts(UPSTREAM, block_start=2001, block_end=3000)
    assert read_amounts(UPSTREAM, block_start=2001, block_end=3000, allow_stale=True) == expected_stale_amounts


def test_missing_heights_take_precedence_over_stale_heights():
    create_stale_upstream()
    table = blockdb.Table(UPSTREAM)
    for options in ({}, {"allow_stale": True}):
        with pytest.raises(blockx.MissingHeightsError):
            table.to_arrow(1, 4000, **options)
    with pytest.raises(blockx.StaleError):
        table.to_arrow(1, 4000, allow_gaps=True)
    assert table.to_arrow(1, 4000, allow_gaps=True, allow_stale=True).num_rows == 3


def test_the_message_names_the_heights_the_upstream_table_and_the_backfill():
    fill_table(UPSTREAM)
    fill_table(DOWNSTREAM, source=UPSTREAM)
    fill_table(LEAF, source=DOWNSTREAM)
    load_amounts({1005: 20}, SECOND_SPAN)
    with pytest.raises(blockx.StaleError) as caught:
        read_amounts(LEAF)
    for expected in ("1001..2000", UPSTREAM, "backfill(1001, 2000)"):
        assert expected in str(caught.value)


@pytest.mark.parametrize("kind", READERS)
def test_a_driver_lookup_rejects_a_stale_table(kind):
    create_stale_upstream(kind)
    reader_class = getattr(blockdb, READERS[kind])
    for look_up in (lambda r: r.get("a"), lambda r: r.get_many(["a"]), lambda r: r.find({"id": "a"})):
        with pytest.raises(blockx.StaleError):
            look_up(reader_class(UPSTREAM))
    assert reader_class(UPSTREAM, allow_stale=True).get("a")["amount"] == 3


@pytest.mark.parametrize("kind", ["event", "state"])
def test_a_lookup_needs_every_height_up_to_its_block(kind):
    create_stale_upstream(kind)
    reader_class = getattr(blockdb, READERS[kind])
    assert reader_class(UPSTREAM, block=1000).get("a")["amount"] == 1
    with pytest.raises(blockx.StaleError):
        reader_class(UPSTREAM, block=2500).get("a")


@pytest.mark.parametrize("kind", READERS)
def test_a_function_lookup_rejects_a_stale_table(kind):
    create_stale_upstream(kind)
    create_table(DOWNSTREAM)
    strict = build_pipeline(DOWNSTREAM, f"blockdb.{READERS[kind]}({UPSTREAM!r}).get('a')['amount']")
    message = str(expect_backfill_error(strict, 1, 3000))
    assert UPSTREAM in message and "backfill(1001, " in message
    expression = f"blockdb.{READERS[kind]}({UPSTREAM!r}, allow_stale=True).get('a')['amount']"
    build_pipeline(DOWNSTREAM, expression).backfill(1, 3000)
    assert read_amounts(DOWNSTREAM, allow_stale=True) == [1, 2, 3]


def test_a_captured_reader_keeps_allow_stale():
    create_stale_upstream("state")
    reader = blockdb.StateTable(UPSTREAM, allow_stale=True)
    function = blockx.Function(lambda row: {"amount": reader.get("a")["amount"]})
    blockx.Pipeline([blockx.Trigger("chain.event.eth", function)], create_table(DOWNSTREAM)).backfill(1, 3000)
    assert read_amounts(DOWNSTREAM, allow_stale=True) == [1, 2, 3]


def test_a_backfill_fails_on_a_stale_trigger_that_nothing_repairs():
    create_stale_upstream()
    create_table(DOWNSTREAM)
    message = str(expect_backfill_error(build_pipeline(DOWNSTREAM, source=UPSTREAM), 1, 3000))
    for expected in ("1001..2000", UPSTREAM, "backfill(1001, 2000)"):
        assert expected in message


def test_the_output_of_an_allow_stale_pipeline_is_stale():
    upstream = create_stale_upstream()
    downstream = fill_table(DOWNSTREAM, source=UPSTREAM, allow_stale=True)
    assert read_amounts(DOWNSTREAM, allow_stale=True) == [1, 2, 3]
    assert_stale(downstream, [SECOND_SPAN], "input_stale", UPSTREAM)
    upstream.backfill(1, 3000)
    assert run_backfill(downstream) == (1, 2)
    assert_fresh(downstream, [1, 20, 3])


def test_a_backfill_waits_for_the_job_that_repairs_its_input(failpoints):
    upstream = fill_table(UPSTREAM, expression=add_failpoint("amount"))
    load_amounts({1005: 20}, SECOND_SPAN)
    failpoints.enable("hold", 1005)
    repair = upstream.start(1, 3000)
    failpoints.wait_until_blocked()
    create_table(DOWNSTREAM)
    downstream = build_pipeline(DOWNSTREAM, source=UPSTREAM)
    job = downstream.start(1, 3000)
    wait_until(lambda: job.status()["succeeded"] + job.status()["failed"] >= 2, "the two spans with fresh input")
    assert job.status()["state"] == "running"
    failpoints.release_calls()
    assert repair.wait().ok and job.wait().ok
    assert_fresh(downstream, [1, 20, 3])


def test_the_cli_reports_stale_heights_and_takes_allow_stale():
    create_stale_upstream()
    rejected = run_cli("sql", QUERY, check=False)
    assert rejected.returncode != 0 and "backfill(1001, 2000)" in rejected.stderr
    assert run_cli("sql", QUERY, "--allow-stale", "--format", "csv").stdout.split() == ["amount", "1", "2", "3"]
    [listed] = [table for table in json.loads(run_cli("tables", "--json").stdout) if table["name"] == UPSTREAM]
    [cause] = listed["stale_causes"]
    assert listed["stale"] == [[1001, 2000]]
    assert cause == {
        "heights": [[1001, 2000]],
        "reason": "input_changed",
        "source": "chain.event.eth",
        "repair_table": UPSTREAM,
        "repair_heights": [[1001, 2000]],
        "message": blockdb.Table(UPSTREAM).describe()["stale_causes"][0]["message"],
    }
