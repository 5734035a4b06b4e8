"""Synchronous calls: one call, run as a task within the synchronous call timeout.

Code capture makes such calls, so this module must not import `Function`, directly or through a call config.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from blockdb._client.jobs import generate_id, submit_tasks
from blockdb._client.terminal import ProgressDisplay
from blockx._jobs import Job, to_timeout_ms
from blockx_runtime._native import connect
from blockx_runtime.errors import FunctionInvokeError

_WAIT_MARGIN_SECONDS = 1.0


class CallResult(NamedTuple):
    """The result of `blockx.function.invoke`."""

    value: Any
    """The function's return value."""
    output: str
    """The text that the function printed."""


def run_sync_call(function_json: dict[str, Any], arguments: tuple[Any, ...], timeout: float | None) -> CallResult:
    """Calls the function that `function_json` specifies, by the id in "function" or by its "code".

    Raises:
        FunctionInvokeError: The call failed, or did not finish within `timeout` seconds.
    """
    timeout = timeout or connect().sync_call_timeout_ms / 1000
    timeout_ms = to_timeout_ms(timeout)
    task = {
        "id": f"sync-call-{generate_id()}",
        "functionCallConfig": {"type": "CallListCallConfig", "config": function_json | {"callList": [arguments]}},
        "resultHandler": {"type": "ReturnValueResultHandler"},
        "taskTimeoutMs": timeout_ms,
        "callTimeoutMs": timeout_ms,
    }
    runtime, [job_id] = submit_tasks([task])
    job = Job(job_id, runtime)
    function_id = function_json.get("function") or ""
    try:
        # The task's timeout excludes the time that the task is queued, so the wait needs its own timeout.
        task_result, return_values = job.result(show_output=False, timeout=timeout + _WAIT_MARGIN_SECONDS)
    except TimeoutError as error:
        job.cancel()
        message = f"{function_id!r} exceeded its timeout of {timeout:g} s: {error}"
        raise FunctionInvokeError(message, function_id, "TIMED_OUT") from None
    if failure := task_result.failure:
        function_id = function_id or failure.function_id or ""
        message = f"{function_id!r} failed with {failure}"
        raise FunctionInvokeError(message, function_id, failure.code, task_result.output)
    return CallResult(return_values[0], task_result.output)


def call_and_print_output(function_json: dict[str, Any], arguments: tuple[Any, ...]) -> Any:
    """Like `run_sync_call` with the default timeout, but prints the function's output and returns only its value."""
    try:
        result = run_sync_call(function_json, arguments, None)
    except FunctionInvokeError as error:
        ProgressDisplay().print_function_output(error.output)
        raise
    ProgressDisplay().print_function_output(result.output)
    return result.value
