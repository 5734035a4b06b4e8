"""`blockx demo`."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
from argparse import Namespace
from pathlib import Path

import blockx
from blockx.cli.arguments import CommandRegistry

_BLOCK_COUNT = 5000
_SCRIPT_NAME = "transfers.py"


def register_commands(commands: CommandRegistry) -> None:
    parser = commands.add_command("demo", run_demo, has_json_output=False)
    parser.add_argument(
        "directory", nargs="?", default="blockx-demo", type=Path, help="the output directory (blockx-demo)"
    )


def run_demo(options: Namespace) -> None:
    """Generate a sample chain and backfill its token transfers, in a separate directory."""
    from importlib import resources

    from blockx import sample

    directory: Path = options.directory
    directory.mkdir(parents=True, exist_ok=True)
    # Generated data must never reach a real home or a fleet.
    if (directory / "blockx.toml").exists():
        raise blockx.InvalidError(f"{directory} has a project's blockx.toml; use a separate directory for the demo")
    removed_variables = [name for name in ("BLOCKX_HOME", "BLOCKX_URL") if os.environ.pop(name, None)]
    os.environ.setdefault("BLOCKX_PROGRESS", "1")
    with contextlib.chdir(directory):
        print(f"1. Generating a mainnet-like chain of {_BLOCK_COUNT:,} blocks", flush=True)
        sample.generate("sample", 1, _BLOCK_COUNT)
        print("2. Importing it: blockx import sample --chain sample", flush=True)
        blockx.import_files("sample", "sample")
        script = Path(_SCRIPT_NAME)
        if not script.exists():
            script.write_text(resources.files("blockx").joinpath("templates", _SCRIPT_NAME).read_text())
        print(f"3. Running {_SCRIPT_NAME}", flush=True)
        runpy.run_path(str(script.absolute()), run_name="__main__")
    unset_command = f"unset {' '.join(removed_variables)}; " if removed_variables else ""
    print(f"\nNext, edit {directory / _SCRIPT_NAME} and run it again. Only what changed reruns:")
    print(f"  {unset_command}cd {directory} && {sys.executable} {_SCRIPT_NAME}")
