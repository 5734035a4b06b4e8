"""The in-memory model of a test's chain, with defaults for every omitted value."""

from __future__ import annotations

import hashlib
from collections import Counter
from datetime import UTC, datetime
from typing import Any, TypeAlias

from blockx.testing._abi import address, format_word
from blockx_runtime.errors import InvalidError

Row: TypeAlias = dict[str, Any]

SOURCE_KINDS = ("block", "tx", "event", "trace")
_MAX_BLOCKS = 100_000
_GENESIS_TIMESTAMP = 1_500_000_000
_BLOCK_INTERVAL_SECONDS = 12
_CALL_DEFAULTS = {"from_addr": address(1), "to_addr": address(2), "value": 0, "input": "0x", "gas_limit": 100_000}
_DEFAULTS_BY_KIND: dict[str, Row] = {
    "block": {"miner": address(0), "gas_limit": 30_000_000, "gas_used": 0, "base_fee_per_gas": 10**9},
    "tx": _CALL_DEFAULTS | {"nonce": 0, "type": 2, "gas_price": 10**9, "gas_used": 21_000, "status": True},
    "event": {"address": address(1), "data": "0x"},
    "trace": _CALL_DEFAULTS | {"trace_address": "", "type": "call", "call_type": "call", "output": "0x", "gas_used": 0},
}


class MockChain:
    """The rows and stubs that a test has registered for the chain `name`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.sources: dict[str, list[Row]] = {}
        """The rows of each kind of source table."""
        self.tables: dict[str, list[Row]] = {}
        """The rows of other tables that have heights. A row without `block_height` is in the first block."""
        self.start_blocks: dict[str, int] = {}
        """The `start_block` of each table in `tables` that declares one."""
        self.stubs: dict[tuple[str, ...], dict[int, Row]] = {}
        """For each request, the node's response by the height from which it applies."""
        self.implicit_height_counts = Counter[str]()
        """For each kind, the number of leading rows numbered from block 1 because no height had been specified."""
        self._explicit_heights = set[int]()
        self._headers: dict[int, Row] = {}

    def add_rows(self, table: str, kind: str | None, rows: list[Row]) -> None:
        """Adds `rows` to `table`, whose source `kind` may be `None`. A source row defaults to the previous height."""
        for height in (row["block_height"] for row in rows if "block_height" in row):
            if isinstance(height, bool) or not hasattr(height, "__index__"):
                raise InvalidError(f"{table}: block_height must be an integer, not {height!r}")
        self._relocate_implicit_rows({row["block_height"] for row in rows if "block_height" in row})
        if kind is None:
            self.tables[table] = [*self.tables.get(table, []), *rows]
        else:
            loaded_rows = self.sources.setdefault(kind, [])
            exceeds_block_limit = max(self._explicit_heights, default=0) > _MAX_BLOCKS
            first_height = min(
                [*self._headers, *self.start_blocks.values()]
                or (self._explicit_heights if exceeds_block_limit else [1])
            )
            for row in rows:
                height = loaded_rows[-1]["block_height"] + (kind == "block") if loaded_rows else first_height
                if (
                    "block_height" not in row
                    and self.implicit_height_counts[kind] == len(loaded_rows)
                    and (loaded_rows or height == 1)
                ):
                    self.implicit_height_counts[kind] += 1
                loaded_rows.append({"block_height": height} | row)
            rows = loaded_rows
        self._record_headers(kind, rows)

    def _record_headers(self, kind: str | None, rows: list[Row]) -> None:
        for row in (row for row in rows if "block_height" in row):
            header = self._headers.setdefault(row["block_height"], {})
            header |= {name: row[name] for name in ("block_id", "block_timestamp") if row.get(name) is not None}
            if kind == "block" and "id" in row:
                header["block_id"] = row["id"]

    def _relocate_implicit_rows(self, heights: set[int]) -> None:
        """Moves rows numbered from block 1 to the lowest explicit height, once a height exceeds `_MAX_BLOCKS`."""
        self._explicit_heights |= {*heights, *self.start_blocks.values()}
        if max(self._explicit_heights, default=0) <= _MAX_BLOCKS or min(self._explicit_heights) <= 1:
            return
        self._headers = {}
        for kind, rows in self.sources.items():
            for row in rows[: self.implicit_height_counts.pop(kind, 0)]:
                row["block_height"] += min(self._explicit_heights) - 1
            self._record_headers(kind, rows)
        for rows in self.tables.values():
            self._record_headers(None, rows)

    def get_heights(self) -> range:
        """Returns the range from the lowest known height to the highest."""
        known_heights = [*self._headers, *self.start_blocks.values()] or [1]
        first = min(known_heights)
        last = max(known_heights)
        if last - first >= _MAX_BLOCKS:
            raise InvalidError(f"blocks {first} and {last} are over {_MAX_BLOCKS:,} apart; use a smaller range")
        return range(first, last + 1)

    def get_block_hash(self, height: int) -> str:
        default_hash = f"0x{hashlib.sha256(self.name.encode()).hexdigest()[:48]}{height:016x}"
        return str(self._headers.get(height, {}).get("block_id", default_hash)).lower()

    def get_height_by_hash(self, block_hash: str) -> int:
        return next(
            (height for height in self._headers if self.get_block_hash(height) == block_hash), int(block_hash[-16:], 16)
        )

    def get_timestamp(self, height: int) -> int:
        """Returns the timestamp of block `height` in Unix seconds."""
        timestamp = self._headers.get(height, {}).get(
            "block_timestamp", _GENESIS_TIMESTAMP + _BLOCK_INTERVAL_SECONDS * height
        )
        timestamp = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
        return int(
            timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
            if isinstance(timestamp, datetime)
            else timestamp
        )

    def build_source_rows(self, kind: str) -> list[Row]:
        """Returns the rows of `kind` in height order, with defaults filled in. Every height has a block row."""
        loaded_rows = sorted(self.sources.get(kind, []), key=lambda row: row["block_height"])
        if kind == "block":
            by_height: dict[int, Row] = {height: {"block_height": height} for height in self.get_heights()}
            for row in loaded_rows:
                by_height[row["block_height"]] |= row
            loaded_rows = list(by_height.values())
        rows = []
        next_indexes = Counter[int]()
        for row in loaded_rows:
            height = row["block_height"]
            index = row.get("log_index" if kind == "event" else "tx_index", next_indexes[height])
            if kind == "trace" and row.get("trace_address") and "tx_index" not in row:
                index = max(index - 1, 0)  # An inner call belongs to the preceding transaction.
            next_indexes[height] = max(next_indexes[height], index + 1)
            tx_index = row.get("tx_index", index)
            tx_columns = {"tx_index": tx_index, "id" if kind == "tx" else "tx_id": format_word(height << 32 | tx_index)}
            position_columns = {"parent_id": self.get_block_hash(max(height - 1, 0))} if kind == "block" else tx_columns
            position_columns |= {"log_index": index} if kind == "event" else {}
            header = {"block_id": self.get_block_hash(height), "block_timestamp": self.get_timestamp(height)}
            rows.append(_DEFAULTS_BY_KIND[kind] | position_columns | row | header)
        return rows
