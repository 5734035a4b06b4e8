"""The workload shared by most backfill tests. Each log's amount equals its block height. Bundle 3 has no logs."""

from support import make_log, make_pipeline, read_rows

TARGET = "test.amount.eth"
HEIGHTS = [0, 1, 2, 500, 999, 1000, 1001, 1500, 2000, 3001, 3500, 4000]
LOGS = [make_log(height, amount=height) for height in HEIGHTS]


def build_source(factor=1, at_height=None, statement="pass"):
    """Returns source code that multiplies the amount by `factor`, after running `statement` in block `at_height`."""
    return (
        "import sys, time\n"
        "def _(row):\n"
        f"    if row['block_height'] == {at_height}:\n"
        f"        {statement}\n"
        f"    return {{'amount': {factor} * int(row['data'], 16)}}\n"
    )


def build_pipeline(factor=1, at_height=None, statement="pass", **options):
    return make_pipeline(build_source(factor, at_height, statement), TARGET, **options)


def read_amounts(**options):
    """Returns `(block_height, amount)` for each row of `TARGET`."""
    return [(row["block_height"], int(row["amount"])) for row in read_rows(TARGET, **options)]


def get_expected_amounts(first=0, last=4000, factor=1):
    return [(height, factor * height) for height in HEIGHTS if first <= height <= last]
