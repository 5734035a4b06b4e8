"""Injects random faults into a running fleet. After each fault, every process is running again."""

import random
import signal
import time

from harness.report import log_progress
from harness.trial import BenchmarkError
from stack.fleet import Fleet
from stack.process import Process
from stack.services import Services

LEASE_SECONDS = 3


def _list_processes_in_start_order(services: Services, fleet: Fleet) -> list[Process]:
    return [*services.processes, fleet.scheduler, *fleet.workers]


def check_all_running(services: Services, fleet: Fleet) -> None:
    """Raises `BenchmarkError` if a service, the scheduler or a worker has exited."""
    for process in _list_processes_in_start_order(services, fleet):
        if not process.is_running:
            raise BenchmarkError(f"{process.name} exited unexpectedly")


def inject_fault(rng: random.Random, services: Services, fleet: Fleet) -> None:
    """Kills, stops or pauses one or two processes for up to 1.5 lease durations, then restarts or resumes them."""
    check_all_running(services, fleet)
    processes = _list_processes_in_start_order(services, fleet)
    targets = rng.sample(processes, rng.choice([1, 1, 2]))
    faults = [(target, rng.choice(["kill", "kill", "stop", "pause"])) for target in targets]
    outage_seconds = rng.uniform(0, 1.5 * LEASE_SECONDS)
    description = ", ".join(f"{fault} {target.name}" for target, fault in faults)
    log_progress(f"  {description} for {outage_seconds:.1f} s")
    for target, fault in faults:
        if fault == "pause":
            target.send_signal(signal.SIGSTOP)
        elif fault == "stop":
            target.stop()
        else:
            target.kill()
    time.sleep(outage_seconds)
    for target in targets:
        target.send_signal(signal.SIGCONT)
    for target in sorted(targets, key=processes.index):
        target.start()
