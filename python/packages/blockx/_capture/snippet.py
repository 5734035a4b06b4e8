"""Extracts one definition from its file, preserving line numbers, and lists the names that it uses."""

from __future__ import annotations

import ast
import dis
import warnings
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import NamedTuple

from blockx._capture.sources import FunctionNode, Source, get_first_line
from blockx_runtime.program import walk_code

FACTORY_NAME = "_blockx_scope"

AttributePaths = frozenset[tuple[str, ...]]
"""The attribute paths read from a name: `a.b.c` gives ("b", "c"), and a bare `a` gives ()."""


class GlobalNames(NamedTuple):
    read: list[str]
    """In sorted order."""
    assigned: set[str]


class Snippet:
    """The definition `node` as text that compiles independently of its file.

    Each of `replacements` substitutes text for an expression in `node`. If there are `free_variables`, the definition
    is wrapped in a factory function that takes them and returns the defined object. A lambda with no free variables is
    assigned to the factory's name. `lazy_annotations` prevents the evaluation of annotations.
    """

    def __init__(
        self,
        source: Source,
        node: FunctionNode | ast.ClassDef,
        replacements: Sequence[tuple[ast.expr, str]],
        free_variables: Sequence[str],
        lazy_annotations: bool,
    ) -> None:
        self.file = source.file
        self.line = get_first_line(node) if isinstance(node, ast.ClassDef) else node.lineno
        lines = _extract_lines(source, node, self.line, replacements)
        parameters = ", ".join(free_variables)
        if isinstance(node, ast.Lambda):
            factory_prefix = f"lambda {parameters}: " if free_variables else ""
            lines[0] = f"{FACTORY_NAME} = {factory_prefix}({lines[0]}"
            lines[-1] += ")"
        else:
            lines = _reindent_lines(lines, node, self.line, "    " if free_variables else "")
            if free_variables:
                lines = [f"def {FACTORY_NAME}({parameters}):", *lines, f"    return {node.name}"]
                self.line -= 1
        if lazy_annotations and list_annotations(node):
            lines.insert(0, "from __future__ import annotations as _blockx_annotations")
            self.line -= 1
        self.text = "\n".join(lines)
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(self.text)
            self.code: CodeType = compile(self.tree, self.file, "exec", dont_inherit=True)

    def get_global_names(self) -> GlobalNames:
        """Returns the globals that the definition reads and assigns."""
        read = set()
        assigned = set()
        for code in walk_code(self.code):
            local_names = {"__name__", "__annotations__"}
            for instruction in dis.get_instructions(code):
                if instruction.opname == "STORE_NAME":
                    local_names.add(instruction.argval)
                elif instruction.opname == "STORE_GLOBAL":
                    assigned.add(instruction.argval)
                elif instruction.opname in ("LOAD_GLOBAL", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS") or (
                    instruction.opname == "LOAD_NAME" and instruction.argval not in local_names
                ):
                    read.add(instruction.argval)
        return GlobalNames(sorted(read - {"__name__"}), assigned)

    def get_nonlocal_names(self) -> set[str]:
        return {name for node in ast.walk(self.tree) if isinstance(node, ast.Nonlocal) for name in node.names}

    def get_attribute_paths(self, name: str) -> AttributePaths:
        """Returns the attribute paths that the definition reads from the variable `name`."""
        attribute_nodes = {node.value: node for node in ast.walk(self.tree) if isinstance(node, ast.Attribute)}
        paths = set()
        for reference in ast.walk(self.tree):
            if isinstance(reference, ast.Name) and reference.id == name and isinstance(reference.ctx, ast.Load):
                path: list[str] = []
                node: ast.expr = reference
                while node in attribute_nodes:
                    path.append(attribute_nodes[node].attr)
                    node = attribute_nodes[node]
                paths.add(tuple(path))
        return frozenset(paths)


def list_annotations(root: ast.AST) -> list[ast.expr]:
    candidates = (getattr(node, "annotation", None) or getattr(node, "returns", None) for node in ast.walk(root))
    return [annotation for annotation in candidates if annotation is not None]


def list_field_annotations(root: ast.AST) -> list[ast.expr]:
    """Returns the annotations of class attributes, which libraries such as `dataclasses` inspect at run time."""
    bodies = (node.body for node in ast.walk(root) if isinstance(node, ast.ClassDef))
    return [statement.annotation for body in bodies for statement in body if isinstance(statement, ast.AnnAssign)]


def list_names(nodes: Iterable[ast.AST]) -> list[str]:
    return sorted({node.id for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name)})


def _extract_lines(
    source: Source, node: FunctionNode | ast.ClassDef, start_line: int, replacements: Sequence[tuple[ast.expr, str]]
) -> list[str]:
    # Columns count UTF-8 bytes. Replacements are applied from last to first so that earlier columns stay valid.
    lines = [line.encode() for line in source.lines[start_line - 1 : node.end_lineno]]
    lines[-1] = lines[-1][: node.end_col_offset]
    for expression, replacement in sorted(
        replacements, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True
    ):
        first_index = expression.lineno - start_line
        last_index = (expression.end_lineno or expression.lineno) - start_line
        text = replacement if first_index == last_index else "(" + replacement + "\n" * (last_index - first_index) + ")"
        joined = (
            lines[first_index][: expression.col_offset] + text.encode() + lines[last_index][expression.end_col_offset :]
        )
        lines[first_index : last_index + 1] = joined.split(b"\n")
    if isinstance(node, ast.Lambda):
        lines[0] = lines[0][node.col_offset :]
    return [line.decode() for line in lines]


def _reindent_lines(lines: list[str], root: ast.AST, start_line: int, indent: str) -> list[str]:
    """Replaces the indentation of the first line with `indent` on all `lines`, except inside multiline strings."""
    string_line_numbers = {
        line
        for node in ast.walk(root)
        if isinstance(node, ast.Constant | ast.JoinedStr)
        for line in range(node.lineno + 1, (node.end_lineno or 0) + 1)
    }
    original_indent = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
    return [
        line if line_number in string_line_numbers or not line.strip() else indent + line.removeprefix(original_indent)
        for line_number, line in enumerate(lines, start_line)
    ]
