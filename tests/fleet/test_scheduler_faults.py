"""Recovery from scheduler kills, lost RPC responses and loss of the scheduler's disk."""

import json
import shutil
import subprocess
import time
from datetime import UTC, datetime

import pytest

import blockdb
import blockx
from stack.fleet import BLOCKX_COMMAND
from stack.process import get_inherited_environment
from support import read_rows, run_cli, wait_until

from . import workload
from .observe import count_attempt_results, get_metric, query_fleet_ledger
from .workload import BUNDLES, LATER_BUNDLE_HEIGHTS, SECOND_BUNDLE_HEIGHT, TARGET

# The class and method numbers of AMQP's basic.publish, and its empty exchange name.
AMQP_PUBLISH_PATTERN = rb"\x00\x3c\x00\x28\x00\x00\x00"


def run_restore(fleet):
    environment = get_inherited_environment() | fleet.scheduler.environment
    return subprocess.run([*BLOCKX_COMMAND, "restore", "--json"], env=environment, capture_output=True, text=True)


def simulate_disk_loss(fleet):
    fleet.scheduler.kill()
    shutil.rmtree(fleet.scheduler.home)


def test_backfill_resumes_after_scheduler_kill(fleet, failpoints, assert_matches_clean_run):
    failpoints.enable("hold", *LATER_BUNDLE_HEIGHTS)
    job = workload.start_backfill()
    failpoints.wait_for_workers(*fleet.start_workers(2))
    fleet.scheduler.kill()
    [(lease_expiry_ms,)] = query_fleet_ledger(fleet, "SELECT max(lease_until_ms) FROM attempts")
    failpoints.clear()
    wait_until(lambda: time.time() * 1000 > lease_expiry_ms, "the leases to expire")
    fleet.scheduler.start()
    assert_matches_clean_run(fleet, job)
    assert all(worker.is_running for worker in fleet.workers)


def test_scheduler_killed_between_ledger_write_and_publish_republishes(
    start_fleet, services, start_proxy, broker, assert_matches_clean_run
):
    rabbitmq = services.rabbitmq
    proxy = start_proxy(services.rabbitmq)
    fleet = start_fleet(BLOCKX_AMQP_URL=rabbitmq.url.replace(f":{rabbitmq.port}/", f":{proxy.port}/"))
    workload.create_tables()
    interceptor = proxy.intercept(AMQP_PUBLISH_PATTERN, "drop request")
    job = workload.start_backfill()
    interceptor.wait_for_hits()
    fleet.scheduler.kill()
    interceptor.release()
    assert query_fleet_ledger(fleet, "SELECT count(*) > 0 FROM tasks WHERE state = 'queued'") == [(1,)]
    assert not any(map(broker.peek_messages, broker.list_queues("bundle")))
    fleet.scheduler.start()
    fleet.start_workers(1)
    assert_matches_clean_run(fleet, job)


def test_commit_is_idempotent_across_scheduler_restart(long_lease_fleet, start_proxy, assert_matches_clean_run):
    fleet = long_lease_fleet
    scheduler_proxy = start_proxy(long_lease_fleet.scheduler)
    interceptor = scheduler_proxy.intercept(rb"^POST /rpc/commit_attempts", "hold response")
    job = workload.start_backfill()
    fleet.start_workers(1, BLOCKX_URL=scheduler_proxy.url)
    interceptor.wait_for_hits()
    fleet.scheduler.kill()
    interceptor.release()
    fleet.scheduler.start()
    assert_matches_clean_run(fleet, job)
    assert count_attempt_results(fleet, job) == {"committed": len(BUNDLES)}


@pytest.mark.parametrize("rpc_method", ["lease_tasks", "init_write", "commit_attempts"])
def test_lost_rpc_response_consumes_no_attempt(rpc_method, long_lease_fleet, start_proxy, assert_matches_clean_run):
    fleet = long_lease_fleet
    scheduler_proxy = start_proxy(long_lease_fleet.scheduler)
    interceptor = scheduler_proxy.intercept(f"^POST /rpc/{rpc_method} ".encode(), "drop response", times=3)
    job = workload.start_backfill()
    fleet.start_workers(1, BLOCKX_URL=scheduler_proxy.url)
    assert_matches_clean_run(fleet, job)
    assert interceptor.hit_count == 3
    assert count_attempt_results(fleet, job) == {"committed": len(BUNDLES)}
    assert get_metric(fleet, "blockx_open_write_jobs") == 0


def test_unanswered_heartbeat_does_not_block_next_heartbeat(fleet, start_proxy, failpoints, assert_matches_clean_run):
    scheduler_proxy = start_proxy(fleet.scheduler)
    failpoints.enable("hold", 500)
    job = workload.start_backfill()
    failpoints.wait_for_workers(*fleet.start_workers(1, BLOCKX_URL=scheduler_proxy.url))
    scheduler_proxy.intercept(rb"^POST /rpc/renew_leases", "drop request").wait_for_hits()
    heartbeat_count = len(scheduler_proxy.get_request_heads("/rpc/renew_leases"))
    wait_until(
        lambda: len(scheduler_proxy.get_request_heads("/rpc/renew_leases")) > heartbeat_count, "another heartbeat", 20
    )
    failpoints.clear()
    assert_matches_clean_run(fleet, job)


def test_submission_with_lost_response_creates_one_job(fleet, start_proxy, monkeypatch, assert_matches_clean_run):
    scheduler_proxy = start_proxy(fleet.scheduler)
    interceptor = scheduler_proxy.intercept(rb"^POST /rpc/submit_backfill", "drop response")
    monkeypatch.setenv("BLOCKX_URL", scheduler_proxy.url)
    job = workload.start_backfill()
    fleet.start_workers(1)
    assert_matches_clean_run(fleet, job)
    assert interceptor.hit_count == 1
    assert query_fleet_ledger(fleet, "SELECT id FROM jobs WHERE tasks = ?", len(BUNDLES)) == [(job.id,)]


def test_worker_retries_registration_until_scheduler_is_available(fleet, start_proxy, assert_matches_clean_run):
    scheduler_proxy = start_proxy(fleet.scheduler)
    interceptor = scheduler_proxy.intercept(rb"^POST /rpc/register_worker", "drop request", times=3)
    job = workload.start_backfill()
    fleet.create_worker(BLOCKX_URL=scheduler_proxy.url).launch()
    interceptor.wait_for_hits()
    fleet.scheduler.kill()
    interceptor.release()
    fleet.scheduler.start()
    assert_matches_clean_run(fleet, job)


def test_second_scheduler_on_same_home_is_rejected(fleet):
    command = [*BLOCKX_COMMAND, "scheduler", "--listen", "127.0.0.1:0"]
    environment = get_inherited_environment() | fleet.scheduler.environment
    second_scheduler = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert second_scheduler.returncode == 1
    assert "scheduler" in second_scheduler.stderr


def test_restore_after_disk_loss_recovers_ledger_and_voids_leases(
    long_lease_fleet, failpoints, assert_matches_clean_run
):
    fleet = long_lease_fleet
    failpoints.enable("hold", SECOND_BUNDLE_HEIGHT)
    job = workload.start_backfill()
    failpoints.wait_for_workers(*fleet.start_workers(1))
    backup_start = datetime.now(UTC).replace(microsecond=0)
    backup_time = json.loads(run_cli("backup", "--json").stdout)["backup_time"]
    failpoints.clear()
    assert workload.wait_for_job(job).ok
    lost_job = workload.make_call_task("def _(): return 1").start()
    simulate_disk_loss(fleet)

    assert fleet.scheduler.launch().wait() == 1
    assert "blockx restore" in fleet.scheduler.read_log()
    restored = json.loads(run_restore(fleet).stdout)
    assert restored["backup_time"] == backup_time
    assert backup_start <= datetime.fromisoformat(backup_time) <= datetime.now(UTC)
    assert restored["voided_leases"] >= 1
    assert count_attempt_results(fleet, job)[None] == 0
    fleet.scheduler.start()
    with pytest.raises(blockx.NotFoundError):
        lost_job.status()
    rerun_job = workload.start_backfill()
    workload.wait_for_job(job)
    assert_matches_clean_run(fleet, job, rerun_job)


def test_periodic_backup_is_restorable_and_rerun_completes_table(start_fleet, clean_run_rows):
    fleet = start_fleet(BLOCKX_BACKUP_EVERY_MS="300")
    workload.create_tables()
    fleet.start_workers(1)
    assert workload.wait_for_job(workload.start_backfill(last_height=3000)).ok
    finish_time = time.time()
    wait_until(lambda: get_metric(fleet, "blockx_backup_timestamp_seconds") > finish_time, "a backup")
    assert "exists" in run_restore(fleet).stderr
    simulate_disk_loss(fleet)
    assert run_restore(fleet).returncode == 0
    fleet.scheduler.start()
    assert blockdb.Table(TARGET).ranges() == [(1, 3000)]
    summary = workload.wait_for_job(workload.start_backfill())
    assert (summary.skipped, summary.succeeded) == (3, len(BUNDLES) - 3)
    assert read_rows(TARGET) == clean_run_rows
