"""A plain Python model of a graph of tables. It recomputes every table from the logs and does not import BlockX.

Only functions that read logs change a record's key. Rows with equal positions and different keys, whose relative order
is unspecified, therefore never update the same downstream row.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

KEYS = ["k0", "k1", "k2", "k3"]
UNREAD_KEY = "unread"
SAVED_FUNCTION = "graph.add_offset"
BUCKET_SECONDS = 3600
MODULUS = 1_000_003
READERS = {"block_event": "EventTable", "block_state": "StateTable", "normal": "NormalTable", "time": "TimeTable"}


class Version(NamedTuple):
    """The code of a writer's functions. `salt` changes the fingerprint but not the output."""

    multiplier: int
    salt: int = 0
    failure_height: int | None = None
    has_failpoint: bool = False


class Row(NamedTuple):
    """A record or a stored row. `height` is None for a `Table.upsert`."""

    height: int | None
    position: int
    time: int
    id: str
    key: str
    amount: int


@dataclass(eq=False)
class Trigger:
    source: "Table | None"
    """None means the chain's event table."""
    lookup: "Table | None"
    calls_saved_function: bool


@dataclass(eq=False)
class Writer:
    name: str
    triggers: list[Trigger]
    version: Version
    """The most recent working code, which a repair uses."""
    requested_versions: dict[int, Version] = field(default_factory=dict)
    """By height, the code of the newest backfill that covers it."""
    written_heights: set[int] = field(default_factory=set)
    """A lower bound of the writer's coverage. `requested_versions` is the upper bound."""
    dirty_heights: set[int] = field(default_factory=set)
    """An upper bound of the writer's stale heights."""
    has_partial_spans: bool = False

    def get_inputs(self):
        return [table for trigger in self.triggers for table in (trigger.source, trigger.lookup) if table]


@dataclass(eq=False)
class Table:
    name: str
    kind: str
    is_summed: bool = False
    writers: list[Writer] = field(default_factory=list)
    upserts: list[Row] = field(default_factory=list)

    @property
    def is_block_table(self):
        return self.kind.startswith("block_")

    @property
    def is_cumulative(self):
        """Whether a range read depends on every height from the table's start."""
        return self.is_summed or not self.is_block_table


def generate_graph(rng, chain_name):
    """Returns tables in topological order: one without writers, then at least one of each kind."""
    kinds = [*READERS, *rng.choices(list(READERS), weights=[3, 3, 1, 1], k=rng.randint(1, 3))]
    rng.shuffle(kinds)
    tables = [Table("graph.labels", "normal")]
    for index, kind in enumerate(kinds):
        table = Table(f"graph.{kind}_{index}.{chain_name}", kind, kind != "block_event" and rng.random() < 0.5)
        sources = [None, *(upstream for upstream in tables if upstream.is_block_table)]
        for name in rng.sample(["alpha", "beta", "gamma"], 1 if table.is_block_table else rng.randint(1, 2)):
            triggers = [
                Trigger(rng.choice(sources), rng.choice(tables) if rng.random() < 0.4 else None, rng.random() < 0.2)
                for _ in range(rng.randint(1, 3))
            ]
            table.writers.append(Writer(name, triggers, Version(1)))
        tables.append(table)
    return tables


def format_graph(tables):
    lines = []
    for table in tables:
        lines.append(f"{table.name} is_summed={table.is_summed}")
        for writer in table.writers:
            for trigger in writer.triggers:
                source = trigger.source.name if trigger.source else "logs"
                lookup = trigger.lookup and trigger.lookup.name
                lines.append(f"  {writer.name}: {source=} {lookup=} saved_function={trigger.calls_saved_function}")
    return lines


def generate_source(table, trigger, trigger_index, version):
    """Returns the source of the function that `Evaluation._call_function` models."""
    imports = ["blockdb", "blockx"] + ["failpoint"] * version.has_failpoint
    body = [f"salt = {version.salt}"]
    if version.has_failpoint:
        body.append("failpoint.evaluate(row['block_height'])")
    if version.failure_height is not None:
        body.append(f"if row['block_height'] >= {version.failure_height}: raise ValueError('injected failure')")
    if trigger.source:
        body.append("source_id, amount, keys = row['id'], row['amount'], [row['key']]")
    else:
        body.append("source_id, amount = 'k' + str(row['log_index']), int(row['data'], 16)")
        body.append("keys = ['k' + str(amount % 4), 'k' + str(amount // 4 % 4)]")
    body.append("if amount % 7 == 0: return None")
    body.append(f"amount = amount * {version.multiplier} + {trigger_index} + salt * 0")
    if lookup := trigger.lookup:
        suffix = "/0/0" if lookup.kind == "block_event" else ""
        body.append(f"match = blockdb.{READERS[lookup.kind]}({lookup.name!r}).get(keys[0] + {suffix!r})")
        body.append("amount += match['amount'] if match else 13")
    if trigger.calls_saved_function:
        body.append(f"amount = blockx.function.call({SAVED_FUNCTION!r}, amount)")
    record_id = f"source_id + '/{trigger_index}/' + str(index)" if table.kind == "block_event" else "key"
    record = f"{{'id': {record_id}, 'key': key, 'amount': (amount + index) % {MODULUS}}}"
    body.append(f"return [{record} for index, key in enumerate(keys)]")
    return "\n    ".join([f"import {', '.join(imports)}\ndef _(row):", *body]) + "\n"


class Evaluation:
    """The contents that every table must have when it is fresh.

    `blocks` maps a height to its timestamp and its logs' amounts. `offset` is what the saved function adds.
    """

    def __init__(self, tables, blocks, offset):
        self._offset = offset
        self._logs = [
            Row(height, index, time, f"k{index}", KEYS[amount % 4], amount)
            for height, (time, amounts) in sorted(blocks.items())
            for index, amount in enumerate(amounts)
        ]
        self._records = {}
        for table in tables:
            self._records[table] = self._compute_records(table)

    def get_source_rows(self, trigger):
        return self._fold_block_table(trigger.source) if trigger.source else self._logs

    def read_rows(self, table, first, last):
        """Returns sorted tuples of (height or bucket or None, id, key, amount), as a range read gives them."""
        if table.is_block_table:
            rows = [row for row in self._fold_block_table(table) if first <= row.height <= last]
            return sorted((row.height, row.id, row.key, row.amount) for row in rows)
        return sorted((*index, row.key, row.amount) for index, row in self._fold_upserts(table, last).items())

    def look_up(self, table, row_id, height, time=None):
        """Returns the amount that a lookup at `height` and `time` finds, or None."""
        matches = [row for row in self.read_rows(table, 0, height) if row[1] == row_id]
        if table.kind == "time" and time is not None:
            matches = [row for row in matches if row[0] <= time]
        return matches[-1][3] if matches else None

    def _compute_records(self, table):
        records = []
        for writer in sorted(table.writers, key=lambda writer: writer.name):
            for trigger_index, trigger in enumerate(writer.triggers):
                for row in self.get_source_rows(trigger):
                    version = writer.requested_versions.get(row.height, writer.version)
                    records += self._call_function(table, trigger, trigger_index, version, row)
        # The sort is stable, so ties remain ordered by writer name, trigger index and list index.
        return sorted(records, key=lambda record: (record.height, record.position))

    def _call_function(self, table, trigger, trigger_index, version, row):
        if row.amount % 7 == 0:
            return []
        keys = [row.key] if trigger.source else [row.key, KEYS[row.amount // 4 % 4]]
        amount = row.amount * version.multiplier + trigger_index
        if lookup := trigger.lookup:
            match = self.look_up(lookup, get_lookup_id(lookup, row.key), row.height, row.time)
            amount += 13 if match is None else match
        if trigger.calls_saved_function:
            amount += self._offset
        records = []
        for index, key in enumerate(keys):
            record_id = f"{row.id}/{trigger_index}/{index}" if table.kind == "block_event" else key
            records.append(row._replace(id=record_id, key=key, amount=(amount + index) % MODULUS))
        return records

    def _fold_block_table(self, table):
        rows, totals = {}, {}
        for record in self._records[table]:
            totals[record.id] = record.amount + (totals.get(record.id, 0) if table.is_summed else 0)
            # Reinsertion moves the row to the position of its last record.
            rows.pop((record.height, record.id), None)
            rows[record.height, record.id] = record._replace(amount=totals[record.id])
        return list(rows.values())

    def _fold_upserts(self, table, last):
        rows = {}
        for record in [record for record in self._records[table] if record.height <= last] + table.upserts:
            bucket = record.time - record.time % BUCKET_SECONDS if table.kind == "time" else None
            previous = rows.get((bucket, record.id))
            carried = previous.amount if previous and table.is_summed else 0
            rows[bucket, record.id] = record._replace(amount=record.amount + carried)
        return rows


def get_lookup_id(table, key):
    return f"{key}/0/0" if table.kind == "block_event" else key
