"""Call configs, which define the calls that a task makes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from blockx._function import FunctionLike, as_function
from blockx._trigger import TriggerLike, to_triggers

BlockLike: TypeAlias = int | Mapping[str, Any]
"""A height, or a dict of `height` and optionally `id` and `timestamp`."""


class Plugin(Protocol):
    """A call config or a result handler."""

    def to_json(self) -> dict[str, Any]:
        """Returns the plugin's `type` and `config` in the task format."""


def serialize_block(block: BlockLike) -> dict[str, Any]:
    return dict(block) if isinstance(block, Mapping) else {"height": block}


class BlockTableCallConfig:
    """Makes one call for each row that the trigger tables have in one block.

    Args:
        block: A height, or a dict of `height` and optionally `id` and `timestamp`.
        triggerSources: `Trigger` objects, or dicts of their arguments.

    Raises:
        InvalidError: An item of `triggerSources` is not a valid trigger.
    """

    def __init__(self, block: BlockLike, triggerSources: Iterable[TriggerLike]) -> None:
        self.block = block
        self.triggerSources = to_triggers(triggerSources)

    def to_json(self) -> dict[str, Any]:
        """Returns the `functionCallConfig` of the task format."""
        triggers = [trigger.to_json() for trigger in self.triggerSources]
        config = {"block": serialize_block(self.block), "triggerSources": triggers}
        return {"type": "BlockTableCallConfig", "config": config}


class BlockBundleCallConfig:
    """Makes one call for each row that the trigger tables have in one bundle.

    Args:
        number: The bundle's number.
        triggerSources: `Trigger` objects, or dicts of their arguments.

    Raises:
        InvalidError: An item of `triggerSources` is not a valid trigger.
    """

    def __init__(self, number: int, triggerSources: Iterable[TriggerLike]) -> None:
        self.number = number
        self.triggerSources = to_triggers(triggerSources)

    def to_json(self) -> dict[str, Any]:
        """Returns the `functionCallConfig` of the task format."""
        triggers = [trigger.to_json() for trigger in self.triggerSources]
        config = {"blockBundle": {"number": self.number}, "triggerSources": triggers}
        return {"type": "BlockBundleCallConfig", "config": config}


class BlockBundleCallConfigTemplate:
    """A `BlockBundleCallConfig` without a bundle number, for `backfill_block_bundles`.

    Args:
        triggerSources: `Trigger` objects, or dicts of their arguments.

    Raises:
        InvalidError: An item of `triggerSources` is not a valid trigger.
    """

    def __init__(self, triggerSources: Iterable[TriggerLike]) -> None:
        self.triggerSources = to_triggers(triggerSources)

    def for_bundle(self, number: int) -> BlockBundleCallConfig:
        """Returns the call config for bundle `number`."""
        return BlockBundleCallConfig(number, self.triggerSources)


class CallListCallConfig:
    """Makes one call for each list of arguments.

    Args:
        func: A `Function`, a callable, or the id of a saved function.
        callList: The positional arguments of each call.

    Raises:
        InvalidError: `func` is not callable, or cannot be captured.
    """

    def __init__(self, func: FunctionLike, callList: Iterable[Sequence[Any]]) -> None:
        self.func = as_function(func)
        self.callList = callList if isinstance(callList, list) else list(callList)

    def to_json(self) -> dict[str, Any]:
        """Returns the `functionCallConfig` of the task format."""
        return {"type": "CallListCallConfig", "config": {**self.func.to_json("function"), "callList": self.callList}}
