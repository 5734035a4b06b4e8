"""The CPU time of loading blocks, transactions and logs from a replay node, compared with cryo."""

import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import blockdb
from harness.cache import create_scratch_directory
from harness.duckdb_connection import connect_duckdb
from harness.report import Measurement, ReportRow, report_max_ratio
from harness.runner import Runner
from harness.trial import Case, TrialResult
from inputs.replay_node import CHAIN, RPC_URL_SETTING, ReplayNode
from stack.fleet import BLOCKX_COMMAND

_CRYO_SCRIPT = """
import sys, cryo
cryo.freeze(["blocks", "transactions", "logs"], rpc=sys.argv[1], blocks=[sys.argv[2]], output_dir="cryo", verbose=False)
"""


class _TableComparison(NamedTuple):
    """Corresponding columns of a BlockX table and a cryo dataset, separated by spaces. `*` marks a binary column."""

    blockx_table: str
    blockx_columns: str
    cryo_dataset: str
    cryo_columns: str


_COMPARISONS = (
    _TableComparison(
        blockx_table="block",
        blockx_columns="block_height block_id miner gas_used",
        cryo_dataset="blocks",
        cryo_columns="block_number *block_hash *author gas_used",
    ),
    _TableComparison(
        blockx_table="tx",
        blockx_columns="block_height id from_addr to_addr value input gas_used",
        cryo_dataset="transactions",
        cryo_columns="block_number *transaction_hash *from_address *to_address value_string *input gas_used",
    ),
    _TableComparison(
        blockx_table="event",
        blockx_columns="block_height log_index tx_id address topic0 topic1 topic2 topic3 data",
        cryo_dataset="logs",
        cryo_columns="block_number log_index *transaction_hash *address *topic0 *topic1 *topic2 *topic3 *data",
    ),
)


def _measure_cpu_seconds(*command: str) -> float:
    """Runs `command`, and returns the user and system time of its process tree, including start-up."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _build_checksum_query(columns: str, source: str) -> str:
    expressions = [
        f"'0x' || lower(hex({name[1:]}))" if name.startswith("*") else f"{name}::VARCHAR" for name in columns.split()
    ]
    return f"SELECT count(*), sum(hash([{', '.join(expressions)}]::VARCHAR))::VARCHAR FROM {source}"


def _run_blockx(node_url: str, last_block: int) -> TrialResult:
    os.environ[RPC_URL_SETTING] = node_url
    arguments = [f"--chain={CHAIN}", f"--blocks=1:{last_block}", "--tables=block,tx,event"]
    seconds = _measure_cpu_seconds(*BLOCKX_COMMAND, "ingest", *arguments)
    checksums: list[Any] = []
    for comparison in _COMPARISONS:
        query = _build_checksum_query(comparison.blockx_columns, f'"chain.{comparison.blockx_table}.{CHAIN}"')
        checksums.append(blockdb.sql(query).fetchall())
    return TrialResult(seconds, checksums)


def _run_cryo(node_url: str, last_block: int) -> TrialResult:
    seconds = _measure_cpu_seconds(sys.executable, "-c", _CRYO_SCRIPT, node_url, f"1:{last_block + 1}")
    checksums: list[Any] = []
    with connect_duckdb() as connection:
        for comparison in _COMPARISONS:
            query = _build_checksum_query(comparison.cryo_columns, f"'cryo/*__{comparison.cryo_dataset}__*.parquet'")
            checksums.append(connection.execute(query).fetchall())
    return TrialResult(seconds, checksums)


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    block_count = runner.scale_count(1000, minimum=5)
    with (
        create_scratch_directory() as directory,
        ReplayNode(directory, head_height=block_count, template_count=block_count) as node,
    ):
        blockx_result, cryo_result = runner.run_cases(
            Case("BlockX", partial(_run_blockx, node.url, block_count)),
            Case("cryo", partial(_run_cryo, node.url, block_count)),
        )
    title = f"Ingest of {block_count:,} blocks of 150 transactions and 300 logs: CPU time"
    blockx_time = Measurement.from_seconds(blockx_result.seconds)
    cryo_time = Measurement.from_seconds(cryo_result.seconds)
    yield report_max_ratio(0.5, title, blockx_time, "cryo", cryo_time)
