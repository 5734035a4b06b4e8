"""The sample chain is deterministic, importable and statistically similar to mainnet."""

from collections import Counter
from itertools import pairwise

import pyarrow.parquet as pq
import pytest

from blockx import sample

from .source_reader import read_sources

TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


def generate_logs(output_directory, *args, **options):
    sample.generate(output_directory, *args, **options)
    return [row for path in sorted(output_directory.glob("*__logs__*")) for row in pq.read_table(path).to_pylist()]


def test_files_align_with_bundles_and_import_as_linked_chain(tmp_path):
    rows = generate_logs(tmp_path, 0, 1002, logs_per_block=3)
    spans = ["00000000_to_00000000", "00000001_to_00001000", "00001001_to_00001002"]
    expected = [f"sample__{dataset}__{span}.parquet" for dataset in ("blocks", "logs") for span in spans]
    assert sorted(path.name for path in tmp_path.iterdir()) == expected
    contents = read_sources(tmp_path)
    assert contents.coverage == {"block": [(0, 1002)], "event": [(0, 1002)]}
    assert len(contents.rows["event"]) == len(rows)
    blocks = contents.rows["block"]
    assert all(child["parent_id"] == parent["block_id"] for parent, child in pairwise(blocks))
    assert all(row["block_id"] == blocks[row["block_height"]]["block_id"] for row in contents.rows["event"])


def test_rows_depend_on_seed_and_not_on_range(tmp_path):
    subrange_rows = generate_logs(tmp_path / "part", 5, 6)
    assert subrange_rows == [row for row in generate_logs(tmp_path / "whole", 1, 8) if row["block_number"] in (5, 6)]
    assert subrange_rows != generate_logs(tmp_path / "other", 5, 6, seed=2)


def test_logs_are_sorted_and_match_mainnet_distribution(tmp_path):
    rows = generate_logs(tmp_path, 1, 60)
    positions = [(row["block_number"], row["log_index"]) for row in rows]
    assert positions == sorted(set(positions))
    assert len(rows) == pytest.approx(60 * 340, rel=0.2)
    assert len(set(Counter(row["block_number"] for row in rows).values())) > 30
    assert 2 < len(rows) / len({row["transaction_hash"] for row in rows}) < 6
    assert all(len(row["data"]) % 64 == 2 and row["data"] == row["data"].lower() for row in rows)

    amounts = [int(row["data"], 16) for row in rows if row["topic0"] == TRANSFER_TOPIC and row["topic3"] is None]
    assert len(amounts) / len(rows) == pytest.approx(0.45, abs=0.02)
    assert 0.3 < sum(amount >= 2**64 for amount in amounts) / len(amounts) < 0.7
    assert any(row["topic0"] == TRANSFER_TOPIC and row["topic3"] for row in rows)

    contracts = Counter(row["address"] for row in rows)
    assert [address for address, _ in contracts.most_common(2)] == [sample.token_address(0), sample.token_address(1)]
    assert len(contracts) > 2000
