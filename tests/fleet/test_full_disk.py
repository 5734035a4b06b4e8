"""Recovery after the disk of the scheduler or a worker is temporarily full."""

import errno
import resource
import subprocess
import time

import pytest

from support import wait_until

from . import workload
from .observe import query_fleet_ledger
from .workload import SECOND_BUNDLE_HEIGHT


class SmallDisk:
    """A 16 MiB tmpfs. If mounting is not permitted, `RLIMIT_FSIZE` simulates the full disk."""

    def __init__(self, directory):
        directory.mkdir()
        self.directory = directory
        self.home = str(directory / "home")
        mount_command = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", directory]
        self._is_mounted = subprocess.run(mount_command, capture_output=True).returncode == 0

    def fill_space(self, process):
        if not self._is_mounted:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
            return
        with open(self.directory / "filler", "wb", buffering=0) as filler, pytest.raises(OSError) as exc_info:
            while True:
                filler.write(bytes(1 << 20))
        assert exc_info.value.errno == errno.ENOSPC

    def free_space(self, process):
        if self._is_mounted:
            (self.directory / "filler").unlink()
        else:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    def unmount(self):
        if self._is_mounted:
            subprocess.run(["umount", "--lazy", self.directory], check=True)


@pytest.fixture
def disk(tmp_path, exit_stack):
    disk = SmallDisk(tmp_path / "disk")
    exit_stack.callback(disk.unmount)
    return disk


def test_backfill_waits_while_scheduler_disk_is_full(
    disk, start_fleet, start_proxy, failpoints, assert_matches_clean_run
):
    fleet = start_fleet(BLOCKX_HOME=disk.home)
    workload.create_tables()
    scheduler_proxy = start_proxy(fleet.scheduler)
    failpoints.enable("hold", SECOND_BUNDLE_HEIGHT)
    job = workload.start_backfill()
    failpoints.wait_for_workers(*fleet.start_workers(1, BLOCKX_URL=scheduler_proxy.url))
    disk.fill_space(fleet.scheduler)
    failpoints.clear()
    wait_until(lambda: sum(status >= 500 for status in scheduler_proxy.statuses) >= 10, "writes to fail")
    [(lease_expiry_ms,)] = query_fleet_ledger(fleet, "SELECT max(lease_until_ms) FROM attempts")
    wait_until(lambda: time.time() * 1000 > lease_expiry_ms, "the leases to expire")
    assert job.status()["state"] == "running"
    disk.free_space(fleet.scheduler)
    assert_matches_clean_run(fleet, job)


def test_backfill_waits_while_worker_disk_is_full(disk, fleet, assert_matches_clean_run):
    [worker] = fleet.start_workers(1, BLOCKX_HOME=disk.home)
    disk.fill_space(worker)
    job = workload.start_backfill()
    query = "SELECT max(attempts) >= 5 FROM tasks"
    wait_until(lambda: query_fleet_ledger(fleet, query) != [(0,)], "the task to reach 5 attempts")
    assert job.status()["failed"] == 0, workload.wait_for_job(job).failures
    disk.free_space(worker)
    assert_matches_clean_run(fleet, job)
