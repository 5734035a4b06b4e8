"""Serializes a value as a Python expression, dispatching on its type."""

from __future__ import annotations

import enum
import math
import sys
from types import FunctionType, ModuleType
from typing import Any

from blockx._capture.builder import CodeBuilder, Namespace
from blockx._capture.classes import serialize_class
from blockx._capture.functions import serialize_function
from blockx._capture.names import WHOLE_VALUE, serialize_used_members
from blockx._capture.objects import serialize_object
from blockx._capture.origin import is_local_class, is_local_namespace
from blockx_runtime.string_escapes import format_string

_MAX_SORT_KEY_DEPTH = 6


def serialize_value(builder: CodeBuilder, namespace: Namespace, value: Any) -> str:
    """Returns an expression for `value` in `namespace`, after emitting the statements that the expression needs."""
    value_type = type(value)
    if value is None or value_type in (bool, str, bytes):
        return ascii(value)
    if value_type is int:
        # Python limits the digits of a decimal literal, but not those of a hexadecimal one.
        return repr(value) if value.bit_length() < 2000 else hex(value)
    if value_type is float:
        return repr(value) if math.isfinite(value) else f"{serialize_value(builder, namespace, float)}('{value}')"
    if value is Ellipsis:
        return "..."
    if variable := builder.find_variable(namespace, value):
        return variable
    if value_type in (tuple, frozenset):
        return _serialize_container(builder, namespace, value)
    if value_type in (list, set, dict):
        with builder.mark_in_progress(value):
            return builder.preserve_identity(namespace, value, _serialize_container(builder, namespace, value))
    if isinstance(value, ModuleType):
        return serialize_used_members(builder, namespace, value, WHOLE_VALUE)
    if isinstance(value, enum.Enum):
        is_named_member = value.name in value_type.__members__
        return serialize_value(builder, namespace, value_type) + (
            f"[{value.name!r}]" if is_named_member else f"({value.value!r})"
        )
    if value_type is FunctionType and is_local_namespace(value.__globals__, builder.allowed_packages):
        serialize_function(builder, value)
    elif isinstance(value, type) and is_local_class(value, builder.allowed_packages):
        if (outer_class := _find_outer_class(value)) is not None:
            return f"{serialize_value(builder, namespace, outer_class)}.{value.__name__}"
        serialize_class(builder, value)
    else:
        return serialize_object(builder, namespace, value)
    # The function or class now has a variable.
    return serialize_value(builder, namespace, value)


def _serialize_container(builder: CodeBuilder, namespace: Namespace, value: Any) -> str:
    value_type = type(value)
    if value_type is dict:
        pairs = [
            f"{serialize_value(builder, namespace, key)}: {serialize_value(builder, namespace, item)}"
            for key, item in value.items()
        ]
        return "{" + ", ".join(pairs) + "}"
    ordered_items = sorted(value, key=get_stable_sort_key) if value_type in (set, frozenset) else value
    items = ", ".join([serialize_value(builder, namespace, item) for item in ordered_items])
    if value_type is list:
        return f"[{items}]"
    if value_type is tuple:
        return f"({items},)" if len(value) == 1 else f"({items})"
    return (
        "{" + items + "}"
        if value_type is set and value
        else f"{serialize_value(builder, namespace, value_type)}([{items}])"
    )


def get_stable_sort_key(value: Any, depth: int = _MAX_SORT_KEY_DEPTH) -> str:
    """Returns a content-based sort key, since a set's iteration order depends on addresses and the hash seed."""
    if type(value) is str:
        return format_string(value)
    if value is None or type(value) in (bool, bytes, float):
        return repr(value)
    if type(value) is int:
        return hex(value)
    name = str(getattr(value, "__qualname__", type(value).__qualname__))
    if isinstance(value, enum.Enum):
        return f"{name}.{value.name}"
    if not depth or isinstance(value, type | ModuleType):
        return f"{getattr(value, '__module__', '')}.{name}"
    try:
        if isinstance(value, FunctionType):
            code = value.__code__
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            members = [value.__module__, code.co_code, code.co_names, code.co_consts, value.__defaults__, cells]
        elif isinstance(value, tuple | list | set | frozenset | dict):
            members = list(value.items() if isinstance(value, dict) else value)
        else:
            members = list(value.__reduce_ex__(4)[1:3])
    except Exception:
        return f"{name}{getattr(value, 'pattern', '')!r}"
    keys = [get_stable_sort_key(member, depth - 1) for member in members]
    return f"{name}({', '.join(sorted(keys) if isinstance(value, set | frozenset) else keys)})"


def _find_outer_class(cls: type) -> type | None:
    """Returns the class whose body defines `cls`, or None."""
    path, _, name = cls.__qualname__.rpartition(".")
    owner: object = sys.modules.get(cls.__module__)
    for attribute in path.split("."):
        owner = getattr(owner, attribute, None)
    return owner if isinstance(owner, type) and vars(owner).get(name) is cls else None
