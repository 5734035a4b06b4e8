"""Each token's name, symbol, decimals and supply, read from its contract at the block of its latest transfer."""

from follow import CHAIN, EVENT_TABLE, run_pipelines

import blockdb
from blockx import Pipeline, Trigger
from blockx.evm import EVM, Call

TRANSFER_EVENT = "Transfer(address indexed from, address indexed to, uint256 value)"
GETTERS = {
    "name": "name()(string)",
    "symbol": "symbol()(string)",
    "decimals": "decimals()(uint8)",
    "supply": "totalSupply()(uint256)",
}


def read_metadata(log):
    # Identical calls in one block are sent to the node once. A getter that the token does not implement returns None.
    calls = [Call(log["address"], getter) for getter in GETTERS.values()]
    values = EVM(CHAIN).call_many(calls, raise_on_error=False)
    return {"id": log["address"], **dict(zip(GETTERS, values, strict=True))}


tokens = blockdb.create_table(
    f"token.metadata.{CHAIN}",
    kind="normal",
    columns={"name": "STRING", "symbol": "STRING", "decimals": "INT", "supply": "UINT256"},
)
run_pipelines(Pipeline([Trigger(EVENT_TABLE, read_metadata, event=TRANSFER_EVENT)], tokens))
