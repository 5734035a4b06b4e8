"""Inspects a fleet through its ledger, its HTTP server and its queues."""

import base64
import json
import urllib.error
import urllib.request
from collections import Counter

import support
from stack.network import create_http_client
from stack.services import USER


def query_fleet_ledger(fleet, query, *parameters):
    return support.query_ledger(fleet.scheduler.home, query, *parameters)


def count_attempt_results(fleet, job):
    """Counts the attempts of `job` by result. Running attempts have the result `None`."""
    return Counter(
        result for (result,) in query_fleet_ledger(fleet, "SELECT result FROM attempts WHERE job_id = ?", job.id)
    )


def get_committed_spans(fleet, *jobs):
    """Returns the span of each commit of `jobs`, in commit order."""
    query = """
        SELECT job_id, lo, hi FROM attempts LEFT JOIN outcomes USING (job_id, task_id)
        WHERE result = 'committed' ORDER BY commit_sequence
    """
    return [(lo, hi) for job_id, lo, hi in query_fleet_ledger(fleet, query) if job_id in {job.id for job in jobs}]


def send_request(url, method="GET", body=None, headers=None):
    """Returns the status code and body text of the response, also for an error status."""
    try:
        response = create_http_client().open(
            urllib.request.Request(url, body, headers or {}, method=method), timeout=60
        )
    except urllib.error.HTTPError as http_error:
        response = http_error
    with response:
        return response.status, response.read().decode()


def get_metric(fleet, name, **labels):
    """Returns the sum of the series of the metric `name` that match `labels`."""
    lines = send_request(f"{fleet.scheduler.url}/metrics")[1].splitlines()
    label_matchers = [f'{label}="{value}"' for label, value in labels.items()]
    series = [line.rpartition(" ") for line in lines if line.startswith((f"{name} ", f"{name}{{"))]
    values = [float(value) for key, _, value in series if all(label in key for label in label_matchers)]
    assert values, f"there is no series {name} with {labels}"
    return sum(values)


class BrokerClient:
    """A client of RabbitMQ's management API."""

    def __init__(self, rabbitmq):
        self._url = rabbitmq.management_url
        credentials = base64.b64encode(f"{USER}:{rabbitmq.password}".encode()).decode()
        self._headers = {"authorization": f"Basic {credentials}", "content-type": "application/json"}

    def _call_api(self, method, path, body=None):
        status, text = send_request(self._url + path, method, body and json.dumps(body).encode(), self._headers)
        assert status < 300, text
        return text and json.loads(text)

    def list_queues(self, lane=""):
        queues = self._call_api("GET", "/queues?disable_stats=true")
        return {queue["name"]: queue for queue in queues if f".{lane}" in queue["name"]}

    def peek_messages(self, queue):
        """Returns the ready messages of `queue` without consuming them."""
        body = {"count": 1000, "ackmode": "ack_requeue_true", "encoding": "auto"}
        return self._call_api("POST", f"/queues/%2f/{queue}/get", body)

    def publish_message(self, queue, text):
        body = {"routing_key": queue, "payload": text, "payload_encoding": "string", "properties": {}}
        assert self._call_api("POST", "/exchanges/%2f/amq.default/publish", body) == {"routed": True}

    def purge_queue(self, queue):
        self._call_api("DELETE", f"/queues/%2f/{queue}/contents")

    def delete_queue(self, queue):
        self._call_api("DELETE", f"/queues/%2f/{queue}")
