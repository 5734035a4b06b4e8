"""Runs `blockx serve` and provides a client of its HTTP API, for the API and console tests."""

import json
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlencode

import pytest

from blockx_runtime import _native
from fleet.failpoints import Failpoints
from stack.fleet import Fleet
from support import EVENTS, configure_client, load_logs, make_log, wait_until

AMOUNTS = "token.amount.eth"
BAD_ROWS = "token.amount_bad_rows.eth"
MAX_UINT256 = 2**256 - 1
# A function that blocks or raises at the heights for which the test has enabled a failpoint.
FAILPOINT_SOURCE = """import failpoint
def _(row):
    failpoint.evaluate(row["block_height"])
    return {"amount": int(row["data"], 16)}
"""


class HttpResponse(NamedTuple):
    status: int
    headers: Any
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Server:
    def __init__(self, directory, **settings):
        self.failpoints = Failpoints(directory / "packages")
        self.fleet = Fleet(directory, self.failpoints.settings | {"BLOCKX_EXECUTORS": "2"} | settings, "serve")
        self.process = self.fleet.scheduler
        self.url = self.fleet.scheduler.url
        self.token = self.fleet.token

    def send_request(self, method, path, body=None, headers=None):
        """`body` is bytes or a JSON-serializable value. `headers` replace the default `Authorization` header."""
        connection = HTTPConnection(self.process.address, timeout=60)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            connection.request(
                method, path, data, {"Authorization": f"Bearer {self.token}"} if headers is None else headers
            )
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def call_api(self, method, path, body=None):
        response = self.send_request(method, f"/v1/{path}", body)
        assert response.status == 200, response.text
        return response.json

    def get(self, path, **query):
        return self.call_api("GET", f"{path}?{urlencode(query)}")

    def post(self, path, body=None):
        return self.call_api("POST", path, body)

    def save_function(self, function_id, source):
        return self.call_api("PUT", f"functions/{function_id}", {"sourceCode": source})

    def wait_for_job(self, job_id):
        """Waits until every task of `job_id` has succeeded or failed, and returns the job's progress."""

        def is_finished():
            counts = self.get(f"jobs/{job_id}")["job"]
            return counts["succeeded"] + counts["failed"] == counts["tasks"]

        wait_until(is_finished, job_id)
        return self.get(f"jobs/{job_id}")

    def load_sample_data(self):
        """Loads logs at heights 1, 1001 and 2001, creates the table `AMOUNTS` and saves the function `amount`."""
        load_logs([make_log(1, amount=MAX_UINT256), make_log(1001, amount=2), make_log(2001, amount=3)], (1, 3000))
        self.post(
            "tables", {"name": AMOUNTS, "kind": "block_event", "columns": [{"name": "amount", "type": "UINT256"}]}
        )
        self.save_function("amount", FAILPOINT_SOURCE)

    def run_backfill(self, job_id="fill", **options):
        self.post("backfills", make_backfill_request(job_id, **options))
        return self.wait_for_job(job_id)


def make_backfill_request(job_id="fill", end=3000, **target):
    return {
        "id": job_id,
        "blockStart": 1,
        "blockEnd": end,
        "source": {"triggerSources": [{"table": EVENTS, "functionId": "amount"}]},
        "target": {"targetTable": AMOUNTS, **target},
    }


@contextmanager
def run_server(directory, **settings):
    server = Server(directory, **settings)
    server.process.start()
    try:
        yield server
    finally:
        server.failpoints.clear()
        server.fleet.kill()
        # pytest displays this output if the test fails.
        print(*server.process.read_log().splitlines()[-25:], sep="\n")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server for one test, with this process configured as its client."""
    with run_server(tmp_path / "server") as server:
        configure_client(server.fleet, monkeypatch)
        yield server
    _native.disconnect()


@pytest.fixture
def populated_server(server):
    server.load_sample_data()
    return server


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """A module-scoped server, for tests whose state does not conflict."""
    with run_server(tmp_path_factory.mktemp("server")) as server:
        yield server
