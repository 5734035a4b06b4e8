"""Serializes a user-defined class: its `class` statement, followed by assignments of its current attribute values."""

from __future__ import annotations

import abc
import ast
import builtins
import enum
import sys
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from blockx._capture.builder import MISSING, CodeBuilder, Namespace
from blockx._capture.class_sources import (
    ANNOTATE_ATTRIBUTES,
    ClassSource,
    find_class_source,
    get_assignments,
    list_methods,
)
from blockx._capture.errors import UnserializableError
from blockx._capture.functions import emit_definition, queue_assignment, serialize_defaults
from blockx._capture.names import bind_annotation_names, bind_global, serialize_references, serialize_used_members
from blockx._capture.origin import get_module_name, is_local_class, is_local_module, is_local_namespace
from blockx._capture.snippet import FACTORY_NAME, Snippet, list_annotations, list_field_annotations, list_names
from blockx._capture.sources import FunctionNode

INTERNAL_CLASS_ATTRIBUTES = ("_abc_impl", "_is_protocol", "_is_runtime_protocol")
_ENUM_MEMBER_HOOKS = ("__new__", "__init__", "_generate_next_value_")


def serialize_class(builder: CodeBuilder, cls: type) -> None:
    """Emits `cls` and binds it to a variable."""
    methods = list_methods(cls)
    namespace = builder.get_namespace(methods[0].__globals__ if methods else vars(sys.modules[cls.__module__]))
    class_source = find_class_source(cls, namespace.variables)
    with builder.mark_in_progress(cls):
        if class_source is None:
            name = builder.emit_assignment(namespace, cls, _serialize_factory_call(builder, namespace, cls))
        else:
            name = _emit_class_statement(builder, namespace, cls, class_source)
    serialized_names: set[str] = set()
    if class_source is not None:
        serialized_names = _serialize_attributes(builder, namespace, name, cls, class_source.node)
    builder.classes.append((cls, serialized_names))
    for (class_id, path), value in builder.hints.patches.items():
        if class_id != id(cls):
            continue
        if value is MISSING:
            builder.emit_statement(namespace, f"del {name}{path}")
        else:
            queue_assignment(builder, namespace, name + path, value, f"`{cls.__name__}{path}`")


def _emit_class_statement(builder: CodeBuilder, namespace: Namespace, cls: type, class_source: ClassSource) -> str:
    """Emits the statement of `cls`, after the objects that it evaluates. Returns the variable of the class."""
    source, node, enclosing_names = class_source
    # User-defined decorators are not run again: their effect on the class is serialized by value.
    user_decorators = [
        item
        for item in node.decorator_list
        if has_assignable_attributes(builder, cls) and _is_user_decorator(builder, namespace, item)
    ]
    replacements = [(item, "(lambda cls: cls)") for item in user_decorators]
    global_names = Snippet(source, node, replacements, (), lazy_annotations=True).get_global_names().read
    free_variables = [name for name in global_names if name in enclosing_names]
    values = _get_enclosing_values(cls, [name for name in free_variables if name != node.name])
    snippet = Snippet(source, node, replacements, free_variables, lazy_annotations=True)
    arguments = [
        serialize_used_members(builder, namespace, values.get(name), snippet.get_attribute_paths(name))
        for name in free_variables
    ]

    evaluated_names = [
        name
        for name in _list_evaluated_names(node)
        if name in global_names and name in namespace.variables and name not in enclosing_names
    ]
    for name in evaluated_names:
        action = partial(bind_global, builder, namespace, name, snippet.get_attribute_paths(name))
        builder.run_step(f"`{name}`, used by `{cls.__name__}`", action)
    annotation_names = list_names(list_annotations(node)) if list_field_annotations(node) else []
    annotation_globals = [
        name for name in annotation_names if name not in enclosing_names and namespace.variables.get(name) is not cls
    ]
    # Unevaluated annotations may refer to each other cyclically, so only their imported names precede the class.
    eager_names = [
        name
        for name in annotation_globals
        if not (source.lazy_annotations and _may_run_user_code(builder, namespace.variables.get(name)))
    ]
    deferred_names = [name for name in annotation_globals if name not in eager_names]
    bind_annotation_names(builder, namespace, snippet, eager_names, immediately=True)
    bind_annotation_names(builder, namespace, snippet, deferred_names, immediately=False)
    serialize_references(builder, namespace, snippet, cls.__name__)

    member_names = {getattr(item, "name", "") for item in node.body}
    has_member_hooks = issubclass(cls, enum.Enum) and not member_names.isdisjoint(_ENUM_MEMBER_HOOKS)
    evaluated_values = [namespace.variables.get(name) for name in evaluated_names + eager_names]
    if free_variables or has_member_hooks or any(_may_run_user_code(builder, value) for value in evaluated_values):
        # Creating the class may call user code, so every definition that can precede the class must be emitted first.
        builder.run_queued_steps()

    defined_names = namespace.final_names | (vars(builtins).keys() - namespace.variables.keys())
    if (
        annotation_names
        and not source.lazy_annotations
        and all(name in defined_names and name not in enclosing_names for name in annotation_names)
    ):
        snippet = Snippet(source, node, replacements, free_variables, lazy_annotations=False)
    if not free_variables:
        return emit_definition(builder, namespace, snippet, node.name, cls)
    builder.emit_snippet(namespace, snippet)
    return builder.emit_assignment(namespace, cls, f"{FACTORY_NAME}({', '.join(arguments)})")


def _may_run_user_code(builder: CodeBuilder, value: object) -> bool:
    """Returns whether using `value` could run user code."""
    if isinstance(value, ModuleType):
        return is_local_namespace(vars(value), builder.allowed_packages)
    if isinstance(value, dict | list | tuple | partial):
        return True
    return is_local_module(get_module_name(value), builder.allowed_packages)


def has_assignable_attributes(builder: CodeBuilder, cls: type) -> bool:
    """Returns False if a library manages the attributes of `cls`, as for enums and named tuples."""
    metaclass = type(cls)
    has_plain_metaclass = metaclass in (type, abc.ABCMeta) or is_local_class(metaclass, builder.allowed_packages)
    return has_plain_metaclass and not issubclass(cls, tuple | enum.Enum)


def _is_user_decorator(builder: CodeBuilder, namespace: Namespace, decorator: ast.expr) -> bool:
    node = decorator.func if isinstance(decorator, ast.Call) else decorator
    root_name, *attributes = ast.unparse(node).split(".")
    value = namespace.variables.get(root_name)
    for attribute in attributes:
        value = getattr(value, attribute, None)
    value = getattr(value, "__func__", value)
    # A decorator that applies `dataclass` must run again, since the generated methods have no source.
    if not isinstance(value, FunctionType) or "dataclass" in repr(value.__code__.co_names):
        return False
    return is_local_namespace(value.__globals__, builder.allowed_packages)


def _list_evaluated_names(node: ast.ClassDef) -> list[str]:
    """Returns the names that the class statement itself evaluates, excluding those in method bodies."""
    names = set()
    pending: list[ast.AST] = [node]
    while pending:
        item = pending.pop()
        if isinstance(item, FunctionNode):
            pending += [*getattr(item, "decorator_list", ()), *item.args.defaults, *filter(None, item.args.kw_defaults)]
        elif isinstance(item, ast.AnnAssign):
            pending += [item.value] if item.value else []
        elif isinstance(item, ast.Name):
            names.add(item.id)
        else:
            pending += ast.iter_child_nodes(item)
    return sorted(names)


def _get_enclosing_values(cls: type, names: list[str]) -> dict[str, object]:
    """Returns the values of the enclosing function's variables `names`, from the bases and closures of `cls`."""
    values: dict[str, object] = {base.__name__: base for base in cls.__bases__}
    for method in list_methods(cls):
        for name, cell in zip(method.__code__.co_freevars, method.__closure__ or (), strict=True):
            try:
                values[name] = cell.cell_contents
            except ValueError:
                raise UnserializableError(f"`{cls.__name__}` uses `{name}`, which is not defined yet") from None
    for name in names:
        if name not in values:
            raise UnserializableError(
                f"the class `{cls.__name__}` uses the local variable `{name}`; define both at module level"
            )
    return values


def _serialize_attributes(
    builder: CodeBuilder, namespace: Namespace, target: str, cls: type, node: ast.ClassDef
) -> set[str]:
    """Queues assignments of the attributes of `cls` to the variable `target`. Returns the assigned names."""
    serialized_names: set[str] = set()
    if not has_assignable_attributes(builder, cls):
        return serialized_names
    decorated_methods = {item.name for item in node.body if isinstance(item, ast.FunctionDef) and item.decorator_list}
    assigned_expressions = get_assignments(node)
    methods = list_methods(cls)
    nested_names = {getattr(item, "name", None) for item in ast.walk(node)}
    for name, value in sorted(vars(cls).items()):
        if isinstance(value, FunctionType):
            if value in methods:
                serialize_defaults(builder, namespace, f"{target}.{name}", value)
            elif name not in decorated_methods and name not in ANNOTATE_ATTRIBUTES and has_user_source(builder, value):
                serialized_names.add(name)
        elif not (
            name.startswith("__") or name in INTERNAL_CLASS_ATTRIBUTES or name in nested_names or _is_descriptor(value)
        ):
            literal = assigned_expressions.get(name)
            if not (isinstance(literal, ast.Constant) and (type(literal.value), literal.value) == (type(value), value)):
                serialized_names.add(name)
        if name in serialized_names:
            queue_assignment(builder, namespace, f"{target}.{name}", value, f"`{cls.__name__}.{name}`")
    return serialized_names


def _is_descriptor(value: object) -> bool:
    """Returns whether `value` is a descriptor on Python 3.11. Partials and bound methods gained `__get__` in 3.13."""
    getter = getattr(type(value), "__get__", None)
    excluded_getters = (None, getattr(partial, "__get__", None), getattr(MethodType, "__get__", None))
    return all(getter is not excluded for excluded in excluded_getters)


def has_user_source(builder: CodeBuilder, function: FunctionType) -> bool:
    # `dataclasses` compiles its generated methods from "<string>", with the user's globals.
    is_generated = function.__code__.co_filename == "<string>"
    return not is_generated and is_local_namespace(function.__globals__, builder.allowed_packages)


def _serialize_factory_call(builder: CodeBuilder, namespace: Namespace, cls: Any) -> str:
    """Returns a call that recreates `cls`, for classes made by `namedtuple("A", ...)` and `Enum("A", ...)`."""
    if cls.__bases__ == (tuple,) and hasattr(cls, "_fields"):
        defaults = builder.serialize(namespace, tuple(cls._field_defaults.values()))
        factory = builder.emit_import(namespace, "collections", "namedtuple")
        return f"{factory}({cls.__name__!r}, {cls._fields!r}, rename=True, defaults={defaults})"
    if issubclass(cls, enum.Enum):
        members = builder.serialize(namespace, tuple((name, member.value) for name, member in cls.__members__.items()))
        mixin = f", type={builder.serialize(namespace, cls.__bases__[0])}" if len(cls.__bases__) > 1 else ""
        return f"{builder.serialize(namespace, cls.__bases__[-1])}({cls.__name__!r}, {members}{mixin})"
    raise UnserializableError(f"the source of the class `{cls.__name__}` cannot be found")
