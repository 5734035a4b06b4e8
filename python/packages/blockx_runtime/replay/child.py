"""The sandboxed process of `blockx replay`. Its standard input is a socket to the parent, and it has no terminal."""

from __future__ import annotations

import builtins
import io
import os
import sys
from functools import partial
from typing import Any

from blockx_runtime import _native
from blockx_runtime.executor import get_readable_paths
from blockx_runtime.replay import protocol
from blockx_runtime.replay.call import CallbackWriter, Invocation, ReplayHost, run_call

_SOCKET_FD = 0
_FORWARDED_ERRORS = protocol.READ_ERRORS | {"EOFError": EOFError, "KeyboardInterrupt": KeyboardInterrupt}


def _send_message(*fields: Any) -> None:
    unsent = memoryview(protocol.encode_message(*fields))
    while unsent:
        unsent = unsent[os.write(_SOCKET_FD, unsent) :]


def _receive_message() -> Any:
    return protocol.decode_payload(protocol.read_payload(partial(os.read, _SOCKET_FD)))


def _call_parent(method: str, *arguments: Any) -> Any:
    _send_message(method, *arguments)
    error_name, value = _receive_message()
    if error_name is not None:
        raise _FORWARDED_ERRORS[error_name](value)
    return value


class _RemoteHost(ReplayHost):
    def __init__(self, allow_packages: list[str]) -> None:
        self.allow_packages = allow_packages

    def __getattr__(self, method: str) -> Any:
        return partial(_call_parent, method)


def _read_debugger_input(prompt: object = "", /) -> str:
    return str(_call_parent("input", str(prompt)))


def main(standard_library_paths: list[str], package_paths: list[str]) -> None:
    sys.dont_write_bytecode = True
    memory_mb, allow_packages = _receive_message()
    sandbox_error = _native.enter_sandbox(
        get_readable_paths(standard_library_paths, package_paths), sys.path, memory_mb, _SOCKET_FD
    )
    _send_message("ready", sandbox_error)
    invocation = Invocation(*_receive_message())

    write_output = partial(_send_message, "output")
    sys.stdin = io.StringIO()
    sys.stdout = CallbackWriter(write_output)
    sys.stderr = CallbackWriter(write_output)
    builtins.input = _read_debugger_input
    try:
        run_call(_RemoteHost(allow_packages), invocation, write_output, lambda outcome: _send_message("done", *outcome))
    finally:
        # The interpreter writes an uncaught exception here, and the parent quotes it.
        sys.stderr = sys.__stderr__
    os._exit(0)
