"""Runs driver scripts in subprocesses."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from .amounts import TARGET


@contextmanager
def start_driver(code, first, last, **options):
    """Starts a script that backfills `TARGET` with `code`. It is a process group leader, like a shell command."""
    script = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from blockx import Function, Pipeline, Trigger
trigger = Trigger("chain.event.eth", Function(source_code={code!r}))
Pipeline([trigger], {TARGET!r}, **{options!r}).backfill({first}, {last})
"""
    command = [sys.executable, "-c", script]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def wait_for_exit(process):
    """Waits for `process` to exit, and returns its exit code and standard error."""
    stderr = process.communicate(timeout=60)[1]
    return process.returncode, stderr


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def get_resident_mb(process):
    """Returns the total resident memory of `process` and its descendants, in MiB."""
    total_bytes = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            total_bytes += member.memory_info().rss
    return total_bytes / 2**20
