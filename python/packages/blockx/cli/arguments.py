"""Subcommand registration and argument types."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import TypeAlias

CommandHandler: TypeAlias = Callable[[argparse.Namespace], int | None]


class CommandRegistry:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(
        self, name: str, handler: CommandHandler, *, has_json_output: bool = True
    ) -> argparse.ArgumentParser:
        """Registers `handler` as the subcommand `name`, with its docstring as the help text."""
        parser = self._subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        parser.set_defaults(handler=handler)
        if has_json_output:
            parser.add_argument("--json", action="store_true", help="print JSON")
        return parser


def parse_open_range(text: str) -> tuple[int | None, int | None]:
    """Parses the inclusive range `A:B`, in which either end may be omitted. A single height `A` means `A:A`."""
    match = re.fullmatch(r"(?P<first>\d{1,16})?(?P<colon>:)?(?P<last>\d{1,16})?", re.sub(r"[_,\s]", "", text))
    if not match or not (match["first"] or match["last"]) or (match["last"] and not match["colon"]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range of heights such as 18000001:18001000")
    first = int(match["first"]) if match["first"] else None
    last = int(match["last"]) if match["last"] else None
    if not match["colon"]:
        last = first
    if first is not None and last is not None and first > last:
        raise argparse.ArgumentTypeError(f"{text!r} starts after its end")
    return first, last


def parse_closed_range(text: str) -> tuple[int, int]:
    """Parses the inclusive range `A:B`, in which both ends are required."""
    first, last = parse_open_range(text)
    if first is None or last is None:
        raise argparse.ArgumentTypeError(f"{text!r} needs both ends, such as 18000001:18001000")
    return first, last
