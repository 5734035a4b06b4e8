"""Stores a test's chain in its home, through the real importer and writers."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import blockdb
from blockx import SOURCE_ROW, BlockXError, Function, InvalidError, Pipeline, Trigger
from blockx.testing._mock_chain import SOURCE_KINDS, MockChain, Row
from blockx_runtime._native import connect

_BLOCK_ROWS_FUNCTION_SOURCE = "def _(block, rows):\n    return rows[str(block['block_height'])]\n"
BLOCK_COLUMNS = ("block_height", "block_id", "block_timestamp")


def store_chain(chain: MockChain) -> None:
    """Writes every loaded table over all of the chain's heights, so that a lookup at any of them succeeds."""
    heights = chain.get_heights()
    _clear_tables_if_relocated(chain, heights[0])
    _import_source_tables(chain, heights)
    for table, rows in chain.tables.items():
        records_by_height: dict[str, list[Row]] = {}
        for row in rows:
            record = {name: value for name, value in row.items() if name not in BLOCK_COLUMNS}
            records_by_height.setdefault(str(row.get("block_height", heights[0])), []).append(record)
        function = Function(source_code=_BLOCK_ROWS_FUNCTION_SOURCE)
        height_filter = f"block_height in ({', '.join(records_by_height) or -1})"
        trigger = Trigger(f"chain.block.{chain.name}", function, [SOURCE_ROW, records_by_height], height_filter)
        Pipeline([trigger], table).backfill(chain.start_blocks.get(table, heights[0]), heights[-1])


def remove_dropped_tables(chain: MockChain) -> None:
    """Removes from `chain` the rows of each table that was dropped, even if it was created again."""
    definitions = _get_table_definitions()
    for name in list(chain.tables):
        if name.lower() not in definitions or not blockdb.Table(name).ranges():
            del chain.tables[name]
            chain.start_blocks.pop(name, None)
    for kind in [kind for kind in chain.sources if f"chain.{kind}.{chain.name}" not in definitions]:
        del chain.sources[kind]
        del chain.implicit_height_counts[kind]


def transfer_tables(chain: MockChain, default_chain: MockChain) -> bool:
    """Moves the tables named after `chain` out of `default_chain`, and returns whether there were any."""
    names = [name for name in default_chain.tables if name.lower().split(".")[2:] == [chain.name]]
    for name in names:
        if name in default_chain.start_blocks:
            chain.start_blocks[name] = default_chain.start_blocks.pop(name)
        chain.add_rows(name, None, default_chain.tables.pop(name))
        _recreate_table(name)
    return bool(names)


def check_columns(table: str, rows: list[Row], extra_columns: tuple[str, ...] = ()) -> None:
    """Raises `InvalidError` if a key of `rows` is neither a column of `table` nor in `extra_columns`."""
    columns = blockdb.Table(table).columns
    if unknown_columns := sorted({name for row in rows for name in row} - {*columns, *extra_columns}):
        raise InvalidError(f"{table} has no column {', '.join(unknown_columns)}; it has {', '.join(columns)}")


def _clear_tables_if_relocated(chain: MockChain, first_height: int) -> None:
    """Empties the chain's tables if they cover heights below `first_height`, whose rows have been relocated."""
    definitions = _get_table_definitions()
    blocks = blockdb.Table(f"chain.block.{chain.name}")
    if blocks.name in definitions and any(start < first_height for start, _ in blocks.ranges()):
        for name in [*chain.tables, *(f"chain.{kind}.{chain.name}" for kind in {"block", *chain.sources})]:
            if name in definitions:
                _recreate_table(name)


def _get_table_definitions() -> dict[str, Any]:
    return {table["def"]["name"]: table["def"] for table in connect().call("list_tables")}


def _recreate_table(name: str) -> None:
    definition = _get_table_definitions()[name.lower()]
    blockdb.drop_table(name)
    connect().call("create_table", table=definition)


def _import_source_tables(chain: MockChain, heights: range) -> None:
    import pyarrow

    importer = connect().begin_import(chain.name, True)
    try:
        for kind in (kind for kind in SOURCE_KINDS if kind == "block" or kind in chain.sources):
            rows = chain.build_source_rows(kind)
            streams = []
            if rows:
                names = {name for row in rows for name in row}
                columns = {
                    name: pyarrow.array([_format_value(row.get(name)) for row in rows], "string") for name in names
                }
                columns["block_height"] = pyarrow.array([row["block_height"] for row in rows], "int64")
                streams.append(pyarrow.table(columns).to_reader())
            import_result = importer.add_source(kind, [], [(heights[0], heights[-1])], streams, lambda _: None)
            check_columns(import_result["table"], rows)
        importer.commit()
    except BaseException as error:
        with suppress(BlockXError):
            importer.abandon(str(error)[:1000])
        raise


def _format_value(value: Any) -> str | None:
    if value is None:
        return None
    return "0x" + value.hex() if isinstance(value, bytes) else str(value)
