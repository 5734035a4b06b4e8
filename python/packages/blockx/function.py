"""Saved functions: store versions of a function under an id, and call them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from blockx._function import Function, as_function
from blockx._sync_call import CallResult, call_and_print_output, run_sync_call
from blockx_runtime._native import connect
from blockx_runtime.errors import FunctionInvokeError, InvalidError

__all__ = ["CallResult", "FunctionInvokeError", "call", "invoke", "save", "versions"]


def save(id: str, func: Function | Callable[..., Any] | str) -> int:
    """Saves `func`, a callable or source text, as the current version of `id`, and returns the version number.

    Raises:
        InvalidError: `func` cannot be captured, or is a `Function` that refers to a saved function.
    """
    if not isinstance(func, Function):
        func = Function(source_code=func) if isinstance(func, str) else Function(func)
    if func.code is None:
        raise InvalidError("save takes a function's code, not the id of a saved function")
    return int(connect().call("save_function", id=id, code=func.code)["version"])


def versions() -> dict[str, int]:
    """Returns the current version number of each saved function, by id."""
    return dict(connect().call("list_functions"))


def invoke(func: str | Function, *args: Any, timeout: float | None = None) -> CallResult:
    """Calls `func`, a saved function's id or a `Function`, and returns its result and printed output.

    `timeout` is in seconds, and defaults to `BLOCKX_SYNC_CALL_TIMEOUT_MS`.

    Raises:
        FunctionInvokeError: The call failed or timed out.
    """
    return run_sync_call(as_function(func).to_json("function"), args, timeout)


def call(id: str, *args: Any) -> Any:
    """Calls the saved function `id` and returns its result. Inside a function, this is a child call.

    Raises:
        FunctionInvokeError: The call failed or timed out.
    """
    return call_and_print_output(as_function(id).to_json("function"), args)
