"""Each name is a module here whose `run(bench)` yields rows of the report."""

NAMES = (
    "transfer",
    "wide",
    "selective",
    "fan_out",
    "lookup",
    "compute",
    "point_reads",
    "call_list",
    "growth",
    "start",
    "importing",
    "sql",
    "fleet_transfer",
    "empty_tasks",
    "enqueue",
    "scheduler_cost",
    "contract_reads",
    "ingest",
    "live_latency",
    "live_growth",
)
