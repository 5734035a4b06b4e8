"""Second writers, lookups before a table's start, and duplicate ids in event tables."""

import pytest

import blockdb
import blockx
from support import EVENTS, expect_backfill_error, expect_backfill_failure, load_logs, make_log

from .helpers import (
    DOWNSTREAM,
    FIRST_SPAN,
    LEAF,
    READERS,
    SECOND_SPAN,
    UPSTREAM,
    assert_fresh,
    build_pipeline,
    create_table,
    fill_table,
    load_amounts,
    read_amounts,
    run_backfill,
)

pytestmark = pytest.mark.usefixtures("source_logs")


@pytest.fixture(params=[{"kind": "normal"}, {"kind": "time", "bucket": "365d"}], ids=["normal", "time"])
def totals(request, source_logs):
    """A summed table with the total 6, from an unnamed writer on the logs. UPSTREAM has tenfold amounts."""
    fill_table(UPSTREAM, expression="amount * 10")
    table = blockdb.create_table(LEAF, columns={"amount": "INT"}, merge={"amount": "sum"}, **request.param)
    build_pipeline(LEAF).backfill(1, 3000)
    return table


def test_an_unnamed_second_writer_is_refused(totals):
    message = str(expect_backfill_error(build_pipeline(LEAF, source=UPSTREAM), 1, 3000))
    for expected in ("name=", EVENTS, "drop_writer"):
        assert expected in message
    assert (totals.describe()["writers"], read_amounts(LEAF)) == ([EVENTS], [6])


def test_the_name_of_the_first_writer_replaces_it(totals):
    build_pipeline(LEAF, source=UPSTREAM, name=EVENTS).backfill(1, 3000)
    assert (totals.describe()["writers"], read_amounts(LEAF)) == ([EVENTS], [60])


def test_an_unnamed_writer_is_accepted_after_drop_writer(totals):
    totals.drop_writer(EVENTS)
    build_pipeline(LEAF, source=UPSTREAM).backfill(1, 3000)
    assert (totals.describe()["writers"], read_amounts(LEAF)) == ([UPSTREAM], [60])


def test_a_named_second_writer_is_added(totals):
    build_pipeline(LEAF, source=UPSTREAM, name="second").backfill(1, 3000)
    assert read_amounts(LEAF) == [66]
    assert run_backfill(build_pipeline(LEAF)) == (0, 3)


def test_an_upsert_does_not_count_as_a_writer():
    create_table(UPSTREAM, "normal").upsert([{"id": "b", "amount": 9}])
    build_pipeline(UPSTREAM).backfill(1, 3000)
    assert read_amounts(UPSTREAM) == [3, 9]


def fill_from_second_span(kind):
    create_table(UPSTREAM, kind)
    build_pipeline(UPSTREAM).backfill(1001, 3000)
    create_table(DOWNSTREAM)


def build_lookup_pipeline(kind, arguments=""):
    lookup = f"blockdb.{READERS[kind]}({UPSTREAM!r}{arguments}).get('a')"
    return build_pipeline(DOWNSTREAM, f"({lookup} or {{'amount': 0}})['amount']")


@pytest.mark.parametrize("kind", ["event", "state"])
def test_a_driver_lookup_before_an_undeclared_start_raises(kind):
    fill_from_second_span(kind)
    reader = getattr(blockdb, READERS[kind])(UPSTREAM, block=1000)
    with pytest.raises(blockx.BlockXError, match="start_block"):
        reader.get("a")
    create_table(UPSTREAM, kind, start_block=1001)
    assert reader.get("a") is None


@pytest.mark.parametrize("kind", READERS)
def test_a_function_lookup_before_an_undeclared_start_fails(kind):
    fill_from_second_span(kind)
    reader = build_lookup_pipeline(kind)
    assert "start_block" in expect_backfill_failure(reader, 1, 3000).message
    create_table(UPSTREAM, kind, start_block=1001)
    reader.backfill(1, 3000)
    assert_fresh(reader, [0, 2, 3])


def test_a_span_at_the_start_may_read_the_preceding_block():
    load_amounts({1001: 1, 1005: 2}, SECOND_SPAN)
    fill_from_second_span("state")
    build_lookup_pipeline("state", ", block=height - 1").backfill(1001, 3000)
    assert read_amounts(DOWNSTREAM) == [0, 1, 2]
    assert (
        "start_block"
        in expect_backfill_failure(build_lookup_pipeline("state", ", block=height - 2"), 1001, 3000).message
    )


def test_different_event_records_with_one_id_fail_the_task():
    load_logs([make_log(5, 0, 1), make_log(5, 1, 2)], FIRST_SPAN, force=True)
    create_table(UPSTREAM)
    failure = expect_backfill_failure(build_pipeline(UPSTREAM, record_id="'duplicate-id'"), *FIRST_SPAN)
    assert failure.code == "PLUGIN_FAILED"
    for expected in ("duplicate-id", "5-0", "5-1"):
        assert expected in failure.message
    assert blockdb.Table(UPSTREAM).ranges() == []


def test_different_event_records_from_two_triggers_fail_the_task():
    triggers = [build_pipeline(UPSTREAM, expression).triggers[0] for expression in ("amount", "amount + 1")]
    assert (
        expect_backfill_failure(blockx.Pipeline(triggers, create_table(UPSTREAM)), *FIRST_SPAN).code == "PLUGIN_FAILED"
    )


def test_equal_event_records_with_one_id_collapse():
    load_logs([make_log(5, 0, 7), make_log(5, 1, 7), make_log(6, 0, 8)], FIRST_SPAN, force=True)
    fill_table(UPSTREAM)
    assert read_amounts(UPSTREAM) == [7, 8, 2, 3]
