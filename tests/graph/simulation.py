"""Applies random operations to a real home and to the model."""

import pytest

import blockdb
import blockx

from .model import (
    KEYS,
    SAVED_FUNCTION,
    UNREAD_KEY,
    Evaluation,
    Row,
    Version,
    format_graph,
    generate_graph,
    generate_source,
)


class Simulation:
    """`chain` is one of the classes in `sources`. Each step appends its parameters to `step_log`."""

    def __init__(self, rng, chain, failpoints, step_log):
        self.rng, self.chain = rng, chain
        self._failpoints, self._log_step = failpoints, step_log.append
        self.tables = generate_graph(rng, chain.name)
        self._writers = [(table, writer) for table in self.tables for writer in table.writers]
        self._offset = 0
        step_log += format_graph(self.tables)

    def create_tables(self):
        for table in self.tables:
            blockdb.create_table(
                table.name,
                table.kind,
                {"key": "STRING", "amount": "INT"},
                start_block=self.chain.first if table.writers else None,
                merge={"amount": "sum"} if table.is_summed else None,
                bucket="1h" if table.kind == "time" else None,
            )
        self._upsert_row(self.tables[0], KEYS[0])
        self._save_function()

    def run_step(self):
        weights = {
            self._edit_code: 4,
            self._apply_failing_edit: 3,
            self._apply_rejected_edit: 1,
            self._cancel_edit: 2,
            self._backfill_without_repair: 4,
            self._force_rerun: 1,
            self._rewrite_history: 3,
            self._extend_chain: 1,
            self._upsert_random_row: 3,
            self._save_function: 1,
            self.repair_graph: 3,
        }
        [operation] = self.rng.choices(list(weights), list(weights.values()))
        operation()

    def evaluate_model(self):
        return Evaluation(self.tables, self.chain.blocks, self._offset)

    def build_pipeline(self, table, writer, version, filter=None):
        triggers = [
            blockx.Trigger(
                trigger.source.name if trigger.source else f"chain.event.{self.chain.name}",
                blockx.Function(source_code=generate_source(table, trigger, index, version)),
                filter=filter,
            )
            for index, trigger in enumerate(writer.triggers)
        ]
        return blockx.Pipeline(triggers, table.name, name=writer.name)

    def get_all_heights(self):
        return set(range(self.chain.first, self.chain.head + 1))

    def choose_range(self):
        """Returns the whole chain, or a range whose ends are bundle boundaries or heights with logs."""
        first, head = self.chain.first, self.chain.head
        if self.rng.random() < 0.5:
            return first, head
        boundaries = [first - 1, *range(1000, head, 1000), head]
        if self.rng.random() < 0.4:
            boundaries = sorted({*boundaries, *self.chain.blocks})
        before, last = sorted(self.rng.sample(boundaries, 2))
        return before + 1, last

    def repair_graph(self):
        self._log_step("backfill every writer in topological order")
        for table, writer in self._writers:
            self._run_backfill(table, writer, self.chain.first, self.chain.head)
        for table, writer in self._writers:
            plan = self.build_pipeline(table, writer, writer.version).plan(self.chain.first, self.chain.head)
            assert plan.due == [], f"{table.name}/{writer.name} has due spans after a full repair"

    def _edit_code(self):
        table, writer, first, last = self._prepare_edit()
        writer.version = Version(self.rng.randint(1, 3), self.rng.randint(0, 1))
        self._log_step(f"edit {table.name}/{writer.name} {first}..{last} to {writer.version}")
        self._run_backfill(table, writer, first, last)

    def _apply_failing_edit(self):
        table, writer, first, last = self._prepare_edit()
        if heights := self._get_call_heights(writer, first, last):
            version = Version(self.rng.randint(4, 6), failure_height=self.rng.choice(heights))
            self._log_step(f"failing edit of {table.name}/{writer.name} {first}..{last}: {version}")
            self._record_request(table, writer, version, first, last)
            with pytest.raises(blockx.BackfillError, match="injected failure"):
                self.build_pipeline(table, writer, version).backfill(first, last)

    def _cancel_edit(self):
        table, writer, first, last = self._prepare_edit()
        if heights := self._get_call_heights(writer, first, last):
            # The salt is unique, so that no span of this version exists and the blocking call must run.
            version = Version(self.rng.randint(7, 9), self.rng.getrandbits(48), has_failpoint=True)
            height = self.rng.choice(heights)
            self._log_step(f"cancel at {height} an edit of {table.name}/{writer.name} {first}..{last}: {version}")
            self._record_request(table, writer, version, first, last)
            self._failpoints.enable("hold", height)
            job = self.build_pipeline(table, writer, version).start(first, last)
            self._failpoints.wait_until_blocked()
            job.cancel()
            assert not job.wait().ok
            self._failpoints.release_calls()

    def _apply_rejected_edit(self):
        table, writer = self.rng.choice(self._writers)
        first, last = self.choose_range()
        self._log_step(f"edit {table.name}/{writer.name} {first}..{last} with an invalid filter")
        with pytest.raises(blockx.BackfillError):
            self.build_pipeline(table, writer, Version(10), filter="no_such_column = 1").backfill(first, last)

    def _backfill_without_repair(self):
        table, writer = self.rng.choice(self._writers)
        first, last = self.choose_range()
        heights = range(first, last + 1)
        if any(writer.requested_versions.get(height, writer.version) != writer.version for height in heights):
            # With other code, the outcome would depend on whether a call runs before an input read is rejected.
            self._repair_inputs(writer)
        self._log_step(f"backfill {table.name}/{writer.name} {first}..{last}")
        has_unusable_input = any(
            description["stale"] or description["ready_height"] < last
            for description in (blockdb.Table(table.name).describe() for table in writer.get_inputs() if table.writers)
        )
        try:
            self._run_backfill(table, writer, first, last)
        except blockx.BackfillError as error:
            self._log_step(f"  failed: {error.summary.failures[0].message}")
            assert has_unusable_input, "the backfill failed although every input is fresh and complete"
            assert any(table.name in str(error) for table in writer.get_inputs())

    def _force_rerun(self):
        table, writer = self.rng.choice(self._writers)
        self._repair_inputs(writer)
        self._log_step(f"force a rerun of {table.name}/{writer.name}")
        if writer.has_partial_spans:
            # The rerun merges spans, so the new spans need not compare equal to the old ones.
            self._mark_dependents(table, self.get_all_heights())
        self._run_backfill(table, writer, self.chain.first, self.chain.head, force=True)

    def _rewrite_history(self):
        self._log_step("rewrite history")
        changed, removed = self.chain.rewrite_history()
        self._log_step(f"  changed={sorted(changed)} removed={sorted(removed)} head={self.chain.head}")
        for _, writer in self._writers:
            writer.written_heights -= removed
            writer.dirty_heights -= removed
            for height in removed:
                writer.requested_versions.pop(height, None)
        if not removed:
            self._mark_dependents(None, changed)

    def _extend_chain(self):
        self.chain.extend_chain()
        self._log_step(f"extend the chain to {self.chain.head}")

    def _upsert_random_row(self):
        table = self.rng.choice([table for table in self.tables if not table.is_block_table])
        self._upsert_row(table, self.rng.choice([*KEYS, UNREAD_KEY, UNREAD_KEY]))

    def _upsert_row(self, table, key):
        time, _ = self.chain.blocks[self.rng.choice(sorted(self.chain.blocks))]
        row = Row(None, 0, time, key, key, self.rng.randrange(1000))
        self._log_step(f"upsert into {table.name}: {row}")
        record = {"id": key, "key": key, "amount": row.amount}
        blockdb.Table(table.name).upsert([record | {"time_at": time} if table.kind == "time" else record])
        table.upserts.append(row)
        if key != UNREAD_KEY:
            self._mark_dependents(table, self.get_all_heights())

    def _save_function(self):
        self._offset += 1
        self._log_step(f"save {SAVED_FUNCTION} with offset={self._offset}")
        blockx.function.save(SAVED_FUNCTION, f"def _(amount): return amount + {self._offset}")
        for table, writer in self._writers:
            if any(trigger.calls_saved_function for trigger in writer.triggers):
                writer.dirty_heights |= writer.requested_versions.keys()
                self._mark_dependents(table, self.get_all_heights())

    def _prepare_edit(self):
        table, writer = self.rng.choice(self._writers)
        self._repair_inputs(writer)
        return table, writer, *self.choose_range()

    def _repair_inputs(self, writer):
        """Backfills the transitive inputs of `writer` in topological order."""
        ancestors = set(writer.get_inputs())
        for table, upstream_writer in reversed(self._writers):
            if table in ancestors:
                ancestors.update(upstream_writer.get_inputs())
        for table, upstream_writer in self._writers:
            if table in ancestors:
                self._log_step(f"  repair input {table.name}/{upstream_writer.name}")
                self._run_backfill(table, upstream_writer, self.chain.first, self.chain.head)

    def _get_call_heights(self, writer, first, last):
        evaluation = self.evaluate_model()
        rows = [row for trigger in writer.triggers for row in evaluation.get_source_rows(trigger)]
        return sorted({row.height for row in rows if first <= row.height <= last})

    def _run_backfill(self, table, writer, first, last, force=False):
        self._record_request(table, writer, writer.version, first, last)
        self.build_pipeline(table, writer, writer.version).backfill(first, last, force)
        writer.written_heights.update(range(first, last + 1))
        writer.dirty_heights.difference_update(range(first, last + 1))

    def _record_request(self, table, writer, version, first, last):
        heights = range(first, last + 1)
        writer.dirty_heights.update(height for height in heights if writer.requested_versions.get(height) != version)
        writer.requested_versions.update(dict.fromkeys(heights, version))
        writer.has_partial_spans |= first % 1000 != 1 or last % 1000 != 0
        self._mark_dependents(table, writer.dirty_heights.intersection(heights))

    def _mark_dependents(self, changed_table, heights):
        """Marks the heights that a change of `changed_table` (None for the logs) is allowed to make stale."""
        bundles = {changed_table: {(height - 1) // 1000 for height in heights}}
        for table, writer in self._writers:
            affected = set()
            for trigger in writer.triggers:
                source_bundles = bundles.get(trigger.source, set())
                affected |= source_bundles
                carried = source_bundles if trigger.source and trigger.source.is_summed else set()
                if trigger.lookup:
                    carried = carried | bundles.get(trigger.lookup, set())
                if carried:
                    affected.update(range(min(carried), self.chain.head // 1000 + 1))
            if affected:
                writer.dirty_heights.update(
                    height for height in writer.requested_versions if (height - 1) // 1000 in affected
                )
                bundles.setdefault(table, set()).update(affected)
