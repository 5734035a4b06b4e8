"""The fleet tests share RabbitMQ, Redis and MinIO. Each test has its own scheduler, workers, queues and key prefix."""

import uuid
from contextlib import ExitStack

import pytest

import blockdb
from blockx_runtime import _native
from stack.fleet import Fleet
from stack.services import RabbitMQ, Services
from support import configure_client, read_rows

from . import workload
from .failpoints import Failpoints
from .observe import BrokerClient, get_committed_spans
from .proxy import Proxy

SETTINGS = {"BLOCKX_EXECUTORS": "1", "BLOCKX_LEASE_MS": "2000", "BLOCKX_SHUTDOWN_GRACE_MS": "500"}


@pytest.fixture(scope="package")
def consumer_timeout_ms():
    return 2000


@pytest.fixture(scope="package")
def shared_services(tmp_path_factory, consumer_timeout_ms):
    directory = tmp_path_factory.mktemp("services")
    rabbitmq = RabbitMQ(directory / "rabbitmq", settings={"consumer_timeout": consumer_timeout_ms}, management=True)
    # RabbitMQ checks consumer timeouts once per channel tick, which defaults to 60 s.
    rabbitmq.environment["RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"] += " -rabbit channel_tick_interval 250"
    with Services(directory, rabbitmq=rabbitmq) as services:
        yield services


@pytest.fixture
def services(shared_services):
    """The shared services. Teardown restarts those that the test stopped and deletes all queues."""
    yield shared_services
    shared_services.start()
    broker = BrokerClient(shared_services.rabbitmq)
    for queue in broker.list_queues():
        broker.delete_queue(queue)


@pytest.fixture
def broker(services):
    return BrokerClient(services.rabbitmq)


@pytest.fixture
def failpoints(tmp_path):
    return Failpoints(tmp_path / "packages")


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_proxy(exit_stack):
    def start_proxy(server, tls=None):
        proxy = Proxy(server.port, tls)
        exit_stack.callback(proxy.close)
        return proxy

    return start_proxy


@pytest.fixture
def key_prefix():
    return uuid.uuid4().hex


@pytest.fixture
def start_fleet(services, exit_stack, failpoints, key_prefix, tmp_path, monkeypatch):
    """Returns a function that starts a scheduler without workers and gives this process only its URL and token."""

    def start_fleet(command="scheduler", **settings):
        service_settings = services.get_environment(key_prefix) if command == "scheduler" else {}
        fleet = Fleet(tmp_path / "fleet", service_settings | SETTINGS | failpoints.settings | settings, command)
        exit_stack.callback(_tear_down_fleet, fleet, failpoints)
        fleet.scheduler.start()
        configure_client(fleet, monkeypatch)
        return fleet

    return start_fleet


def _tear_down_fleet(fleet, failpoints):
    failpoints.clear()
    fleet.kill()
    _native.disconnect()
    # pytest displays this output if the test fails.
    for process in (fleet.scheduler, *fleet.workers):
        print(f"--- {process.name}", *process.read_log().splitlines()[-25:], sep="\n")


@pytest.fixture
def fleet(start_fleet):
    """A scheduler with the workload's tables and no workers."""
    fleet = start_fleet()
    workload.create_tables()
    return fleet


@pytest.fixture
def long_lease_fleet(start_fleet):
    """Like `fleet`, with leases that do not expire during a test."""
    fleet = start_fleet(BLOCKX_LEASE_MS="600000")
    workload.create_tables()
    return fleet


@pytest.fixture(scope="package")
def clean_run_rows(tmp_path_factory):
    """The rows of the workload's target table after an embedded run without faults."""
    directory = tmp_path_factory.mktemp("clean")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.syspath_prepend(Failpoints(directory / "packages").directory)
        patch.delenv("BLOCKX_URL", raising=False)
        patch.setenv("BLOCKX_ALLOW_PACKAGES", "failpoint")
        patch.setenv("BLOCKX_HOME", str(directory / "home"))
        rows = workload.run_without_faults()
        _native.disconnect()
    return rows


@pytest.fixture
def assert_matches_clean_run(clean_run_rows):
    """Returns a function that waits for the last of `jobs` and asserts that the target table equals `clean_run_rows`.

    It also asserts that `jobs` together committed each span exactly once.
    """

    def assert_matches_clean_run(fleet, *jobs):
        summary = workload.wait_for_job(jobs[-1])
        assert summary.ok, summary.failures
        assert blockdb.Table(workload.TARGET).ranges() == [(1, workload.LAST_HEIGHT)]
        assert read_rows(workload.TARGET) == clean_run_rows
        assert sorted(get_committed_spans(fleet, *jobs)) == workload.BUNDLES

    return assert_matches_clean_run
