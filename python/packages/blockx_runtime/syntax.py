"""Normalized source text and imported module names, the inputs of a function's fingerprint.

Stored fingerprints hash the output of `normalize_source`, so any change to that output makes spans stale.
"""

import ast
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from blockx_runtime.string_escapes import escape_text, format_string

__all__ = ["list_imports", "normalize_source", "unparse_source"]

_FILENAME = "<function>"
_TRIPLE_QUOTES = ('"""', "'''")
_QUOTES = ("'", '"', *_TRIPLE_QUOTES)
# `repr` rejects an integer of more than 4300 digits.
_DECIMAL_LIMIT = 10**4300


@lru_cache(maxsize=256)
def normalize_source(source: str) -> str:
    """Return `source` without comments and formatting, identically on every Python version.

    The result equals `ast.unparse` of Python 3.11 wherever that succeeds. It may not be valid Python.
    """
    return ast.unparse(_LiteralRenderer(is_in_field=False).visit(ast.parse(source, _FILENAME)))


@lru_cache(maxsize=256)
def unparse_source(source: str) -> str:
    """Return `ast.unparse` of the running Python, which BlockX 0.2.0 hashed."""
    return ast.unparse(ast.parse(source, _FILENAME))


@lru_cache(maxsize=256)
def list_imports(source: str) -> list[str]:
    """Return the sorted absolute module names that `source` may import. The list is cached: do not mutate it.

    `from a import b` gives both "a" and "a.b", because `b` may be a submodule.
    """
    names: set[str] = set()
    for node in ast.walk(ast.parse(source, _FILENAME)):
        match node:
            case ast.Import():
                names.update(alias.name for alias in node.names)
            case ast.ImportFrom(module=str(module), level=0):
                names.add(module)
                names.update(f"{module}.{alias.name}" for alias in node.names if alias.name != "*")
            case ast.Call(func=ast.Name(id="__import__") | ast.Attribute(attr="__import__")):
                match _get_argument(node, 0, "name"), _get_argument(node, 4, "level"):
                    case ast.Constant(value=str(module)), None | ast.Constant(value=0) if module:
                        names.add(module)
    return sorted(names)


def _get_argument(call: ast.Call, index: int, name: str) -> ast.expr | None:
    if index < len(call.args):
        return call.args[index]
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


class _LiteralRenderer(ast.NodeTransformer):
    """Replaces each literal whose text depends on the Python version with a `Name`, which is unparsed verbatim."""

    def __init__(self, is_in_field: bool) -> None:
        # Within a replacement field of an f-string, Python 3.11 chooses quotes that need no backslashes.
        self._is_in_field = is_in_field

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            match node.body:
                case [ast.Expr(value=ast.Constant(value=str(docstring), kind=prefix)) as statement, *_]:
                    statement.value = ast.Name((prefix or "") + _quote_text(docstring, _TRIPLE_QUOTES))
        return super().generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str) and (self._is_in_field or not node.value.isascii()):
            literal = _quote_text(node.value, _QUOTES) if self._is_in_field else format_string(node.value)
            return ast.Name((node.kind or "") + literal)
        if isinstance(node.value, int) and node.value >= _DECIMAL_LIMIT:
            return ast.Name(hex(node.value))
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return ast.Name("f" + self._quote_template(node))

    def visit_TemplateStr(self, node: ast.expr) -> ast.expr:
        return ast.Name("t" + self._quote_template(node))

    def _quote_template(self, node: ast.expr) -> str:
        segments = _render_segments(node)
        if self._is_in_field:
            return _quote_text("".join(text for text, _ in segments), _QUOTES)
        # Each segment narrows and reorders the quotes that can delimit the whole string.
        quotes: Sequence[str] = _QUOTES
        body = ""
        for text, is_field in segments:
            escaped, remaining = _select_quotes(text, quotes, "\n\t" if is_field else "")
            if remaining[0] not in quotes:
                return "'''" + "".join(escape_text(text) for text, _ in segments).replace("'", "\\'") + "'''"
            body += escaped
            quotes = remaining
        return quotes[0] + body + quotes[0]


def _render_segments(node: Any) -> list[tuple[str, bool]]:
    """Return the unescaped text of each segment of an f-string, t-string or format spec, and whether it is a field."""
    segments: list[tuple[str, bool]] = []
    # Parser versions differ in how they split constant text, and in whether they keep empty constants.
    values: list[Any] = [node] if isinstance(node, ast.Constant) else node.values
    for is_constant, group in groupby(values, lambda value: isinstance(value, ast.Constant)):
        if not is_constant:
            segments += [(_render_field(field), True) for field in group]
        elif text := "".join(constant.value for constant in group):
            segments.append((text.replace("{", "{{").replace("}", "}}"), False))
    return segments


def _render_field(field: Any) -> str:
    text = ast.unparse(_LiteralRenderer(is_in_field=True).visit(field.value))
    if isinstance(field.value, ast.Lambda | ast.IfExp):
        text = f"({text})"
    elif text.startswith("{"):
        text = " " + text
    if not isinstance(field, ast.FormattedValue):
        # A t-string exposes the source text of each expression at run time.
        text += " as " + format_string(field.str)
    if field.conversion >= 0:
        text += "!" + chr(field.conversion)
    if field.format_spec is not None:
        text += ":" + "".join(segment for segment, _ in _render_segments(field.format_spec))
    return "{" + text + "}"


def _quote_text(text: str, quotes: Sequence[str]) -> str:
    """Return a literal for `text` that keeps its newlines and tabs unescaped if one of `quotes` allows it."""
    escaped, (quote, *_) = _select_quotes(text, quotes, "\n\t")
    return quote + escaped + quote


def _select_quotes(text: str, quotes: Sequence[str], preserved: str) -> tuple[str, list[str]]:
    """Return `text` escaped except for `preserved`, and the `quotes` that can delimit it, in order of preference.

    If there are none, the text is escaped as by `repr`, and the one returned quote may be outside `quotes`.
    """
    escaped = escape_text(text, preserved)
    usable = [quote for quote in quotes if quote not in escaped and (quote in _TRIPLE_QUOTES or "\n" not in escaped)]
    if not usable:
        literal = format_string(text)
        return literal[1:-1], [quote for quote in quotes if quote[0] == literal[0]][:1] or [literal[0]]
    adjacent = [quote for quote in usable if escaped.endswith(quote[0])]
    if adjacent == usable:
        return escaped[:-1] + "\\" + escaped[-1], usable
    return escaped, [quote for quote in usable if quote not in adjacent] + adjacent
