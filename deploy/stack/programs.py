"""Locates the external programs that the stack uses, and installs the missing ones."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

SERVICES_DIRECTORY = Path(os.environ.get("BLOCKX_SERVICES") or Path(__file__).parents[2] / ".services").resolve()

_CONDA_PACKAGES = {
    "epmd": "rabbitmq-server",
    "helm": "kubernetes-helm",
    "initdb": "postgresql",
    "minio": "minio-server",
    "openssl": "openssl",
    "postgres": "postgresql",
    "prometheus": "prometheus",
    "rabbitmq-server": "rabbitmq-server",
    "rabbitmqctl": "rabbitmq-server",
    "redis-cli": "redis-server",
    "redis-server": "redis-server",
}

# Program name -> (package, glob pattern of the executable). npm selects a platform-specific package for anvil.
_NPM_PACKAGES = {
    "anvil": ("@foundry-rs/anvil", "node_modules/@foundry-rs/anvil-*/bin/anvil"),
    "solc": ("solc@0.8.30", "node_modules/solc/solc.js"),
}


class StackError(Exception):
    """A component of the stack failed to install, start or run."""


def get_program_path(name: str) -> Path:
    """Returns the path of the program `name`, such as `redis-server`, `helm` or `anvil`. Installs it if missing."""
    if name == "chromium":
        return _get_chromium_path()
    if name in _NPM_PACKAGES:
        package, pattern = _NPM_PACKAGES[name]
        directory = SERVICES_DIRECTORY / name
        installers = ["npm"]
        arguments = ["install", "--prefix", str(directory), "--ignore-scripts", "--no-audit", package]
    elif name in _CONDA_PACKAGES:
        package = _CONDA_PACKAGES[name]
        directory = SERVICES_DIRECTORY / package
        pattern = f"bin/{name}"
        installers = ["micromamba", "mamba", "conda"]
        arguments = ["create", "--yes", "--prefix", str(directory), "--override-channels", "-c", "conda-forge", package]
    else:
        known_names = ", ".join(["chromium", *_NPM_PACKAGES, *_CONDA_PACKAGES])
        raise StackError(f"unknown program {name}; expected one of {known_names}")
    _install_package(directory, installers, arguments)
    path = next(directory.glob(pattern), None)
    if path is None:
        raise StackError(f"the package in {directory} has no {name}")
    return path


def _get_chromium_path() -> Path:
    """Returns the `chromium` on PATH. It needs many system libraries, so it is installed with apt-get."""
    if not shutil.which("chromium") and os.geteuid() == 0 and shutil.which("apt-get"):
        SERVICES_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with open(SERVICES_DIRECTORY / "chromium.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            print("Installing chromium with apt-get", file=sys.stderr)
            environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            for arguments in (["update"], ["install", "--yes", "--no-install-recommends", "chromium"]):
                command = ["apt-get", "-o", "DPkg::Lock::Timeout=120", *arguments]
                result = subprocess.run(command, capture_output=True, text=True, env=environment)
                if result.returncode != 0:
                    raise StackError(f"cannot install chromium:\n{result.stdout}{result.stderr}")
    path = shutil.which("chromium")
    if path is None:
        raise StackError("the browser tests need `chromium` on PATH; on Debian, run `sudo apt-get install chromium`")
    return Path(path)


def _install_package(directory: Path, installers: list[str], arguments: list[str]) -> None:
    """Runs the first available installer once, under a file lock. Restarts an interrupted installation."""
    marker_file = directory / ".installed"
    if marker_file.exists():
        return
    SERVICES_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with open(SERVICES_DIRECTORY / f"{directory.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if marker_file.exists():
            return
        installer = next(filter(None, map(shutil.which, installers)), None)
        if installer is None:
            raise StackError(f"installing {directory.name} needs {' or '.join(installers)} on PATH")
        print(f"Installing {directory.name} in {directory}", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        result = subprocess.run([installer, *arguments], capture_output=True, text=True)
        if result.returncode != 0:
            raise StackError(f"cannot install {directory.name}:\n{result.stdout}{result.stderr}")
        marker_file.touch()
