"""Commands that load from a node and manage live pipelines."""

from __future__ import annotations

import signal
from argparse import Namespace

import blockx
from blockx.cli import output
from blockx.cli.arguments import CommandRegistry, parse_open_range


def register_commands(commands: CommandRegistry) -> None:
    parser = commands.add_command("ingest", run_ingest)
    parser.add_argument("--chain", required=True, help="the chain whose node is at BLOCKX_RPC_<CHAIN>")
    parser.add_argument(
        "--blocks", required=True, type=parse_open_range, metavar="A:[B]", help="with no end, follow the head"
    )
    parser.add_argument("--tables", metavar="block,tx,event,trace", help="(all that the node has)")
    parser.add_argument("--address", action="append", help="only logs of these contracts")
    parser.add_argument("--topic0", action="append", help="only logs with these first topics")
    parser.add_argument("--into", metavar="TABLE", help="the table for the filtered logs")
    parser.add_argument("--max-rps", type=int, metavar="N", help="the maximum calls per second, across all workers")
    commands.add_command("pipelines", list_pipelines)
    commands.add_command("stop", stop_pipeline, has_json_output=False).add_argument(
        "pipeline", help="its id, or its table"
    )


def run_ingest(options: Namespace) -> None:
    """Load blocks, transactions, logs and traces from a node."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    block_start, block_end = options.blocks
    log_options = {"address": options.address, "topic0": options.topic0, "into": options.into}
    summary = blockx.ingest(
        options.chain, block_start or 0, block_end, options.tables, max_rps=options.max_rps, **log_options
    )
    if options.json:
        return output.print_json({name: getattr(summary, name) for name in ("succeeded", "skipped", "written_rows")})
    print(f"{summary.written_rows:,} rows in {summary.succeeded} spans ({summary.skipped} were already there)")


def list_pipelines(options: Namespace) -> None:
    """List the pipelines that are following the chain."""
    pipelines = blockx.pipelines()
    if options.json:
        return output.print_json(
            [
                pipeline._asdict() | {"failure": pipeline.failure and pipeline.failure._asdict()}
                for pipeline in pipelines
            ]
        )
    rows = [
        (
            pipeline.id,
            pipeline.table,
            "deployed" if pipeline.deployed else "update()",
            "-" if pipeline.height is None else pipeline.height,
            pipeline.lag,
            f"stopped at {pipeline.failure.code}: blockx retry {pipeline.job}" if pipeline.failure else "running",
        )
        for pipeline in pipelines
    ]
    output.print_table([("pipeline", "table", "run by", "height", "lag", "state")], rows)


def stop_pipeline(options: Namespace) -> None:
    """Stop a live pipeline. Its table is kept."""
    matches = [
        pipeline for pipeline in blockx.pipelines() if options.pipeline.lower() in (pipeline.id, pipeline.table.lower())
    ]
    if not matches:
        raise blockx.NotFoundError(f"no live pipeline has the id or table {options.pipeline!r}; see `blockx pipelines`")
    for pipeline in matches:
        pipeline.stop()
        print(f"Stopped pipeline {pipeline.id} of {pipeline.table}.")
