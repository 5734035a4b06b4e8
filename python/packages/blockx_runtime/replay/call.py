"""Runs one replayed call in the current process: the sandboxed child, or the CLI with `--no-sandbox`."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, NamedTuple

from blockx_runtime import readers
from blockx_runtime.instance import FunctionInstance
from blockx_runtime.tracebacks import format_error, populate_linecache


class Invocation(NamedTuple):
    """The call to replay. `function` is a dict of `id` and `code`."""

    function: dict[str, Any]
    arguments: list[Any]
    use_debugger: bool


class Outcome(NamedTuple):
    """The call's return value, or its error message and traceback."""

    result: Any = None
    error: str | None = None
    traceback: str | None = None


class ReplayHost:
    """The scheduling half of the executor interface. Subclasses add the reads and `check_records`."""

    allow_packages: list[str]

    def run_outside_call(self, callback: Callable[[], Any]) -> Any:
        return callback()

    def get_call_counters(self) -> tuple[None, int, object]:
        """Reports new output on every call, which disables memoization so that each child call runs."""
        return None, 0, object()


class CallbackWriter(io.TextIOBase):
    """A text stream that passes each write to `callback`."""

    def __init__(self, callback: Callable[[str], object]) -> None:
        self._callback = callback

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._callback(text)
        return len(text)


def run_call(
    host: Any, invocation: Invocation, write_output: Callable[[str], object], report: Callable[[Outcome], object]
) -> Outcome:
    """Runs the call, passes its outcome to `report`, and then opens the debugger if it was requested."""
    readers.executor = host
    output = CallbackWriter(write_output)
    failure = None
    try:
        try:
            with redirect_stdout(output), redirect_stderr(output):
                loaded = FunctionInstance(host, invocation.function).loaded
                outcome = Outcome(loaded.context.copy().run(loaded.entry_point, *invocation.arguments))
                host.check_records(outcome.result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            failure = error
            outcome = Outcome(None, *format_error(error))
        report(outcome)
        if failure is not None and invocation.use_debugger:
            import pdb

            populate_linecache(failure)
            pdb.post_mortem(failure.__traceback__)
        return outcome
    finally:
        readers.executor = None
