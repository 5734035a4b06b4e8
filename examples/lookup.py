"""A function that reads a table: transfer amounts scaled by each token's decimals, for the tokens in a lookup table."""

import sample_chain

import blockdb
from blockx import Pipeline, Trigger

TOKENS = blockdb.NormalTable("token.info.demo")


def scale_amount(log):
    token = TOKENS.get(log["address"])
    if token is None:
        return None
    return {"symbol": token["symbol"], "units": int(log["data"], 16) / 10 ** token["decimals"]}


sample_chain.import_blocks()
token_info = blockdb.create_table("token.info.demo", kind="normal", columns={"symbol": "STRING", "decimals": "INT"})
token_info.upsert([{"id": sample_chain.USDC, "symbol": "USDC", "decimals": 6}])

table = blockdb.create_table("token.units.demo", kind="block_event", columns={"symbol": "STRING", "units": "FLOAT"})
pipeline = Pipeline([Trigger("chain.event.demo", scale_amount, filter=sample_chain.ERC20_TRANSFERS)], table)
pipeline.backfill(block_start=1)

# This upsert makes the spans that looked up WETH stale, including lookups that found no row. Reading those spans
# raises StaleError until the backfill reruns them.
token_info.upsert([{"id": sample_chain.WETH, "symbol": "WETH", "decimals": 18}])
pipeline.backfill(block_start=1)

query = 'select symbol, count(*), sum(units) from "token.units.demo" group by 1 order by 1'
for symbol, count, units in blockdb.sql(query).fetchall():
    print(f"{symbol}: {count} transfers, {units:,.0f} in all")
