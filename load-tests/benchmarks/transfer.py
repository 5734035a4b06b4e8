"""Decoding ERC-20 transfers, compared with every peer."""

from collections.abc import Iterator

import pyarrow.compute as pc

from engines.cases import create_blockx_case, create_peer_case
from engines.workload import Record, Workload
from harness.report import Measurement, ReportRow, report_min_ratio
from harness.runner import Runner
from inputs.chains import create_log_chain

TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
# The target for BlockX's rate, as a multiple of each peer's rate.
MIN_RATIOS = {"plain": 2, "pruned": 2, "expert": 1.5, "ray": 8, "daft": 15, "duckdb": 15}


def decode_transfer(row: Record) -> Record | None:
    if row["topic0"] != TRANSFER_TOPIC or row["topic2"] is None or row["topic3"] is not None:
        return None
    return {
        "token": row["address"],
        "from_addr": "0x" + row["topic1"][26:],
        "to_addr": "0x" + row["topic2"][26:],
        "amount": int(row["data"], 16),
        "tx_id": row["tx_id"],
        "log_index": row["log_index"],
    }


WORKLOAD = Workload(
    decode_transfer,
    columns={
        "token": "ADDRESS",
        "from_addr": "ADDRESS",
        "to_addr": "ADDRESS",
        "amount": "UINT256",
        "tx_id": "TXID",
        "log_index": "INT",
    },
    input_columns=["tx_id", "log_index", "address", "topic0", "topic1", "topic2", "topic3", "data"],
    arrow_filter=(pc.field("topic0") == TRANSFER_TOPIC) & pc.field("topic2").is_valid() & pc.field("topic3").is_null(),
)


def run_benchmark(runner: Runner) -> Iterator[ReportRow]:
    chain = create_log_chain(runner)
    peer_cases = {key: create_peer_case(key, WORKLOAD, chain) for key in MIN_RATIOS if key in runner.peers}
    blockx_result, *peer_results = runner.run_cases(create_blockx_case(WORKLOAD, chain), *peer_cases.values())
    row_count = chain.count_rows()
    blockx_rate = Measurement.from_rate(row_count, blockx_result.seconds)
    for (key, case), result in zip(peer_cases.items(), peer_results, strict=True):
        peer_rate = Measurement.from_rate(row_count, result.seconds)
        yield report_min_ratio(MIN_RATIOS[key], "Transfer backfill", blockx_rate, case.name, peer_rate)
