"""Values that a function copies from its source row are stored and validated like computed values."""

import random

import pytest

import blockdb
from support import EVENTS, encode_word, expect_backfill_failure, load_logs, make_log, make_pipeline, read_rows

ROW_COUNT = 5000
COLUMNS = {"a": "HASH", "b": "HASH", "token": "ADDRESS", "data": "HEXSTRING", "text": "STRING"}
SOURCE_TEMPLATE = """
def _(row):
    {first}
    n = row["log_index"]
    if n % {skip} == 1:
        return None
    record = {{
        "a": row["topic1"] if n < {switch} else row["topic2"],
        "b": row["topic3"] if n % {switch} else row["topic0"],
        "token": row["address"] if n != {switch} + 1 else row["address"].upper(),
        "data": row["data"] if n % {bad} != 7 else "not hex",
        "text": row["id"] if n > {switch} else None,
    }}
    return [record, {{"a": row["topic1"]}}] if n % {twice} == 2 else record
"""


@pytest.mark.parametrize("seed", range(8))
def test_partially_copied_columns_match_interpreter(seed):
    rng = random.Random(seed)
    logs = [make_log(1, n, token=0xABC + n % 3, sender=n, receiver=n + (n > 900)) for n in range(ROW_COUNT)]
    for log in rng.sample(logs, 20):
        log["topics"] = rng.choice([log["topics"][:1], [*log["topics"], encode_word(9)]])
    load_logs(logs, (1, 1))
    thresholds = {
        name: rng.choice([rng.randrange(9, ROW_COUNT), 2 * ROW_COUNT]) for name in ("skip", "switch", "bad", "twice")
    }
    source = SOURCE_TEMPLATE.format(first="lambda: 0" if seed % 2 else "pass", **thresholds)
    reference_globals = {}
    exec(source, reference_globals)
    expected = []
    for return_value in map(reference_globals["_"], read_rows(EVENTS)):
        records = return_value if isinstance(return_value, list) else [return_value] if return_value else []
        if all(record.get("data") != "not hex" for record in records):
            expected += [[record.get(name) and record[name].lower() for name in COLUMNS] for record in records]
    blockdb.create_table("test.copy", "block_event", COLUMNS)
    make_pipeline(source, "test.copy", max_bad_rows=ROW_COUNT).backfill(1, 1)
    assert [[row[name] for name in COLUMNS] for row in read_rows("test.copy")] == expected


def test_copied_columns_span_multiple_result_messages():
    logs = [make_log(1, n, data=f"0x{n:04x}" + "ab" * 5000) for n in range(400)]
    load_logs(logs, (1, 1))
    blockdb.create_table("test.copy", "block_event", {"data": "HEXSTRING"})
    make_pipeline("def _(row): return [{'data': row['data']}] * 9", "test.copy").backfill(1, 1)
    assert [row["data"] for row in read_rows("test.copy")] == [log["data"] for log in logs for _ in range(9)]


@pytest.mark.parametrize(
    ("column_type", "source_column"), [("ADDRESS", "topic1"), ("HASH", "address"), ("HEXSTRING", "id")]
)
def test_copied_column_of_another_type_is_validated(column_type, source_column):
    load_logs([make_log(1)], (1, 1))
    blockdb.create_table("test.copy", "block_event", {"value": column_type})
    failure = expect_backfill_failure(
        make_pipeline(f"def _(row): return {{'value': row[{source_column!r}]}}", "test.copy"), 1, 1
    )
    assert "does not fit" in failure.message
