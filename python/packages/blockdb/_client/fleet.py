"""Checks at submission that a fleet's workers have the same Python and package versions as this process."""

from __future__ import annotations

import json
import re
import time
from functools import cache
from typing import Any, NamedTuple

from blockx_runtime import _native, launch
from blockx_runtime.errors import InvalidError

_CACHE_TTL_SECONDS = 2.0


class _CacheEntry(NamedTuple):
    runtime: _native.Runtime
    expiry_time: float
    environments: list[tuple[str, dict[str, Any]]]


_cache_entry: _CacheEntry | None = None


def _get_worker_environments(runtime: _native.Runtime) -> list[tuple[str, dict[str, Any]]]:
    """Returns a label and an environment for each worker, or the last known environment if no worker is running."""
    global _cache_entry
    if _cache_entry is None or _cache_entry.runtime is not runtime or time.monotonic() > _cache_entry.expiry_time:
        fleet = runtime.call("register_worker")
        environments = [(f"worker {worker['name']}", worker["environment"]) for worker in fleet["workers"]]
        expiry_time = time.monotonic() + _CACHE_TTL_SECONDS
        _cache_entry = _CacheEntry(runtime, expiry_time, environments or [("the fleet", fleet["environment"])])
    return _cache_entry.environments


@cache
def _get_local_environment(packages: tuple[str, ...]) -> dict[str, Any]:
    return launch.get_environment(list(packages))


def get_allowed_packages() -> list[str]:
    """Returns the packages that at least one worker lets functions import."""
    environments = _get_worker_environments(_native.connect())
    return sorted({name for _, environment in environments for name in environment["packages"]})


def check_environment(runtime: _native.Runtime, functions_json: Any) -> None:
    """Raises `InvalidError` if a worker has another version of Python, or of a package named in `functions_json`."""
    environments = _get_worker_environments(runtime)
    has_packages = any(environment["packages"] for _, environment in environments)
    code = json.dumps(functions_json, default=str) if has_packages else ""
    for worker_label, remote in environments:
        used_packages = [name for name in remote["packages"] if re.search(rf"\b{re.escape(name)}\b", code)]
        local = _get_local_environment(tuple(used_packages))
        versions = [("Python", local["python"], remote["python"])]
        # A package that is not installed locally has no local version to match.
        versions += [
            (name, version, remote["packages"][name]) for name, version in local["packages"].items() if version
        ]
        for name, local_version, remote_version in versions:
            if local_version != remote_version:
                raise InvalidError(
                    f"this process has {name} {local_version}, but {worker_label} has {remote_version or 'none'}, "
                    "so the function could behave differently there. Install the same version on both"
                )
