"""Runs a replayed call in a sandboxed child process, and serves its reads, output and debugger input."""

from __future__ import annotations

import signal
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from blockdb._client.terminal import escape_for_terminal, write_escaped
from blockx._replay.host import DriverHost
from blockx_runtime import launch
from blockx_runtime._native import Runtime
from blockx_runtime.errors import BlockXError
from blockx_runtime.replay import protocol
from blockx_runtime.replay.call import Invocation, Outcome

_STARTUP_TIMEOUT_SECONDS = 60
_EXIT_TIMEOUT_SECONDS = 2
_MAX_STDERR_BYTES = 4096
_HOST_METHODS = ("get", "get_many", "find", "read_chain", "get_saved_function", "check_records")


class _ChildError(BlockXError):
    """The child process crashed, timed out or violated the protocol."""


def run_sandboxed(
    runtime: Runtime,
    host: DriverHost,
    invocation: Invocation,
    timeout_seconds: float,
    report: Callable[[Outcome], object],
) -> Outcome:
    """The sandboxed counterpart of `run_call`. The child has exited by the time that this returns or raises."""
    with ExitStack() as cleanup:
        child = _SandboxProcess(cleanup, host, runtime.executor_memory_mb)
        if sandbox_error := child.enter_sandbox():
            if runtime.is_fleet:
                raise BlockXError(
                    f"cannot sandbox the function: {sandbox_error}. If you trust its code, pass --no-sandbox"
                )
            warnings.warn(f"the function is not fully sandboxed: {sandbox_error}", stacklevel=1)
        try:
            outcome = child.run_call(invocation, timeout_seconds)
        except _ChildError as error:
            outcome = Outcome(error=str(error))
            report(outcome)
            return outcome
        report(outcome)
        if outcome.error is not None and invocation.use_debugger:
            child.relay_debugger()
        return outcome


class _SandboxProcess:
    """The child process. Its messages after `ready` are untrusted, since the function can write to the socket."""

    def __init__(self, cleanup: ExitStack, host: DriverHost, memory_mb: int) -> None:
        self._host = host
        self._memory_mb = memory_mb
        self._deadline: float | None = None
        self._timeout_message = ""
        self._request_hashes: set[int] = set()
        self._stderr = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._socket, child_socket = map(cleanup.enter_context, socket.socketpair())
        program, arguments, environment = launch.build_command(host.allow_packages, "blockx_runtime.replay.child")
        with child_socket:
            self._process = subprocess.Popen(
                [program, *arguments],
                env=dict(environment),
                cwd="/",
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                # The child has no controlling terminal, so Ctrl-C reaches only this process.
                start_new_session=True,
            )
        cleanup.callback(self._process.wait)
        cleanup.callback(self._process.kill)

    def enter_sandbox(self) -> str | None:
        """Returns the reason if the kernel could not apply every restriction. The child has no user code yet."""
        self._set_timeout(_STARTUP_TIMEOUT_SECONDS, f"the sandbox did not start within {_STARTUP_TIMEOUT_SECONDS} s")
        self._send_message(self._memory_mb, self._host.allow_packages)
        match self._receive_message():
            case ("ready", str() | None as sandbox_error):
                return sandbox_error
        raise _create_protocol_error("expected 'ready'")

    def run_call(self, invocation: Invocation, timeout_seconds: float) -> Outcome:
        self._set_timeout(
            timeout_seconds,
            f"the function exceeded its timeout of {timeout_seconds:g} s (call_timeout, or BLOCKX_CALL_TIMEOUT_MS)",
        )
        self._send_message(*invocation)
        while True:
            match self._receive_message():
                case ("output", str(text)):
                    write_escaped(sys.stderr, text)
                case ("done", result, str() | None as error, str() | None as traceback):
                    return Outcome(result, error, traceback)
                case _:
                    raise _create_protocol_error("expected 'output', 'done' or a read")

    def relay_debugger(self) -> None:
        """Relays the debugger's output and prompts, with no timeout, until the child exits."""
        self._deadline = None
        if sys.stdin is not None and sys.stdin.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401 (gives `input` line editing and history)
        try:
            while True:
                match self._receive_message():
                    case ("output", str(text)):
                        write_escaped(sys.stdout, text)
                    case ("input", str(prompt)):
                        self._send_message(*_read_input(prompt))
                    case _:
                        raise _create_protocol_error("expected 'output', 'input' or a read")
        except _ChildError:
            if self._process.returncode != 0:
                raise

    def _set_timeout(self, seconds: float, message: str) -> None:
        self._deadline = time.monotonic() + seconds
        self._timeout_message = message

    def _receive_message(self) -> Any:
        """Serves reads until a message of another kind arrives, and returns that message."""
        while True:
            try:
                payload = protocol.read_payload(self._receive_bytes)
                message = protocol.decode_payload(payload)
            except protocol.ProtocolError as error:
                raise _create_protocol_error(str(error)) from None
            except EOFError:
                raise self._describe_exit() from None
            match message:
                case (str(method), *arguments) if method in _HOST_METHODS:
                    self._serve_read(method, arguments, hash(payload))
                case _:
                    return message

    def _serve_read(self, method: str, arguments: list[Any], request_hash: int) -> None:
        start_time = time.monotonic()
        response: tuple[str | None, Any]
        try:
            response = None, getattr(self._host, method)(*arguments)
        except tuple(protocol.READ_ERRORS.values()) as error:
            error_name = next(name for name, base in protocol.READ_ERRORS.items() if isinstance(error, base))
            response = error_name, str(error)
        # Slow storage must not cause a timeout, but an infinite loop that repeats a read must.
        if self._deadline is not None and request_hash not in self._request_hashes:
            self._request_hashes.add(request_hash)
            self._deadline += time.monotonic() - start_time
        self._send_message(*response)

    def _receive_bytes(self, count: int) -> bytes:
        received: bytes = self._run_socket_operation(self._socket.recv, count)
        return received

    def _send_message(self, *fields: Any) -> None:
        self._run_socket_operation(self._socket.sendall, protocol.encode_message(*fields))

    def _run_socket_operation(self, operation: Callable[[Any], Any], argument: Any) -> Any:
        remaining_seconds = None if self._deadline is None else self._deadline - time.monotonic()
        if remaining_seconds is None or remaining_seconds > 0:
            self._socket.settimeout(remaining_seconds)
            try:
                return operation(argument)
            except TimeoutError:
                pass
            except ConnectionError:
                raise self._describe_exit() from None
        raise _ChildError(self._timeout_message)

    def _describe_exit(self) -> _ChildError:
        try:
            status = self._process.wait(_EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            return _create_protocol_error("it closed its socket without exiting")
        self._stderr.seek(max(self._stderr.seek(0, 2) - _MAX_STDERR_BYTES, 0))
        stderr = self._stderr.read().decode(errors="replace").strip()
        if "memory allocation of" in stderr:
            return _ChildError(
                f"the function ran out of memory ({self._memory_mb} MB, set by BLOCKX_EXECUTOR_MEMORY_MB)"
            )
        cause = f"exited with status {status}"
        if status < 0:
            cause = f"was terminated by signal {-status} ({signal.strsignal(-status)})"
        return _ChildError(f"the function's process {cause}" + (f": {stderr}" if stderr else ""))


def _create_protocol_error(detail: str) -> _ChildError:
    return _ChildError(f"protocol error from the function's process: {detail}")


def _read_input(prompt: str) -> tuple[str | None, str]:
    """Returns the response to an `input` request: the name of the exception to raise, or None and the line."""
    try:
        return None, input(escape_for_terminal(prompt))
    except (EOFError, KeyboardInterrupt) as error:
        return type(error).__name__, ""
