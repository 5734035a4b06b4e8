"""The command line shared by the examples in this directory. They require only a JSON-RPC node:

BLOCKX_RPC_ETH=https://... python erc20.py eth 21000000
"""

from argparse import ArgumentParser
from threading import Thread

import blockx

parser = ArgumentParser()
parser.add_argument("chain", help="the chain whose node is at BLOCKX_RPC_<CHAIN>")
parser.add_argument("first_block", type=int, help="the first block")
parser.add_argument("last_block", type=int, nargs="?", help="the last block; without it, follow the chain until Ctrl-C")
options = parser.parse_args()

CHAIN = options.chain
EVENT_TABLE = f"chain.event.{CHAIN}"


def run_pipelines(*pipelines):
    """Backfills `pipelines` in order, then follows the chain if there is no `last_block`.

    Each pipeline must come after the pipelines whose tables it reads.
    """
    initial_end_block = options.first_block if options.last_block is None else options.last_block
    blockx.ingest(CHAIN, options.first_block, initial_end_block, tables="event")
    for pipeline in pipelines:
        pipeline.backfill(options.first_block, options.last_block)
    if options.last_block is None:
        for pipeline in pipelines:
            Thread(target=pipeline.update, daemon=True).start()
        blockx.ingest(CHAIN, options.first_block, tables="event")
