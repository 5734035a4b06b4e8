"""ERC-20 transfers from a chain's logs. Edit `transfer` and run this again."""

from typing import Any

import blockdb
from blockx import SOURCE_ROW, Function, Pipeline, Trigger

TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


def transfer(row: dict[str, Any]) -> dict[str, Any] | None:
    # An ERC-721 transfer has the same topic0, and a fourth topic.
    if row["topic0"] != TRANSFER or row["topic2"] is None or row["topic3"] is not None:
        return None
    return {
        "token": row["address"],
        "sender": "0x" + row["topic1"][26:],
        "receiver": "0x" + row["topic2"][26:],
        "amount": int(row["data"], 16),
    }


blockdb.create_table(
    "token.transfer.sample",
    kind="block_event",
    columns={"token": "ADDRESS", "sender": "ADDRESS", "receiver": "ADDRESS", "amount": "UINT256"},
)
pipe = Pipeline(
    triggers=[Trigger(table="chain.event.sample", func=Function(transfer), params=[SOURCE_ROW])],
    target_table="token.transfer.sample",
)
print(pipe.backfill(block_start=1))

blockdb.sql(
    """
    select token, count(*) as transfers, sum(amount) as volume
    from "token.transfer.sample" group by token order by transfers desc limit 5
    """
).show(max_width=200, max_col_width=80)
