"""ABI encoding of logs, call results and reverts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from blockx_runtime import _native
from blockx_runtime._native import keccak
from blockx_runtime.errors import InvalidError

_TOPIC_COLUMNS = ("topic0", "topic1", "topic2", "topic3")
_SELECTOR_HEX_LENGTH = len("0x") + 8


def address(number: int) -> str:
    """Returns the address whose numeric value is `number`: `address(1)` is `0x00…01`."""
    return f"0x{number:040x}"


def format_word(number: int) -> str:
    return f"0x{number:064x}"


def event(signature: str, /, *values: Any, **fields: Any) -> dict[str, Any]:
    """Builds a row of `chain.event` for a Solidity event.

    Args:
        signature: The event's signature, with its `indexed` keywords.
        *values: One value for each parameter.
        **fields: Other columns of the row, such as `address` or `block_height`.

    Returns:
        A row for `Home.load`, with the topics and the data encoded.

    Raises:
        InvalidError: `signature` is invalid, `values` do not match it, or an indexed parameter is an array or tuple.
    """
    _native.decode_log(signature, [None, None, None, None, "0x"])  # Validates the signature as a trigger does.
    params = _split_parameter_lists(signature)[0]
    if len(values) != len(params):
        raise InvalidError(f"{signature} has {len(params)} parameters, and {len(values)} values were given")
    name = signature.partition("(")[0].split()[-1]
    canonical_signature = f"{name}({','.join(map(_get_canonical_type, params))})"
    topics = [] if "anonymous" in signature.rpartition(")")[2] else [keccak(canonical_signature.encode()).hex()]
    data_types = []
    data_values = []
    for param, value in zip(params, values, strict=True):
        if re.search(r"\bindexed\b", param):
            topics.append(_encode_topic(_get_canonical_type(param), value))
        else:
            data_types.append(_get_canonical_type(param))
            data_values.append(value)
    row = dict.fromkeys(_TOPIC_COLUMNS) | {
        column: "0x" + topic for column, topic in zip(_TOPIC_COLUMNS, topics, strict=False)
    }
    return row | {"data": "0x" + _encode_values(data_types, data_values)} | fields


def encode_result(signature: str, value: Any) -> str:
    """Encodes the return data of `signature`. `value` is its single output, or a tuple of several."""
    types = [_get_canonical_type(output) for outputs in _split_parameter_lists(signature)[1:2] for output in outputs]
    return "0x" + _encode_values(types, [value] if len(types) == 1 else value or ())


def encode_revert(reason: str) -> str:
    """Encodes the revert data `Error(reason)`."""
    return "0x08c379a0" + _encode_values(["string"], [reason])


def _encode_values(types: Sequence[str], values: Sequence[Any]) -> str:
    signature = _native.Signature(f"f({','.join(types)})")
    _, _, calldata = signature.build_query(address(0), tuple(values))
    return calldata[_SELECTOR_HEX_LENGTH:]


def _encode_topic(abi_type: str, value: Any) -> str:
    if abi_type.endswith(("]", ")")):
        raise InvalidError(f"an indexed {abi_type} is logged as its hash; load a row with that topic instead")
    encoded = _encode_values([abi_type], [value])
    if abi_type in ("string", "bytes"):
        return keccak(bytes.fromhex(encoded[128:])[: int(encoded[64:128], 16)]).hex()
    return encoded


def _split_parameter_lists(signature: str) -> list[list[str]]:
    """Returns the parameters inside each outermost pair of parentheses."""
    parameter_lists: list[list[str]] = []
    depth = 0
    for char in signature:
        depth -= char == ")"
        if char == "(" and depth == 0:
            parameter_lists.append([""])
        elif char == "," and depth == 1:
            parameter_lists[-1].append("")
        elif depth:
            parameter_lists[-1][-1] += char
        depth += char == "("
    return [[param.strip() for param in params if param.strip()] for params in parameter_lists]


def _get_canonical_type(param: str) -> str:
    """Returns the type of `param` as it is hashed: without names, and with `uint` expanded to `uint256`."""
    if "(" in param:
        array_suffix = re.split(r"\s", param.rpartition(")")[2])[0]
        return f"({','.join(map(_get_canonical_type, _split_parameter_lists(param)[0]))}){array_suffix}"
    return re.sub(r"^(u?int)\b", r"\g<1>256", param.split()[0])
