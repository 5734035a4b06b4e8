"""A reorg rolls back the source tables and everything derived from them."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import blockdb
import blockx
from support import read_rows, wait_until

from .forks import FORK_STRIDE, TOKEN
from .functions import look_up_receiver
from .tables import (
    BLOCK_TABLE,
    EVENT_TABLE,
    LAST_VALUE_TABLE,
    LOG_TABLE,
    STATE_TABLE,
    TABLE_OPTIONS,
    assert_matches_chain,
    create_pipeline,
    get_ready_height,
    ingest_chain,
    wait_for_head,
    wait_for_height,
)

FILTERED_TABLE = "token.logs.dev"
# Each case is (head height, number of blocks removed, number of blocks added).
REORGS = {
    "one block": (20, 1, 1),
    "to a longer chain": (20, 2, 5),
    "to a shorter chain": (20, 8, 3),
    "to genesis": (20, 20, 21),
    "across a bundle boundary": (1003, 7, 9),
    "back over a bundle boundary": (1003, 9, 2),
    "past finality and two bundles": (2100, 1500, 1510),
}


def read_log_amounts(table):
    return [int(log["data"], 16) for log in read_rows(table)]


def assert_source_matches_chain(chain, table=LOG_TABLE):
    assert read_log_amounts(table) == [amount for *_, amount in chain.get_transfers()]


@pytest.mark.parametrize("is_follower_stopped", [False, True], ids=["while following", "while stopped"])
@pytest.mark.parametrize(("head", "depth", "length"), REORGS.values(), ids=REORGS)
def test_every_table_kind_converges_to_new_fork(
    running_server, chain, start_follower, head, depth, length, is_follower_stopped
):
    chain.mine(max(head - 5 - chain.head, 0))
    ingest_chain(chain)
    for name in TABLE_OPTIONS:
        create_pipeline(name).deploy()
    follower = start_follower()
    while chain.head < head:
        chain.mine()
        wait_for_head(chain, *TABLE_OPTIONS)
    wait_for_head(chain, *TABLE_OPTIONS)
    assert_matches_chain(chain, *TABLE_OPTIONS)
    if is_follower_stopped:
        follower.kill()
    chain.reorg(depth, length)
    follower.start()
    for _ in range(2):
        wait_for_head(chain, *TABLE_OPTIONS)
        assert_source_matches_chain(chain)
        assert_matches_chain(chain, *TABLE_OPTIONS)
        chain.mine()


@pytest.mark.parametrize(("head", "depth", "length"), REORGS.values(), ids=REORGS)
def test_filtered_log_table_and_dependents_converge_to_new_fork(
    chain, start_follower, start_update, head, depth, length
):
    def is_caught_up():
        query = f'select data from "{FILTERED_TABLE}" order by block_height desc limit 1'
        last_amounts = [int(data, 16) for (data,) in blockdb.sql(query, allow_gaps=True).fetchall()]
        return (
            last_amounts == [chain.get_transfers()[-1][2]]
            and get_ready_height(FILTERED_TABLE) == get_ready_height(STATE_TABLE) == chain.head
        )

    chain.mine(head - chain.head)
    blockx.ingest("dev", 0, head, address=TOKEN, into=FILTERED_TABLE)
    start_update(create_pipeline(STATE_TABLE, source=FILTERED_TABLE))
    start_follower(f"--address={TOKEN}", f"--into={FILTERED_TABLE}")
    for change_chain in (lambda: None, lambda: chain.reorg(depth, length), chain.mine):
        change_chain()
        wait_until(is_caught_up, f"block {chain.head}", 30)
        assert_source_matches_chain(chain, FILTERED_TABLE)
        assert_matches_chain(chain, STATE_TABLE)


def test_reorg_truncates_backfilled_tables_and_only_new_blocks_are_due(chain):
    ingest_chain(chain)
    pipelines = [create_pipeline(name) for name in TABLE_OPTIONS]
    for pipeline in pipelines:
        pipeline.backfill(0)
    chain.reorg(2, 3)
    ingest_chain(chain)
    for pipeline in pipelines:
        assert blockdb.Table(pipeline.target_table).ranges() == [(0, 18)]
        assert pipeline.plan(0).due == [(19, 21, "missing")]
        pipeline.backfill(0)
    assert_matches_chain(chain, *TABLE_OPTIONS)


def test_reorg_keeps_lookups_of_earlier_blocks_fresh(chain):
    ingest_chain(chain)
    create_pipeline(LAST_VALUE_TABLE).backfill(0)
    pipeline = create_pipeline(func=look_up_receiver)
    pipeline.backfill(0)
    chain.reorg(2, 3)
    ingest_chain(chain)
    create_pipeline(LAST_VALUE_TABLE).backfill(0)
    assert pipeline.plan(0).due == [(19, 21, "missing")]


def test_reorg_preserves_upserts_without_block_height(chain):
    ingest_chain(chain)
    create_pipeline(LAST_VALUE_TABLE).backfill(0)
    blockdb.Table(LAST_VALUE_TABLE).upsert([{"id": "manual", "amount": 7}])
    chain.reorg(10, 11)
    ingest_chain(chain)
    assert blockdb.NormalTable(LAST_VALUE_TABLE).get("manual") == {"id": "manual", "amount": 7}


def test_reorg_rolls_back_unfollowed_source_table(chain):
    blockx.ingest("dev", 0, 20, "block,tx,event")
    chain.reorg(3, 4)
    ingest_chain(chain)
    assert blockdb.Table("chain.tx.dev").ranges() == [(0, 17)]


@pytest.mark.parametrize("seed", [1, 2])
def test_queries_succeed_and_see_one_fork_during_frequent_reorgs(running_server, chain, start_follower, seed):
    subqueries = [f'select amount from "{name}"' for name in (EVENT_TABLE, STATE_TABLE, LAST_VALUE_TABLE)]
    query = " union ".join([*subqueries, f"select ('0x' || data[-12:])::bigint from \"{LOG_TABLE}\""])
    rng = random.Random(seed)
    query_errors = []

    def run_query():
        try:
            return [divmod(amount, FORK_STRIDE) for (amount,) in blockdb.sql(query).fetchall()]
        except blockx.MissingHeightsError as error:
            query_errors.append(str(error))
            return []

    chain.mine(960)
    ingest_chain(chain)
    for name in TABLE_OPTIONS:
        create_pipeline(name).deploy()
    wait_for_height(chain.head, *TABLE_OPTIONS)
    follower = start_follower()
    with ThreadPoolExecutor(2) as pool:
        for _ in range(80):
            futures = [pool.submit(run_query) for _ in range(2)]
            depth = rng.randint(1, 6)
            if rng.random() < 0.4:
                chain.reorg(depth, depth + rng.randint(0, 2))
            else:
                chain.mine()
            for observed_blocks in (future.result() for future in futures):
                histories = [chain.forks, *chain.abandoned_forks]
                assert any(
                    all(forks[height : height + 1] == (fork,) for fork, height in observed_blocks)
                    for forks in histories
                )
    assert follower.is_running
    wait_for_head(chain, *TABLE_OPTIONS)
    assert_source_matches_chain(chain)
    assert_matches_chain(chain, *TABLE_OPTIONS)
    blocks = read_rows(BLOCK_TABLE)
    assert [block["parent_id"] for block in blocks[1:]] == [block["block_id"] for block in blocks[:-1]]
    assert query_errors == []
