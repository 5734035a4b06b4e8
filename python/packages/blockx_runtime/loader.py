"""Loads a function's code into module namespaces that no other load shares."""

from __future__ import annotations

import sys
from contextvars import Context
from types import FunctionType, MethodType, ModuleType

from blockx_runtime.importer import Importer
from blockx_runtime.program import PROGRAM_KEY, Program, compile_program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

__all__ = ["LoadedFunction", "check_arity", "load_function"]

# Code flags, as in `inspect`, which is too slow to import.
_CO_VARARGS = 0x04
_CO_GENERATOR = 0x20
_CO_COROUTINE = 0x80
_CO_ASYNC_GENERATOR = 0x200


class LoadedFunction:
    """One load of a function.

    Call `entry_point` in `context`, or in a copy of it, so that module-level settings such as decimal precision apply.
    """

    __slots__ = ("context", "entry_point", "get_imported_packages", "modules", "program")

    def __init__(self, entry_point: Callable[..., Any], context: Context, program: Program, importer: Importer) -> None:
        self.entry_point = entry_point
        self.context = context
        self.program = program
        self.modules = importer.user_modules
        self.get_imported_packages = importer.get_imported_packages


class _ModuleProxy:
    """The `sys.modules` entry of a user module, where `dataclasses` and `typing` resolve a class's annotations.

    `dataclasses` recognizes "typing.ClassVar" by the identity of `typing`, so `__dict__` exposes the real `typing` and
    `dataclasses` modules instead of the load's copies.
    """

    __slots__ = ("_module",)

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattribute__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "_module"), name)
        if name != "__dict__":
            return value
        real_modules = {
            key: sys.modules[item.__name__]
            for key, item in value.items()
            if type(item) is ModuleType and item.__name__ in ("typing", "dataclasses")
        }
        return value | real_modules if real_modules else value


def load_function(
    code: dict[str, Any], label: str, allowed_packages: list[str], sdk_modules: dict[str, ModuleType]
) -> LoadedFunction:
    """Executes the parts of `code` in new modules, and propagates any exception that they raise.

    `label` prefixes the modules' names, and is the file name of parts that have none.
    """
    program = compile_program(code, label)
    importer = Importer(program.module_names, allowed_packages, sdk_modules)
    for name, file, line in program.required_imports:
        importer.check_import(name, f" ({file}, line {line})")
    for name in program.module_names:
        module = importer.user_modules[name]
        # The prefix prevents a user module from shadowing a real one in `sys.modules`.
        vars(module).update({"__name__": f"{label}.{name}", PROGRAM_KEY: program})
        sys.modules[module.__name__] = _ModuleProxy(module)  # type: ignore[assignment]
    context = Context()
    for part in program.parts:
        context.run(exec, part.code, vars(importer.user_modules[part.module]))
    entry_module = importer.user_modules[program.parts[-1].module]
    return LoadedFunction(_get_entry_point(vars(entry_module)), context, program, importer)


def check_arity(loaded: LoadedFunction, argument_count: int) -> None:
    """Raises `TypeError` if the entry point is known not to accept `argument_count` positional arguments."""
    function = loaded.entry_point
    bound_count = 0
    if isinstance(function, MethodType):
        function = function.__func__
        bound_count = 1
    if not isinstance(function, FunctionType):
        return
    code = function.__code__
    for name in code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]:
        if name not in (function.__kwdefaults__ or ()):
            raise TypeError(f"{code.co_name}() requires the keyword argument {name!r}, but arguments are positional")
    max_count = code.co_argcount - bound_count
    min_count = max(max_count - len(function.__defaults__ or ()), 0)
    is_variadic = code.co_flags & _CO_VARARGS
    if argument_count >= min_count and (argument_count <= max_count or is_variadic):
        return
    noun = "argument" if min_count == 1 and (is_variadic or max_count == 1) else "arguments"
    if is_variadic:
        expected = f"at least {min_count}"
    elif min_count == max_count:
        expected = str(max_count)
    else:
        expected = f"{min_count} to {max_count}"
    parameters = ", ".join(code.co_varnames[bound_count : code.co_argcount])
    raise TypeError(f"{code.co_name}({parameters}) takes {expected} {noun}, but the call passes {argument_count}")


def _get_entry_point(module_globals: dict[str, Any]) -> Callable[..., Any]:
    if "_" not in module_globals:
        raise NameError("the code has no entry point: define a function named `_`, as in `def _(row):`")
    entry_point: Callable[..., Any] = module_globals["_"]
    if not callable(entry_point):
        raise TypeError(f"the entry point `_` must be a function, not {type(entry_point).__name__}")
    partial_type = getattr(sys.modules.get("functools"), "partial", None)
    unwrapped: Any = entry_point
    while type(unwrapped) is partial_type:
        unwrapped = unwrapped.func
    flags = unwrapped.__code__.co_flags if isinstance(unwrapped, FunctionType | MethodType) else 0
    if flags & (_CO_COROUTINE | _CO_ASYNC_GENERATOR):
        raise TypeError("the entry point cannot be async: use a plain `def`")
    if flags & _CO_GENERATOR:
        raise TypeError("the entry point cannot be a generator: return a list instead of using `yield`")
    return entry_point
