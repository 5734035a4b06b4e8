import json
import random

import pytest

import blockx
from api_server import AMOUNTS, make_backfill_request
from support import EVENTS, load_logs, make_log, wait_until


def make_doubling_task(job_id, *numbers):
    config = {"code": {"sourceCode": "def _(n):\n    return 2 * n"}, "callList": [[number] for number in numbers]}
    return {
        "id": job_id,
        "functionCallConfig": {"type": "CallListCallConfig", "config": config},
        "resultHandler": {"type": "ReturnValueResultHandler"},
    }


def get_task_counts(job):
    return job["tasks"], job["succeeded"], job["failed"], job["skipped"]


def test_task_submission_is_idempotent_by_id(server):
    assert server.post("tasks", make_doubling_task("double", 1, 2))["id"] == "double"
    assert server.get("jobs/double", wait_ms=30_000)["finished"][0]["outcome"]["result"] == [2, 4]
    assert get_task_counts(server.post("tasks", make_doubling_task("double", 5))) == (1, 1, 0, 0)
    assert server.get("jobs/double")["finished"][0]["outcome"]["result"] == [2, 4]


@pytest.mark.parametrize("json_options", [{}, {"indent": "\t", "separators": ("\r, ", " :")}, {"ensure_ascii": False}])
def test_call_list_is_split_correctly_for_any_json_formatting(server, json_options):
    rng = random.Random(1)

    def generate_text():
        return "".join(rng.choices('[]{},:"\\ é\n', k=rng.randrange(5)))

    def generate_items(depth):
        generators = [
            generate_text,
            rng.random,
            lambda: generate_items(depth - 1),
            lambda: {generate_text(): item for item in generate_items(depth - 1)},
        ]
        return [rng.choice(generators[: 4 if depth else 2])() for _ in range(rng.randrange(4))]

    calls = [generate_items(3) for _ in range(3000)]
    task = make_doubling_task("formatted")
    task["functionCallConfig"]["config"] = {"callList": calls, "code": {"sourceCode": "def _(*all): return all"}}
    server.post("tasks", json.dumps(task, **json_options).encode())
    assert server.wait_for_job("formatted")["finished"][0]["outcome"]["result"] == calls


def test_jobs_are_listed_newest_first(server):
    for job in "abc":
        server.post("tasks", make_doubling_task(job, 1))
    assert [job["id"] for job in server.get("jobs")] == ["c", "b", "a"]
    assert [job["id"] for job in server.get("jobs", limit=2)] == ["c", "b"]


def test_backfill_runs_the_planned_spans(populated_server):
    populated_server.run_backfill("first", end=1000)
    plan = populated_server.post("plans", make_backfill_request("rest"))
    assert plan == {"due": [[[1001, 2000], "missing"], [[2001, 3000], "missing"]], "skipped": 1}
    progress = populated_server.run_backfill("rest")
    assert get_task_counts(progress["job"]) == (2, 2, 0, 1)
    assert progress["job"]["written_rows"] == 2
    assert sorted(task["span"] for task in progress["finished"]) == [[1001, 2000], [2001, 3000]]
    assert populated_server.get("jobs/rest", after=1)["finished"] == progress["finished"][1:]


def test_cancelled_backfill_keeps_committed_spans(populated_server):
    populated_server.failpoints.enable("hold", 2001)
    populated_server.post("backfills", make_backfill_request())
    wait_until(lambda: populated_server.get("jobs/fill")["job"]["succeeded"] == 2, "two spans")
    assert populated_server.send_request("POST", "/v1/jobs/fill/retry").status == 400
    assert get_task_counts(populated_server.post("jobs/fill/cancel")) == (3, 2, 1, 0)
    assert populated_server.get("jobs/fill")["job"]["cancelled"] == 1
    assert populated_server.get("jobs/fill", after=2)["finished"][0]["outcome"]["failure"]["code"] == "CANCELLED"
    assert populated_server.get(f"tables/{AMOUNTS}")["ranges"] == [[1, 2000]]
    assert populated_server.get("failures") == []


def test_failures_are_grouped_and_cleared_by_successful_retry(populated_server):
    populated_server.failpoints.enable("fail", 1001, 2001)
    populated_server.run_backfill()
    [group] = populated_server.get("failures")
    assert (group["table"], group["count"], group["heights"], group["jobs"]) == (AMOUNTS, 2, [[1001, 3000]], ["fill"])
    call = group["example"]["outcome"]["failure"]["call"]
    assert (call["function_id"], call["table"], call["block"]) == ("amount", EVENTS, 1001)
    assert "call 1001 was told to fail" in call["traceback"]

    task = populated_server.get(f"tasks/{group['example']['id']}")["task"]
    assert task["functionCallConfig"]["config"]["triggerSources"][0]["functionId"] == "amount"

    populated_server.failpoints.clear()
    assert populated_server.post("jobs/fill/retry")["failed"] == 0
    assert get_task_counts(populated_server.wait_for_job("fill")["job"]) == (3, 3, 0, 0)
    assert populated_server.get("failures") == []


def test_live_pipeline_reports_lag_and_can_be_stopped(populated_server):
    pipeline = blockx.Pipeline([blockx.Trigger(EVENTS, blockx.Function(function_id="amount"))], AMOUNTS)
    # With the same fingerprint, the deployed pipeline has no history to rewrite, which would also count as lag.
    pipeline.backfill(1, 3000)
    pipeline.deploy()
    populated_server.failpoints.enable("hold", 3001)
    load_logs([make_log(3001)], (3001, 3005))
    [live_pipeline] = wait_until(
        lambda: [live_pipeline for live_pipeline in populated_server.get("pipelines") if live_pipeline["lag"]], "lag"
    )
    assert (live_pipeline["table"], live_pipeline["height"], live_pipeline["lag"], live_pipeline["is_deployed"]) == (
        AMOUNTS,
        3000,
        5,
        True,
    )
    assert populated_server.post(f"pipelines/{live_pipeline['id']}/stop")["table"] == AMOUNTS
    assert populated_server.get("pipelines") == []


def test_write_job_in_outcome_is_committed(populated_server):
    write_job_id = populated_server.run_backfill(end=1000)["finished"][0]["outcome"]["result"]["job_id"]
    assert populated_server.get(f"write-jobs/{write_job_id}") == {
        "id": write_job_id,
        "task_id": "fill-1",
        "state": "committed",
    }


def test_workers_report_capacity_and_environment(shared_server):
    [worker] = shared_server.get("workers")
    assert (worker["executors"], worker["running"], worker["lanes"]) == (2, 0, ["block", "bundle"])
    assert worker["environment"]["blockx"] == blockx.__version__
