"""Classifies modules as SDK, importable or project-local, and finds the public name of an importable object."""

from __future__ import annotations

import builtins
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from blockx_runtime.imports import (
    ALLOWED_SYS_ATTRIBUTES,
    SDK_PACKAGES,
    STANDARD_MODULES,
    is_import_allowed,
    is_in_packages,
)

SDK_MODULES = ("blockdb", "blockx", "blockx.function", "blockx.evm")
# Maps (module, current name) to the name in Python 3.11, which remains as an alias.
_PYTHON_311_NAMES = {("re", "PatternError"): "error"}
_STANDARD_LIBRARY_DIRECTORY = os.path.dirname(os.__file__) + os.sep


def is_sdk_module(module: str) -> bool:
    return is_in_packages(module, SDK_PACKAGES)


def is_importable(module: str, allowed_packages: Sequence[str]) -> bool:
    return module in SDK_MODULES or is_import_allowed(module, allowed_packages)


def is_local_namespace(variables: Mapping[str, Any], allowed_packages: Sequence[str]) -> bool:
    """Returns whether the module with globals `variables` is in the user's project, so is captured, not imported."""
    path = variables.get("__file__") or next(iter(variables.get("__path__") or ()), None)
    return _is_local_path(variables.get("__name__") or "__main__", path, allowed_packages)


def is_local_module(name: str, allowed_packages: Sequence[str]) -> bool:
    """Returns whether the module `name` is in the user's project, without importing it."""
    top_level_name = name.partition(".")[0]
    for candidate in (name, top_level_name):
        if sys.modules.get(candidate) is not None:
            return is_local_namespace(vars(sys.modules[candidate]), allowed_packages)
    spec = importlib.util.find_spec(top_level_name) if top_level_name.isidentifier() else None
    if spec is None:
        return False
    path = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    return _is_local_path(name, path, allowed_packages)


def is_local_class(cls: type, allowed_packages: Sequence[str]) -> bool:
    if is_local_module(cls.__module__, allowed_packages):
        return True
    if is_sdk_module(cls.__module__):
        return False
    # A script run by runpy, or loaded from a path, is not in sys.modules.
    return cls.__module__ not in sys.modules and any(
        isinstance(value, FunctionType) and value.__globals__.get("__name__") == cls.__module__
        for value in vars(cls).values()
    )


def _is_local_path(name: str, path: str | None, allowed_packages: Sequence[str]) -> bool:
    if name == "__main__":
        return True
    if is_sdk_module(name) or is_in_packages(name, allowed_packages):
        return False
    if path is None:
        return name.partition(".")[0] not in sys.stdlib_module_names and name not in sys.builtin_module_names
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return not (is_installed or path.startswith(_STANDARD_LIBRARY_DIRECTORY) or path.endswith((".so", ".pyd")))


def get_module_name(value: object) -> str:
    """Returns the name of the module that defines `value`, or that defines its type."""
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType):
        return value.__self__.__name__
    if isinstance(value, type):
        return value.__module__
    owner = getattr(value, "__self__", None) if type(value).__module__ == "builtins" else None
    if owner is not None:
        return get_module_name(owner)
    # Wrappers such as lru_cache copy `__module__` from the wrapped function.
    return str(getattr(value, "__module__", None) or type(value).__module__)


def find_public_name(value: object, allowed_packages: Sequence[str]) -> tuple[str, str] | None:
    """Returns the module name and member name by which a function can import `value` itself, or None."""
    defining_module = get_module_name(value)
    if is_sdk_module(defining_module):
        candidates = sorted(SDK_MODULES, key=lambda module: module != defining_module.partition(".")[0])
    else:
        candidates = [defining_module.partition(".")[0], defining_module, defining_module.lstrip("_")]
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            candidates += ["builtins", "hashlib", "types", *sorted(STANDARD_MODULES)]
    for candidate in dict.fromkeys(candidates):
        module = sys.modules.get(candidate)
        if module is not None and is_importable(candidate, allowed_packages):
            name = _find_member_name(
                module, value, exported_only=not is_sdk_module(defining_module) and candidate != defining_module
            )
            if name is not None:
                return candidate, _PYTHON_311_NAMES.get((candidate, name), name)
    return None


def _find_member_name(module: ModuleType, value: object, exported_only: bool) -> str | None:
    declared_name = getattr(value, "__name__", None) if callable(value) else None
    names = sorted(name for name, item in list(vars(module).items()) if item is value)
    if (
        isinstance(declared_name, str)
        and module.__name__ in SDK_MODULES
        and getattr(module, declared_name, None) is value
    ):
        return declared_name
    if module is sys:
        names = [name for name in names if name in ALLOWED_SYS_ATTRIBUTES]
    elif module is builtins:
        names = [name for name in names if name != "_"]
    elif exported_only or module.__name__ in SDK_MODULES:
        exported = vars(module).get("__all__") if exported_only else None
        names = [name for name in names if (name in exported if exported else not name.startswith("_"))]
    return declared_name if declared_name in names else next(iter(names), None)
