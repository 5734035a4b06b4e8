"""Finds the source of a loaded function, and verifies that it compiles to the loaded bytecode."""

from __future__ import annotations
import __future__

import ast
import functools
import importlib.util
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType

from blockx._capture.errors import UnserializableError
from blockx_runtime.program import walk_code

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_LAZY_ANNOTATIONS_FLAG = __future__.annotations.compiler_flag
SOURCE_CHANGED_MESSAGE = "{file} has changed since it was loaded; restart the program or reload the module"
_SOURCE_NOT_FOUND_MESSAGE = "its source ({file}) cannot be found; define it in a file, or pass source_code"

# CO_VARARGS, CO_VARKEYWORDS, CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR.
_CALLING_FLAGS = 0x04 | 0x08 | 0x20 | 0x80 | 0x200


class Source:
    """A parsed file or notebook cell."""

    def __init__(self, file: str, text: str, flags: int) -> None:
        self.file = file
        self.lines = text.split("\n")
        self._flags = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text, file)
        self.code = self._compile_statements(self.tree.body)
        self.lazy_annotations = bool(self.code.co_flags & _LAZY_ANNOTATIONS_FLAG)

    def find_code(self, loaded: CodeType) -> CodeType | None:
        """Returns the code object of this source that equals `loaded`. Of several, returns the one nearest its line."""
        for root in self._iter_compilations():
            matches = [code for code in walk_code(root) if _is_same_code(code, loaded)]
            if matches:
                return min(matches, key=functools.partial(_measure_distance, loaded))
        return None

    def _iter_compilations(self) -> Iterator[CodeType]:
        yield self.code
        # A notebook compiles each statement alone, which gives slightly different bytecode.
        future_imports = [
            statement
            for statement in self.tree.body
            if isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
        ]
        for statement in self.tree.body[len(future_imports) :]:
            yield self._compile_statements([*future_imports, statement])

    def _compile_statements(self, statements: list[ast.stmt]) -> CodeType:
        with warnings.catch_warnings(action="ignore"):
            code: CodeType = compile(ast.Module(statements, []), self.file, "exec", self._flags, dont_inherit=True)
        return code


def _measure_distance(loaded: CodeType, candidate: CodeType) -> tuple[int, bool]:
    """Returns the distance between the first lines, and as a tiebreaker whether any instruction position differs."""
    line_distance = abs(candidate.co_firstlineno - loaded.co_firstlineno)
    return line_distance, list(candidate.co_positions()) != list(loaded.co_positions())


@functools.lru_cache(maxsize=32)
def _parse_source(file: str, text: str, flags: int) -> Source | None:
    try:
        return Source(file, text, flags)
    except (SyntaxError, ValueError):
        return None


def read_sources(file: str, flags: int = 0) -> list[Source]:
    """Returns the parsable versions of `file`: on disk, and in `linecache` for a notebook cell or a traceback."""
    texts = []
    try:
        with open(file, "rb") as stream:
            texts.append(importlib.util.decode_source(stream.read()))
    except (OSError, SyntaxError, ValueError):
        pass
    texts.append("".join(linecache.getlines(file)) if file in linecache.cache else "")
    if not any(texts):
        raise UnserializableError(_SOURCE_NOT_FOUND_MESSAGE.format(file=file))
    parsed = (_parse_source(file, text, flags & _LAZY_ANNOTATIONS_FLAG) for text in dict.fromkeys(texts) if text)
    return [source for source in parsed if source is not None]


def find_notebook_cells(text: str) -> list[str]:
    """Returns the file names of the notebook cells that contain `text`, newest first."""
    entries = reversed(list(linecache.cache.items()))
    # An entry is (size, modification time, lines, path). A cell has no modification time.
    return [
        name
        for name, entry in entries
        if len(entry) == 4 and entry[1] is None and any(text in line for line in entry[2])
    ]


def find_function_source(loaded: CodeType) -> tuple[Source, FunctionNode]:
    """Returns the source and the syntax node from which `loaded` was compiled."""
    for source in read_sources(loaded.co_filename, loaded.co_flags):
        code = source.find_code(loaded)
        if code is not None:
            return source, _find_function_node(code, source)
    # Python 3.13 keeps the text of `python -c` under the name that `exec` also uses.
    raise UnserializableError(
        (_SOURCE_NOT_FOUND_MESSAGE if loaded.co_filename == "<string>" else SOURCE_CHANGED_MESSAGE).format(
            file=loaded.co_filename
        )
    )


def get_first_line(node: FunctionNode | ast.ClassDef) -> int:
    return node.lineno if isinstance(node, ast.Lambda) or not node.decorator_list else node.decorator_list[0].lineno


def _find_function_node(code: CodeType, source: Source) -> FunctionNode:
    nodes = [
        node
        for node in ast.walk(source.tree)
        if isinstance(node, FunctionNode)
        and getattr(node, "name", "<lambda>") == code.co_name
        and get_first_line(node) == code.co_firstlineno
    ]
    if len(nodes) == 1:
        return nodes[0]
    # Of several lambdas on a line, choose the innermost whose body spans all the instructions of `code`.
    positions = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    for node in reversed(nodes):
        if positions and isinstance(body := node.body, ast.expr):
            start = (body.lineno, body.col_offset)
            end = (body.end_lineno or 0, body.end_col_offset or 0)
            if all(start <= first and last <= end for first, last in positions):
                return node
        elif not positions and isinstance(node, ast.Lambda):
            # Python 3.12 gives no columns to a lambda that returns a constant; any lambda with equal bytecode matches.
            standalone_codes = walk_code(compile(ast.Expression(node), source.file, "eval", dont_inherit=True))
            if any(_get_comparison_key(inner) == _get_comparison_key(code) for inner in list(standalone_codes)[1:2]):
                return node
    raise UnserializableError(
        "it cannot be distinguished from the other lambdas on its line; move it to a separate line"
    )


def _is_same_code(compiled: CodeType, loaded: CodeType) -> bool:
    if compiled.co_qualname != loaded.co_qualname:
        return False
    if any("@pytest_ar" in code.co_names for code in walk_code(loaded)):
        # pytest rewrites `assert`, so only the names and the first line can be compared.
        return compiled.co_firstlineno == loaded.co_firstlineno and set(compiled.co_names) <= set(loaded.co_names)
    return _get_comparison_key(compiled) == _get_comparison_key(loaded)


def _get_comparison_key(value: object) -> object:
    if isinstance(value, CodeType):
        counts = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags & _CALLING_FLAGS)
        names = (value.co_name, value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
        return counts, names, value.co_code, value.co_exceptiontable, _get_comparison_key(value.co_consts)
    if isinstance(value, tuple | frozenset):
        return type(value)(_get_comparison_key(item) for item in value)
    return type(value), repr(value) if isinstance(value, float | complex) else value
