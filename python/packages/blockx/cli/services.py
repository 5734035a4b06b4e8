"""Commands that run the fleet's processes and manage its ledger."""

from __future__ import annotations

import signal
import time
from argparse import Namespace
from collections.abc import Callable

from blockx.cli import output
from blockx.cli.arguments import CommandRegistry
from blockx_runtime import _native
from blockx_runtime.errors import BlockXError


def register_commands(commands: CommandRegistry) -> None:
    for name, handler in (("serve", run_server), ("scheduler", run_scheduler)):
        parser = commands.add_command(name, handler, has_json_output=False)
        parser.add_argument("--listen", default="127.0.0.1:8470", metavar="HOST:PORT", help="(127.0.0.1:8470)")
    parser = commands.add_command("worker", run_worker, has_json_output=False)
    parser.add_argument("--profile", choices=["block", "bundle", "all"], help="the lanes to serve (all)")
    commands.add_command("workers", list_workers)
    commands.add_command("backup", back_up_ledger)
    commands.add_command("restore", restore_ledger)


def _run_until_stopped(start_service: Callable[[], _native.RunningService]) -> None:
    # During startup there is no work to drain, so SIGINT and SIGTERM terminate the process immediately.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    service = start_service()
    received_signals: list[int] = []
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda signal_number, _: received_signals.append(signal_number))
    while not received_signals and not service.has_failed():
        time.sleep(0.05)
    service.stop()
    if not received_signals:
        raise BlockXError("a service component failed; see this process's log")


def run_server(options: Namespace) -> None:
    """Run a scheduler and a worker in one process, with no other service."""
    _run_until_stopped(lambda: _native.start_scheduler(options.listen, True))


def run_scheduler(options: Namespace) -> None:
    """Run a fleet's scheduler, which holds its ledger."""
    _run_until_stopped(lambda: _native.start_scheduler(options.listen, False))


def run_worker(options: Namespace) -> None:
    """Run tasks for the scheduler at BLOCKX_URL. On SIGTERM it finishes or requeues its tasks."""
    _run_until_stopped(lambda: _native.start_worker(options.profile))


def list_workers(options: Namespace) -> None:
    """List the workers that have recently contacted the scheduler."""
    workers = _native.connect().call("register_worker")["workers"]
    if options.json:
        return output.print_json(workers)
    rows = [
        (
            worker["name"],
            ",".join(worker["lanes"]),
            worker["executors"],
            worker["running"],
            worker["environment"]["python"],
        )
        for worker in workers
    ]
    output.print_table([("worker", "lanes", "executors", "running", "python")], rows)


def back_up_ledger(options: Namespace) -> None:
    """Back up the scheduler's ledger to the store now."""
    backup_time = _native.connect().call("back_up_ledger")
    if options.json:
        return output.print_json({"backup_time": backup_time})
    print(f"Backed up the ledger as of {backup_time}.")


def restore_ledger(options: Namespace) -> None:
    """Restore a lost ledger in BLOCKX_HOME from the newest backup in BLOCKX_STORE."""
    restored = _native.restore_ledger()
    if options.json:
        return output.print_json(restored)
    print(f"Restored the ledger with {restored['tables']} tables, and voided {restored['voided_leases']} leases.")
    print(f"Submissions and commits after {restored['backup_time']} are lost.")
    print("Start the scheduler, then run imports and backfills again: only what is missing will run.")
