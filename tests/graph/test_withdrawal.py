"""A rejected backfill has no effect, and retrying it restores its request."""

import pytest

import blockdb
import blockx

from .helpers import (
    DOWNSTREAM,
    FIRST_SPAN,
    LEAF,
    UPSTREAM,
    add_failpoint,
    assert_fresh,
    build_pipeline,
    create_table,
    fill_table,
    read_amounts,
)

pytestmark = pytest.mark.usefixtures("source_logs")


def test_a_retried_backfill_requests_its_heights_again(failpoints):
    create_table(UPSTREAM)
    create_table(DOWNSTREAM, "sum")
    job = build_pipeline(DOWNSTREAM, add_failpoint("amount"), source=UPSTREAM).start(1, 3000)
    assert not job.wait().ok
    build_pipeline(UPSTREAM).backfill(1, 3000)
    failpoints.enable("fail", 5)
    job.retry()
    assert not job.wait().ok
    assert [tuple(gap) for gap in blockdb.Table(DOWNSTREAM).describe()["gaps"]] == [FIRST_SPAN]
    with pytest.raises(blockx.MissingHeightsError):
        read_amounts(DOWNSTREAM)


def test_an_invalid_filter_does_not_supersede_a_running_job(failpoints):
    create_table(UPSTREAM)
    failpoints.enable("hold", 1005)
    writer = build_pipeline(UPSTREAM, add_failpoint("amount"))
    job = writer.start(1, 3000)
    failpoints.wait_until_blocked()
    with pytest.raises(blockx.InvalidError, match="no_such_column"):
        build_pipeline(UPSTREAM, filter="no_such_column = 1").start(1, 3000)
    failpoints.release_calls()
    assert job.wait().ok
    assert_fresh(writer, [1, 2, 3])


def test_two_overlapping_rejected_rewrites_leave_the_table_fresh(failpoints):
    writer = fill_table(UPSTREAM, name="main")
    create_table(LEAF)
    failpoints.enable("hold", 5)
    producer = build_pipeline(LEAF, add_failpoint("amount")).start(1, 3000)
    failpoints.wait_until_blocked()
    # Both rewrites wait for the producer, and are rejected when it is cancelled.
    jobs = [build_pipeline(UPSTREAM, source=LEAF, name="main").start(1, 3000) for _ in range(2)]
    producer.cancel()
    assert [job.wait().ok for job in jobs] == [False, False]
    assert_fresh(writer, [1, 2, 3])
