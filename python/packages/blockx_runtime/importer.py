"""The import hook of a loaded function. It applies the import rules and gives each load private copies of modules.

The copies isolate loads from each other, but are not a security boundary.
"""

from __future__ import annotations

import builtins
import sys
from types import ModuleType

from blockx_runtime.imports import (
    ALLOWED_SYS_ATTRIBUTES,
    STANDARD_MODULES,
    format_import_error,
    is_import_allowed,
    is_in_packages,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, NoReturn

_FILE_OPENERS = ("open", "open_code", "FileIO")
# The result of `_list_module_attributes`, by module name and attribute count.
_module_attribute_cache: dict[tuple[str, int], list[str]] = {}


def _create_stub(name: str) -> Callable[..., NoReturn]:
    def raise_permission_error(*args: object, **kwargs: object) -> NoReturn:
        raise PermissionError(f"{name}() is not available in a function: it has no files and no terminal")

    return raise_permission_error


def _raise_system_exit(code: object = None) -> NoReturn:
    raise SystemExit(code)


_BUILTINS = {name: value for name, value in vars(builtins).items() if name != "_"}
_BUILTINS |= {"exit": _raise_system_exit, "quit": _raise_system_exit}
_BUILTINS |= {name: _create_stub(name) for name in ("open", "input", "breakpoint")}


def _get_sys_attribute(name: str) -> object:
    # The streams are looked up at each use, because the executor redirects them.
    if name in ("stdout", "stderr"):
        return getattr(sys, name)
    raise AttributeError(f"sys.{name} is not available in a function")


class Importer:
    """Provides one load's `builtins`, whose `__import__` resolves user modules, SDK modules and allowed modules."""

    def __init__(
        self, user_module_names: list[str], allowed_packages: list[str], sdk_modules: dict[str, ModuleType]
    ) -> None:
        self._allowed_packages = allowed_packages
        self._sdk_modules = sdk_modules
        builtins_module = ModuleType("builtins")
        self.builtins = vars(builtins_module)
        self.builtins.update(_BUILTINS, __import__=self._import_module)
        self._module_copies = {"builtins": builtins_module}
        # The return values of `__import__`, by its `name` and `fromlist`.
        self._import_cache: dict[tuple[str, Sequence[str] | None], ModuleType] = {}
        self.user_modules: dict[str, ModuleType] = {}
        """The modules of the function's own code, by name."""
        for name in user_module_names:
            self._create_user_module(name)

    def check_import(self, name: str, location: str = "") -> None:
        """Raises `ModuleNotFoundError`, with `location` after its message, if the function may not import `name`."""
        if name in self.user_modules or name in self._sdk_modules or is_import_allowed(name, self._allowed_packages):
            return
        raise ModuleNotFoundError(format_import_error(name) + location, name=name)

    def get_imported_packages(self) -> set[str]:
        """Returns the top-level names of the modules that the function has imported so far."""
        return {name.partition(".")[0] for name, _ in self._import_cache}

    def _create_user_module(self, name: str) -> ModuleType:
        if name not in self.user_modules:
            module = ModuleType(name)
            self.user_modules[name] = module
            parent_name, _, child_name = name.rpartition(".")
            vars(module).update(__builtins__=self.builtins, __package__=parent_name)
            if parent_name:
                parent = self._create_user_module(parent_name)
                vars(parent).update({child_name: module, "__package__": parent_name})
        return self.user_modules[name]

    def _import_module(
        self,
        name: str,
        globals: dict[str, Any] | None = None,
        locals: object = None,
        fromlist: Sequence[str] | None = None,
        level: int = 0,
    ) -> ModuleType | None:
        if level:
            name = _resolve_relative_name(name, (globals or {}).get("__package__") or "", level)
        try:
            return self._import_cache[name, fromlist]
        except KeyError:
            pass
        except TypeError:
            # `fromlist` is a list, which is unhashable.
            if not fromlist and globals is not None and globals is locals:
                # C code imports through its caller's hook, with an empty list, and then reads `sys.modules` itself.
                __import__(name)
                return None
            fromlist = tuple(fromlist or ())
        self.check_import(name)
        module = self._get_module(name)
        for member_name in fromlist or ():
            self._import_member(name, module, member_name)
        if not fromlist:
            module = self._get_module(name.partition(".")[0])
        self._import_cache[name, fromlist] = module
        return module

    def _import_member(self, package_name: str, package: ModuleType, member_name: str) -> None:
        """Handles `from package_name import member_name`, where the member may be a submodule."""
        name = f"{package_name}.{member_name}"
        if package_name in self.user_modules or package_name in self._sdk_modules:
            is_missing = member_name != "*" and not hasattr(package, member_name)
            if is_missing and package_name in self._sdk_modules:
                raise ImportError(f"{name} is not available in a function", name=package_name)
        elif is_in_packages(package_name, self._allowed_packages):
            __import__(package_name, fromlist=(member_name,))
        elif name in STANDARD_MODULES:
            self._get_module(name)
        elif member_name not in vars(package) and name in sys.modules:
            # The interpreter would fall back to the real submodule in `sys.modules`.
            self.check_import(name)

    def _get_module(self, name: str) -> ModuleType:
        """Returns this load's version of the module `name`. Modules of allowed packages are shared, not copied."""
        module = self.user_modules.get(name) or self._module_copies.get(name)
        if module is not None:
            return module
        if name in self._sdk_modules:
            module = self._copy_module(name, self._sdk_modules[name])
            for sdk_name in self._sdk_modules:
                if sdk_name.rpartition(".")[0] == name:
                    self._get_module(sdk_name)
        elif name == "sys":
            module = ModuleType(name)
            attributes = {key: getattr(sys, key) for key in ALLOWED_SYS_ATTRIBUTES}
            vars(module).update(attributes, __getattr__=_get_sys_attribute)
            self._module_copies[name] = module
        else:
            __import__(name)
            if name not in STANDARD_MODULES:
                return sys.modules[name]
            module = self._copy_module(name, sys.modules[name])
            _restrict_module(name, vars(module))
        parent_name, _, child_name = name.rpartition(".")
        if parent_name in self._sdk_modules or parent_name in STANDARD_MODULES:
            setattr(self._get_module(parent_name), child_name, module)
        return module

    def _copy_module(self, name: str, original: ModuleType) -> ModuleType:
        module = ModuleType(name)
        self._module_copies[name] = module
        attributes = vars(module)
        attributes.update(vars(original))
        # An attribute that is a module would expose shared state, or a module that is not allowed.
        for key in _list_module_attributes(name, attributes):
            del attributes[key]
            if f"{name}.{key}" in STANDARD_MODULES:
                self._get_module(f"{name}.{key}")
        attributes["__builtins__"] = self.builtins
        return module


def _list_module_attributes(module_name: str, attributes: dict[str, Any]) -> list[str]:
    """Returns the names of the `attributes` whose values are modules."""
    # The key includes the attribute count, because importing a submodule adds an attribute to its parent.
    cache_key = (module_name, len(attributes))
    if cache_key not in _module_attribute_cache:
        _module_attribute_cache[cache_key] = [key for key, value in attributes.items() if isinstance(value, ModuleType)]
    return _module_attribute_cache[cache_key]


def _restrict_module(module_name: str, attributes: dict[str, Any]) -> None:
    """Removes file access and shared state from the `attributes` of a copied standard module."""
    for opener_name in _FILE_OPENERS:
        if opener_name in attributes:
            attributes[opener_name] = _create_stub(f"{module_name}.{opener_name}")
    if module_name == "random":
        # The module's functions are methods of one generator, which `seed` would otherwise set for every load.
        shared_generator = attributes["_inst"]
        private_generator = attributes["Random"]()
        names = [name for name, value in attributes.items() if getattr(value, "__self__", None) is shared_generator]
        attributes.update({name: getattr(private_generator, name) for name in names})


def _resolve_relative_name(name: str, package_name: str, level: int) -> str:
    components = package_name.split(".") if package_name else []
    if level > len(components):
        raise ImportError("attempted relative import with no known parent package")
    components = components[: len(components) - level + 1]
    if name:
        components.append(name)
    return ".".join(components)
