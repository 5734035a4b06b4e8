"""`blockx init`."""

from __future__ import annotations

import shlex
from argparse import Namespace
from pathlib import Path

from blockdb._client.terminal import escape_for_terminal
from blockx.cli.arguments import CommandRegistry

_PROJECT_FILES = ("pipeline.py", "test_pipeline.py", "blockx.toml", ".gitignore", "README.md")


def register_commands(commands: CommandRegistry) -> None:
    parser = commands.add_command("init", create_project, has_json_output=False)
    parser.add_argument("directory", nargs="?", default=".", type=Path, help="the project directory (.)")


def create_project(options: Namespace) -> None:
    """Write a small working project with a test. Existing files are not overwritten."""
    from importlib import resources

    directory: Path = options.directory
    directory.mkdir(parents=True, exist_ok=True)
    for name in _PROJECT_FILES:
        template = resources.files("blockx").joinpath("templates", "project", f"{name.lstrip('.')}.template")
        content = template.read_bytes()
        try:
            with open(directory / name, "xb") as file:
                file.write(content)
            print(escape_for_terminal(f"wrote {directory / name}"))
        except FileExistsError:
            hint = "; add .blockx/ to it" if name == ".gitignore" else ""
            print(escape_for_terminal(f"kept {directory / name}, which was already there{hint}"))
    cd_command = "" if directory == Path() else f"cd {shlex.quote(str(directory))} && "
    print(
        escape_for_terminal(f"\nNext, run its test, which needs no node:\n  {cd_command}pip install pytest && pytest")
    )
