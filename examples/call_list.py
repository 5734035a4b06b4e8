"""The call list builder: run a function over your own arguments, and return the results or upsert them."""

import blockdb
from blockx import CallListCallConfig, ReturnValueResultHandler, TableUpsertsResultHandler, TaskBuilder


def compute_quote(pool, reserve_in, reserve_out):
    """Returns the output amount of a constant-product pool for an input of 1,000 units."""
    return {"id": pool, "amount_out": 1000 * reserve_out // (reserve_in + 1000)}


calls = CallListCallConfig(compute_quote, [["deep", 999_000, 2_000_000], ["shallow", 9_000, 18_000]])

quotes = TaskBuilder.build(calls, ReturnValueResultHandler()).submit().handler_result
print("Returned:", {quote["id"]: quote["amount_out"] for quote in quotes})

table = blockdb.create_table("pool.quote", kind="normal", columns={"amount_out": "UINT256"})
TaskBuilder.build(calls, TableUpsertsResultHandler(table)).submit()
print("Stored:", blockdb.NormalTable("pool.quote").get("deep"))
