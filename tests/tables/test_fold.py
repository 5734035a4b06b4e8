"""Every table kind equals a fold of its records in chain order, for any write order and any read API."""

import random
from datetime import UTC, datetime

import pytest

import blockdb
import blockx
from support import EVENTS, GENESIS_TIME, load_logs, make_log, read_rows
from tasks.helpers import expect_success, run_calls, run_rows

TABLE = "test.folded.eth"
END_HEIGHT = 3000
HOUR_SECONDS = 3600
IDS = ["k0", "k1", "k2", "k3", "absent"]
READERS = {"block_event": "EventTable", "block_state": "StateTable", "normal": "NormalTable", "time": "TimeTable"}
FIELDS = ("total", "rank", "note")


def generate_records(row, salt):
    """Returns up to two records with a random subset of `FIELDS`, seeded by `row` and `salt`."""
    rng = random.Random(row["data"] + salt)
    records = []
    for _ in range(rng.randrange(3)):
        field_values = {
            "total": rng.randint(-(2**200), 2**200),
            "rank": rng.randrange(6),
            "note": rng.choice([None, *"abc"]),
        }
        record = {"id": f"k{rng.randrange(4)}"}
        record |= {name: value for name, value in field_values.items() if rng.random() < 0.75}
        records.append(record)
    return records


def generate_unique_records(row, salt):
    """Returns at most one record, with an id that no other row of the block or other `salt` produces."""
    index = row["log_index"] if salt == "x" else 3 + row["log_index"]
    return [record | {"id": f"k{index}"} for record in generate_records(row, salt)[:1]]


def get_block_time(height):
    return GENESIS_TIME + 12 * height


class Model:
    def __init__(self, kind, is_summed, policy):
        self.kind = kind
        self.is_summed = is_summed
        self.policy = policy
        self.is_block = kind.startswith("block")
        self.writers = {"": ["x", "y"]} if self.is_block else {"a": ["x", "y"], "b": ["z"]}
        self.function = generate_unique_records if kind == "block_event" else generate_records
        self.logs = []
        self.upserted_records = []

    def fold_records(self, end):
        """Returns the rows up to height `end` by `(id, version)`. A version is a height, a bucket time or 0."""
        table = {}
        block_records = [
            (log["block_number"], record)
            for log in sorted(self.logs, key=lambda log: (log["block_number"], log["log_index"]))
            if log["block_number"] <= end
            for salts in self.writers.values()
            for salt in salts
            for record in self.function(log, salt)
        ]
        latest = {}
        for height, record in block_records + [(None, record) for record in self.upserted_records]:
            row_id = record["id"]
            if self.is_block:
                version = height
            elif self.kind == "time":
                version = get_block_time(height) // HOUR_SECONDS * HOUR_SECONDS
            else:
                version = 0
            old = latest.get(row_id) if self.is_block else table.get((row_id, version))
            new = dict.fromkeys(FIELDS) if self.is_block or old is None else dict(old)
            if old is None or height is None or self.should_replace(record.get("rank"), old["rank"]):
                new |= {name: record[name] for name in FIELDS if name in record}
            if self.is_summed:
                addends = [total for total in (old and old["total"], record.get("total")) if total is not None]
                new["total"] = sum(addends) if addends else None
            table[row_id, version] = latest[row_id] = new
        return table

    def should_replace(self, new, old):
        """Returns whether a record of rank `new` replaces a row of rank `old` under `self.policy`."""
        if self.policy is None or new is None or old is None:
            return self.policy is None or new is not None
        return new < old if self.policy == "UpdateIfSmaller" else new > old

    def get_expected_lookups(self, height, time=None):
        table = self.fold_records(height)
        ordered = sorted(key for key in table if self.kind != "time" or time is None or key[1] <= time)
        latest = {row_id: [table[row_id, version][name] for name in FIELDS] for row_id, version in ordered}
        return [latest.get(row_id) for row_id in IDS]

    def build_pipelines(self):
        condition = self.policy and {"column": "rank", "policy": self.policy}
        for name, salts in self.writers.items():
            triggers = [blockx.Trigger(EVENTS, self.function, [blockx.SOURCE_ROW, salt]) for salt in salts]
            yield blockx.Pipeline(triggers, TABLE, condition=condition, name=name or None)


def reimport_random_logs(model, rng, first, last):
    heights = {first, last, *(rng.randint(first, last) for _ in range(12))}
    new_logs = [
        make_log(height, index, rng.getrandbits(64)) for height in sorted(heights) for index in range(rng.randint(1, 3))
    ]
    load_logs(new_logs, (first, last), force=True)
    model.logs = [log for log in model.logs if not first <= log["block_number"] <= last] + new_logs


def index_rows(rows):
    def get_version(row):
        return row["time_at"].timestamp() if "time_at" in row else row.get("block_height", 0)

    table = {
        (row["id"], get_version(row)): {name: row[name] for name in FIELDS}
        | {"total": row["total"] and int(row["total"])}
        for row in rows
    }
    assert len(table) == len(rows)
    return table


def get_field_values(rows):
    return [row and [row[name] for name in FIELDS] for row in rows]


def assert_matches_model(model, rng):
    relation = blockdb.sql(f'from "{TABLE}"')
    sql_rows = [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]
    assert index_rows(sql_rows) == model.fold_records(END_HEIGHT)
    cutoff_height = rng.randint(1, END_HEIGHT)
    assert index_rows(read_rows(TABLE, block_end=cutoff_height)) == model.fold_records(cutoff_height)
    assert index_rows(read_rows(TABLE)) == model.fold_records(END_HEIGHT)

    reader = getattr(blockdb, READERS[model.kind])
    assert get_field_values(reader(TABLE).get_many(IDS)) == model.get_expected_lookups(END_HEIGHT)
    if model.is_block:
        assert get_field_values(reader(TABLE, cutoff_height).get_many(IDS)) == model.get_expected_lookups(cutoff_height)
    elif model.kind == "time":
        cutoff_time = datetime.fromtimestamp(get_block_time(cutoff_height), UTC)
        expected = model.get_expected_lookups(END_HEIGHT, get_block_time(cutoff_height))
        assert get_field_values(reader(TABLE, cutoff_time).get_many(IDS)) == expected

    source = f"""
import blockdb
def _(row=None):
    table = blockdb.{reader.__name__}({TABLE!r})
    found = table.get_many({IDS})
    assert found == [table.get(id) for id in {IDS}]
    return [row and row["block_height"], [match and [match[name] for name in {FIELDS}] for match in found]]
"""
    assert expect_success(run_calls(source)) == [[None, model.get_expected_lookups(END_HEIGHT)]]
    for number in rng.sample([1, 2, 3], 3):
        for height, actual in expect_success(run_rows(source, filter="log_index = 0", number=number)):
            assert actual == model.get_expected_lookups(height, get_block_time(height)), height


@pytest.mark.parametrize(
    ("kind", "is_summed", "policy"),
    [
        ("block_event", False, None),
        ("block_state", False, None),
        ("block_state", True, None),
        ("normal", False, None),
        ("normal", True, "UpdateIfSmaller"),
        ("normal", False, "UpdateIfLarger"),
        ("time", True, None),
        ("time", False, "UpdateIfSmaller"),
    ],
)
def test_table_matches_fold_model_for_any_backfill_order(kind, is_summed, policy):
    rng = random.Random(f"{kind}{is_summed}{policy}1")
    model = Model(kind, is_summed, policy)
    columns = {"total": "BIGNUM", "rank": "INT", "note": "STRING"}
    merge = {"total": "sum"} if is_summed else None
    bucket = "1h" if kind == "time" else None
    table = blockdb.create_table(TABLE, kind, columns, start_block=1, merge=merge, bucket=bucket)
    pipelines = list(model.build_pipelines())
    reimport_random_logs(model, rng, 1, END_HEIGHT)

    boundaries = [0, *sorted(rng.sample(range(1, END_HEIGHT), 3)), END_HEIGHT]
    backfills = [
        (pipeline, boundaries[index] + 1, boundaries[index + 1]) for pipeline in pipelines for index in range(4)
    ]
    for pipeline, first, last in rng.sample(backfills, len(backfills)):
        pipeline.backfill(first, last)
    assert_matches_model(model, rng)

    for _ in range(2):
        rng.choice(pipelines).backfill(*sorted(rng.sample(range(1, END_HEIGHT + 1), 2)), force=True)
        if kind == "normal":
            upserts = generate_records({"data": str(rng.random())}, "")
            table.upsert(upserts)
            model.upserted_records += upserts
        reimport_random_logs(model, rng, *sorted(rng.sample(range(1, END_HEIGHT + 1), 2)))
        for pipeline in rng.sample(pipelines, len(pipelines)):
            pipeline.backfill(1, END_HEIGHT)
        assert_matches_model(model, rng)
