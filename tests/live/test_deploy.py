"""Deployed pipelines, which the scheduler runs without a driver process."""

import json

import pytest

import blockx
from fleet.observe import get_metric
from stack.services import Services
from support import run_cli, wait_until

from .functions import DRIVER_SCRIPT, fail_at_block_25
from .tables import (
    EVENT_TABLE,
    SUM_TABLE,
    TABLE_OPTIONS,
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


def test_deployed_pipeline_outlives_driver_and_is_listed(running_server, chain, start_python):
    ingest_chain(chain)
    create_pipeline(SUM_TABLE)
    assert start_python("-c", DRIVER_SCRIPT.replace("update()", "deploy()")).wait() == 0
    chain.mine(2)
    ingest_chain(chain)
    wait_for_height(22, SUM_TABLE)
    assert_matches_chain(chain, SUM_TABLE)
    [live_pipeline] = json.loads(run_cli("pipelines", "--json").stdout)
    assert [live_pipeline[name] for name in ("table", "deployed", "height", "lag", "failure")] == [
        SUM_TABLE,
        True,
        22,
        0,
        None,
    ]
    assert run_cli("pipelines").stdout.splitlines()[-1].split() == [
        live_pipeline["id"],
        SUM_TABLE,
        "deployed",
        "22",
        "0",
        "running",
    ]


def test_stopped_pipeline_stops_writing(running_server, chain):
    ingest_chain(chain)
    create_pipeline().deploy()
    create_pipeline(SUM_TABLE).deploy()
    wait_for_height(20, EVENT_TABLE, SUM_TABLE)
    run_cli("stop", EVENT_TABLE)
    assert [live_pipeline.table for live_pipeline in blockx.pipelines()] == [SUM_TABLE]
    chain.mine(2)
    ingest_chain(chain)
    wait_for_height(22, SUM_TABLE)
    assert get_ready_height(EVENT_TABLE) == 20
    second_stop = run_cli("stop", EVENT_TABLE, check=False)
    assert second_stop.returncode != 0 and "blockx pipelines" in second_stop.stderr


def test_backfill_with_different_code_is_rejected_until_deployed(running_server, chain):
    ingest_chain(chain)
    old_pipeline = create_pipeline()
    new_pipeline = create_pipeline(func=extract_doubled_amount)
    old_pipeline.deploy()
    wait_for_height(20, EVENT_TABLE)
    for force in (False, True):
        with pytest.raises(blockx.BackfillError, match="deploy this code first"):
            new_pipeline.backfill(0, force=force)
    with pytest.raises(blockx.InvalidError, match="deployed"):
        new_pipeline.update(until=20)
    assert old_pipeline.backfill(0).ok
    assert_matches_chain(chain, EVENT_TABLE)
    new_pipeline.deploy()
    assert new_pipeline.backfill(0).ok
    assert read_amounts(EVENT_TABLE) == compute_expected_amounts(chain, multiplier=2)
    assert len(blockx.pipelines()) == 1


def test_forced_backfill_of_deployed_code_keeps_pipeline_running(running_server, chain, start_follower):
    ingest_chain(chain)
    pipeline = create_pipeline(SUM_TABLE)
    pipeline.deploy()
    start_follower()
    for _ in range(10):
        chain.mine()
        wait_for_head(chain)
        assert pipeline.backfill(0, force=True).ok
    chain.mine()
    wait_for_head(chain, SUM_TABLE)
    assert_matches_chain(chain, SUM_TABLE)


def test_lag_metric_grows_after_failure_and_resets_with_fixed_code(running_server, chain):
    chain.mine(4)
    ingest_chain(chain)
    create_pipeline(func=fail_at_block_25).deploy()
    wait_for_height(24, EVENT_TABLE)
    assert get_metric(running_server, "blockx_live_lag_blocks", table=EVENT_TABLE) == 0
    chain.mine(6)
    ingest_chain(chain)
    failure = wait_until(lambda: blockx.pipelines()[0].failure, "the failure")
    assert "block 25 is rejected" in failure.message
    assert get_metric(running_server, "blockx_live_lag_blocks", table=EVENT_TABLE) == 6
    assert get_metric(running_server, "blockx_live_failed", table=EVENT_TABLE) == 1
    create_pipeline().deploy()
    wait_until(
        lambda: get_ready_height(EVENT_TABLE) == 30 and read_amounts(EVENT_TABLE) == compute_expected_amounts(chain),
        "the rows of the fixed code",
        30,
    )
    assert (
        get_metric(running_server, "blockx_live_lag_blocks", table=EVENT_TABLE)
        == get_metric(running_server, "blockx_live_failed")
        == 0
    )


def test_pipeline_resumes_when_reorg_removes_failed_block(running_server, chain):
    chain.mine(4)
    ingest_chain(chain)
    create_pipeline(func=fail_at_block_25).deploy()
    wait_for_height(24, EVENT_TABLE)
    chain.mine()
    ingest_chain(chain)
    wait_until(lambda: blockx.pipelines()[0].failure, "the failure")
    for _ in range(3):
        chain.reorg(2, 2)
    assert 25 not in [height for height, *_ in chain.get_transfers()]
    ingest_chain(chain)
    wait_for_head(chain, EVENT_TABLE)
    assert_matches_chain(chain, EVENT_TABLE)


def test_deployment_and_ingest_resume_after_scheduler_kill(running_server, chain, start_follower):
    ingest_chain(chain)
    create_pipeline(SUM_TABLE).deploy()
    start_follower()
    chain.mine()
    wait_for_head(chain, SUM_TABLE)
    running_server.scheduler.kill()
    chain.reorg(4, 7)
    running_server.scheduler.start()
    wait_for_head(chain, SUM_TABLE)
    assert_matches_chain(chain, SUM_TABLE)


def test_fleet_maintains_every_table_kind_through_reorgs_and_worker_kill(
    exit_stack, chain, start_fleet, kill_on_teardown, start_follower, tmp_path
):
    services = exit_stack.enter_context(Services(tmp_path / "services"))
    fleet = start_fleet("scheduler", **services.get_environment(), BLOCKX_EXECUTORS="1")
    workers = [kill_on_teardown(worker) for worker in fleet.start_workers(2)]
    ingest_chain(chain)
    for name in TABLE_OPTIONS:
        create_pipeline(name).deploy()
    start_follower()
    for step in range(8):
        if step % 2:
            chain.reorg(step, step + 1)
        else:
            chain.mine(2)
        if step == 5:
            workers[0].kill()
        wait_for_head(chain, *TABLE_OPTIONS)
        assert_matches_chain(chain, *TABLE_OPTIONS)
    assert get_metric(fleet, "blockx_live_lag_blocks") == 0
