"""Generates a mainnet-like chain for the demo, tests and benchmarks.

A row depends only on the seed, `logs_per_block` and its height, so separately generated ranges are consistent.
"""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import duckdb

from blockx._bundles import get_bundle_number, get_last_height

__all__ = ["generate", "token_address"]

_CONTRACT_COUNT = 100_000
_HOLDER_COUNT = 2_000_000
_NFT_CONTRACT_COUNT = 1_000

_TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_APPROVAL_TOPIC = "0x8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925"
_SYNC_TOPIC = "0x1c411e9a96e071241c2f21f7726b17ae89e3cab4c78be50e062b03a9fffbbad1"
_SWAP_TOPIC = "0xd78ad95fa46c994b6551d0da85fc275fe613ce37657fb8d5e3d130840159d822"
_DEPOSIT_TOPIC = "0xe1fffcc4923d04b559f4d29a8bfc6cda04eb5b0d3c460751c2402c5c5cc9109c"

# `draw(key, n)` is the n-th random 64-bit number of a key. `ranked` has a long-tailed distribution of ranks.
_MACROS = """
CREATE MACRO draw(key, n) AS hash(xor(key, CAST(n AS UBIGINT)));
CREATE MACRO unit(key, n) AS (draw(key, n) >> 11) / 9007199254740992.0::DOUBLE;
CREATE MACRO ranked(u, size) AS least(CAST(floor(pow(size + 1, u * sqrt(u))) AS INTEGER), size) - 1;
CREATE MACRO digest(label, n) AS '0x' || sha256(label || n);
CREATE MACRO holder(rank) AS '0x000000000000000000000000' || sha256('holder' || rank)[:40];
CREATE MACRO digits(n, width) AS right(repeat('0', width) || lower(hex(n)), width);
CREATE MACRO amount(key, n, low, high) AS digits(CAST(pow(10, low + (high - low) * unit(key, n)) AS UHUGEINT)
    + draw(key, n + 100) % 1000000, 64);
"""


def token_address(rank: int) -> str:
    """Returns the address of a generated contract.

    Args:
        rank: The contract's rank by number of logs. Rank 0 has the most.

    Raises:
        ValueError: `rank` is outside 0 to 99,999.
    """
    if not 0 <= rank < _CONTRACT_COUNT:
        raise ValueError(f"rank must be from 0 to {_CONTRACT_COUNT - 1}, not {rank}")
    return "0x" + hashlib.sha256(f"contract{rank}".encode()).hexdigest()[:40]


def generate(
    folder: str | os.PathLike[str], first_block: int, last_block: int, logs_per_block: int = 340, seed: int = 1
) -> None:
    """Writes one parquet file of logs and one of blocks for each bundle in a range.

    Args:
        folder: The output directory, which is created if necessary.
        first_block: The first height.
        last_block: The last height, inclusive.
        logs_per_block: The mean number of logs in a block.
        seed: The random seed. Equal arguments produce equal rows.

    Raises:
        ValueError: The range is invalid, or `logs_per_block` is negative.
    """
    if not 0 <= first_block <= last_block:
        raise ValueError(f"{first_block}:{last_block} is not a range of blocks")
    if logs_per_block < 0:
        raise ValueError(f"logs_per_block cannot be negative: {logs_per_block}")
    output_directory = Path(folder).absolute()
    output_directory.mkdir(parents=True, exist_ok=True)
    # One thread streams the rows in order, with no sort and one row group in memory.
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(_MACROS)
        for first, last in _split_by_bundle(first_block, last_block):
            heights_query = _build_heights_query(first, last, seed)
            queries = {
                "blocks": _build_blocks_query(heights_query, seed),
                "logs": _build_logs_query(heights_query, logs_per_block),
            }
            for dataset, query in queries.items():
                path = output_directory / f"sample__{dataset}__{first:08}_to_{last:08}.parquet"
                # The importer ignores hidden files, so an interrupted run leaves no partial input.
                temporary_path = path.with_name(f".{path.name}")
                options = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE 65536"
                connection.execute(f"COPY ({query}) TO ? ({options})", [str(temporary_path)])
                temporary_path.replace(path)


def _split_by_bundle(first: int, last: int) -> Iterator[tuple[int, int]]:
    while first <= last:
        end = min(last, get_last_height(get_bundle_number(first)))
        yield first, end
        first = end + 1


def _build_heights_query(first: int, last: int, seed: int) -> str:
    return f"""
        SELECT height AS block_number, digest('block{seed:d}:', height) AS block_hash,
            1477000000 + 12 * height AS block_timestamp, draw(hash({seed % 2**63:d}::BIGINT), height) AS block_key
        FROM range({first:d}, {last + 1:d}) heights(height)"""


def _build_blocks_query(heights_query: str, seed: int) -> str:
    return f"""
        SELECT block_number, block_hash,
            if(block_number = 0, '0x' || repeat('0', 64), digest('block{seed:d}:', block_number - 1)) AS parent_hash,
            block_timestamp AS timestamp, digest('miner', ranked(unit(block_key, 1), 40))[:42] AS miner,
            30000000::BIGINT AS gas_limit, CAST(3e6 + 24e6 * unit(block_key, 0) AS BIGINT) AS gas_used,
            CAST(1e10 + 5e10 * unit(block_key, 2) AS BIGINT) AS base_fee_per_gas
        FROM ({heights_query})"""


def _build_logs_query(heights_query: str, logs_per_block: int) -> str:
    log_count = f"if(block_number = 0, 0, CAST({logs_per_block:d} * (0.2 + 1.6 * unit(block_key, 0)) AS BIGINT))"
    return f"""
        WITH positions AS (
            SELECT *, unnest(range({log_count})) AS log_index FROM ({heights_query})
        ), keyed AS (
            SELECT *, draw(hash(block_key), log_index) AS key, draw(hash(block_key, 1), log_index // 12) AS group_key
            FROM positions
        ), drawn AS (
            SELECT *,
                -- Each group of 12 logs is split at two random indexes into three transactions.
                log_index // 12 * 3 + (log_index % 12 > group_key % 5)::INTEGER
                    + (log_index % 12 > 5 + group_key // 5 % 6)::INTEGER AS transaction_index,
                CASE WHEN draw(key, 0) % 100 < 45 THEN 'transfer' WHEN draw(key, 0) % 100 < 47 THEN 'nft'
                    WHEN draw(key, 0) % 100 < 59 THEN 'approval' WHEN draw(key, 0) % 100 < 73 THEN 'sync'
                    WHEN draw(key, 0) % 100 < 87 THEN 'swap' WHEN draw(key, 0) % 100 < 93 THEN 'deposit'
                    ELSE 'other' END AS kind,
                ranked(unit(key, 1), {_CONTRACT_COUNT - _NFT_CONTRACT_COUNT}) AS rank
            FROM keyed
        )
        SELECT block_number, block_hash, block_timestamp,
            digest('tx', draw(hash(block_key, 2), transaction_index)) AS transaction_hash,
            transaction_index, log_index,
            digest('contract', CASE kind
                WHEN 'nft' THEN {_CONTRACT_COUNT - _NFT_CONTRACT_COUNT} + rank % {_NFT_CONTRACT_COUNT}
                WHEN 'deposit' THEN 0 ELSE rank END)[:42] AS address,
            CASE kind WHEN 'transfer' THEN '{_TRANSFER_TOPIC}' WHEN 'nft' THEN '{_TRANSFER_TOPIC}'
                WHEN 'approval' THEN '{_APPROVAL_TOPIC}' WHEN 'sync' THEN '{_SYNC_TOPIC}'
                WHEN 'swap' THEN '{_SWAP_TOPIC}'
                WHEN 'deposit' THEN '{_DEPOSIT_TOPIC}' ELSE digest('event', ranked(unit(key, 2), 500)) END AS topic0,
            CASE WHEN kind <> 'sync' THEN holder(ranked(unit(key, 3), {_HOLDER_COUNT})) END AS topic1,
            CASE WHEN kind IN ('transfer', 'nft', 'approval', 'swap')
                THEN holder(ranked(unit(key, 4), {_HOLDER_COUNT})) END AS topic2,
            CASE WHEN kind = 'nft' THEN '0x' || digits(draw(key, 5) % 10000, 64) END AS topic3,
            '0x' || CASE
                WHEN kind = 'nft' THEN ''
                -- Ranks 1 and 2 are stablecoins with 6 decimals; the rest have 18.
                WHEN kind = 'transfer' AND rank IN (1, 2) THEN amount(key, 6, 6, 12)
                WHEN kind = 'approval' AND draw(key, 5) % 2 = 0 THEN repeat('f', 64)
                WHEN kind = 'sync' THEN amount(key, 6, 18, 28) || amount(key, 7, 18, 22)
                WHEN kind = 'swap' THEN amount(key, 6, 15, 26) || repeat('0', 128) || amount(key, 7, 15, 21)
                WHEN kind = 'other' THEN repeat(amount(key, 6, 6, 30), 1 + CAST(draw(key, 5) % 8 AS INTEGER))
                ELSE amount(key, 6, 15, 26) END AS data
        FROM drawn"""
