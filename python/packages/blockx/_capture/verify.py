"""Loads captured code in the driver, and compares the objects that it creates with the originals.

A class statement, or a container's own `__setitem__`, may produce a different result when it runs again. Each
difference becomes a hint, from which the next capture pass emits a correction.
"""

from __future__ import annotations

import enum
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from blockx._capture.builder import MISSING, CodeBuilder
from blockx._capture.classes import INTERNAL_CLASS_ATTRIBUTES, has_assignable_attributes, has_user_source
from blockx._capture.errors import CaptureError
from blockx._capture.values import get_stable_sort_key
from blockx._sync_call import call_and_print_output
from blockx_runtime.function_sdk import create_sdk_modules
from blockx_runtime.loader import load_function

_LABEL = "<verify>"
_DEFAULTS_ATTRIBUTES = ("__defaults__", "__kwdefaults__")
_METHOD_TYPES = (FunctionType, staticmethod, classmethod, property)

Patches = Iterator[tuple[str, object]]
"""Pairs of an attribute path, relative to a class, and the value that the attribute must have."""

VisitedPairs = dict[tuple[int, int], object]
"""The pairs already compared, by their ids. Holding each pair prevents its ids from being reused."""


def verify_capture(builder: CodeBuilder, code: dict[str, Any]) -> None:
    """Loads `code`, and adds a hint to `builder.hints` for each difference between a copy and its original."""
    if not builder.classes and not builder.filled_containers:
        return
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            sdk_modules = create_sdk_modules(_call_saved_function)
            modules = load_function(code, _LABEL, list(builder.allowed_packages), sdk_modules).modules
    except Exception:
        # A container's own methods may have raised. Any other cause also fails the task, which then reports it.
        builder.hints.base_filled_types.update(map(type, builder.filled_containers))
        return
    finally:
        for name in {part["module"] for part in code["parts"]}:
            sys.modules.pop(f"{_LABEL}.{name}", None)
    pairs = [(value, vars(modules[namespace.name]).get(name)) for namespace, name, value in builder.bindings.values()]
    copies = {id(value): copy for value, copy in pairs}
    comparer = _CopyComparer(builder, {id(copy): value for value, copy in pairs})
    for container in builder.filled_containers:
        if not comparer.is_equivalent(container, copies[id(container)], {}):
            builder.hints.base_filled_types.add(type(container))
    for cls, ignored_names in builder.classes:
        if isinstance(copy := copies[id(cls)], type):
            for path, value in comparer.find_patches(cls, copy, ignored_names):
                builder.hints.patches[id(cls), path] = value


def _call_saved_function(id: str, *arguments: Any) -> Any:
    return call_and_print_output({"function": id}, arguments)


class _CopyComparer:
    """Compares objects with their loaded copies. `originals` maps the id of a copy to its original."""

    def __init__(self, builder: CodeBuilder, originals: dict[int, object]) -> None:
        self._builder = builder
        self._originals = originals

    def find_patches(self, cls: type, copy: type, ignored_names: set[str]) -> Patches:
        """Yields the patches that make the class `copy` equal to `cls`, ignoring the attributes in `ignored_names`."""
        members = cls.__members__ if issubclass(cls, enum.Enum) else {}
        for name in sorted({*vars(cls), *vars(copy)} - {*ignored_names, *members, *INTERNAL_CLASS_ATTRIBUTES}):
            original_value = vars(cls).get(name, MISSING)
            copied_value = vars(copy).get(name, MISSING)
            if self._is_internal_attribute(cls, name, original_value):
                continue
            if not self.is_equivalent(original_value, copied_value, {}):
                yield from self._find_attribute_patches(name, original_value, copied_value)
            elif isinstance(original_value, type) and original_value.__qualname__ == f"{cls.__qualname__}.{name}":
                yield from (
                    (f".{name}{path}", value) for path, value in self.find_patches(original_value, copied_value, set())
                )
        if members:
            yield from self._find_enum_member_patches(cls, copy)
        for name, field in vars(cls).get("__dataclass_fields__", {}).items():
            copied_field = vars(copy).get("__dataclass_fields__", {}).get(name, field)
            if "CLASSVAR" in repr(field._field_type):
                continue
            if not self.is_equivalent(field.default_factory, copied_field.default_factory, {}):
                raise _create_mismatch_error(cls, name)
            if not self.is_equivalent(field.default, copied_field.default, {}):
                if not field.init and "__slots__" in vars(cls):
                    raise _create_mismatch_error(cls, name)
                yield f".__dataclass_fields__[{name!r}].default", field.default

    def _is_internal_attribute(self, cls: type, name: str, value: object) -> bool:
        """Returns whether Python or a library manages the attribute `name`, and so may set it at any time."""
        if not name.startswith("_") or name.startswith("__annotate"):
            return name.startswith("_")
        if has_assignable_attributes(self._builder, cls) or issubclass(cls, tuple):
            return name.startswith("__") and not isinstance(value, _METHOD_TYPES)
        function = getattr(value, "__func__", value) if isinstance(value, _METHOD_TYPES) else None
        return not (isinstance(function, FunctionType) and has_user_source(self._builder, function))

    def _find_attribute_patches(self, name: str, original_value: Any, copied_value: Any) -> Patches:
        is_wrapped = isinstance(original_value, staticmethod | classmethod) and type(copied_value) is type(
            original_value
        )
        original = original_value.__func__ if is_wrapped else original_value
        copy = copied_value.__func__ if is_wrapped else copied_value
        if not (type(original) is type(copy) is FunctionType and self._is_same_function(original, copy, {})):
            yield f".{name}", original_value
            return
        path = f".__dict__[{name!r}].__func__" if is_wrapped else f".{name}"
        yield from (
            (f"{path}.{part}", getattr(original, part)) for part in _DEFAULTS_ATTRIBUTES if getattr(original, part)
        )

    def _find_enum_member_patches(self, cls: Any, copy: Any) -> Patches:
        for name, member in cls.__members__.items():
            copied_member = copy.__members__.get(name)
            if copied_member is None or not self.is_equivalent(member._value_, copied_member._value_, {}):
                raise _create_mismatch_error(cls, name)
            for key in sorted({*vars(member), *vars(copied_member)}):
                original_value = vars(member).get(key, MISSING)
                copied_value = vars(copied_member).get(key, MISSING)
                if isinstance(getattr(cls, key, None), cached_property) and original_value is not MISSING:
                    copied_value = getattr(copied_member, key)
                if not (key[0] == key[-1] == "_" or self.is_equivalent(original_value, copied_value, {})):
                    yield f"[{name!r}].{key}", original_value

    def is_equivalent(self, original: Any, copy: Any, visited: VisitedPairs) -> bool:
        """Returns whether `copy` is equivalent to `original`. Objects that cannot be inspected count as equivalent."""
        if original is copy or (id(original), id(copy)) in visited:
            return True
        visited[id(original), id(copy)] = original, copy
        if MISSING is original or MISSING is copy or type(original).__name__ != type(copy).__name__:
            return False
        if type(original) in (bool, int, str, bytes):
            return bool(original == copy)
        if type(original) in (float, complex):
            return repr(original) == repr(copy)
        if _is_module_method(original):
            return bool(original.__name__ == copy.__name__)
        if isinstance(original, FunctionType) and not self._is_same_function(original, copy, visited):
            return False
        try:
            original_parts = _get_components(original)
            copied_parts = _get_components(copy)
            if len(original_parts) != len(copied_parts):
                return False
            pairs = zip(original_parts, copied_parts, strict=True)
            return all(self.is_equivalent(left, right, visited) for left, right in pairs)
        except Exception:
            return True

    def _is_same_function(self, original: FunctionType, copy: FunctionType, visited: VisitedPairs) -> bool:
        if id(copy) in self._originals:
            return self._originals[id(copy)] is original
        if len({function.__code__.co_qualname.rpartition("<locals>.")[2] for function in (original, copy)}) > 1:
            return False
        pairs = [(getattr(original, "__wrapped__", None), getattr(copy, "__wrapped__", None))]
        if has_user_source(self._builder, original):
            copied_cells = _get_closure_values(copy)
            pairs += [
                (value, copied_cells[name])
                for name, value in _get_closure_values(original).items()
                if name in copied_cells
            ]
        return all(self.is_equivalent(left, right, visited) for left, right in pairs)


def _is_module_method(value: object) -> bool:
    """Returns whether `value` is a bound method that a standard module exports, such as `random.random`.

    Loaded code has its own copy of that module, so the method's instance may differ.
    """
    if not isinstance(value, BuiltinFunctionType | MethodType):
        return False
    module = type(value.__self__).__module__
    is_standard = module in sys.stdlib_module_names
    return is_standard and getattr(sys.modules.get(module), value.__name__, None) is value


def _get_closure_values(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _get_components(value: Any) -> list[Any]:
    """Returns the components of `value` to compare with those of another object of the same type."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) in (set, frozenset):
        return sorted(value, key=get_stable_sort_key)
    if type(value) is dict:
        return [part for key in sorted(value, key=get_stable_sort_key) for part in (key, value[key])]
    if isinstance(value, ModuleType):
        return []
    if isinstance(value, type):
        return [value.__name__]
    if isinstance(value, enum.Enum):
        return [value._name_, value._value_]
    if isinstance(value, FunctionType):
        return [getattr(value, part) for part in _DEFAULTS_ATTRIBUTES]
    if isinstance(value, property):
        return [value.fget, value.fset, value.fdel]
    if isinstance(value, staticmethod | classmethod) or "__wrapped__" in getattr(value, "__dict__", ()):
        return [value.__wrapped__]
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    if isinstance(value, cached_property):
        # Python 3.13 copies the function's `__module__`, which differs in the loaded copy.
        return [type(value), {name: item for name, item in vars(value).items() if name != "__module__"}]
    # A subclass's own `items` or `__iter__` may not return the stored items.
    stored_items: list[Any] = []
    if isinstance(value, dict):
        stored_items = list(dict.items(value))
    elif isinstance(value, list):
        stored_items = list.copy(value)
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5]), stored_items]


def _create_mismatch_error(cls: type, name: str) -> CaptureError:
    return CaptureError(
        f"cannot capture `{cls.__name__}.{name}`: its class statement now produces a different value, for example "
        "because a constant that it uses was reassigned"
    )
