"""Captures a function from an edited script, for `blockx replay --file`."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

from blockx_runtime.errors import InvalidError

_RUNNER_COMMAND = (sys.executable, "-B", "-P", "-c", "from blockx._replay.script_runner import main; main()")


def find_entry_point_name(code: dict[str, Any]) -> str:
    """Returns the name that the entry point of the captured `code` had in its script, or "_" if that is unknown."""
    generated_source = "\n".join(part["source"] for part in code.get("parts", []) if not part["file"])
    name = generated_source.rpartition("\n_ = ")[2]
    while re.fullmatch(r"_blockx_\d+", name):
        name = _resolve_generated_variable(name, generated_source)
    return name if name.isidentifier() else "_"


def _resolve_generated_variable(variable: str, generated_source: str) -> str:
    patterns = (
        rf"{variable}\.__name__ = '(\w+)'",  # A decorator's wrapper.
        rf"from \S+ import (\w+) as {variable}",
        rf"{variable} = \w+\(\w+, \w+\)\((\w+)\)",  # An `lru_cache` wrapper.
        rf"{variable} = (\w+)",
    )
    for pattern in patterns:
        if match := re.search(f"^{pattern}$", generated_source, re.MULTILINE):
            return match[1]
    return "_"


def capture_from_script(script_path: Path, function_name: str, timeout_seconds: float) -> dict[str, Any]:
    """Runs a script with submissions and writes disabled, and returns the captured code of its `function_name`.

    The script runs in a child process, so that its threads and exit handlers cannot outlive the restrictions, and so
    that an infinite loop can be stopped. Each operation that was blocked produces a warning.

    Raises:
        InvalidError: The script fails, exceeds `timeout_seconds`, or does not define a function that can be captured.
    """
    command = [*_RUNNER_COMMAND, str(script_path), function_name]
    try:
        process = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=timeout_seconds)
    except subprocess.TimeoutExpired:
        raise InvalidError(
            f"running {script_path} exceeded the timeout of {timeout_seconds:g} s (BLOCKX_CALL_TIMEOUT_MS)"
        ) from None
    if process.returncode != 0 or not process.stdout:
        raise InvalidError(f"the process that runs {script_path} exited early, with status {process.returncode}")
    report = json.loads(process.stdout)
    for message in report["warnings"]:
        warnings.warn(message, stacklevel=1)
    if report["error"] is not None:
        raise InvalidError(report["error"])
    code: dict[str, Any] = report["code"]
    return code
