"""Commands that call saved functions, and show and cancel jobs."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from typing import Any

import blockx
from blockdb._client.terminal import ProgressDisplay
from blockx._jobs import add_job_state
from blockx.cli import output
from blockx.cli.arguments import CommandRegistry
from blockx_runtime._native import connect


def register_commands(commands: CommandRegistry) -> None:
    parser = commands.add_command("call", call_function)
    parser.add_argument("function_id")
    parser.add_argument("arguments", nargs="*", metavar="ARGUMENT", help="JSON, or else text")
    parser.add_argument("--timeout", type=float, metavar="SECONDS")
    commands.add_command("status", show_status).add_argument(
        "job", nargs="?", help="a job's id; with none, the newest jobs"
    )
    commands.add_command("cancel", cancel_job, has_json_output=False).add_argument("job")


def _parse_argument(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text


def call_function(options: Namespace) -> None:
    """Call a saved function and print its result."""
    sys.set_int_max_str_digits(0)
    try:
        value, function_output = blockx.function.invoke(
            options.function_id, *map(_parse_argument, options.arguments), timeout=options.timeout
        )
    except blockx.FunctionInvokeError as error:
        ProgressDisplay().print_function_output(error.output)
        raise
    if not options.json:
        ProgressDisplay().print_function_output(function_output)
    output.print_json({"result": value, "output": function_output} if options.json else value)


def show_status(options: Namespace) -> None:
    """Show backfills and tasks."""
    if options.job:
        jobs = [blockx.Job(options.job).status()]
    else:
        jobs = [add_job_state(job) for job in connect().call("list_jobs", limit=20)]
    if options.json:
        return output.print_json(jobs[0] if options.job else jobs)
    output.print_jobs(jobs)
    if options.job:
        ProgressDisplay().print_delay(jobs[0]["delay"])


def cancel_job(options: Namespace) -> None:
    """Stop a job. The spans that it has committed stay."""
    blockx.Job(options.job).cancel()
