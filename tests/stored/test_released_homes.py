"""A home written by any released version is fully readable. Never replace an archive; add one for each new format."""

import shutil
from pathlib import Path

import pytest

import blockdb
import blockx
from stored.writer import TABLES, build_pipeline
from support import load_logs, make_log, read_rows

MAX_UINT256 = 2**256 - 1


@pytest.fixture(autouse=True, params=["0.1.0", "0.2.0"])
def released_home(request, home):
    shutil.unpack_archive(Path(__file__).with_name(f"home-{request.param}.zip"), home)


def read_amounts(table):
    return [int(row["amount"]) for row in read_rows(table)]


def test_every_table_kind_has_its_rows():
    assert {table: read_amounts(table) for table in TABLES} == {
        "kept.event.eth": [MAX_UINT256, 5, 7],
        "kept.state.eth": [MAX_UINT256, MAX_UINT256 + 5, MAX_UINT256 + 12],
        "kept.normal.eth": [7, -1],
        "kept.time.eth": [MAX_UINT256 + 5, 7],
    }
    assert blockdb.StateTable("kept.state.eth", block=1000).get("all")["amount"] == MAX_UINT256 + 5


def test_saved_function_runs():
    calls = blockx.CallListCallConfig("kept.double", [[21]])
    assert blockx.TaskBuilder.build(calls, blockx.ReturnValueResultHandler()).submit().handler_result == [42]


def test_backfill_resumes_from_stored_spans(home):
    existing_files = set(home.glob("tables/kept.event.eth/**/*.parquet"))
    load_logs([make_log(2001, amount=9)], (2001, 3000))
    build_pipeline("kept.event.eth").backfill(1, 3000)
    assert read_amounts("kept.event.eth") == [MAX_UINT256, 5, 7, 9]
    assert len(set(home.glob("tables/kept.event.eth/**/*.parquet")) - existing_files) == 1
