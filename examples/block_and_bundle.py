"""The task API that pipelines are built on: preview a block, write it, and then write a whole bundle."""

import sample_chain

import blockdb
from blockx import BlockBundleCallConfig, BlockTableCallConfig, BlockTableWriteHandler, TaskBuilder, Trigger


def extract_contract(log):
    return {"contract": log["address"]}


def run_task(builder, writer):
    task_result, handler_result = TaskBuilder.build(builder, writer).submit()
    if not task_result.success:
        raise SystemExit(task_result.error)
    return handler_result


sample_chain.import_blocks()
table = blockdb.create_table("contract.log.demo", kind="block_event", columns={"contract": "ADDRESS"})
triggers = [Trigger("chain.event.demo", extract_contract)]

preview = run_task(BlockTableCallConfig(1000, triggers), BlockTableWriteHandler(table, block=1000, debug=True))
print(f"Block 1000 would write {preview['row_count']} rows, such as {preview['preview'][0]}")

run_task(BlockTableCallConfig(1000, triggers), BlockTableWriteHandler(table, block=1000))
run_task(BlockBundleCallConfig(2, triggers), BlockTableWriteHandler(table, block_bundle=2))
print(f"The table holds {table.to_arrow().num_rows} rows in blocks {table.ranges()}")
