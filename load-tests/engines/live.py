"""A live ERC-20 transfer pipeline, fed by `blockx ingest` from a replay node that mines one block at a time."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median_grouped
from threading import Thread
from typing import Any

import blockdb
import blockx
from harness.trial import BenchmarkError
from inputs.blocks import TRANSFER_TOPIC
from inputs.replay_node import CHAIN, EVENT_TABLE, RPC_URL_SETTING, ReplayNode
from stack.fleet import BLOCKX_COMMAND
from stack.process import Process

TARGET_TABLE = f"bench.live.{CHAIN}"
_COMMIT_TIMEOUT_SECONDS = 120
_COMMIT_TIME_QUERY = """
    SELECT min(ended_ms) FROM attempts JOIN outcomes USING (job_id, task_id) JOIN jobs ON jobs.id = job_id
    WHERE result = 'committed' AND outcomes.hi = ? AND table_id = (SELECT id FROM tables WHERE name = ?)
"""


def decode_transfer(log: dict[str, Any]) -> dict[str, Any] | None:
    if log["topic0"] != TRANSFER_TOPIC:
        return None
    return {"token": log["address"], "receiver": "0x" + log["topic2"][-40:], "amount": int(log["data"], 16)}


def create_node() -> ReplayNode:
    return ReplayNode(Path("node"), head_height=0, template_count=20)


def get_node_settings(node: ReplayNode) -> dict[str, str]:
    return {RPC_URL_SETTING: node.url, "BLOCKX_NODE_POLL_MS": "10"}


class LivePipeline:
    """Mines blocks on `node`, and reads their commit times from `ledger`."""

    def __init__(self, node: ReplayNode, ledger: sqlite3.Connection) -> None:
        self.node = node
        self.ledger = ledger
        self.head_height = 0

    def measure_latency(self, block_count: int) -> float:
        """Mines `block_count` blocks, and returns the median seconds from the source commit to the target commit."""
        first_height = self.head_height + 1
        latencies_ms = [self._process_next_block() for _ in range(block_count)]
        query = f"""
            SELECT (SELECT count(*) FROM "{TARGET_TABLE}"), count(*)
            FROM "{EVENT_TABLE}" WHERE topic0 = '{TRANSFER_TOPIC}'"""
        [(actual_count, expected_count)] = blockdb.sql(query, blocks=(first_height, self.head_height)).fetchall()
        if actual_count != expected_count or not expected_count:
            raise BenchmarkError(f"{TARGET_TABLE} has {actual_count} of {expected_count} transfers")
        # The ledger records whole milliseconds, so the median is interpolated.
        return median_grouped(latencies_ms) / 1000

    def advance_to(self, height: int) -> None:
        while self.head_height < height:
            self._process_next_block()

    def _process_next_block(self) -> int:
        """Mines a block, waits for its commit to `TARGET_TABLE`, and returns the latency in milliseconds."""
        self.head_height = self.node.mine_block()
        deadline = time.monotonic() + _COMMIT_TIMEOUT_SECONDS
        while (target_commit_ms := self._get_commit_time_ms(TARGET_TABLE)) is None:
            if time.monotonic() > deadline:
                raise BenchmarkError(
                    f"block {self.head_height} was not committed to {TARGET_TABLE} "
                    f"within {_COMMIT_TIMEOUT_SECONDS} s: {blockx.pipelines()}"
                )
            time.sleep(0.005)
        return int(target_commit_ms - self._get_commit_time_ms(EVENT_TABLE))

    def _get_commit_time_ms(self, table: str) -> Any:
        """Returns the time at which the head block was committed to `table`, or None if it has not been."""
        [(commit_time_ms,)] = self.ledger.execute(_COMMIT_TIME_QUERY, (self.head_height, table)).fetchall()
        return commit_time_ms


@contextmanager
def start_pipeline(node: ReplayNode, home: Path) -> Iterator[LivePipeline]:
    """Runs `blockx ingest` and the pipeline. `home` is the BlockX home that contains the ledger.

    The pipeline is deployed if `BLOCKX_URL` is set. Otherwise a thread of this process runs `update()`.
    """
    os.environ.update(get_node_settings(node))
    blockx.ingest(CHAIN, 0, 0, "event")
    columns = {"token": "ADDRESS", "receiver": "ADDRESS", "amount": "UINT256"}
    table = blockdb.create_table(TARGET_TABLE, "block_event", columns)
    pipeline = blockx.Pipeline([blockx.Trigger(EVENT_TABLE, decode_transfer)], table)
    command = [*BLOCKX_COMMAND, "ingest", f"--chain={CHAIN}", "--blocks=0:", "--tables=event"]
    with closing(sqlite3.connect(f"{(home / 'ledger.sqlite').as_uri()}?mode=ro", uri=True)) as ledger:
        # Python's copy of SQLite cannot see the locks of BlockX's copy in this process, so its first read rebuilds the
        # WAL index. That would lose a concurrent write, so it must happen before the pipeline starts.
        ledger.execute("SELECT count(*) FROM tables").fetchall()
        if "BLOCKX_URL" in os.environ:
            pipeline.deploy()
        else:
            Thread(target=pipeline.update, daemon=True).start()
        with Process("ingest", Path("ingest").absolute(), command, os.environ):
            live_pipeline = LivePipeline(node, ledger)
            live_pipeline.advance_to(5)
            yield live_pipeline
