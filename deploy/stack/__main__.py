"""The commands `python -m stack cluster` and `python -m stack run -- COMMAND`."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stack.fleet import Fleet
from stack.network import HOST
from stack.process import get_inherited_environment
from stack.programs import StackError
from stack.services import Prometheus, Services

# The stack assigns these itself. Other BLOCKX_* settings, such as BLOCKX_ALLOW_PACKAGES, are passed on to the fleet.
_RESERVED_SETTINGS = ("BLOCKX_HOME", "BLOCKX_URL", "BLOCKX_TOKEN")


def run_cluster(directory: Path, worker_count: int) -> int:
    """Runs the services, a scheduler, workers and Prometheus until interrupted."""
    settings = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("BLOCKX_") and name not in _RESERVED_SETTINGS
    }
    with (
        Services(directory) as services,
        Fleet(directory, settings | services.get_environment()) as fleet,
        Prometheus(directory / "prometheus", fleet.scheduler.address) as prometheus,
    ):
        workers = fleet.start_workers(worker_count)
        processes = [*services.processes, fleet.scheduler, prometheus, *workers]
        print(f"# State and logs are in {directory}, and Prometheus is at {prometheus.url}. Ctrl-C stops everything.")
        for name, value in fleet.get_client_environment().items():
            print(f"export {name}={shlex.quote(value)}", flush=True)
        while all(process.is_running for process in processes):
            time.sleep(0.2)
        exited = next(process for process in processes if not process.is_running)
        raise StackError(f"{exited.name} exited unexpectedly; see {exited.log_path}")


def run_with_services(command: list[str]) -> int:
    """Starts temporary services, runs a command with their settings, and returns its exit status."""
    with tempfile.TemporaryDirectory(prefix="blockx-stack-") as directory, Services(Path(directory)) as services:
        environment = get_inherited_environment() | _get_proxy_environment() | services.get_environment()
        exit_status = subprocess.call(command, env=environment)
    return exit_status if exit_status >= 0 else 128 - exit_status


def _get_proxy_environment() -> dict[str, str]:
    """Returns the caller's proxy variables, which a build may need, with the loopback address added to `no_proxy`."""
    proxies = {name: value for name, value in os.environ.items() if name.upper().endswith("_PROXY")}
    excluded_hosts = proxies.get("no_proxy") or proxies.get("NO_PROXY")
    no_proxy = f"{excluded_hosts},{HOST}" if excluded_hosts else HOST
    return proxies | {"no_proxy": no_proxy, "NO_PROXY": no_proxy}


def _handle_shutdown_signal(*_: object) -> None:
    """Raises `KeyboardInterrupt`, and ignores later signals so that they cannot interrupt the cleanup."""
    _set_shutdown_handler(signal.SIG_IGN)
    raise KeyboardInterrupt


def _set_shutdown_handler(handler: signal._HANDLER) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, handler)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m stack")
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    cluster_parser = subparsers.add_parser("cluster", help=run_cluster.__doc__)
    cluster_parser.add_argument(
        "--directory", type=Path, default=Path(".cluster"), help="directory for state and logs (default: .cluster)"
    )
    cluster_parser.add_argument("--workers", type=int, default=2, help="number of workers (default: 2)")
    run_parser = subparsers.add_parser("run", help=run_with_services.__doc__)
    run_parser.add_argument("command", nargs="+")
    return parser.parse_args()


def main() -> int:
    options = _parse_arguments()
    _set_shutdown_handler(_handle_shutdown_signal)
    try:
        if options.subcommand == "cluster":
            return run_cluster(options.directory.resolve(), options.workers)
        return run_with_services(options.command)
    except KeyboardInterrupt:
        return 0 if options.subcommand == "cluster" else 130
    except (StackError, FileNotFoundError) as error:
        print(f"stack: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
