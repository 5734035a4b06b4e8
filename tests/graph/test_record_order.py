"""Records apply by height and position, then by writer name, trigger index and index in the returned list."""

import pytest

import blockdb
import blockx
from imports.chain import make_chain
from imports.formats import write_etl
from support import EVENTS, load_logs, make_log, read_rows

from .helpers import (
    DOWNSTREAM,
    LEAF,
    READERS,
    UPSTREAM,
    build_source,
    create_table,
    fill_table,
    read_amounts,
)

EVEN, ODD = "log_index IN (0, 2)", "log_index IN (1, 3)"


@pytest.fixture
def block_logs(failpoints):
    """Block 5 has the amounts 1, 2, 3 and 4 in log order. Block 6 has 5, 6 and 7."""
    amounts = {5: [1, 2, 3, 4], 6: [5, 6, 7]}
    load_logs([make_log(height, *entry) for height in amounts for entry in enumerate(amounts[height])], (1, 3000))


def build_trigger(source=EVENTS, filter=None, expression="amount", record_id="'a'"):
    return blockx.Trigger(source, blockx.Function(source_code=build_source(expression, record_id)), filter=filter)


def run_triggers(target, kind, triggers, **options):
    blockx.Pipeline(triggers, create_table(target, kind), **options).backfill(1, 3000)


def read_block_amounts(name):
    """Returns the amount of the last row at the end of blocks 5 and 6."""
    return [read_amounts(name, block_start=1, block_end=height)[-1] for height in (5, 6)]


@pytest.mark.parametrize("filters", [(EVEN, ODD), (ODD, EVEN)], ids=["even_first", "odd_first"])
@pytest.mark.parametrize("kind", ["state", "normal", "time"])
def test_the_last_log_wins_across_triggers(block_logs, kind, filters):
    run_triggers(UPSTREAM, kind, [build_trigger(filter=filter) for filter in filters])
    assert read_block_amounts(UPSTREAM) == [4, 7]
    assert getattr(blockdb, READERS[kind])(UPSTREAM).get("a")["amount"] == 7


def test_event_rows_are_stored_in_log_order(block_logs):
    run_triggers(UPSTREAM, "event", [build_trigger(filter=filter, record_id="row['id']") for filter in (ODD, EVEN)])
    assert read_amounts(UPSTREAM) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("kind", ["event", "state"])
def test_positions_are_inherited_through_derived_tables(block_logs, kind):
    for name, filter in [("even", EVEN), ("odd", ODD)]:
        fill_table(f"graph.{name}.eth", kind, filter=filter, record_id="row['id']")
        fill_table(f"graph.{name}_copy.eth", kind, source=f"graph.{name}.eth", record_id="row['id']")
    run_triggers(LEAF, "state", [build_trigger("graph.odd_copy.eth"), build_trigger("graph.even_copy.eth")])
    assert read_amounts(LEAF) == [4, 7]


def test_a_summed_row_has_the_position_of_its_last_record(block_logs):
    fill_table(UPSTREAM, "sum", filter=EVEN)
    run_triggers(LEAF, "state", [build_trigger(UPSTREAM), build_trigger(filter="log_index = 1")])
    assert read_amounts(LEAF) == [4, 16]
    run_triggers(DOWNSTREAM, "state", [build_trigger(filter="log_index = 3", expression="-1"), build_trigger(UPSTREAM)])
    assert read_amounts(DOWNSTREAM) == [-1, 16]


@pytest.mark.parametrize("kind", ["normal", "time"])
def test_the_last_log_wins_across_writers(block_logs, kind):
    fill_table(UPSTREAM, kind, filter=EVEN, name="even")
    fill_table(UPSTREAM, kind, filter=ODD, name="odd")
    assert read_block_amounts(UPSTREAM) == [4, 7]
    assert getattr(blockdb, READERS[kind])(UPSTREAM).get("a")["amount"] == 7


def test_ties_are_ordered_by_writer_then_trigger_then_list_index(block_logs):
    source = "def _(row): return [{'id': 'a', 'amount': 21}, {'id': 'a', 'amount': 22}]"
    list_trigger = blockx.Trigger(EVENTS, blockx.Function(source_code=source))
    run_triggers(UPSTREAM, "normal", [build_trigger(expression="10"), list_trigger], name="beta")
    assert read_amounts(UPSTREAM) == [22]
    run_triggers(UPSTREAM, "normal", [list_trigger, list_trigger, build_trigger(expression="30")], name="alpha")
    assert read_amounts(UPSTREAM) == [22]
    run_triggers(UPSTREAM, "normal", [list_trigger, build_trigger(expression="10")], name="beta")
    assert read_amounts(UPSTREAM) == [10]


def test_a_block_precedes_its_transactions_each_followed_by_its_traces_and_logs(tmp_path):
    chain = make_chain(996, 996)
    # Reward traces belong to no transaction.
    chain.rows["trace"] = [trace for trace in chain.rows["trace"] if trace["tx_index"] is not None]
    write_etl(chain, tmp_path / "export")
    blockx.import_files(tmp_path / "export", "eth")
    triggers = []
    for kind in ("event", "trace", "tx", "block"):
        source = f"def _(row): return {{'label': '{kind} ' + row['id']}}"
        triggers.append(blockx.Trigger(f"chain.{kind}.eth", blockx.Function(source_code=source)))
    blockx.Pipeline(triggers, blockdb.create_table(LEAF, "block_event", {"label": "STRING"})).backfill(996, 996)
    expected = [f"block {row['id']}" for row in read_rows("chain.block.eth")]
    for tx_index in range(4):
        for kind in ("tx", "trace", "event"):
            expected += [f"{kind} {row['id']}" for row in read_rows(f"chain.{kind}.eth") if row["tx_index"] == tx_index]
    assert [row["label"] for row in read_rows(LEAF)] == expected
