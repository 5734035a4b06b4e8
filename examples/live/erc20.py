"""Every ERC-20 transfer, and each holder's balance derived from the transfers since `first_block`."""

from follow import CHAIN, EVENT_TABLE, run_pipelines

import blockdb
from blockx import Pipeline, Trigger

TRANSFER_EVENT = "Transfer(address indexed from, address indexed to, uint256 value)"


def decode_transfer(log):
    event = log["params"]
    return {"token": log["address"], "sender": event["from"], "receiver": event["to"], "amount": event["value"]}


def compute_balance_changes(row):
    token = row["token"]
    changes = [(row["sender"], -row["amount"]), (row["receiver"], row["amount"])]
    return [
        {"id": f"{token}:{holder}", "token": token, "holder": holder, "balance": change} for holder, change in changes
    ]


transfers = blockdb.create_table(
    f"token.transfer.{CHAIN}",
    kind="block_event",
    columns={"token": "ADDRESS", "sender": "ADDRESS", "receiver": "ADDRESS", "amount": "UINT256"},
)
balances = blockdb.create_table(
    f"token.balance.{CHAIN}",
    kind="block_state",
    columns={"token": "ADDRESS", "holder": "ADDRESS", "balance": "BIGNUM"},
    merge={"balance": "sum"},
)
run_pipelines(
    Pipeline([Trigger(EVENT_TABLE, decode_transfer, event=TRANSFER_EVENT)], transfers),
    Pipeline([Trigger(transfers, compute_balance_changes)], balances),
)
