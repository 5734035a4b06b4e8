"""Pipeline builders and assertions that the example tests share."""

import pytest

import blockdb
import blockx
from support import EVENTS, GENESIS_TIME, load_logs, make_log, make_pipeline, read_rows

FIRST_SPAN, SECOND_SPAN, THIRD_SPAN = (1, 1000), (1001, 2000), (2001, 3000)
UPSTREAM, DOWNSTREAM, LEAF = "graph.upstream.eth", "graph.downstream.eth", "graph.leaf.eth"
RATES = "graph.rates"
TABLE_OPTIONS = {
    "event": {"kind": "block_event"},
    "state": {"kind": "block_state"},
    "sum": {"kind": "block_state", "merge": {"amount": "sum"}},
    "normal": {"kind": "normal"},
    "time": {"kind": "time", "bucket": "1h"},
}
READERS = {"event": "EventTable", "state": "StateTable", "normal": "NormalTable", "time": "TimeTable"}


def load_amounts(amounts, blocks=(1, 3000)):
    """Imports one log for each height in `amounts`, replacing the logs in `blocks`."""
    load_logs([make_log(height, amount=amount) for height, amount in amounts.items()], blocks, force=True)


def get_block_time(height):
    return GENESIS_TIME + 12 * height


def create_table(name, kind="event", **options):
    """Creates a table with the column `amount`. `kind` is a key of `TABLE_OPTIONS`."""
    return blockdb.create_table(name, columns={"amount": "INT"}, **TABLE_OPTIONS[kind], **options)


def build_source(expression="amount", record_id="'a'"):
    """Returns a function's source. Both expressions can use `row`, `height` and `amount`."""
    return f"""
import blockdb, blockx, failpoint
def _(row):
    height = row["block_height"]
    amount = int(row["data"], 16) if "data" in row else row["amount"]
    value = {expression}
    return {{"id": {record_id}, "amount": value}}
"""


def build_pipeline(target, expression="amount", source=EVENTS, record_id="'a'", **options):
    return make_pipeline(build_source(expression, record_id), target, source, **options)


def add_failpoint(expression):
    """Returns an expression that evaluates `expression` and then calls `failpoint.evaluate(height)`."""
    return f"({expression}, failpoint.evaluate(height))[0]"


def fill_table(target, kind="event", expression="amount", source=EVENTS, **options):
    """Creates a table, backfills blocks 1..3000, and returns the pipeline."""
    create_table(target, kind)
    writer = build_pipeline(target, expression, source, **options)
    writer.backfill(1, 3000)
    return writer


def run_backfill(writer, first=1, last=3000, **options):
    """Returns the counts of spans that ran and that were skipped."""
    summary = writer.backfill(first, last, **options)
    return summary.succeeded, summary.skipped


def read_amounts(name, **options):
    return [row["amount"] for row in read_rows(name, **options)]


def expand_ranges(ranges):
    """Returns the set of heights in inclusive `ranges`."""
    return {height for first, last in ranges for height in range(first, last + 1)}


def merge_heights(heights):
    """Returns `heights` as sorted inclusive ranges."""
    ranges = []
    for height in sorted(heights):
        if ranges and ranges[-1][1] == height - 1:
            ranges[-1] = (ranges[-1][0], height)
        else:
            ranges.append((height, height))
    return ranges


def get_stale_ranges(name):
    return [tuple(heights) for heights in blockdb.Table(name).describe()["stale"]]


def get_due_ranges(writer):
    """Returns the merged ranges of the plan for blocks 1..3000, by reason."""
    heights = {}
    for first, last, reason in writer.plan(1, 3000).due:
        heights.setdefault(reason, set()).update(range(first, last + 1))
    return {reason: merge_heights(due) for reason, due in heights.items()}


def assert_stale(writer, ranges, reason, source=None):
    """Asserts that `describe()`, `plan()` and a read all report `ranges` as stale for this one reason."""
    table = blockdb.Table(writer.target_table)
    assert get_stale_ranges(table.name) == ranges
    [cause] = table.describe()["stale_causes"]
    assert ([tuple(heights) for heights in cause["heights"]], cause["reason"]) == (ranges, reason)
    assert source is None or cause["source"] == source
    assert cause["message"]
    assert get_due_ranges(writer) == {reason: ranges}
    with pytest.raises(blockx.StaleError):
        table.to_arrow()


def assert_fresh(writer, expected_amounts):
    description = blockdb.Table(writer.target_table).describe()
    assert (description["stale"], description["stale_causes"]) == ([], [])
    assert get_due_ranges(writer) == {}
    assert read_amounts(writer.target_table) == expected_amounts
