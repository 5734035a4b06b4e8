"""Tasks whose inputs change while they run."""

import pytest

import blockdb
import blockx
from support import wait_until

from .helpers import (
    DOWNSTREAM,
    FIRST_SPAN,
    RATES,
    UPSTREAM,
    build_pipeline,
    create_table,
    read_amounts,
)

pytestmark = pytest.mark.usefixtures("source_logs")

MAX_REQUEUES = 12


@pytest.fixture
def rates():
    table = create_table(RATES, "normal")
    table.upsert([{"id": "a", "amount": 0}])
    return table


def start_rate_reader(failpoints):
    """Starts a one-span backfill that reads the rate `a` and then calls `failpoint.evaluate(rate)`."""
    create_table(DOWNSTREAM)
    failpoints.enable("hold", 0)
    expression = f"(rate := blockdb.NormalTable({RATES!r}).get('a')['amount'], failpoint.evaluate(rate))[0]"
    job = build_pipeline(DOWNSTREAM, expression).start(*FIRST_SPAN)
    failpoints.wait_until_blocked()
    return job


def test_a_call_list_reads_a_growing_table_at_one_height(failpoints):
    create_table(UPSTREAM, "state")
    upstream = build_pipeline(UPSTREAM)
    upstream.backfill(*FIRST_SPAN)
    source = f"""
import blockdb, failpoint
def _():
    before = blockdb.StateTable({UPSTREAM!r}).get("a")["amount"]
    failpoint.evaluate(0)
    return [before, blockdb.StateTable({UPSTREAM!r}).get_many(["a", "b"])[0]["amount"]]
"""
    failpoints.enable("hold", 0)
    config = blockx.CallListCallConfig(blockx.Function(source_code=source), [[]])
    [job] = blockx.start_tasks([blockx.TaskBuilder.build(config, blockx.ReturnValueResultHandler())])
    failpoints.wait_until_blocked()
    upstream.backfill(1, 3000)
    failpoints.release_calls()
    assert job.result(timeout=30).handler_result == [[1, 1]]
    assert job.status()["requeues"] == 0


def test_an_upsert_of_an_unread_id_does_not_requeue(rates, failpoints):
    job = start_rate_reader(failpoints)
    rates.upsert([{"id": "unread", "amount": 1}])
    failpoints.release_calls()
    assert job.wait().ok
    assert (job.status()["requeues"], read_amounts(DOWNSTREAM)) == (0, [0])


def test_a_changed_input_requeues_the_task(rates, failpoints):
    job = start_rate_reader(failpoints)
    rates.upsert([{"id": "a", "amount": 1}])
    failpoints.release_calls()
    assert job.wait().ok
    assert (job.status()["requeues"], read_amounts(DOWNSTREAM)) == (1, [1])


def test_a_task_fails_when_its_input_changes_during_every_attempt(rates, failpoints):
    job = start_rate_reader(failpoints)
    delays = set()

    def is_blocked_or_finished():
        status = job.status()
        delays.add(status["delay"])
        return status["state"] != "running" or failpoints.is_blocking(failpoints)

    for rate in range(1, MAX_REQUEUES + 2):
        rates.upsert([{"id": "a", "amount": rate}])
        failpoints.enable("hold", rate)
        failpoints.release_call(rate - 1)
        wait_until(lambda: job.status()["requeues"] >= rate or job.status()["failed"], f"requeue {rate}")  # noqa: B023
        wait_until(is_blocked_or_finished, f"the attempt after requeue {rate}", 120)
        if job.status()["failed"]:
            break
    assert (job.status()["state"], job.status()["requeues"]) == ("failed", MAX_REQUEUES)
    assert job.wait().failure_codes == {"INPUT_CHANGED": 1}
    assert any(RATES in delay for delay in delays if delay), delays
    assert blockdb.Table(DOWNSTREAM).ranges() == []
