"""Serializes the objects that a definition refers to: globals, imports and the used members of project modules."""

from __future__ import annotations

import ast
import builtins
import importlib.util
import sys
from collections.abc import Iterator
from functools import partial
from types import ModuleType

from blockx._capture.builder import CodeBuilder, Namespace
from blockx._capture.errors import PendingDependencyError, UnserializableError
from blockx._capture.origin import is_importable, is_local_module, is_local_namespace
from blockx._capture.snippet import AttributePaths, Snippet
from blockx_runtime.imports import format_import_error
from blockx_runtime.program import find_required_imports

WHOLE_VALUE: AttributePaths = frozenset({()})
"""The paths of a value that is used as a whole, not only through its attributes."""


def serialize_references(builder: CodeBuilder, namespace: Namespace, snippet: Snippet, definition_name: str) -> None:
    """Queues every global that `snippet` reads, and checks or serializes the modules that it imports."""
    read_names, assigned_names = snippet.get_global_names()
    for name in read_names:
        if name in namespace.variables:
            subject = f"`{name}`, used by `{definition_name}`"
            _queue_global(builder, namespace, name, snippet.get_attribute_paths(name), subject)
        elif name not in assigned_names and not hasattr(builtins, name):
            raise UnserializableError(f"`{definition_name}` uses `{name}`, which is not defined yet")
    if "globals" in read_names and "globals" not in namespace.variables:
        for name in _find_globals_lookups(snippet, definition_name):
            subject = f"`{name}`, used by `{definition_name}`"
            builder.final_actions.append(partial(_queue_unbound_global, builder, namespace, name, subject))
    required_modules = {name for name, _ in find_required_imports(snippet.tree)}
    for node in ast.walk(snippet.tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            _serialize_import(builder, namespace, snippet, node, definition_name)
    for name in sorted(required_modules):
        if not is_importable(name, builder.allowed_packages) and not is_local_module(name, builder.allowed_packages):
            raise UnserializableError(f"`{definition_name}` imports {name}, but {format_import_error(name)}")


def _find_globals_lookups(snippet: Snippet, definition_name: str) -> Iterator[str]:
    """Yields the constant names that `snippet` reads through `globals()`. Rejects a use that needs all globals."""
    parents = {child: node for node in ast.walk(snippet.tree) for child in ast.iter_child_nodes(node)}
    for reference in (node for node in parents if isinstance(node, ast.Name) and node.id == "globals"):
        call = parents[reference]
        if not isinstance(call, ast.Call):
            continue
        match parents[call], parents.get(parents[call]):
            case (
                (ast.Subscript(slice=ast.Constant(value=str(name)), ctx=ast.Load()), _)
                | (ast.Compare(left=ast.Constant(value=str(name))), _)
                | (ast.Attribute(attr="get" | "setdefault" | "pop"), ast.Call(args=[ast.Constant(value=str(name)), *_]))
            ):
                yield name
            case (ast.Subscript() | ast.Attribute(attr="update") | ast.Call(func=ast.Name(id="eval" | "exec")), _):
                pass
            case _:
                raise UnserializableError(
                    f"`{definition_name}` searches `globals()`, which holds only what the code names; use a dict"
                )


def _queue_unbound_global(builder: CodeBuilder, namespace: Namespace, name: str, subject: str) -> None:
    if name in namespace.variables and name not in namespace.bound_names and name not in ("__name__", "__builtins__"):
        _queue_global(builder, namespace, name, WHOLE_VALUE, subject)


def bind_annotation_names(
    builder: CodeBuilder, namespace: Namespace, snippet: Snippet, names: list[str], immediately: bool
) -> None:
    """Binds the annotation `names`, except for those that an earlier pass found unserializable."""
    for name in names:
        key = (id(namespace.variables), name)
        if name in namespace.variables and key not in builder.hints.unserializable_annotations:
            schedule_step = builder.run_step if immediately else builder.queue_step
            action = partial(bind_global, builder, namespace, name, snippet.get_attribute_paths(name))
            schedule_step(f"`{name}`", action, key)


def _queue_global(builder: CodeBuilder, namespace: Namespace, name: str, paths: AttributePaths, subject: str) -> None:
    builder.queue_step(subject, partial(bind_global, builder, namespace, name, paths))


def bind_global(builder: CodeBuilder, namespace: Namespace, name: str, paths: AttributePaths) -> None:
    """Emits the value of the global `name`. If it is a module, each new use may require more of its members."""
    value = namespace.variables[name]
    if name in namespace.final_names and not isinstance(value, ModuleType):
        return
    try:
        expression = serialize_used_members(builder, namespace, value, paths)
    except PendingDependencyError:
        # A registry that holds a class must exist, as an empty placeholder, while that class is being created.
        if type(value) in (dict, list) and name not in namespace.bound_names:
            namespace.bound_names.add(name)
            builder.emit_statement(namespace, f"{name} = {type(value)()!r}")
        raise
    if name not in namespace.final_names and expression != name:
        builder.emit_statement(namespace, f"{name} = {expression}")
    namespace.bound_names.add(name)
    namespace.final_names.add(name)


def serialize_used_members(builder: CodeBuilder, namespace: Namespace, value: object, paths: AttributePaths) -> str:
    """Returns an expression for `value`. If it is a project module, only the members on `paths` are serialized."""
    if not isinstance(value, ModuleType):
        return builder.serialize(namespace, value)
    _serialize_module(builder, namespace, value, paths)
    is_local = is_local_namespace(vars(value), builder.allowed_packages)
    return builder.emit_import(namespace, builder.get_namespace(vars(value)).name if is_local else value.__name__)


def _serialize_module(builder: CodeBuilder, namespace: Namespace, module: ModuleType, paths: AttributePaths) -> None:
    if is_local_namespace(vars(module), builder.allowed_packages):
        _serialize_module_members(builder, module, paths)
        return
    if not is_importable(module.__name__, builder.allowed_packages):
        raise UnserializableError(format_import_error(module.__name__))
    # `import urllib.parse` binds only `urllib`.
    for path in sorted(paths):
        name = module.__name__
        for attribute in path:
            name += f".{attribute}"
            if name not in sys.modules:
                break
            if not is_importable(name, builder.allowed_packages):
                raise UnserializableError(format_import_error(name))
            builder.emit_import(namespace, name)


def _serialize_module_members(builder: CodeBuilder, module: ModuleType, paths: AttributePaths) -> None:
    namespace = builder.get_namespace(vars(module))
    if namespace not in builder.visited:
        builder.visited.add(namespace)
        builder.emit_statement(namespace, "pass")
    for path in sorted(paths):
        if (namespace, path) in builder.visited:
            continue
        builder.visited.add((namespace, path))
        # An empty path means that the module itself is passed around, so any public member may be used.
        for name in path[:1] or sorted(name for name in namespace.variables if not name.startswith("_")):
            if name in namespace.variables and name != "__name__":
                _queue_global(builder, namespace, name, frozenset({path[1:]}), f"`{module.__name__}.{name}`")


def _serialize_import(
    builder: CodeBuilder,
    namespace: Namespace,
    snippet: Snippet,
    node: ast.Import | ast.ImportFrom,
    definition_name: str,
) -> None:
    """Serializes the used members of the project modules that the import statement `node` refers to."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            builder.imported_modules.add(alias.name)
            if is_local_module(alias.name, builder.allowed_packages):
                module = _import_module(alias.name, definition_name)
                _serialize_module_members(builder, module, frozenset())
                top_level_name = alias.name.partition(".")[0]
                bound_module = module if alias.asname else sys.modules[top_level_name]
                paths = snippet.get_attribute_paths(alias.asname or top_level_name)
                _serialize_module_members(builder, bound_module, paths)
        return
    name = node.module or ""
    if node.level:
        package = namespace.variables.get("__package__")
        try:
            name = importlib.util.resolve_name("." * node.level + name, package)
        except ImportError as error:
            raise UnserializableError(f"a relative import in `{definition_name}` fails: {error}") from None
        builder.emit_statement(namespace, f"__package__ = {package!r}")
    builder.imported_modules.add(name)
    if is_local_module(name, builder.allowed_packages):
        module = _import_module(name, definition_name, tuple(alias.name for alias in node.names))
        for alias in node.names:
            paths = snippet.get_attribute_paths(alias.asname or alias.name) or frozenset({("__name__",)})
            _serialize_module_members(builder, module, frozenset((alias.name, *path) for path in paths))


def _import_module(name: str, definition_name: str, names: tuple[str, ...] = ()) -> ModuleType:
    try:
        __import__(name, fromlist=names)
    except Exception as error:
        raise UnserializableError(
            f"`{definition_name}` imports {name}, which fails with {type(error).__name__}: {error}"
        ) from None
    return sys.modules[name]
