"""The child process of `blockx replay --file`: runs a script with side effects disabled, and captures its function.

The arguments are the script's path and the function's name. The result is one JSON object on standard output, with the
keys "code", "error" and "warnings".
"""

from __future__ import annotations

import ast
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NoReturn, TextIO
from unittest.mock import patch

from blockx._function import Function
from blockx._replay.read_only import BlockedOperation, disable_side_effects
from blockx_runtime.errors import BlockXError

_GUARD_NAME = "__blockx_guard_statement__"
_MAIN_CONDITIONS = ("__name__ == '__main__'", "'__main__' == __name__")


def main() -> None:
    script_path, function_name = sys.argv[1:]
    report_stream = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    # The script's output would corrupt the report, and is not part of the replayed call.
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, sys.stdout.fileno())
    os.dup2(null_descriptor, sys.stderr.fileno())
    _ScriptRunner(Path(script_path), function_name, report_stream).run()


class _ScriptRunner:
    """Runs a script as `__main__` until it passes the function to `Function`, or else until it ends."""

    def __init__(self, script_path: Path, function_name: str, report_stream: TextIO) -> None:
        self._script_path = script_path
        self._absolute_path = str(script_path.absolute())
        self._function_name = function_name
        self._report_stream = report_stream
        self._module = ModuleType("__main__")
        self._statement_line = 0
        self._warnings_by_line: dict[int, str] = {}

    def run(self) -> NoReturn:
        try:
            script_code = _compile_script(self._absolute_path)
        except (OSError, SyntaxError, ValueError) as error:
            self._report_and_exit(error=f"{self._script_path}: {error}")
        vars(self._module).update({"__file__": self._absolute_path, _GUARD_NAME: self._guard_statement})
        sys.modules["__main__"] = self._module
        sys.argv = [self._absolute_path]
        sys.path.insert(0, os.path.dirname(self._absolute_path))
        self._intercept_capture()
        disable_side_effects(lambda operation: self._add_warning(f"{operation} is disabled during a replay"))
        exec(script_code, vars(self._module))
        self._capture_and_exit()

    def _find_function(self) -> Any:
        """Returns the script's callable with the requested name, or else the one named `_`, or None."""
        candidates = (vars(self._module).get(name) for name in (self._function_name, "_"))
        return next(filter(callable, candidates), None)

    def _intercept_capture(self) -> None:
        """Stops the script once it captures the function, since later statements cannot affect the captured code."""
        original_init = Function.__init__

        def init_and_report(function: Function, func: Callable[..., Any] | None = None, **options: Any) -> None:
            original_init(function, func, **options)
            if func is not None and func is self._find_function():
                self._report_and_exit(code=function.code)

        patch.object(Function, "__init__", init_and_report).start()

    @contextmanager
    def _guard_statement(self, line: int) -> Iterator[None]:
        """Wraps the top-level statement at `line`, and decides whether the script continues if the statement raises."""
        self._statement_line = line
        try:
            yield
        except BlockedOperation:
            pass
        except SystemExit as exit_request:
            if exit_request.code:
                self._add_warning(f"the script, which gets no arguments, exited with {exit_request.code!r}")
            if self._find_function() is not None:
                self._capture_and_exit()
        except Exception as error:
            description = f"{type(error).__name__}: {error}"
            # Once a statement has been interrupted, later statements may fail only because they depend on it.
            if not self._warnings_by_line:
                self._report_and_exit(error=f"{self._script_path}, line {line}: {description}")
            self._add_warning(description)

    def _add_warning(self, reason: str) -> None:
        line = self._statement_line
        self._warnings_by_line.setdefault(line, f"{self._script_path}, line {line}: {reason}")

    def _capture_and_exit(self) -> NoReturn:
        function = self._find_function()
        if function is None:
            self._report_and_exit(
                error=f"{self._script_path} does not define the function that failed; pass its name with --function"
            )
        try:
            code = Function(function).code
        except (BlockXError, BlockedOperation) as error:
            self._report_and_exit(error=str(error))
        self._report_and_exit(code=code)

    def _report_and_exit(self, *, code: dict[str, Any] | None = None, error: str | None = None) -> NoReturn:
        report = {"code": code, "error": error, "warnings": list(self._warnings_by_line.values())}
        json.dump(report, self._report_stream)
        self._report_stream.flush()
        # A normal exit would wait for the script's threads, and run its `finally` blocks and exit handlers.
        os._exit(0)


def _compile_script(path: str) -> CodeType:
    tree = ast.parse(Path(path).read_bytes(), path)
    tree.body = [_add_guard(statement) for statement in tree.body]
    return compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)


def _add_guard(statement: ast.stmt) -> ast.stmt:
    """Wraps `statement` in `with _guard_statement(line)`. The body of a `__main__` check counts as top-level code."""
    match statement:
        case ast.ImportFrom(module="__future__") | ast.Expr(value=ast.Constant()):
            # Only a docstring may precede a future import, and neither may be nested.
            return statement
        case ast.If() if ast.unparse(statement.test) in _MAIN_CONDITIONS:
            statement.body = [_add_guard(inner) for inner in statement.body]
            return statement
    guard = ast.Call(ast.Name(_GUARD_NAME, ast.Load()), [ast.Constant(statement.lineno)], [])
    return ast.copy_location(ast.With([ast.withitem(guard)], [statement]), statement)
