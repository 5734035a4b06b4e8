"""Captures a callable as self-contained code: its source and exactly the objects that it uses.

Functions and classes are serialized as source text, and all other objects by their current values. The same callable
with the same values produces the same text in every process, wherever its definition is in its file.

Fingerprints hash that text, and later releases load it. Neither the text nor a name that it refers to may change.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from blockx._capture.builder import CaptureHints, CodeBuilder
from blockx._capture.errors import CaptureError
from blockx._capture.values import serialize_value
from blockx._capture.verify import verify_capture

__all__ = ["CaptureError", "capture_function"]

_DECIMAL_SETTING_NAMES = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_DEFAULT_DECIMAL_SETTINGS = (
    "prec=28, rounding='ROUND_HALF_EVEN', Emin=-999999, Emax=999999, capitals=1, clamp=0, "
    "traps=[decimal.DivisionByZero, decimal.InvalidOperation, decimal.Overflow]"
)


def capture_function(function: Callable[..., Any], allowed_packages: Sequence[str]) -> dict[str, Any]:
    """Returns the code of `function` as `{"parts": [...]}`. Objects of `allowed_packages` are imported, not copied.

    Raises `CaptureError`, which names the object, if `function` uses something that cannot be serialized.
    """
    if not callable(function):
        raise CaptureError(f"a function must be callable, not {type(function).__name__}")
    hints = CaptureHints()
    keep_module_names = False
    # A pass may find a shared object, an unserializable annotation or an inexact copy. Repeat until it adds no hint.
    while True:
        hint_count = len(hints)
        builder = CodeBuilder(allowed_packages, hints, serialize_value, keep_module_names)
        try:
            builder.serialize_entry_point(function)
        except CaptureError:
            if len(hints) == hint_count:
                raise
        if _is_renamed_module_imported(builder):
            keep_module_names = True
        elif len(hints) == hint_count:
            code = {"parts": _serialize_decimal_context(builder) + builder.parts}
            verify_capture(builder, code)
            if len(hints) == hint_count:
                return code


def _is_renamed_module_imported(builder: CodeBuilder) -> bool:
    """Returns whether the user's source imports, by its real name, the module that `builder` renamed to "main"."""
    if not builder.renamed_module:
        return False
    import_pattern = re.compile(rf"\b(from|import)\b.*\b{builder.renamed_module}\b")
    return any(part["file"] and import_pattern.search(part["source"]) for part in builder.parts)


def _serialize_decimal_context(builder: CodeBuilder) -> list[dict[str, Any]]:
    """Returns a part that restores the driver's decimal context, or no parts if the code does not need one.

    Without that part, `getcontext().prec = 78` would be lost and amounts would be rounded.
    """
    if "decimal" not in builder.imported_modules or "decimal" not in sys.modules:
        return []
    context = sys.modules["decimal"].getcontext()
    traps = sorted(f"decimal.{signal.__name__}" for signal, is_trapped in context.traps.items() if is_trapped)
    arguments = [f"{name}={getattr(context, name)!r}" for name in _DECIMAL_SETTING_NAMES]
    arguments.append(f"traps=[{', '.join(traps)}]")
    settings = ", ".join(arguments)
    if settings == _DEFAULT_DECIMAL_SETTINGS:
        return []
    source = f"import decimal\ndecimal.setcontext(decimal.Context({settings}))"
    return [{"module": builder.entry_namespace.name, "source": source, "file": None, "line": 1}]
