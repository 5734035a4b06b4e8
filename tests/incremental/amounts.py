"""A workload of three bundles with a few logs, and a target table for their amounts."""

import json

import blockdb
from support import load_logs, make_log, read_rows, run_cli

TABLE = "test.amount.eth"
BUNDLE_1 = (1, 1000)
BUNDLE_2 = (1001, 2000)
BUNDLE_3 = (2001, 3000)


def prepare_table(amounts):
    """Imports one log for each `{height: amount}` entry of `amounts`, and returns the empty target table."""
    load_logs([make_log(height, amount=amount) for height, amount in amounts.items()], (1, 3000))
    return blockdb.create_table(TABLE, "block_event", {"amount": "UINT256"})


def read_amounts(table=TABLE, **options):
    return [int(row["amount"]) for row in read_rows(table, allow_gaps=True, **options)]


def get_due_spans(pipeline):
    """Returns `{(block_start, block_end): reason}` for the spans that a backfill of `pipeline` would run."""
    return {(span.block_start, span.block_end): span.reason for span in pipeline.plan(1).due}


def run_backfill(pipeline):
    """Backfills `pipeline`, and returns its counts of succeeded and skipped spans."""
    summary = pipeline.backfill(1)
    return summary.succeeded, summary.skipped


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)
