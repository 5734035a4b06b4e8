"""The pools that a Uniswap V2 factory creates from `first_block` onwards, with their swaps and prices."""

import os

from follow import CHAIN, EVENT_TABLE, run_pipelines

import blockdb
from blockx import Pipeline, Trigger

FACTORY = os.environ.get("FACTORY", "0x5c69bee701ef814a2b6a3edd4b1652cb9cc5aa6f").lower()
PAIR_CREATED_EVENT = "PairCreated(address indexed token0, address indexed token1, address pair, uint256 count)"
SWAP_EVENT = "Swap(address indexed sender, uint256 in0, uint256 in1, uint256 out0, uint256 out1, address indexed to)"
SYNC_EVENT = "Sync(uint112 reserve0, uint112 reserve1)"

# A lookup reads the state at the end of the row's block, so it finds a pool that was created in the same block.
POOLS = blockdb.NormalTable(f"dex.pool.{CHAIN}")


def decode_pool(log):
    event = log["params"]
    return {"id": event["pair"], "token0": event["token0"], "token1": event["token1"]}


def decode_swap(log):
    if POOLS.get(log["address"]) is None:
        return None
    event = log["params"]
    return {"pool": log["address"], "amount0": event["in0"] - event["out0"], "amount1": event["in1"] - event["out1"]}


def compute_price(log):
    """Returns the price of one base unit of token0, in base units of token1."""
    event = log["params"]
    if POOLS.get(log["address"]) is None or event["reserve0"] == 0:
        return None
    return {"id": log["address"], "price": event["reserve1"] / event["reserve0"]}


pools = blockdb.create_table(f"dex.pool.{CHAIN}", kind="normal", columns={"token0": "ADDRESS", "token1": "ADDRESS"})
swaps = blockdb.create_table(
    f"dex.swap.{CHAIN}", kind="block_event", columns={"pool": "ADDRESS", "amount0": "BIGNUM", "amount1": "BIGNUM"}
)
prices = blockdb.create_table(f"dex.price.{CHAIN}", kind="block_state", columns={"price": "FLOAT"})
run_pipelines(
    Pipeline([Trigger(EVENT_TABLE, decode_pool, event=PAIR_CREATED_EVENT, filter=f"address = '{FACTORY}'")], pools),
    Pipeline([Trigger(EVENT_TABLE, decode_swap, event=SWAP_EVENT)], swaps, depends=[pools]),
    Pipeline([Trigger(EVENT_TABLE, compute_price, event=SYNC_EVENT)], prices, depends=[pools]),
)
