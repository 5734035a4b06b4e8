"""The node for docs/tutorial.md: anvil with one token and a few past transfers. Pressing Enter sends a transfer."""

import sys
import tempfile
from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(EXAMPLES_DIRECTORY), str(EXAMPLES_DIRECTORY.parent / "deploy")]

from contracts import Chain  # noqa: E402

from stack.anvil import Anvil  # noqa: E402

AMOUNTS_BY_HEIGHT = {500: 250, 1500: 0, 2005: 40}


def main():
    with tempfile.TemporaryDirectory() as directory, Anvil(Path(directory), "--prune-history") as anvil:
        chain = Chain(anvil)
        token = chain.deploy_contract("Token", "Gold", "GLD", 18, 5000)
        for height, amount in AMOUNTS_BY_HEIGHT.items():
            chain.mine_blocks(height - 1 - chain.height)
            token.send_transaction("transfer", chain.accounts[1], amount)
        print(f"export BLOCKX_RPC_DEV={anvil.url}", flush=True)
        for _ in sys.stdin:
            token.send_transaction("transfer", chain.accounts[1], 7)
            print(f"Sent a transfer in block {chain.height}", flush=True)


if __name__ == "__main__":
    main()
