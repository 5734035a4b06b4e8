"""`Pipeline.update()` in embedded mode."""

import pytest

import blockdb
import blockx
from support import make_pipeline, run_cli, wait_until

from .functions import COPY_TABLE, DRIVER_SCRIPT, copy_row, fail_at_block_25, look_up_receiver
from .tables import (
    EVENT_TABLE,
    LAST_VALUE_TABLE,
    LOG_TABLE,
    SUM_TABLE,
    assert_matches_chain,
    compute_expected_amounts,
    create_pipeline,
    extract_doubled_amount,
    get_ready_height,
    ingest_chain,
    read_amounts,
    wait_for_head,
    wait_for_height,
)


def wait_until_listed(table):
    return wait_until(
        lambda: [live_pipeline for live_pipeline in blockx.pipelines() if live_pipeline.table == table],
        f"{table} to be listed",
    )[0]


def assert_starts(update_future, table):
    wait_until(
        lambda: update_future.done() or table in [live_pipeline.table for live_pipeline in blockx.pipelines()],
        f"{table} to start",
    )
    assert not update_future.done(), update_future.exception()


def test_update_catches_up_then_processes_new_blocks(chain, start_follower, start_update):
    chain.mine(1200)
    ingest_chain(chain)
    start_follower()
    start_update(create_pipeline())
    for _ in range(5):
        wait_for_head(chain, EVENT_TABLE)
        assert_matches_chain(chain, EVENT_TABLE)
        chain.mine()


def test_update_returns_at_until_height(chain, start_update):
    ingest_chain(chain)
    assert start_update(create_pipeline(), until=20).result(30) is None
    assert_matches_chain(chain, EVENT_TABLE)
    assert blockx.pipelines() == []


def test_update_writes_nothing_past_until_height(chain, start_update):
    ingest_chain(chain)
    assert start_update(create_pipeline(), until=7).result(30) is None
    assert blockdb.Table(EVENT_TABLE).ranges() == [(0, 7)]


def test_update_fills_gaps_between_backfills(chain, start_update):
    ingest_chain(chain)
    pipeline = create_pipeline(SUM_TABLE)
    for first_height, last_height in [(0, 3), (8, 9), (15, 20)]:
        pipeline.backfill(first_height, last_height)
    start_update(pipeline, until=20).result(30)
    assert blockdb.Table(SUM_TABLE).ranges() == [(0, 20)]
    assert_matches_chain(chain, SUM_TABLE)


def test_update_rewrites_spans_of_older_code(chain, start_update):
    ingest_chain(chain)
    create_pipeline().backfill(0)
    start_update(create_pipeline(func=extract_doubled_amount))
    wait_until(
        lambda: read_amounts(EVENT_TABLE) == compute_expected_amounts(chain, multiplier=2), "the new code's rows", 30
    )


def test_update_with_until_waits_for_rewrite_of_older_spans(chain, start_update):
    ingest_chain(chain)
    create_pipeline().backfill(0)
    start_update(create_pipeline(func=extract_doubled_amount), until=20).result(30)
    assert read_amounts(EVENT_TABLE) == compute_expected_amounts(chain, multiplier=2)


def test_update_waits_at_gap_in_trigger_table(chain, start_update):
    ingest_chain(chain, 0, 5)
    ingest_chain(chain, 10, 20)
    update_future = start_update(create_pipeline(), until=20)
    wait_for_height(5, EVENT_TABLE)
    assert (wait_until_listed(EVENT_TABLE).height, blockdb.Table(EVENT_TABLE).ranges()) == (5, [(0, 5)])
    ingest_chain(chain, 6, 9)
    update_future.result(30)
    assert_matches_chain(chain, EVENT_TABLE)


def test_update_waits_for_all_trigger_tables(chain, start_update):
    ingest_chain(chain)
    upstream = create_pipeline()
    upstream.backfill(0, 7)
    target_table = blockdb.create_table(COPY_TABLE, "block_event", {"amount": "INT"})
    triggers = [
        blockx.Trigger(table, blockx.Function(source_code="def _(row):\n    return {'amount': 1}"))
        for table in (LOG_TABLE, EVENT_TABLE)
    ]
    update_future = start_update(blockx.Pipeline(triggers, target_table), until=20)
    wait_for_height(7, COPY_TABLE)
    assert (wait_until_listed(COPY_TABLE).height, wait_until_listed(COPY_TABLE).lag) == (7, 0)
    upstream.backfill(8, 20)
    update_future.result(30)
    assert len(read_amounts(COPY_TABLE)) == 2 * len(chain.get_transfers())


def test_update_waits_for_dependencies(chain, start_update):
    ingest_chain(chain)
    dependency = create_pipeline(LAST_VALUE_TABLE)
    dependency.backfill(0, 7)
    update_future = start_update(create_pipeline(depends=[LAST_VALUE_TABLE]), until=20)
    wait_for_height(7, EVENT_TABLE)
    assert (wait_until_listed(EVENT_TABLE).height, wait_until_listed(EVENT_TABLE).lag) == (7, 0)
    dependency.backfill(8, 20)
    update_future.result(30)
    assert_matches_chain(chain, EVENT_TABLE)


@pytest.mark.parametrize("upstream_first", [True, False], ids=["upstream first", "downstream first"])
def test_chained_pipelines_start_in_any_order(chain, start_follower, start_update, upstream_first):
    ingest_chain(chain)
    pipelines = [
        create_pipeline(),
        create_pipeline(COPY_TABLE, copy_row, EVENT_TABLE),
        create_pipeline(SUM_TABLE, copy_row, COPY_TABLE),
    ]
    for pipeline in pipelines if upstream_first else reversed(pipelines):
        assert_starts(start_update(pipeline), pipeline.target_table)
    start_follower()
    for change_chain in (lambda: chain.mine(3), lambda: chain.reorg(5, 6), chain.mine):
        change_chain()
        wait_for_head(chain, EVENT_TABLE, COPY_TABLE, SUM_TABLE)
        assert_matches_chain(chain, EVENT_TABLE, COPY_TABLE, SUM_TABLE)


def test_lookup_waits_for_undeclared_live_table(chain, start_follower, start_update):
    ingest_chain(chain)
    start_update(create_pipeline(LAST_VALUE_TABLE))
    wait_until_listed(LAST_VALUE_TABLE)
    update_future = start_update(create_pipeline(func=look_up_receiver))
    start_follower()
    for step in range(30):
        if step % 5 == 4:
            chain.reorg(3, 4)
        else:
            chain.mine()
        wait_for_head(chain)
        wait_until(lambda: update_future.done() or get_ready_height(EVENT_TABLE) == chain.head, "the lookups", 30)
        assert not update_future.done(), update_future.exception()
    assert_matches_chain(chain, EVENT_TABLE, LAST_VALUE_TABLE)


def test_change_to_lookup_table_reruns_blocks_that_read_it(chain, start_update):
    ingest_chain(chain)
    create_pipeline(LAST_VALUE_TABLE).backfill(0)
    start_update(create_pipeline(func=look_up_receiver))
    wait_for_height(20, EVENT_TABLE)
    create_pipeline(LAST_VALUE_TABLE, extract_doubled_amount).backfill(0)
    wait_until(
        lambda: read_amounts(EVENT_TABLE) == compute_expected_amounts(chain, multiplier=2),
        "the rows of the new lookups",
        30,
    )


@pytest.mark.parametrize("first_action", ["save a function", "drop the table"])
def test_lookup_made_only_by_old_blocks_is_still_tracked(chain, start_update, first_action):
    ingest_chain(chain)
    rates = blockdb.create_table("live.rate", "normal", {"amount": "INT"})
    rates.upsert({"id": "a", "amount": 1})
    source = (
        "import blockdb\ndef _(log):\n if log['block_height'] < 15: return blockdb.NormalTable('live.rate').get('a')"
    )
    start_update(create_pipeline(func=source))
    wait_for_height(20, EVENT_TABLE)
    if first_action == "save a function":
        blockx.function.save("unrelated", blockx.Function(source_code="def _(): return 1"))
        chain.mine()
        ingest_chain(chain)
        wait_for_height(21, EVENT_TABLE)
        rates.upsert({"id": "a", "amount": 2})
    else:
        blockdb.drop_table(LOG_TABLE, force=True)
        rates.upsert({"id": "a", "amount": 2})
        ingest_chain(chain)
    amounts_query = f'select distinct amount from "{EVENT_TABLE}"'
    wait_until(lambda: blockdb.sql(amounts_query).fetchall() == [(2,)], "the new rate", 30)


def test_added_column_is_filled_for_old_blocks(chain, start_update):
    ingest_chain(chain)
    start_update(create_pipeline(func="def _(log): return {'amount': 1, 'later': 2}"))
    wait_for_height(20, EVENT_TABLE)
    blockdb.Table(EVENT_TABLE).add_column("later", "INT")
    wait_until(
        lambda: blockdb.sql(f'select distinct later from "{EVENT_TABLE}"').fetchall() == [(2,)], "the column", 30
    )


def test_later_writer_replaces_writer_waiting_for_first_block(chain, start_update):
    ingest_chain(chain)
    create_pipeline()
    create_pipeline(COPY_TABLE)
    first_update = start_update(make_pipeline(copy_row, EVENT_TABLE, COPY_TABLE, name="first"))
    assert_starts(first_update, EVENT_TABLE)
    start_update(make_pipeline(copy_row, EVENT_TABLE, COPY_TABLE, name="second"))
    assert "replaced by another pipeline" in str(first_update.exception(30))
    create_pipeline(COPY_TABLE).backfill(0)
    wait_for_height(20, EVENT_TABLE)


def test_start_height_defaults_to_first_block_of_trigger_table(chain, start_update):
    ingest_chain(chain, 11)
    start_update(create_pipeline(), until=20).result(30)
    assert read_amounts(EVENT_TABLE) == [row for row in compute_expected_amounts(chain) if row[0][0] >= 11]


def test_update_resumes_after_kill_without_double_counting(chain, start_follower, start_python):
    ingest_chain(chain)
    create_pipeline(SUM_TABLE)
    processes = [start_follower(), start_python("-c", DRIVER_SCRIPT)]
    for iteration in range(4):
        wait_for_head(chain, SUM_TABLE)
        chain.mine(150 if iteration % 2 else 3)
        wait_until(lambda: get_ready_height(LOG_TABLE) == chain.head, "the new blocks")
        chain.mine()
        for process in processes:
            process.kill()
        chain.mine(2)
        for process in processes:
            process.start()
    wait_for_head(chain, SUM_TABLE)
    assert_matches_chain(chain, SUM_TABLE)


def test_killed_update_is_unlisted_and_does_not_block_backfill(chain, start_python):
    ingest_chain(chain)
    pipeline = create_pipeline(SUM_TABLE, extract_doubled_amount)
    driver = start_python("-c", DRIVER_SCRIPT)
    wait_for_height(20, SUM_TABLE)
    driver.kill()
    assert "running" not in run_cli("pipelines").stdout
    pipeline.backfill(0)
    assert read_amounts(SUM_TABLE) == compute_expected_amounts(chain, SUM_TABLE, multiplier=2)


def test_failure_stops_update_at_failed_block_and_fixed_code_resumes(chain, start_follower, start_update):
    ingest_chain(chain)
    update_future = start_update(create_pipeline(func=fail_at_block_25))
    start_follower()
    for _ in range(4):
        chain.mine()
        wait_for_head(chain, EVENT_TABLE)
    chain.mine(3)
    with pytest.raises(blockx.BackfillError, match="block 25 is rejected") as exc_info:
        update_future.result(30)
    assert not exc_info.value.summary.ok
    assert (blockdb.Table(EVENT_TABLE).ranges(), blockx.pipelines()) == ([(0, 24)], [])
    start_update(create_pipeline(), until=27).result(30)
    assert_matches_chain(chain, EVENT_TABLE)


def test_backfill_with_different_code_is_rejected_during_update(chain, start_update):
    ingest_chain(chain)
    start_update(create_pipeline())
    wait_for_height(20, EVENT_TABLE)
    with pytest.raises(blockx.BackfillError, match="other code"):
        create_pipeline(func=extract_doubled_amount).backfill(0)
    assert_matches_chain(chain, EVENT_TABLE)


def test_deploy_without_scheduler_error_names_blockx_url(chain):
    ingest_chain(chain)
    with pytest.raises(blockx.InvalidError, match="BLOCKX_URL"):
        create_pipeline().deploy()


def test_missing_trigger_table_is_named_in_error(start_update):
    blockdb.create_table(EVENT_TABLE, "block_event", {"amount": "INT"})
    with pytest.raises(blockx.BlockXError, match=r"chain\.event\.dev"):
        start_update(make_pipeline(copy_row, EVENT_TABLE, LOG_TABLE)).result(30)
