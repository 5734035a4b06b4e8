"""Writes a small graph of tables. `PYTHONPATH=tests python -m stored.graph_writer` archives it.

Blocks 5 and 1005 each have three logs. The last one has an even index, while 0.2.0 applied the odd trigger last.
"""

import blockdb
from blockx import Function, Pipeline, Trigger
from stored.writer import archive_home
from support import EVENTS, load_logs, make_log

EVEN_LOGS = "log_index IN (0, 2)"
ODD_LOGS = "log_index = 1"
AMOUNTS = {5: [1, 2, 3], 1005: [4, 5, 6]}
TABLE_KINDS = {
    "stored.single.eth": "block_event",
    "stored.two_triggers.eth": "block_state",
    "stored.even.eth": "block_event",
    "stored.odd.eth": "block_event",
    "stored.merged.eth": "block_state",
    "stored.two_writers.eth": "normal",
    "stored.lookup.eth": "block_event",
    "stored.stale.eth": "block_event",
    "stored.failed.eth": "block_event",
}
"""In topological order."""


def build_trigger(record_id, filter=None, amount="int(row['data'], 16)", source=EVENTS):
    code = f"import blockdb\ndef _(row): return {{'id': {record_id}, 'amount': {amount}}}"
    return Trigger(source, Function(source_code=code), filter=filter)


def build_pipelines(table):
    """Returns a pipeline for each writer of `table`."""
    merge_triggers = [build_trigger("'a'", filter) for filter in (EVEN_LOGS, ODD_LOGS)]
    if table == "stored.two_writers.eth":
        return [Pipeline([merge_triggers[0]], table, name="even"), Pipeline([merge_triggers[1]], table, name="odd")]
    triggers = {
        "stored.single.eth": [build_trigger("row['id']")],
        "stored.two_triggers.eth": merge_triggers,
        "stored.even.eth": [build_trigger("row['id']", EVEN_LOGS)],
        "stored.odd.eth": [build_trigger("row['id']", ODD_LOGS)],
        "stored.merged.eth": [
            build_trigger("'a'", amount="row['amount']", source=f"stored.{name}.eth") for name in ("even", "odd")
        ],
        "stored.lookup.eth": [build_trigger("'a'", ODD_LOGS, "blockdb.NormalTable('stored.rates').get('a')['amount']")],
        "stored.stale.eth": [build_trigger("'a'", ODD_LOGS, "blockdb.NormalTable('stored.fees').get('a')['amount']")],
        "stored.failed.eth": [build_trigger("'a'", ODD_LOGS)],
    }
    return [Pipeline(triggers[table], table)]


def populate_home():
    load_logs([make_log(height, *entry) for height in AMOUNTS for entry in enumerate(AMOUNTS[height])], (1, 2000))
    for table in ("stored.rates", "stored.fees"):
        blockdb.create_table(table, "normal", {"amount": "INT"}).upsert([{"id": "a", "amount": 10}])
    for table, kind in TABLE_KINDS.items():
        blockdb.create_table(table, kind, {"amount": "INT"})
        for pipeline in build_pipelines(table):
            pipeline.backfill(1, 2000)
    blockdb.Table("stored.fees").upsert([{"id": "a", "amount": 20}])
    assert blockdb.Table("stored.stale.eth").describe()["stale"] == [[1, 2000]]
    failing_edit = Pipeline([build_trigger("'a'", ODD_LOGS, "1 // 0")], "stored.failed.eth")
    assert not failing_edit.start(1, 2000).wait().ok


if __name__ == "__main__":
    archive_home("graph_writer", "-graph")
