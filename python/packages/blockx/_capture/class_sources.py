"""Finds the `class` statement of a loaded class. A class keeps no code object, so statements are matched by members."""

from __future__ import annotations

import ast
import enum
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

from blockx._capture.errors import UnserializableError
from blockx._capture.sources import SOURCE_CHANGED_MESSAGE, Source, find_notebook_cells, get_first_line, read_sources
from blockx_runtime.program import walk_code

ANNOTATE_ATTRIBUTES = ("__annotate__", "__annotate_func__")
"""The class attributes in which Python 3.14 stores the function that it generates to evaluate annotations."""

_MISSING = object()
_LITERAL_TYPES = (bool, int, float, str, bytes, type(None))
_MAX_METHODS = 10_000


class ClassSource(NamedTuple):
    source: Source
    node: ast.ClassDef
    enclosing_names: set[str]
    """The local variables of the functions that enclose the statement."""


def list_methods(cls: type) -> list[FunctionType]:
    """Returns the functions defined in the body of `cls`, unwrapped from their decorators."""
    methods: list[FunctionType] = []
    pending = [value for name, value in vars(cls).items() if name not in ANNOTATE_ATTRIBUTES]
    while pending and len(methods) < _MAX_METHODS:
        value = pending.pop()
        if isinstance(value, property):
            pending += [value.fget, value.fset, value.fdel]
        elif type(value).__name__ == "cached_property":
            pending.append(value.func)
        elif isinstance(value, FunctionType) and value.__code__.co_qualname.startswith(cls.__qualname__ + "."):
            methods.append(value)
        elif isinstance(value, staticmethod | classmethod):
            pending.append(value.__func__)
        elif callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            pending.append(value.__wrapped__)
    return methods


def find_class_source(cls: type, variables: dict[str, Any]) -> ClassSource | None:
    """Returns the statement that defined `cls` in the module with globals `variables`, or None if there is none."""
    methods = list_methods(cls)
    file = methods[0].__code__.co_filename if methods else variables.get("__file__")
    changed_file = None
    for file_name in [file] if file else find_notebook_cells(f"class {cls.__name__}"):
        for source in read_sources(file_name, methods[0].__code__.co_flags if methods else 0):
            candidates = list(_find_class_statements(source, cls.__qualname__))
            matches = [candidate for candidate in candidates if _matches_statement(cls, candidate, methods, variables)]
            if len({ast.dump(candidate.node) for candidate in matches}) > 1:
                matches = [
                    candidate
                    for candidate in matches
                    if get_first_line(candidate.node) == vars(cls).get("__firstlineno__")
                ]
                if not matches:
                    raise UnserializableError(f"{file_name} defines the class `{cls.__name__}` more than once")
            if matches:
                return matches[0]
            if candidates or methods:
                changed_file = file_name
    if changed_file:
        raise UnserializableError(
            f"the class `{cls.__name__}` does not match its source: a constant that it uses was reassigned, or "
            + SOURCE_CHANGED_MESSAGE.format(file=changed_file)
        )
    return None


def get_assignments(node: ast.ClassDef) -> dict[str, ast.expr]:
    """Returns the expression that the class body last assigns to each name."""
    expressions = {}
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            expressions.update({target.id: statement.value for target in targets if isinstance(target, ast.Name)})
    return expressions


def _find_class_statements(source: Source, qualname: str) -> Iterator[ClassSource]:
    codes = list(walk_code(source.code))
    lines = {code.co_firstlineno for code in codes if code.co_qualname == qualname}
    enclosing_codes = [code for code in codes if qualname.startswith(code.co_qualname + ".<locals>.")]
    enclosing_names = {
        name for code in enclosing_codes for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    }
    for node in ast.walk(source.tree):
        if isinstance(node, ast.ClassDef) and get_first_line(node) in lines:
            yield ClassSource(source, node, enclosing_names)


def _matches_statement(
    cls: type, candidate: ClassSource, methods: list[FunctionType], variables: dict[str, Any]
) -> bool:
    """Returns whether the methods, fields and constant values of `cls` agree with the statement `candidate`."""
    node = candidate.node
    for method in methods:
        code = candidate.source.find_code(method.__code__)
        if code is None or not node.lineno <= code.co_firstlineno <= (node.end_lineno or 0):
            return False
    public_methods = [
        item.name for item in node.body if isinstance(item, ast.FunctionDef) and not item.name.startswith("_")
    ]
    if any(name not in vars(cls) for name in public_methods):
        return False
    fields = [getattr(item.target, "id", "_") for item in node.body if isinstance(item, ast.AnnAssign)]
    loaded_annotations = _get_annotations(cls)
    if loaded_annotations is not None and not issubclass(cls, dict):
        declared_fields = [name for name in dict.fromkeys(fields) if not name.startswith("_")]
        loaded_fields = [name for name in loaded_annotations if not name.startswith("_")]
        if declared_fields != loaded_fields:
            return False
    assigned_expressions = get_assignments(node)
    fixed_values = _get_fixed_values(cls)
    if issubclass(cls, enum.Enum):
        constant_members = [
            name for name, value in assigned_expressions.items() if isinstance(value, ast.Constant) and name[0] != "_"
        ]
        is_dynamic = not all(isinstance(item, ast.Assign | ast.Expr | ast.FunctionDef) for item in node.body)
        mentioned_names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        if not set(constant_members) <= set(cls.__members__) or not (
            is_dynamic or set(cls.__members__) <= mentioned_names
        ):
            return False
    for name, value in fixed_values.items():
        expression = assigned_expressions.get(name)
        if isinstance(expression, ast.Name) and expression.id not in {
            *assigned_expressions,
            *candidate.enclosing_names,
        }:
            expected = variables.get(expression.id, _MISSING)
        else:
            expected = expression.value if isinstance(expression, ast.Constant) else _MISSING
        if type(expected) in _LITERAL_TYPES and type(value) in _LITERAL_TYPES and expected != value:
            return False
    return True


def _get_annotations(cls: type) -> dict[str, object] | None:
    """Returns the annotations of the body of `cls`, or None if it has none or they cannot be read."""
    annotations: dict[str, object] | None = vars(cls).get("__annotations__")
    if sys.version_info >= (3, 14) and annotations is None:
        import annotationlib

        # The STRING format evaluates no names, so forward references do not raise.
        with suppress(Exception):
            return dict(annotationlib.get_annotations(cls, format=annotationlib.Format.STRING)) or None
    return annotations


def _get_fixed_values(cls: type) -> dict[str, object]:
    """Returns the enum values and field defaults of `cls`, which are fixed when the class is created."""
    if issubclass(cls, enum.Enum):
        has_custom_new = any(method.__name__ == "__new__" for method in list_methods(cls))
        return {} if has_custom_new else {name: member.value for name, member in cls.__members__.items()}
    fields = vars(cls).get("__dataclass_fields__", {})
    defaults = {name: field.default for name, field in fields.items() if "CLASSVAR" not in repr(field._field_type)}
    return {**defaults, **vars(cls).get("_field_defaults", {})}
