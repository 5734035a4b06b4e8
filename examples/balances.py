"""A summed state table: the function returns balance changes, and a read returns a holder's total at any block."""

import sample_chain

import blockdb
from blockx import Pipeline, Trigger


def compute_balance_changes(log):
    token = log["address"]
    amount = int(log["data"], 16)
    sender = "0x" + log["topic1"][-40:]
    receiver = "0x" + log["topic2"][-40:]
    return [
        {"id": f"{token}:{sender}", "token": token, "holder": sender, "balance": -amount},
        {"id": f"{token}:{receiver}", "token": token, "holder": receiver, "balance": amount},
    ]


sample_chain.import_blocks()
table = blockdb.create_table(
    "token.balance.demo",
    kind="block_state",
    columns={"token": "ADDRESS", "holder": "ADDRESS", "balance": "BIGNUM"},
    merge={"balance": "sum"},
)
trigger = Trigger("chain.event.demo", compute_balance_changes, filter=sample_chain.ERC20_TRANSFERS)
Pipeline([trigger], table).backfill(block_start=1)

for block in (1000, 3000):
    balances = blockdb.StateTable("token.balance.demo", block=block)
    [top_holder] = balances.find({"token": sample_chain.WETH}, order_by="-balance", limit=1)
    print(f"At block {block}, {top_holder['holder']} holds the most WETH: {top_holder['balance']}")
