"""Serializes a user-defined function: its source, followed by its closure, defaults and attributes by value."""

from __future__ import annotations

import ast
from types import CodeType, FunctionType

from blockx._capture.builder import CodeBuilder, Namespace
from blockx._capture.errors import UnserializableError
from blockx._capture.names import WHOLE_VALUE, bind_annotation_names, serialize_references, serialize_used_members
from blockx._capture.snippet import FACTORY_NAME, AttributePaths, Snippet, list_field_annotations, list_names
from blockx._capture.sources import find_function_source
from blockx_runtime.program import walk_code


def serialize_function(builder: CodeBuilder, function: FunctionType) -> None:
    """Emits `function` without its decorators, whose results are serialized separately, and binds it to a variable."""
    code = function.__code__
    namespace = builder.get_namespace(function.__globals__)
    source, node = find_function_source(code)
    defaults = [default for default in (*node.args.defaults, *node.args.kw_defaults) if default is not None]
    replacements = [(default, "None") for default in defaults]
    snippet = Snippet(source, node, replacements, code.co_freevars, lazy_annotations=True)
    _check_private_names(code, snippet)
    if code.co_freevars or isinstance(node, ast.Lambda):
        builder.emit_snippet(namespace, snippet)
        arguments = f"({', '.join('None' for _ in code.co_freevars)})" if code.co_freevars else ""
        name = builder.emit_assignment(namespace, function, FACTORY_NAME + arguments)
    else:
        name = emit_definition(builder, namespace, snippet, node.name, function)
    definition_name = code.co_name
    serialize_references(builder, namespace, snippet, definition_name)
    bind_annotation_names(builder, namespace, snippet, list_names(list_field_annotations(node)), immediately=False)
    if code.co_freevars:
        _serialize_closure(builder, namespace, snippet, name, function)
    serialize_defaults(builder, namespace, name, function)
    if function.__name__ != definition_name:
        builder.emit_statement(namespace, f"{name}.__name__ = {function.__name__!r}")
    for attribute, value in sorted(vars(function).items()):
        queue_assignment(builder, namespace, f"{name}.{attribute}", value, f"`{definition_name}.{attribute}`")


def emit_definition(builder: CodeBuilder, namespace: Namespace, snippet: Snippet, name: str, value: object) -> str:
    """Emits the `def` or `class` statement of `value`, and returns its variable.

    If the module now binds `name` to another object, that binding is preserved.
    """
    if namespace.variables.get(name) is value:
        builder.emit_snippet(namespace, snippet)
        namespace.bound_names.add(name)
        builder.add_binding(namespace, value, name)
        return name
    backup_name = builder.generate_name() if name in namespace.bound_names else None
    if backup_name:
        builder.emit_statement(namespace, f"{backup_name} = {name}")
    builder.emit_snippet(namespace, snippet)
    variable = builder.emit_assignment(namespace, value, name)
    builder.emit_statement(namespace, f"{name} = {backup_name}" if backup_name else f"del {name}")
    return variable


def queue_assignment(
    builder: CodeBuilder,
    namespace: Namespace,
    target: str,
    value: object,
    subject: str,
    paths: AttributePaths = WHOLE_VALUE,
) -> None:
    """Queues `target = value`, so that a definition never depends on the values that refer back to it."""

    def emit_assignment() -> None:
        expression = serialize_used_members(builder, namespace, value, paths)
        builder.emit_statement(namespace, f"{target} = {expression}")

    builder.queue_step(subject, emit_assignment)


def serialize_defaults(builder: CodeBuilder, namespace: Namespace, target: str, function: FunctionType) -> None:
    """Queues assignments of the default arguments of `function`, whose expression in the code is `target`."""
    code = function.__code__
    first_default_index = max(code.co_argcount - len(function.__defaults__ or ()), 0)
    for attribute, value, names in (
        ("__defaults__", function.__defaults__, code.co_varnames[first_default_index : code.co_argcount]),
        ("__kwdefaults__", function.__kwdefaults__, tuple(function.__kwdefaults__ or ())),
    ):
        if value:
            subject = f"the default of {' or '.join(f'`{name}`' for name in names)} in `{code.co_name}`"
            queue_assignment(builder, namespace, f"{target}.{attribute}", value, subject)


def _check_private_names(code: CodeType, snippet: Snippet) -> None:
    """Rejects a method that uses a mangled name: outside its class, `self.__x` would refer to another attribute."""
    loaded_names = {name for inner in walk_code(code) for name in inner.co_names}
    for name in (name for inner in walk_code(snippet.code) for name in inner.co_names):
        if name.startswith("__") and not name.endswith("__") and name not in loaded_names and name != code.co_name:
            raise UnserializableError(f"`{code.co_name}` uses the private name `{name}`; call it through its class")


def _serialize_closure(
    builder: CodeBuilder, namespace: Namespace, snippet: Snippet, target: str, function: FunctionType
) -> None:
    definition_name = function.__code__.co_name
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    # The snippet's closure omits the variables that only annotations use.
    snippet_code = next(
        code
        for code in walk_code(snippet.code)
        if code.co_name == definition_name and code.co_qualname != definition_name
    )
    nonlocal_names = snippet.get_nonlocal_names()
    for index, name in enumerate(snippet_code.co_freevars):
        cell = cells[name]
        if id(cell) in builder.closure_cells and (builder.closure_cells[id(cell)] or name in nonlocal_names):
            raise UnserializableError(
                f"`{name}` is shared between functions and assigned with `nonlocal`; use a global"
            )
        builder.closure_cells[id(cell)] = name in nonlocal_names
        try:
            value = cell.cell_contents
        except ValueError:
            raise UnserializableError(f"`{definition_name}` uses `{name}`, which is not defined yet") from None
        cell_target = f"{target}.__closure__[{index}].cell_contents"
        subject = f"`{name}`, used by `{definition_name}`"
        queue_assignment(builder, namespace, cell_target, value, subject, snippet.get_attribute_paths(name))
