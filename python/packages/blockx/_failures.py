"""Unresolved task failures and bad rows, grouped by cause."""

from __future__ import annotations

from typing import NamedTuple

import blockdb
from blockx._outcomes import Failure, parse_task_result
from blockx_runtime._native import connect
from blockx_runtime.errors import NotFoundError

_MAX_INPUT_CHARS = 4000


class FailureGroup(NamedTuple):
    """The failed tasks, or the bad rows, that share a cause.

    Attributes:
        cause: A one-line description of the cause.
        table: The target table, if there is one.
        spans: The number of failed tasks.
        bad_rows: The number of bad rows.
        heights: The inclusive ranges of heights that are affected.
        jobs: The ids of the jobs that have the failed tasks.
        example: One failure of the group.
    """

    cause: str
    table: str | None
    spans: int
    bad_rows: int
    heights: list[tuple[int, int]]
    jobs: list[str]
    example: Failure


def failures() -> list[FailureGroup]:
    """Returns the failures that no later run has resolved: failed tasks, newest first, and then bad rows."""
    runtime = connect()
    groups = []
    for group in runtime.call("list_failures"):
        if example := parse_task_result(group["example"]).failure:
            groups.append(
                FailureGroup(
                    cause=group["cause"],
                    table=group["table"],
                    spans=group["count"],
                    bad_rows=0,
                    heights=[(start, end) for start, end in group["heights"]],
                    jobs=group["jobs"],
                    example=example,
                )
            )
    definitions = [table["def"] for table in runtime.call("list_tables")]
    bad_rows_tables = {definition["name"] for definition in definitions if definition["is_sparse"]}
    if bad_rows_tables:
        for definition in definitions:
            table = runtime.describe_table(definition["name"], in_full=False)
            if table["bad_rows_table"] in bad_rows_tables:
                groups += _group_bad_rows(table["name"], table["bad_rows_table"])
    return groups


def _group_bad_rows(target_table: str, bad_rows_table: str) -> list[FailureGroup]:
    # The table has no error code column, so the cause is the error text without the row's values.
    causes = blockdb.sql(
        f"""
        select coalesce(split_part(error, ':', 1) || ' at ' || regexp_extract_all(traceback, 'File (".*)', 1)[-1],
                        split_part(error, ';', 1)) as cause,
               count(*), min(block), max(block),
               arg_min((task_id, trigger, source_table, block, row_id, error, traceback), (block, id))
        from "{bad_rows_table}" group by cause order by 2 desc, 1 limit 100
        """
    )
    groups = []
    for cause, row_count, min_height, max_height, first_bad_row in causes.fetchall():
        task_id, trigger_index, source_table, height, row_id, message, traceback = first_bad_row
        example = Failure(
            code="SET_ASIDE",
            message=message,
            retryable=False,
            traceback=traceback,
            table=source_table,
            block=height,
            row_id=row_id,
            input=_format_source_row(source_table, height, row_id),
            trigger=trigger_index,
            task_id=task_id,
        )
        heights = [(min_height, max_height)]
        groups.append(
            FailureGroup(cause, target_table, spans=0, bad_rows=row_count, heights=heights, jobs=[], example=example)
        )
    return groups


def _format_source_row(table: str, height: int, row_id: str) -> str:
    try:
        row = connect().open_snapshot([table], (height, height), True, True).get_row(row_id)
    except NotFoundError:
        return "(its table was dropped)"
    return repr(row)[:_MAX_INPUT_CHARS]
