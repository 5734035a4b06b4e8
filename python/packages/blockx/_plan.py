"""The result of `Pipeline.plan`."""

from __future__ import annotations

from typing import NamedTuple

_MAX_PRINTED_RANGES = 20
_REASON_DESCRIPTIONS = {
    "missing": "missing: never run, failed or interrupted",
    "recipe_changed": "stale: the code, parameters, filter or columns changed",
    "function_changed": "stale: a saved function that it called changed",
    "package_changed": "stale: a package that it imported has another version",
    "input_changed": "stale: rows that it read changed",
    "input_stale": "stale: rows that it read are stale",
    "unordered": "readable, but written without the row positions that chain order needs",
    "forced": "forced",
}


class DueSpan(NamedTuple):
    """A span that a backfill would run.

    Attributes:
        block_start: The span's first height.
        block_end: The span's last height, inclusive.
        reason: `missing`, `forced`, `unordered`, or the reason that `Table.describe()` reports for a stale span.
    """

    block_start: int
    block_end: int
    reason: str


class BackfillPlan(NamedTuple):
    """The work that a backfill would do.

    Attributes:
        due: The spans that would run.
        skipped: The number of spans that are up to date.
    """

    due: list[DueSpan]
    skipped: int

    def __repr__(self) -> str:
        merged_spans = _merge_adjacent_spans(self.due)
        lines = [f"{len(self.due)} spans would run, and {self.skipped} are up to date"]
        for span in merged_spans[:_MAX_PRINTED_RANGES]:
            lines.append(f"  {span.block_start}..{span.block_end}: {_REASON_DESCRIPTIONS[span.reason]}")
        if len(merged_spans) > _MAX_PRINTED_RANGES:
            lines.append("  ...")
        return "\n".join(lines)


def _merge_adjacent_spans(spans: list[DueSpan]) -> list[DueSpan]:
    """Merges consecutive spans that have the same reason."""
    merged: list[DueSpan] = []
    for span in spans:
        if merged and merged[-1].reason == span.reason and merged[-1].block_end + 1 == span.block_start:
            merged[-1] = merged[-1]._replace(block_end=span.block_end)
        else:
            merged.append(span)
    return merged
