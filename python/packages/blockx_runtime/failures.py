"""Converts a function's exception to a task failure."""

from __future__ import annotations

from blockx_runtime.errors import BadRecord, BadValue


def describe_failure(error: BaseException, is_loading: bool = False) -> tuple[str, str, str | None]:
    """Returns the failure code, message and traceback for `error`.

    `is_loading` means that `error` was raised while loading the function, not during a call.
    """
    if isinstance(error, BadRecord):
        return "PLUGIN_FAILED", str(error), None
    if isinstance(error, BadValue):
        return "CALL_FAILED", str(error), None
    if isinstance(error, MemoryError):
        # Formatting a traceback would allocate, and the function may still hold all the memory.
        return "OUT_OF_MEMORY", "MemoryError: the function ran out of memory (BLOCKX_EXECUTOR_MEMORY_MB)", None
    from blockx_runtime.tracebacks import format_error

    message, traceback = format_error(error)
    if isinstance(error, SystemExit):
        message = f"the function exited ({message})"
    failure_code = "BUILDER_FAILED" if is_loading else "CALL_FAILED"
    return failure_code, message, None if traceback.strip() == message else traceback
