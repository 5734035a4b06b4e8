"""The small generated chain that the examples run on."""

import tempfile

import blockx
from blockx import sample

TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
# An ERC-721 transfer has the same topic0, but also has topic3.
ERC20_TRANSFERS = f"topic0 = '{TRANSFER_TOPIC}' and topic2 is not null and topic3 is null"

WETH, USDC, USDT = (sample.token_address(rank) for rank in range(3))


def import_blocks():
    """Imports blocks 1 to 3000 as `chain.block.demo` and `chain.event.demo`."""
    with tempfile.TemporaryDirectory() as directory:
        sample.generate(directory, 1, 3000, logs_per_block=4)
        blockx.import_files(directory, chain="demo")
