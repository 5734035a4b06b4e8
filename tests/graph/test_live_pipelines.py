"""Live pipelines in a graph: repairs, restarts of a producer, and dropping a table that is in use."""

import pytest

import blockdb
import blockx
from support import run_cli, wait_until

from .helpers import (
    DOWNSTREAM,
    LEAF,
    SECOND_SPAN,
    UPSTREAM,
    add_failpoint,
    build_pipeline,
    create_table,
    fill_table,
    get_stale_ranges,
    load_amounts,
    read_amounts,
)

pytestmark = pytest.mark.usefixtures("server")

STATE_LOOKUP = f"blockdb.StateTable({UPSTREAM!r}).get('a')['amount']"


def wait_until_fresh(name, height):
    def is_fresh():
        description = blockdb.Table(name).describe()
        return description["ready_height"] == height and not description["stale"]

    wait_until(is_fresh, f"{name} to be fresh up to block {height}", 30)


def append_block(height, amount):
    load_amounts({height: amount}, (height, height))


def get_live_status(name):
    [status] = [status for status in blockx.pipelines() if status.table == name]
    return status


def test_a_live_pipeline_follows_the_head_during_a_repair(failpoints):
    writer = fill_table(UPSTREAM, expression=add_failpoint("amount"))
    writer.deploy()
    failpoints.enable("hold", 1005)
    load_amounts({1005: 20}, SECOND_SPAN)
    failpoints.wait_until_blocked()
    for height in (3001, 3002):
        append_block(height, height)
        wait_until(lambda: blockdb.Table(UPSTREAM).ranges() == [(1, height)], f"block {height}", 20)  # noqa: B023
    assert read_amounts(UPSTREAM, block_start=3001, block_end=3002) == [3001, 3002]
    assert get_stale_ranges(UPSTREAM) == [SECOND_SPAN]
    failpoints.release_calls()
    wait_until_fresh(UPSTREAM, 3002)
    assert read_amounts(UPSTREAM) == [1, 20, 3, 3001, 3002]


def test_a_backfill_waits_for_the_live_pipeline_that_repairs_its_input(failpoints):
    fill_table(UPSTREAM, expression=add_failpoint("amount")).deploy()
    failpoints.enable("hold", 1005)
    load_amounts({1005: 20}, SECOND_SPAN)
    create_table(DOWNSTREAM)
    job = build_pipeline(DOWNSTREAM, source=UPSTREAM).start(1, 3000)
    wait_until(lambda: job.status()["succeeded"] + job.status()["failed"] >= 2, "the two spans with fresh input")
    assert job.status()["state"] == "running"
    failpoints.release_calls()
    assert job.wait().ok
    assert read_amounts(DOWNSTREAM) == [1, 20, 3]


def test_a_live_pipeline_waits_while_its_lookup_table_has_no_producer(failpoints):
    producer = fill_table(UPSTREAM, "state")
    fill_table(DOWNSTREAM, expression=f"(failpoint.evaluate(height), {STATE_LOOKUP})[1]").deploy()
    producer.deploy().stop()
    failpoints.enable("hold", 3001)
    append_block(3001, 4)
    failpoints.wait_until_blocked()
    failpoints.release_calls()
    wait_until(lambda: not blockdb.Table(DOWNSTREAM).describe()["running"], "the lookup to end the attempt", 20)
    status = get_live_status(DOWNSTREAM)
    assert (status.failure, status.height) == (None, 3000)
    producer.deploy()
    wait_until_fresh(DOWNSTREAM, 3001)
    assert read_amounts(DOWNSTREAM) == [1, 2, 3, 4]


@pytest.mark.parametrize("usage", ["target", "trigger", "depends", "lookup"])
def test_a_table_that_a_live_pipeline_uses_cannot_be_dropped(usage):
    producer = fill_table(UPSTREAM, "state")
    options = {
        "trigger": {"source": UPSTREAM},
        "depends": {"depends": [UPSTREAM]},
        "lookup": {"expression": STATE_LOOKUP},
    }
    create_table(DOWNSTREAM)
    live = (producer if usage == "target" else build_pipeline(DOWNSTREAM, **options[usage])).deploy()
    wait_until_fresh(live.table, 3000)
    with pytest.raises(blockx.BlockXError, match="force"):
        blockdb.drop_table(UPSTREAM)
    assert read_amounts(UPSTREAM) == [1, 2, 3]
    live.stop()
    blockdb.drop_table(UPSTREAM)
    assert UPSTREAM not in [table.name for table in blockdb.tables()]


def test_force_drops_a_table_that_is_in_use():
    for name in (UPSTREAM, DOWNSTREAM, LEAF):
        fill_table(name).deploy()
    with pytest.raises(blockx.BlockXError, match="force"):
        blockdb.Table(DOWNSTREAM).drop()
    rejected = run_cli("drop", LEAF, check=False)
    assert rejected.returncode != 0 and "force" in rejected.stderr
    blockdb.drop_table(UPSTREAM, force=True)
    blockdb.Table(DOWNSTREAM).drop(force=True)
    run_cli("drop", LEAF, "--force")
    assert [table.name for table in blockdb.tables()] == ["chain.event.eth"]


def test_deploying_new_code_makes_old_spans_stale_beyond_its_available_heights():
    fill_table(DOWNSTREAM, "sum", name="main")
    create_table(UPSTREAM)
    build_pipeline(UPSTREAM).backfill(1, 1000)
    build_pipeline(DOWNSTREAM, "amount * 100", source=UPSTREAM, name="main").deploy()
    wait_until(lambda: get_stale_ranges(DOWNSTREAM) == [(1001, 3000)], "the first span to be rewritten", 30)
    with pytest.raises(blockx.StaleError):
        read_amounts(DOWNSTREAM)
    build_pipeline(UPSTREAM).backfill(1, 3000)
    wait_until_fresh(DOWNSTREAM, 3000)
    assert read_amounts(DOWNSTREAM) == [100, 300, 600]


def test_a_stalled_pipeline_resumes_when_its_trigger_stops_reading_the_stale_table(server):
    fill_table(UPSTREAM, "state")
    fill_table(DOWNSTREAM, "state", STATE_LOOKUP)
    with pytest.raises(blockx.BackfillError):
        build_pipeline(UPSTREAM, "1 // 0").backfill(1, 3000)
    create_table(LEAF)
    build_pipeline(LEAF, source=DOWNSTREAM).deploy()
    wait_until(lambda: server.get("pipelines")[0]["is_stalled"], "the pipeline to stall", 30)
    build_pipeline(DOWNSTREAM, "amount + 1").backfill(1, 3000)
    wait_until_fresh(LEAF, 3000)
    assert read_amounts(LEAF) == [2, 3, 4]


def test_a_backfill_does_not_wait_for_a_stalled_pipeline():
    fill_table(UPSTREAM, "state")
    fill_table(DOWNSTREAM, "state", STATE_LOOKUP).deploy()
    load_amounts({5: 7}, (1, 1000))
    create_table(LEAF)
    with pytest.raises(blockx.BackfillError, match="stale"):
        build_pipeline(LEAF, source=DOWNSTREAM).backfill(1, 3000)


def test_a_takeover_with_an_invalid_filter_leaves_the_deployed_pipeline_running():
    fill_table(UPSTREAM).deploy()
    with pytest.raises(blockx.BackfillError, match="no_such_column"):
        build_pipeline(UPSTREAM, filter="no_such_column = 1", name="other").backfill(1, 3000, force=True)
    append_block(3001, 4)
    wait_until_fresh(UPSTREAM, 3001)
    assert read_amounts(UPSTREAM) == [1, 2, 3, 4]
