"""Pipeline functions and a driver script shared by the live tests."""

import blockdb

from .tables import LOG_TABLE, SUM_TABLE

COPY_TABLE = "live.copy.dev"
DRIVER_SCRIPT = f"""
import blockx
source = "def _(log):\\n    return {{'id': '0x' + log['topic2'][-40:], 'amount': int(log['data'], 16)}}\\n"
blockx.Pipeline([blockx.Trigger("{LOG_TABLE}", blockx.Function(source_code=source))], "{SUM_TABLE}").update()
"""


def copy_row(row):
    return {"id": row["id"], "amount": row["amount"]}


def look_up_receiver(log):
    return copy_row(blockdb.NormalTable("live.last.dev").get("0x" + log["topic2"][-40:]))


def fail_at_block_25(log):
    if log["block_height"] == 25:
        raise ValueError("block 25 is rejected")
    return {"id": "0x" + log["topic2"][-40:], "amount": int(log["data"], 16)}
