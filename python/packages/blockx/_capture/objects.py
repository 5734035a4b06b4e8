"""Serializes an object that is neither plain data nor a user's definition, by importing or reconstructing it."""

from __future__ import annotations

import re
import sys
from collections import OrderedDict, deque
from contextlib import suppress
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, UnionType
from typing import Any, NewType, TypeVar

from blockx._capture.builder import CodeBuilder, Namespace
from blockx._capture.errors import UnserializableError
from blockx._capture.origin import find_public_name, get_module_name, is_local_class, is_sdk_module
from blockx_runtime.imports import format_import_error, is_import_allowed

# Instances from these modules have value semantics, so their identity must not affect the captured text.
_VALUE_MODULES = ("datetime", "decimal", "fractions", "uuid", "zoneinfo")
_PLAIN_DATA_HINT = "pass plain data, or create it inside the function"


def serialize_object(builder: CodeBuilder, namespace: Namespace, value: Any) -> str:
    """Returns an expression for `value` in `namespace`."""
    value_type = type(value)
    if hasattr(value_type, "_blockx_source"):
        package, _, member_expression = value._blockx_source().partition(".")
        return f"{builder.emit_import(namespace, package)}.{member_expression}"
    is_user_type = is_local_class(value_type, builder.allowed_packages)
    may_be_importable = not is_user_type and (callable(value) or value_type.__module__ not in _VALUE_MODULES)
    if may_be_importable and (import_location := find_public_name(value, builder.allowed_packages)) is not None:
        return builder.emit_import(namespace, *import_location)
    with builder.mark_in_progress(value):
        expression = _serialize_special_type(builder, namespace, value)
        if expression is not None:
            return expression
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            raise UnserializableError(_format_import_failure(builder, get_module_name(value), f"`{value.__name__}`"))
        if not is_user_type:
            _check_foreign_type(builder, value_type)
        return _serialize_reduced(builder, namespace, value)


def _serialize_special_type(builder: CodeBuilder, namespace: Namespace, value: Any) -> str | None:
    """Serializes the types that pickle rejects or stores only by name. Returns None for any other `value`."""

    def serialize_call(module: str, name: str, *arguments: object) -> str:
        function = builder.emit_import(namespace, module, name)
        expressions = [builder.serialize(namespace, argument) for argument in arguments]
        return f"{function}({', '.join(expressions)})"

    def assign_call(module: str, name: str, *arguments: object) -> str:
        return builder.emit_assignment(namespace, value, serialize_call(module, name, *arguments))

    value_type = type(value)
    if value_type is re.Pattern:
        return serialize_call("re", "compile", value.pattern, int(value.flags))
    if value_type is MappingProxyType:
        return serialize_call("types", "MappingProxyType", dict(value))
    if value_type in (staticmethod, classmethod):
        return serialize_call("builtins", value_type.__name__, value.__func__)
    if value_type is property:
        return serialize_call("builtins", "property", value.fget, value.fset, value.fdel)
    if value_type is cached_property:
        name = assign_call("functools", "cached_property", value.func)
        builder.emit_statement(namespace, f"{name}.attrname = {value.attrname!r}")
        return name
    if value_type is UnionType:
        return "(" + " | ".join(builder.serialize(namespace, member) for member in value.__args__) + ")"
    if value_type is TypeVar:
        return assign_call("typing", "TypeVar", value.__name__)
    if value_type is NewType:
        return assign_call("typing", "NewType", value.__name__, value.__supertype__)
    if (value_type.__module__, value_type.__name__) == ("_struct", "Struct"):
        return serialize_call("struct", "Struct", value.format)
    if (value_type.__module__, value_type.__name__) == ("functools", "_lru_cache_wrapper"):
        settings = value.cache_parameters()
        cache = serialize_call("functools", "lru_cache", settings["maxsize"], settings["typed"])
        return builder.emit_assignment(namespace, value, f"{cache}({builder.serialize(namespace, value.__wrapped__)})")
    if value_type is FunctionType and value.__code__.co_qualname == "contextmanager.<locals>.helper":
        return assign_call("contextlib", "contextmanager", value.__wrapped__)
    if value_type is FunctionType and value.__code__.co_qualname == "singledispatch.<locals>.wrapper":
        cases = [
            (builder.serialize(namespace, key), builder.serialize(namespace, case))
            for key, case in value.registry.items()
        ]
        name = assign_call("functools", "singledispatch", value.__wrapped__)
        for key, case in cases:
            builder.emit_statement(namespace, f"{name}.register({key}, {case})")
        return name
    return _serialize_method(builder, namespace, value)


def _serialize_method(builder: CodeBuilder, namespace: Namespace, value: Any) -> str | None:
    """Serializes a bound method or a method descriptor. Returns None for any other `value`."""
    if type(value).__module__ != "builtins" or isinstance(value, type):
        return None
    owner = getattr(value, "__self__", getattr(value, "__objclass__", None))
    name = getattr(value, "__name__", "")
    if owner is not None and type(owner).__name__ != "module" and getattr(owner, name, None) == value:
        return f"({builder.serialize(namespace, owner)}).{name}"
    if type(value) is MethodType:
        parts = f"{builder.serialize(namespace, value.__func__)}, {builder.serialize(namespace, owner)}"
        return f"{builder.emit_import(namespace, 'types', 'MethodType')}({parts})"
    return None


def _check_foreign_type(builder: CodeBuilder, value_type: type) -> None:
    module = value_type.__module__
    import_location = find_public_name(value_type, builder.allowed_packages)
    if is_sdk_module(module):
        # The only SDK objects that are plain data are the records of `blockx.evm`.
        is_record = issubclass(value_type, tuple) or hasattr(value_type, "__dataclass_fields__")
        if not (import_location and is_record and module.startswith("blockx.evm")):
            raise UnserializableError(f"it holds a {value_type.__name__} object of the SDK; {_PLAIN_DATA_HINT}")
    elif import_location is None and not is_import_allowed(module, builder.allowed_packages):
        raise UnserializableError(_format_import_failure(builder, module, f"a {value_type.__name__} object"))


def _format_import_failure(builder: CodeBuilder, module: str, description: str) -> str:
    if is_import_allowed(module, builder.allowed_packages):
        return f"{description} from {module} has no name by which it can be imported"
    return f"it holds {description} from {module}, and {format_import_error(module)}"


def _serialize_reduced(builder: CodeBuilder, namespace: Namespace, value: Any) -> str:
    """Reconstructs `value` by the pickle protocol, as source text instead of a pickle."""
    value_type = type(value)
    try:
        reduced = value.__reduce_ex__(4)
        constructor, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if not callable(constructor):
            raise TypeError
    except Exception:
        raise UnserializableError(
            f"it holds a {value_type.__name__} object, which is not data; {_PLAIN_DATA_HINT}"
        ) from None
    argument_expressions = [builder.serialize(namespace, argument) for argument in arguments or ()]
    if constructor.__name__ == "__newobj__":
        function = f"{argument_expressions[0]}.__new__"
    else:
        function = builder.serialize(namespace, constructor)
    expression = f"{function}({', '.join(argument_expressions)})"
    # Each statement is the prefix and suffix around the object's variable. None is emitted until all are serialized.
    if value_type in builder.hints.base_filled_types:
        statements = _serialize_base_fill(builder, namespace, value)
    else:
        statements = [("", f".append({builder.serialize(namespace, item)})") for item in items or ()]
        statements += [
            ("", f"[{builder.serialize(namespace, key)}] = {builder.serialize(namespace, item)}")
            for key, item in pairs or ()
        ]
    is_filled = (
        statements and isinstance(value, dict | list | deque) and is_local_class(value_type, builder.allowed_packages)
    )
    if state is not None and hasattr(value_type, "__setstate__"):
        statements.append(("", f".__setstate__({builder.serialize(namespace, state)})"))
    elif state is not None:
        setter = f"{builder.serialize(namespace, object)}.__setattr__("
        for attributes in state if isinstance(state, tuple) else (state,):
            normalized = _normalize_wrapper_attributes(attributes or {})
            statements += [
                (setter, f", {key!r}, {builder.serialize(namespace, item)})") for key, item in normalized.items()
            ]
    if not statements:
        is_immutable = issubclass(value_type, tuple) or (
            value_type.__module__ in _VALUE_MODULES and value_type.__name__ != "Context"
        )
        return expression if is_immutable else builder.preserve_identity(namespace, value, expression)
    name = builder.emit_assignment(namespace, value, expression)
    for prefix, suffix in statements:
        builder.emit_statement(namespace, prefix + name + suffix)
    if is_filled:
        builder.filled_containers.append(value)
    return name


def _normalize_wrapper_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Returns an instance's `attributes` as `functools.update_wrapper` sets them on Python 3.11."""
    if sys.version_info < (3, 12) or "__wrapped__" not in attributes:
        return attributes
    normalized = {}
    for name, value in attributes.items():
        if name == "__annotate__":
            # Evaluation fails if an annotation names something that only a type checker imports.
            with suppress(NameError, AttributeError):
                normalized["__annotations__"] = attributes["__wrapped__"].__annotations__
        elif name != "__type_params__" or value:
            normalized[name] = value
    return normalized


def _serialize_base_fill(builder: CodeBuilder, namespace: Namespace, value: Any) -> list[tuple[str, str]]:
    """Returns the prefix and suffix of each statement that fills the container `value` through its standard base."""
    base: Any = next(base for base in type(value).__mro__ if base in (OrderedDict, dict, list, deque))
    name = builder.serialize(namespace, base)
    is_dict = issubclass(base, dict)
    items = base.items(value) if is_dict else zip(base.__iter__(value))
    fill_prefix = f"{name}.{'__setitem__' if is_dict else 'append'}("
    arguments = (", ".join(builder.serialize(namespace, part) for part in item) for item in items)
    # The container is cleared first, because its `__init__` may have added items.
    return [(f"{name}.clear(", ")"), *((fill_prefix, f", {text})") for text in arguments)]
