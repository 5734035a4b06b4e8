"""A call list or result that the ledger stores in multiple chunks behaves like a small one."""

import pytest

import blockdb
import blockx
from support import run_cli
from tasks.helpers import expect_failure, expect_success, make_call_list_config, submit_task

pytestmark = pytest.mark.usefixtures("deployment_mode")

# Multi-byte characters cross the chunk boundaries.
TEXTS = [f"é😀{number}" for number in range(40_000)]
CALLS = [[text] for text in TEXTS]


def test_large_result_is_complete_through_every_api():
    expected = [text * 2 for text in TEXTS]
    builder = make_call_list_config("def _(text): return text * 2", CALLS)
    assert expect_success(submit_task(builder, id="large")) == expected
    assert expect_success(submit_task(make_call_list_config("def _(text): return None", CALLS), id="large")) == expected
    assert expect_success(blockx.Job("large").result()) == expected
    assert expect_success(*blockx.results([blockx.Job("large")])) == expected


def test_failed_large_call_list_is_replayed_and_retried_from_ledger():
    rates = blockdb.create_table("test.rate", "normal", {"n": "INT"})
    rates.upsert({"id": "other", "n": 1})
    source = f"""import blockdb
def _(text):
    return blockdb.NormalTable("test.rate").get("last")["n"] if text == {TEXTS[-1]!r} else text
"""
    task_failure = expect_failure(submit_task(make_call_list_config(source, CALLS), id="large"))
    assert task_failure.call_id == f"large-{len(CALLS) - 1}"
    replay_result = run_cli("replay", "large", check=False)
    assert replay_result.returncode == 1 and "TypeError" in replay_result.stderr
    rates.upsert({"id": "last", "n": 7})
    assert expect_success(blockx.Job("large").retry().result()) == [*TEXTS[:-1], 7]
