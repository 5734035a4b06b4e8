"""An event table: one row for each ERC-20 transfer."""

import sample_chain

import blockdb
from blockx import Pipeline, Trigger


def decode_transfer(log):
    return {"token": log["address"], "receiver": "0x" + log["topic2"][-40:], "amount": int(log["data"], 16)}


sample_chain.import_blocks()
table = blockdb.create_table(
    "token.transfer.demo", kind="block_event", columns={"token": "ADDRESS", "receiver": "ADDRESS", "amount": "UINT256"}
)
trigger = Trigger("chain.event.demo", decode_transfer, filter=sample_chain.ERC20_TRANSFERS)
Pipeline([trigger], table).backfill(block_start=1)

query = 'select token, count(*) from "token.transfer.demo" group by 1 order by 2 desc limit 3'
for token, count in blockdb.sql(query).fetchall():
    print(f"{token}: {count} transfers")
