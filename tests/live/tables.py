"""A pipeline for each table kind, and the rows expected in each table for a `ForkingChain`."""

from collections import Counter

import blockdb
import blockx
from support import make_pipeline, read_rows, wait_until

from .forks import BLOCK_SECONDS

BLOCK_TABLE = "chain.block.dev"
LOG_TABLE = "chain.event.dev"
EVENT_TABLE = "live.event.dev"
STATE_TABLE = "live.state.dev"
SUM_TABLE = "live.total.dev"
LAST_VALUE_TABLE = "live.last.dev"
MIN_VALUE_TABLE = "live.first.dev"
HOURLY_TABLE = "live.hourly.dev"
TABLE_OPTIONS = {
    EVENT_TABLE: {"kind": "block_event"},
    STATE_TABLE: {"kind": "block_state"},
    SUM_TABLE: {"kind": "block_state", "merge": {"amount": "sum"}},
    LAST_VALUE_TABLE: {"kind": "normal"},
    MIN_VALUE_TABLE: {"kind": "normal"},
    HOURLY_TABLE: {"kind": "time", "bucket": "1h", "merge": {"amount": "sum"}},
}


def extract_amount(log):
    return {"id": "0x" + log["topic2"][-40:], "amount": int(log["data"], 16)}


def extract_doubled_amount(log):
    return {"id": "0x" + log["topic2"][-40:], "amount": 2 * int(log["data"], 16)}


def create_pipeline(name=EVENT_TABLE, func=extract_amount, source=LOG_TABLE, **options):
    """Creates the table `name` and returns a pipeline into it. A name not in `TABLE_OPTIONS` is an event table."""
    blockdb.create_table(name, columns={"amount": "INT"}, **TABLE_OPTIONS.get(name, TABLE_OPTIONS[EVENT_TABLE]))
    condition = {"column": "amount", "policy": "UpdateIfSmaller"} if name == MIN_VALUE_TABLE else None
    return make_pipeline(func, name, source, condition=condition, **options)


def ingest_chain(chain, first_height=0, last_height=None):
    return blockx.ingest("dev", first_height, chain.head if last_height is None else last_height, "block,event")


def get_ready_height(table):
    return blockdb.Table(table).ready_height


def wait_for_height(height, *tables):
    wait_until(
        lambda: all(get_ready_height(table) == height for table in tables), f"{tables} to reach block {height}", 30
    )


def wait_for_head(chain, *tables):
    """Waits until the source tables and `tables` contain the head block of the current fork."""

    def has_head():
        query = f'select block_id from "{BLOCK_TABLE}"'
        block_ids = blockdb.sql(query, blocks=(chain.head, chain.head), allow_gaps=True).fetchall()
        return block_ids == [(chain.head_hash,)]

    wait_until(has_head, f"the new block {chain.head} to be ingested", 30)
    wait_for_height(chain.head, LOG_TABLE, *tables)


def read_amounts(table):
    """Returns the sorted `(key, amount)` pairs of `table`."""

    def get_key(row):
        if table == HOURLY_TABLE:
            return int(row["time_at"].timestamp()) // 3600, row["id"]
        return row["id"] if table in (LAST_VALUE_TABLE, MIN_VALUE_TABLE) else (row["block_height"], row["id"])

    return sorted((get_key(row), row["amount"]) for row in read_rows(table))


def compute_expected_amounts(chain, table=EVENT_TABLE, multiplier=1):
    """Returns the expected result of `read_amounts(table)` if the function scales each amount by `multiplier`."""
    amounts = {}
    totals = Counter()
    for height, receiver, amount in chain.get_transfers():
        amount *= multiplier
        totals[receiver] += amount
        if table == HOURLY_TABLE:
            key = height * BLOCK_SECONDS // 3600, receiver
            amounts[key] = amounts.get(key, 0) + amount
        elif table in (LAST_VALUE_TABLE, MIN_VALUE_TABLE):
            amounts[receiver] = amount if table == LAST_VALUE_TABLE else min(amount, amounts.get(receiver, amount))
        else:
            amounts[height, receiver] = totals[receiver] if table == SUM_TABLE else amount
    return sorted(amounts.items())


def assert_matches_chain(chain, *tables):
    for table in tables:
        assert read_amounts(table) == compute_expected_amounts(chain, table), table
    if {STATE_TABLE, SUM_TABLE, LAST_VALUE_TABLE} <= set(tables):
        _assert_lookups_match_chain(chain)


def _assert_lookups_match_chain(chain):
    """Checks point lookups separately, because they use an index that scans do not."""
    receivers = [f"0x{number:040x}" for number in (0, 1, 2, *range(100, 101 + len(chain.abandoned_forks)))]
    readers = {name: blockdb.StateTable(name, block=chain.head) for name in (STATE_TABLE, SUM_TABLE)}
    for name, reader in (readers | {LAST_VALUE_TABLE: blockdb.NormalTable(LAST_VALUE_TABLE)}).items():
        latest = {
            key if name == LAST_VALUE_TABLE else key[1]: amount for key, amount in compute_expected_amounts(chain, name)
        }
        assert [row and row["amount"] for row in reader.get_many(receivers)] == list(map(latest.get, receivers)), name
