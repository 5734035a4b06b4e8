"""Reads `open_sources` streams into dictionaries, converting values as the native importer does."""

from dataclasses import dataclass
from datetime import UTC, datetime

import duckdb
import pyarrow as pa

from blockx._sources import open_sources

INTEGER_COLUMNS = {"tx_index", "log_index", "nonce", "value", "gas_limit", "gas_price", "gas_used", "base_fee_per_gas"}


@dataclass
class SourceContents:
    rows: dict
    coverage: dict
    stream_counts: dict
    skipped: list


def read_sources(*paths, chain="eth", blocks=None):
    """Reads `paths` into rows by table kind. Each row omits its null values, and has its source path in `file`."""
    with duckdb.connect(config={"threads": 2}) as connection, open_sources(paths, chain, blocks, connection) as sources:
        result = SourceContents({}, {}, {}, sources.skipped)
        for table in sources.tables:
            streams = table.open_streams()
            result.coverage[table.kind] = table.coverage
            result.stream_counts[table.kind] = len(streams)
            rows = result.rows[table.kind] = []
            for stream in streams:
                raw_rows = pa.RecordBatchReader.from_stream(stream).read_all().to_pylist()
                heights = [row["block_height"] for row in raw_rows]
                assert heights == sorted(heights)
                for row in raw_rows:
                    cells = {name: _convert_value(table.kind, name, cell) for name, cell in row.items()}
                    rows.append({**drop_empty_values(cells), "file": table.files[row["file"]]})
        return result


def drop_empty_values(row):
    return {name: cell for name, cell in row.items() if cell not in (None, "")}


def normalize_rows(rows, without=()):
    """Returns `rows` in a canonical order, without the columns `without`. Order within a block is unspecified."""
    filtered_rows = (
        {name: cell for name, cell in drop_empty_values(row).items() if name not in (*without, "file")} for row in rows
    )
    return sorted((sorted(row.items()) for row in filtered_rows), key=repr)


def _convert_value(kind, name, cell):
    if isinstance(cell, bytes):
        cell = "0x" + cell.hex()
    if isinstance(cell, str):
        cell = cell.strip()
    if cell in (None, ""):
        return None
    if isinstance(cell, datetime):
        return int(cell.replace(tzinfo=cell.tzinfo or UTC).timestamp())
    if name == "status":
        return str(cell).lower() in ("1", "true")
    if name in INTEGER_COLUMNS or name == "block_timestamp" or (kind, name) == ("tx", "type"):
        assert not isinstance(cell, float)
        return int(cell, 0) if isinstance(cell, str) else int(cell)
    return cell
