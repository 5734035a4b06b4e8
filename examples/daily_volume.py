"""A summed time table: each token's volume for each UTC day."""

import sample_chain

import blockdb
from blockx import Pipeline, Trigger


def extract_volume(log):
    return {"id": log["address"], "volume": int(log["data"], 16), "transfers": 1}


sample_chain.import_blocks()
table = blockdb.create_table(
    "token.daily_volume.demo",
    kind="time",
    bucket="1d",
    columns={"volume": "UINT256", "transfers": "INT"},
    merge={"volume": "sum", "transfers": "sum"},
)
trigger = Trigger("chain.event.demo", extract_volume, filter=sample_chain.ERC20_TRANSFERS)
Pipeline([trigger], table).backfill(block_start=1)

query = f"""
    select time_at, volume, transfers from "token.daily_volume.demo"
    where id = '{sample_chain.WETH}' order by time_at
"""
for day, volume, transfer_count in blockdb.sql(query).fetchall():
    print(f"{day:%Y-%m-%d}: {volume} in {transfer_count} WETH transfers")
