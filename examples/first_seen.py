"""A normal table with a condition: the block in which each contract first emitted a log."""

import sample_chain

import blockdb
from blockx import Pipeline, Trigger


def extract_first_seen(log):
    return {"id": log["address"], "first_block": log["block_height"], "first_tx": log["tx_id"]}


sample_chain.import_blocks()
table = blockdb.create_table(
    "contract.first_seen.demo", kind="normal", columns={"first_block": "BLOCKHEIGHT", "first_tx": "TXID"}
)
keep_earliest = {"column": "first_block", "policy": "UpdateIfSmaller"}
Pipeline([Trigger("chain.event.demo", extract_first_seen)], table, condition=keep_earliest).backfill(block_start=1)

usdc = blockdb.NormalTable("contract.first_seen.demo").get(sample_chain.USDC)
print(f"USDC first logged in block {usdc['first_block']}, in {usdc['first_tx']}")
