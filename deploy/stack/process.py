"""A child process with a log file, which can be stopped, killed and restarted."""

from __future__ import annotations

import atexit
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from stack.programs import StackError

_START_TIMEOUT_SECONDS = 120
_STOP_TIMEOUT_SECONDS = 30
_EXCLUDED_VARIABLE_PREFIXES = ("AWS_", "BLOCKX_", "MINIO_", "RABBITMQ_", "ERL_")


def get_inherited_environment() -> dict[str, str]:
    """Returns `os.environ` without the variables that could direct a child to another fleet, account or proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if name == "BLOCKX_SERVICES"
        or not (name.startswith(_EXCLUDED_VARIABLE_PREFIXES) or name.upper().endswith("_PROXY"))
    }


class Process:
    """Runs `command` in `directory`, and appends its output to `directory/<name>.log`.

    The child has its own process group, so Ctrl-C reaches only the parent, which stops its children in order.
    """

    def __init__(self, name: str, directory: Path, command: Sequence[object], environment: Mapping[str, str]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.name = name
        self.directory = directory
        self.command = list(map(str, command))
        self.environment = dict(environment)
        self.log_path = directory / f"{name}.log"
        self._log_offset = 0
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def is_ready(self) -> bool:
        """The readiness probe that `start` polls. Subclasses override it."""
        return True

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def read_log(self) -> str:
        """Returns the output of the process since its last launch."""
        return self.log_path.read_bytes()[self._log_offset :].decode(errors="replace")

    def launch(self) -> Self:
        """Spawns the process unless it is running. Does not wait for readiness."""
        if not self.is_running:
            with open(self.log_path, "ab") as log:
                self._log_offset = log.tell()
                self._child = subprocess.Popen(
                    self.command,
                    cwd=self.directory,
                    env=get_inherited_environment() | self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            atexit.register(self.kill)
        return self

    def start(self) -> Self:
        """Launches the process and waits until it is ready. Raises `StackError` if it exits or times out first."""
        self.launch()
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self.is_ready():
            if not self.is_running or time.monotonic() > deadline:
                self.kill()
                raise StackError(f"{self.name} did not start. The end of its log:\n{self.read_log()[-3000:]}")
            time.sleep(0.02)
        return self

    def send_signal(self, signal_number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(signal_number)

    def wait(self, timeout_seconds: float = _STOP_TIMEOUT_SECONDS) -> int:
        """Waits for the process to exit, and returns its exit status."""
        assert self._child, f"{self.name} was never started"
        return self._child.wait(timeout_seconds)

    def stop(self) -> None:
        """Sends SIGTERM, and kills the process if it has not exited within the stop timeout."""
        if self.is_running:
            self.send_signal(signal.SIGTERM)
            self.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self.wait()
        self.kill()

    def kill(self) -> None:
        if self.is_running:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()
        atexit.unregister(self.kill)

    def restart(self) -> None:
        self.stop()
        self.start()
