"""The backfill that the fleet tests share: eight bundles, each with a transfer in every 50th block."""

import blockdb
import blockx
from support import load_logs, make_log, make_pipeline, read_rows, wait_until

TARGET = "test.amount.eth"
LAST_HEIGHT = 8000
BUNDLES = [(first_height, first_height + 999) for first_height in range(1, LAST_HEIGHT, 1000)]
HEIGHTS = range(50, LAST_HEIGHT + 1, 50)
# Failpoint heights: one in the second bundle, and one in each bundle after the first.
SECOND_BUNDLE_HEIGHT = 1500
LATER_BUNDLE_HEIGHTS = range(SECOND_BUNDLE_HEIGHT, LAST_HEIGHT, 1000)

FUNCTION_SOURCE = """
import failpoint
def _(row):
    failpoint.evaluate(row["block_height"])
    return {"token": row["address"], "amount": int(row["data"], 16) << 128}
"""


def create_tables(last_height=LAST_HEIGHT):
    """Imports the source and creates the target. Blocks after `LAST_HEIGHT` are empty."""
    load_logs([make_log(height, amount=height, token=height % 7) for height in HEIGHTS], (1, last_height))
    create_target(TARGET)


def create_target(name):
    blockdb.create_table(name, "block_event", {"token": "ADDRESS", "amount": "UINT256"})


def start_backfill(last_height=LAST_HEIGHT, target=TARGET, force=False):
    return make_pipeline(FUNCTION_SOURCE, target, call_timeout=300).start(1, last_height, force)


def wait_for_job(job, timeout=90):
    """Returns the summary of `job`. Unlike `job.wait`, fails after `timeout` seconds and reports the job's status."""
    try:
        wait_until(lambda: job.status()["state"] != "running", "the job to end", timeout)
    except AssertionError as error:
        error.add_note(str(job.status()))
        raise
    return job.wait()


def wait_for_spans(job, count):
    wait_until(lambda: job.status()["succeeded"] >= count, f"{count} spans")


def make_call_task(source, arguments=((),), **options):
    """Returns a task that calls `source` with each argument list in `arguments` and returns the results."""
    config = blockx.CallListCallConfig(blockx.Function(source_code=source), arguments)
    return blockx.TaskBuilder.build(config, blockx.ReturnValueResultHandler(), **options)


def wait_for_results(job):
    wait_for_job(job)
    result, return_values = job.result(show_output=False)
    assert result.success, result.error
    return return_values


def run_without_faults():
    create_tables()
    assert start_backfill().wait().ok
    rows = read_rows(TARGET)
    assert [(row["block_height"], int(row["amount"])) for row in rows] == [
        (height, height << 128) for height in HEIGHTS
    ]
    return rows
