"""Result handlers, which consume the return values of a task's calls."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from blockx._configs import BlockLike, serialize_block
from blockx._trigger import get_table_name
from blockx_runtime.errors import InvalidError


class ReturnValueResultHandler:
    """Returns the list of every call's return value, as `SubmitResult.handler_result`."""

    def to_json(self) -> dict[str, Any]:
        """Returns the `resultHandler` of the task format."""
        return {"type": "ReturnValueResultHandler"}


class TableHandler:
    """The base class of the handlers that write a table."""

    def __init__(self, table: Any, writer: str | None, debug: bool) -> None:
        self.targetTable = get_table_name(table)
        self.writer = writer
        self.debug = debug

    def get_target_config(self) -> dict[str, Any]:
        """Returns the handler's config without the heights to write."""
        return {"targetTable": self.targetTable, "writer": self.writer, "debug": self.debug}


class BlockTableWriteHandler(TableHandler):
    """Replaces one block or one bundle of a block table. With neither `block` nor `block_bundle`, it is a template.

    Args:
        targetTable: The table to write, as a name or a `blockdb.Table`.
        block: The block to replace: a height, or a dict of `height` and optionally `id` and `timestamp`.
        block_bundle: The number of the bundle to replace.
        writer: The writer's name. By default it is derived from the trigger tables.
        force: Whether to replace the table's writer if it has a different one.
        debug: Whether to count and preview the records instead of writing them.

    Raises:
        InvalidError: `targetTable` has the wrong type.
    """

    def __init__(
        self,
        targetTable: Any,
        block: BlockLike | None = None,
        block_bundle: int | None = None,
        *,
        writer: str | None = None,
        force: bool = False,
        debug: bool = False,
    ) -> None:
        super().__init__(targetTable, writer, debug)
        self.block = block
        self.block_bundle = block_bundle
        self.force = force

    def for_bundle(self, number: int) -> BlockTableWriteHandler:
        """Returns a copy that replaces bundle `number`."""
        return self._copy_with_heights(None, number)

    def for_block(self, block: BlockLike) -> BlockTableWriteHandler:
        """Returns a copy that replaces `block`."""
        return self._copy_with_heights(block, None)

    def _copy_with_heights(self, block: BlockLike | None, bundle_number: int | None) -> BlockTableWriteHandler:
        handler = copy.copy(self)
        handler.block = block
        handler.block_bundle = bundle_number
        return handler

    def get_target_config(self) -> dict[str, Any]:
        return super().get_target_config() | {"force": self.force}

    def to_json(self) -> dict[str, Any]:
        """Returns the `resultHandler` of the task format.

        Raises:
            InvalidError: Both or neither of `block` and `block_bundle` are set.
        """
        if self.block is not None and self.block_bundle is None:
            config = self.get_target_config() | {"block": serialize_block(self.block)}
            return {"type": "BlockWriteResultHandler", "config": config}
        if self.block is None and self.block_bundle is not None:
            config = self.get_target_config() | {"blockBundle": {"number": self.block_bundle}}
            return {"type": "BlockBundleWriteResultHandler", "config": config}
        raise InvalidError(
            "BlockTableWriteHandler needs one of block and block_bundle; for a template, call for_bundle"
        )


class TableUpsertsResultHandler(TableHandler):
    """Upserts the returned records into a normal or time table.

    Args:
        targetTable: The table to write, as a name or a `blockdb.Table`.
        condition: `{"column": ..., "policy": "UpdateIfSmaller" or "UpdateIfLarger"}`, to update an existing row only
            if the new value is strictly smaller or larger.
        writer: The writer's name. By default it is derived from the trigger tables.
        debug: Whether to count and preview the records instead of writing them.

    Raises:
        InvalidError: `targetTable` has the wrong type.
    """

    def __init__(
        self,
        targetTable: Any,
        condition: Mapping[str, str] | None = None,
        *,
        writer: str | None = None,
        debug: bool = False,
    ) -> None:
        super().__init__(targetTable, writer, debug)
        self.condition = condition

    def for_bundle(self, number: int) -> TableUpsertsResultHandler:
        """Returns this handler for any `number`, because upserts take their heights from their source rows."""
        return self

    def get_target_config(self) -> dict[str, Any]:
        return super().get_target_config() | {"condition": self.condition and dict(self.condition)}

    def to_json(self) -> dict[str, Any]:
        """Returns the `resultHandler` of the task format."""
        return {"type": "TableUpsertsResultHandler", "config": self.get_target_config()}
