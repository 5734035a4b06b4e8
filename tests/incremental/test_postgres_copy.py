"""The example that replicates a BlockX table to a real PostgreSQL server."""

import runpy
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row

import blockdb
import blockx
from stack.postgres import Postgres
from support import load_logs, make_log, make_pipeline, read_rows

SCRIPT = Path(__file__).parents[2] / "examples" / "postgres" / "copy_table.py"
sync_table = runpy.run_path(str(SCRIPT))["sync_table"]
TRANSFERS = "token.transfer.dev"
BALANCES = "token.received.dev"


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def database(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as database:
        database.execute("drop schema public cascade; create schema public")
        yield database


def read_replica(database, table):
    rows = database.cursor(row_factory=dict_row).execute(f'select * from "{table}"')
    return sorted((row | {"amount": str(row["amount"])} for row in rows), key=lambda row: row["id"])


def test_replicas_match_after_new_blocks_reruns_and_reorgs(database, chain):
    blockdb.create_table(TRANSFERS, "block_event", {"amount": "UINT256"})
    blockdb.create_table(BALANCES, "normal", {"amount": "BIGNUM"}, merge={"amount": "sum"})

    def backfill_and_sync(factor):
        """Ingests, backfills and syncs. Returns the amounts in each replica, and the row counts written."""
        blockx.ingest("dev", 1, chain.height, "block,event")
        amount = f"'amount': {factor} * int(log['data'], 16)"
        make_pipeline(f"def _(log): return {{{amount}}}", TRANSFERS, "chain.event.dev").backfill(1)
        make_pipeline(f"def _(log): return {{'id': log['topic2'], {amount}}}", BALANCES, "chain.event.dev").backfill(1)
        written_counts = [sync_table(database, table) for table in (TRANSFERS, BALANCES)]
        for table in (TRANSFERS, BALANCES):
            assert read_replica(database, table) == sorted(read_rows(table), key=lambda row: row["id"])
        replicas = [read_replica(database, table) for table in (TRANSFERS, BALANCES)]
        return [sorted(int(row["amount"]) for row in replica) for replica in replicas], written_counts

    supply = 2**250 + 1
    _, alice, bob, carol, *_ = chain.accounts
    token = chain.deploy_contract("Token", "Gold", "GLD", 18, supply)
    token.send_transaction("transfer", alice, 5)
    assert backfill_and_sync(1) == ([[5, supply], [5, supply]], [2, 2])
    assert backfill_and_sync(1)[1] == [0, 0]

    snapshot_id = chain.call_rpc("evm_snapshot")
    token.send_transaction("transfer", alice, 6)
    token.send_transaction("transfer", bob, 7)
    assert backfill_and_sync(1) == ([[5, 6, 7, supply], [7, 11, supply]], [2, 2])
    assert backfill_and_sync(2)[0] == [[10, 12, 14, 2 * supply], [14, 22, 2 * supply]]

    chain.call_rpc("evm_revert", snapshot_id)
    snapshot_id = chain.call_rpc("evm_snapshot")
    token.send_transaction("transfer", carol, 50)
    chain.mine_blocks(2)
    assert backfill_and_sync(2)[0] == [[10, 100, 2 * supply], [10, 100, 2 * supply]]

    chain.call_rpc("evm_revert", snapshot_id)
    chain.mine_blocks(4)
    assert backfill_and_sync(2)[0] == [[10, 2 * supply], [10, 2 * supply]]


def test_failed_sync_rolls_back_rows_and_cursor(database):
    table = blockdb.create_table("test.amount.eth", "block_event", {"amount": "UINT256"})
    pipeline = make_pipeline(lambda log: {"amount": int(log["data"], 16)}, table)
    load_logs([make_log(1, amount=1)], (1, 10))
    pipeline.backfill(1)
    sync_table(database, table.name)
    database.execute(f'alter table "{table.name}" add constraint small check (amount < 5)')
    load_logs([make_log(1, amount=9)], (1, 10), force=True)
    pipeline.backfill(1)
    with pytest.raises(psycopg.errors.CheckViolation):
        sync_table(database, table.name)
    assert [row["amount"] for row in read_replica(database, table.name)] == ["1"]
    database.execute(f'alter table "{table.name}" drop constraint small')
    sync_table(database, table.name)
    assert [row["amount"] for row in read_replica(database, table.name)] == ["9"]


def test_script_replicates_upserts_and_added_column(database, postgres):
    table = blockdb.create_table("test.info", "normal", {"amount": "UINT256", "name": "TEXT", "tags": "JSON"})
    table.upsert([{"id": "a", "amount": 1, "name": "nul\0", "tags": {"k": [1]}}])
    assert subprocess.check_output([sys.executable, SCRIPT, postgres.url, table.name], text=True) == "Wrote 1 rows\n"
    table.upsert([{"id": "a", "amount": 2}])
    assert sync_table(database, table.name) == 1
    expected = {"id": "a", "amount": "2", "name": "nul\ufffd", "tags": {"k": [1]}}
    assert read_replica(database, table.name) == [expected]
    table.add_column("note", "TEXT")
    sync_table(database, table.name)
    assert read_replica(database, table.name) == [expected | {"note": None}]
