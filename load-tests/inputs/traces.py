"""Generates call traces in ethereum-etl's layout."""

from pathlib import Path

from harness.duckdb_connection import COPY_OPTIONS, connect_duckdb

# Each transaction is one call with four child calls. `key` is a pseudo-random number per row.
_QUERY = """
    WITH calls AS (
        SELECT block_number, n // 5 AS transaction_index, n % 5 AS position, hash(block_number || ':' || n) AS key
        FROM range($first, $last + 1) blocks(block_number), range($per_block) numbers(n)
    )
    SELECT block_number, '0x' || sha256('block' || block_number) AS block_hash,
        1477000000 + 12 * block_number AS block_timestamp,
        '0x' || sha256(block_number || ':' || transaction_index) AS transaction_hash, transaction_index,
        if(position = 0, '', CAST(position - 1 AS VARCHAR)) AS trace_address, 'call' AS trace_type,
        CASE WHEN position = 0 OR key % 4 < 2 THEN 'call' WHEN key % 4 = 2 THEN 'staticcall'
            ELSE 'delegatecall' END AS call_type,
        '0x' || sha256('holder' || key % 200003)[:40] AS from_address,
        '0x' || sha256('contract' || key % 5003 % (1 + key % 4999))[:40] AS to_address,
        if(key % 12 = 0, (key >> 8) || '000', '0') AS value,
        '0x' || sha256('selector' || key % 211)[:8]
            || repeat(repeat('0', 24) || sha256('in' || key)[:40], CAST(key % 7 AS INTEGER)) AS input,
        '0x' || repeat(lpad(lower(hex(key >> 16)), 64, '0'), CAST(key % 3 AS INTEGER)) AS output,
        CAST(100000 + key % 900001 AS BIGINT) AS gas, CAST(key % 99991 AS BIGINT) AS gas_used,
        CASE WHEN key % 53 = 0 THEN 'Reverted' END AS error
    FROM calls ORDER BY block_number, transaction_index, position"""


def generate_traces(directory: Path, first_block: int, last_block: int, traces_per_block: int) -> None:
    """Writes one parquet file per 1,000 blocks to `directory`."""
    with connect_duckdb() as connection:
        for start_block in range(first_block, last_block + 1, 1000):
            end_block = min(start_block + 999, last_block)
            path = directory / f"sample__traces__{start_block:08}_to_{end_block:08}.parquet"
            parameters = {"first": start_block, "last": end_block, "per_block": traces_per_block, "path": str(path)}
            connection.execute(f"COPY ({_QUERY}) TO $path ({COPY_OPTIONS})", parameters)
