"""Invariants that relate a `Simulation`'s home to its model, checked after every step."""

from functools import partial

import pytest

import blockdb
import blockx

from .helpers import expand_ranges, merge_heights
from .model import KEYS, READERS, UNREAD_KEY, get_lookup_id


def check_invariants(simulation):
    evaluation = simulation.evaluate_model()
    # One DuckDB connection costs more than all other reads, so each step queries two tables with SQL.
    sql_tables = simulation.rng.sample(simulation.tables, 2)
    for table in simulation.tables:
        checker = TableChecker(simulation, evaluation, table)
        if table.writers:
            checker.check_description()
            checker.check_plans()
        checker.check_range_reads(use_sql=table in sql_tables)
        checker.check_lookups()


class TableChecker:
    def __init__(self, simulation, evaluation, table):
        self._simulation, self._evaluation, self._table = simulation, evaluation, table
        self._first, self._head = simulation.chain.first, simulation.chain.head
        self._description = blockdb.Table(table.name).describe()
        self._all_heights = simulation.get_all_heights()
        self._covered = expand_ranges(self._description["ranges"]) if table.writers else self._all_heights
        self._stale = expand_ranges(self._description["stale"])

    def check_description(self):
        """Coverage and staleness are within the model's bounds, so that every error is justified."""
        name, writers = self._table.name, self._table.writers
        written = set.intersection(*(writer.written_heights for writer in writers))
        requested = set.intersection(*(set(writer.requested_versions) for writer in writers))
        dirty = set.union(*(writer.dirty_heights for writer in writers))
        assert merge_heights(written - self._covered) == [], f"{name} lacks heights that were written"
        assert merge_heights(self._covered - requested) == [], f"{name} covers heights that a writer never ran"
        causes = self._description["stale_causes"]
        assert merge_heights(self._stale - dirty) == [], f"{name} is stale where nothing changed: {causes}"
        explained = expand_ranges(heights for cause in causes for heights in cause["heights"])
        assert merge_heights(explained) == merge_heights(self._stale), f"stale and stale_causes differ in {name}"

    def check_plans(self):
        """`plan()` lists the stale heights, if each writer's newest backfill covered the whole chain."""
        due_spans = []
        for writer in self._table.writers:
            versions = set(writer.requested_versions.values())
            if len(versions) > 1 or writer.written_heights != self._all_heights:
                return
            pipeline = self._simulation.build_pipeline(self._table, writer, versions.pop())
            due_spans += pipeline.plan(self._first, self._head).due
        causes = self._description["stale_causes"]
        message = f"plan() and describe() differ in {self._table.name}: {due_spans} and {causes}"
        assert merge_heights(expand_ranges(span[:2] for span in due_spans)) == merge_heights(self._stale), message
        if len(self._table.writers) == 1:
            for span in due_spans:
                ranges = [heights for cause in causes if cause["reason"] == span.reason for heights in cause["heights"]]
                assert any(first <= span.block_end and span.block_start <= last for first, last in ranges), message

    def check_range_reads(self, use_sql):
        table = self._table
        ranges = [(self._first, self._head), self._simulation.choose_range(), self._simulation.choose_range()]
        reads = [(self._read_arrow, blocks) for blocks in ranges] if table.writers else []
        if self._covered == self._all_heights:
            reads.append((self._read_arrow, (None, None)))
        if use_sql:
            reads.append((self._read_sql, self._simulation.rng.choice(reads)[1]))
        for read, blocks in reads:
            first, last = blocks[0] or self._first, blocks[1] or self._head
            required = (self._first if table.is_cumulative else first, last)
            expected = self._evaluation.read_rows(table, first, last)
            self._check_read(f"{read.__name__}{blocks}", partial(read, blocks), required, expected)

    def check_lookups(self):
        table, rng, blocks = self._table, self._simulation.rng, self._simulation.chain.blocks
        ids = [get_lookup_id(table, key) for key in (*KEYS, UNREAD_KEY)]
        height, time, options = rng.choice(sorted(blocks)), None, {}
        if table.is_block_table:
            options["block"] = height
        else:
            if table.kind == "time":
                time = options["time"] = blocks[height][0]
            height = self._description["ready_height"] if table.writers else self._head

        def look_up(**read_options):
            reader = getattr(blockdb, READERS[table.kind])(table.name, **options, **read_options)
            return [row and row["amount"] for row in reader.get_many(ids)]

        expected = [self._evaluation.look_up(table, row_id, height, time) for row_id in ids]
        self._check_read(f"get_many with {options}", look_up, (self._first, height), expected)

    def _check_read(self, label, read, required_range, expected):
        """`read` must return `expected`, or raise the error that `describe()` implies for `required_range`."""
        required = expand_ranges([required_range])
        try:
            if required - self._covered:
                with pytest.raises(blockx.MissingHeightsError):
                    read()
            elif required & self._stale:
                with pytest.raises(blockx.StaleError, match=r"backfill\(\d+, \d+\)"):
                    read()
                read(allow_stale=True)
            else:
                actual = read()
                assert actual == expected, f"{actual=}\n{expected=}"
        except BaseException as error:
            error.add_note(f"read: {label} of {self._table.name}\ndescribe(): {self._description}")
            raise

    def _read_arrow(self, blocks, **options):
        return self._normalize_rows(blockdb.Table(self._table.name).to_arrow(*blocks, **options))

    def _read_sql(self, blocks, **options):
        relation = blockdb.sql(f'FROM "{self._table.name}"', blocks=blocks, **options)
        return self._normalize_rows(relation.to_arrow_table())

    def _normalize_rows(self, arrow_table):
        rows = []
        for row in arrow_table.to_pylist():
            index = int(row["time_at"].timestamp()) if self._table.kind == "time" else row.get("block_height")
            rows.append((index, row["id"], row["key"], row["amount"]))
        return sorted(rows)
