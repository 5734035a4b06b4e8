"""A scheduler and its workers, run as child processes from the BlockX installed in this interpreter."""

from __future__ import annotations

import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from stack.network import HOST, allocate_port, is_url_healthy
from stack.process import Process
from stack.services import load_or_create_secret

BLOCKX_COMMAND = (sys.executable, "-m", "blockx")


class Scheduler(Process):
    """`command` is `scheduler`, or `serve` for a scheduler with a built-in worker."""

    def __init__(self, directory: Path, environment: Mapping[str, str], command: str = "scheduler") -> None:
        self.port = allocate_port()
        self.address = f"{HOST}:{self.port}"
        self.url = f"http://{self.address}"
        self.home = Path(environment.get("BLOCKX_HOME", directory / "home"))
        environment = {**environment, "BLOCKX_HOME": str(self.home)}
        super().__init__("scheduler", directory, [*BLOCKX_COMMAND, command, "--listen", self.address], environment)

    def is_ready(self) -> bool:
        return is_url_healthy(f"{self.url}/healthz")


class Worker(Process):
    """A `blockx worker` process."""

    def is_ready(self) -> bool:
        return '"message":"ready"' in self.read_log()


class Fleet:
    """A scheduler and its workers. `environment` holds the service URLs and any other settings.

    Entering the context starts the scheduler. Leaving it stops the scheduler and every worker.
    """

    def __init__(self, directory: Path, environment: Mapping[str, str], command: str = "scheduler") -> None:
        self.directory = directory
        self.token = load_or_create_secret(directory / "token")
        self.environment = {"BLOCKX_TOKEN": self.token, **environment}
        self.scheduler = Scheduler(directory / "scheduler", self.environment, command)
        self.workers: list[Worker] = []

    def __enter__(self) -> Self:
        self.scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def get_client_environment(self) -> dict[str, str]:
        """Returns the settings with which a driver connects to this fleet."""
        return {"BLOCKX_URL": self.scheduler.url, "BLOCKX_TOKEN": self.token}

    def create_worker(self, profile: str = "all", wrapper: Sequence[str] = (), **settings: str) -> Worker:
        """Adds a worker without starting it. `wrapper` is a prefix for its command line."""
        name = f"worker-{len(self.workers) + 1}"
        directory = self.directory / name
        worker_settings = {"BLOCKX_URL": self.scheduler.url, "BLOCKX_HOME": str(directory / "home")}
        command = [*wrapper, *BLOCKX_COMMAND, "worker", "--profile", profile]
        worker = Worker(name, directory, command, self.environment | worker_settings | settings)
        self.workers.append(worker)
        return worker

    def start_workers(self, count: int, profile: str = "all", **settings: str) -> list[Worker]:
        """Launches `count` workers concurrently, and waits until all are ready."""
        launched = [self.create_worker(profile, (), **settings).launch() for _ in range(count)]
        return [worker.start() for worker in launched]

    def stop(self) -> None:
        """Stops the workers before the scheduler, so that they can still commit or requeue their tasks."""
        for worker in self.workers:
            worker.send_signal(signal.SIGTERM)
        for process in (*self.workers, self.scheduler):
            process.stop()

    def kill(self) -> None:
        for process in (*self.workers, self.scheduler):
            process.kill()
