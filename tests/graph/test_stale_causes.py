"""Which heights become stale, for which reason, and what makes them fresh again."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import blockdb
import blockx
from support import EVENTS, expect_backfill_error, make_pipeline

from .helpers import (
    DOWNSTREAM,
    LEAF,
    READERS,
    SECOND_SPAN,
    UPSTREAM,
    add_failpoint,
    assert_fresh,
    assert_stale,
    build_pipeline,
    create_table,
    fill_table,
    get_stale_ranges,
    load_amounts,
    read_amounts,
    run_backfill,
)

pytestmark = pytest.mark.usefixtures("source_logs")

PACKAGE_DRIVER = f"""
import json, sys
import blockdb, blockx
table = blockdb.create_table({UPSTREAM!r}, "block_event", {{"amount": "INT"}})
source = "import scaling\\ndef _(row): return {{'amount': int(row['data'], 16) * scaling.FACTOR}}"
writer = blockx.Pipeline([blockx.Trigger({EVENTS!r}, blockx.Function(source_code=source))], table)
causes = [[cause["heights"], cause["reason"]] for cause in table.describe().get("stale_causes", [])]
reasons = [span.reason for span in writer.plan(1, 3000).due]
writer.backfill(1, 3000)
print(json.dumps([causes, reasons, table.to_arrow()["amount"].to_pylist()]))
"""


def apply_failing_edit(failpoints):
    """Rewrites UPSTREAM with tenfold amounts, which fails in the second span. Returns the new pipeline."""
    failpoints.enable("fail", 1005)
    edited = build_pipeline(UPSTREAM, add_failpoint("amount * 10"))
    expect_backfill_error(edited, 1, 3000)
    failpoints.clear()
    return edited


def test_a_failed_rewrite_leaves_the_failed_span_stale(failpoints):
    fill_table(UPSTREAM)
    edited = apply_failing_edit(failpoints)
    assert_stale(edited, [SECOND_SPAN], "recipe_changed")
    assert read_amounts(UPSTREAM, allow_stale=True) == [10, 2, 30]
    assert run_backfill(edited) == (1, 2)
    assert_fresh(edited, [10, 20, 30])


def test_an_unfinished_or_cancelled_rewrite_is_stale(failpoints):
    original = fill_table(UPSTREAM)
    failpoints.enable("hold", 5)
    edited = build_pipeline(UPSTREAM, add_failpoint("amount * 10"))
    job = edited.start(1, 3000)
    failpoints.wait_until_blocked()
    assert_stale(edited, [(1, 3000)], "recipe_changed")
    job.cancel()
    failpoints.release_calls()
    assert_stale(edited, [(1, 3000)], "recipe_changed")
    assert run_backfill(original) == (0, 3)
    assert_fresh(original, [1, 2, 3])


def test_the_old_code_reruns_only_the_rewritten_spans(failpoints):
    original = fill_table(UPSTREAM)
    apply_failing_edit(failpoints)
    assert run_backfill(original) == (2, 1)
    assert_fresh(original, [1, 2, 3])


def test_different_code_for_different_ranges_is_fresh():
    fill_table(UPSTREAM)
    build_pipeline(UPSTREAM, "amount * 10").backfill(1001, 1500)
    assert get_stale_ranges(UPSTREAM) == []
    assert read_amounts(UPSTREAM) == [1, 20, 3]


def test_a_forced_rerun_of_the_same_code_makes_nothing_stale(failpoints):
    upstream = fill_table(UPSTREAM, expression=add_failpoint("amount"))
    downstream = fill_table(DOWNSTREAM, source=UPSTREAM)
    failpoints.enable("hold", 5)
    job = upstream.start(1, 3000, force=True)
    failpoints.wait_until_blocked()
    assert_fresh(downstream, [1, 2, 3])
    job.cancel()
    failpoints.release_calls()
    assert run_backfill(upstream, force=True) == (3, 0)
    assert_fresh(upstream, [1, 2, 3])
    assert_fresh(downstream, [1, 2, 3])


@pytest.mark.parametrize(
    "defect", ["syntax_error", "invalid_filter", "unknown_trigger", "empty_trigger", "stale_trigger"]
)
def test_a_backfill_that_fails_before_any_call_is_withdrawn(defect, failpoints):
    fill_table(UPSTREAM, expression="amount * 10")
    failpoints.enable("fail", 5)
    expect_backfill_error(build_pipeline(UPSTREAM, add_failpoint("amount")), 1, 3000)
    create_table("graph.empty.eth")
    original = fill_table(DOWNSTREAM, name="main")
    before = blockdb.Table(DOWNSTREAM).describe()
    rejected = {
        "syntax_error": lambda: make_pipeline("def _(row) return 1", DOWNSTREAM, name="main"),
        "invalid_filter": lambda: build_pipeline(DOWNSTREAM, name="main", filter="no_such_column = 1"),
        "unknown_trigger": lambda: build_pipeline(DOWNSTREAM, source="graph.unknown.eth", name="main"),
        "empty_trigger": lambda: build_pipeline(DOWNSTREAM, source="graph.empty.eth", name="main"),
        "stale_trigger": lambda: build_pipeline(DOWNSTREAM, source=UPSTREAM, name="main"),
    }
    with pytest.raises(blockx.BlockXError):
        rejected[defect]().backfill(1, 3000)
    after = blockdb.Table(DOWNSTREAM).describe()
    for field in ("start_block", "ranges", "gaps", "writers", "stale"):
        assert after[field] == before[field], field
    assert_fresh(original, [1, 2, 3])


def test_a_withdrawn_backfill_leaves_no_writer_and_no_gap():
    create_table(UPSTREAM, "normal")
    original = build_pipeline(UPSTREAM, name="main")
    original.backfill(*SECOND_SPAN)
    expect_backfill_error(build_pipeline(UPSTREAM, name="other", filter="no_such_column = 1"), 1, 3000)
    description = blockdb.Table(UPSTREAM).describe()
    assert (description["writers"], description["start_block"], description["gaps"]) == (["main"], 1001, [])
    assert read_amounts(UPSTREAM) == [2]


def test_a_new_saved_function_makes_its_callers_stale():
    blockx.function.save("graph.scale", "def _(amount): return amount * 10")
    upstream = fill_table(UPSTREAM, expression="blockx.function.call('graph.scale', amount) if amount == 2 else amount")
    blockx.function.save("graph.scale", "def _(amount): return amount * 100")
    assert_stale(upstream, [SECOND_SPAN], "function_changed", "graph.scale")
    assert run_backfill(upstream) == (1, 2)
    assert_fresh(upstream, [1, 200, 3])


def test_staleness_propagates_until_each_table_is_backfilled():
    upstream = fill_table(UPSTREAM)
    downstream = fill_table(DOWNSTREAM, source=UPSTREAM)
    leaf = fill_table(LEAF, source=DOWNSTREAM)
    load_amounts({1005: 20}, SECOND_SPAN)
    assert_stale(upstream, [SECOND_SPAN], "input_changed", EVENTS)
    assert_stale(downstream, [SECOND_SPAN], "input_stale", UPSTREAM)
    assert_stale(leaf, [SECOND_SPAN], "input_stale")
    assert run_backfill(upstream) == (1, 2)
    assert_stale(downstream, [SECOND_SPAN], "input_changed", UPSTREAM)
    assert_stale(leaf, [SECOND_SPAN], "input_stale", DOWNSTREAM)
    assert [run_backfill(writer) for writer in (downstream, leaf)] == [(1, 2), (1, 2)]
    assert_fresh(leaf, [1, 20, 3])


def test_an_identical_upstream_rerun_restores_freshness_without_a_rerun():
    upstream = fill_table(UPSTREAM, expression="amount % 2")
    downstream = fill_table(DOWNSTREAM, source=UPSTREAM)
    load_amounts({1005: 20}, SECOND_SPAN)
    assert_stale(downstream, [SECOND_SPAN], "input_stale", UPSTREAM)
    assert run_backfill(upstream) == (1, 2)
    assert_fresh(downstream, [1, 0, 1])
    assert run_backfill(downstream) == (0, 3)


def test_a_changed_height_makes_its_whole_span_stale():
    fill_table(UPSTREAM)
    downstream = fill_table(DOWNSTREAM, source=UPSTREAM)
    build_pipeline(UPSTREAM, "amount * 10").backfill(1005, 1005)
    assert_stale(downstream, [SECOND_SPAN], "input_changed", UPSTREAM)


def test_a_changed_sum_makes_every_later_span_stale():
    fill_table(UPSTREAM, "sum")
    downstream = fill_table(DOWNSTREAM, source=UPSTREAM)
    build_pipeline(UPSTREAM, "amount * 10").backfill(*SECOND_SPAN)
    assert_stale(downstream, [(1001, 3000)], "input_changed", UPSTREAM)
    assert run_backfill(downstream) == (2, 1)
    assert_fresh(downstream, [1, 21, 24])


@pytest.mark.parametrize("kind", READERS)
def test_a_changed_lookup_table_makes_later_spans_with_lookups_stale(kind):
    fill_table(UPSTREAM, kind)
    lookup = f"blockdb.{READERS[kind]}({UPSTREAM!r}).get('a')['amount']"
    downstream = fill_table(DOWNSTREAM, expression=lookup)
    first_span_reader = fill_table(LEAF, expression=f"{lookup} if height < 1000 else 0")
    build_pipeline(UPSTREAM, "amount * 10").backfill(*SECOND_SPAN)
    assert_stale(downstream, [(1001, 3000)], "input_changed", UPSTREAM)
    assert_fresh(first_span_reader, [1, 0, 0])


def test_another_package_version_makes_its_importers_stale(tmp_path):
    package_directory = tmp_path / "site-packages"

    def run_driver(version, factor):
        shutil.rmtree(package_directory, ignore_errors=True)
        metadata_directory = package_directory / f"scaling-{version}.dist-info"
        metadata_directory.mkdir(parents=True)
        (package_directory / "scaling").mkdir()
        (package_directory / "scaling" / "__init__.py").write_text(f"FACTOR = {factor}\n")
        (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: scaling\nVersion: {version}\n")
        (metadata_directory / "top_level.txt").write_text("scaling\n")
        (metadata_directory / "RECORD").write_text("scaling/__init__.py,,\n")
        settings = {"PYTHONPATH": str(package_directory), "BLOCKX_ALLOW_PACKAGES": "scaling"}
        return json.loads(subprocess.check_output([sys.executable, "-c", PACKAGE_DRIVER], env=os.environ | settings))

    unrelated = blockx.Pipeline([blockx.Trigger(EVENTS, lambda row: {"amount": 7})], create_table(LEAF))
    unrelated.backfill(1, 3000)
    assert run_driver("1.0", 10) == [[], ["missing"] * 3, [10, 20, 30]]
    assert run_driver("1.0", 10) == [[], [], [10, 20, 30]]
    assert run_driver("2.0", 100) == [[[[[1, 3000]], "package_changed"]], ["package_changed"] * 3, [100, 200, 300]]
    assert_fresh(unrelated, [7, 7, 7])
