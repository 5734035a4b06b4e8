"""Memoizes the slow calls of one function within a task."""

from __future__ import annotations

from time import perf_counter

from greenlet import getcurrent

from blockx_runtime._native import copy_plain_data

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import OrderedDict
    from collections.abc import Callable
    from typing import Any

    from blockx_runtime._native import Executor

    # The repr of a call's arguments, and the height of its source row.
    HeightKey = tuple[str, int | None]
else:
    # Importing `collections` would add milliseconds to executor startup.
    from _collections import OrderedDict

# Caching the result of a faster call would cost about as much as repeating the call.
MIN_CACHED_CALL_SECONDS = 50e-6
MAX_CACHED_RESULTS = 20_000
MAX_REPR_LENGTH = 4096
# Memoization is disabled once this many results are cached without a hit.
MAX_RESULTS_WITHOUT_HIT = 1_000
# `call_while_sampling` bypasses an empty cache after this many calls were too fast or too large to cache.
MAX_UNCACHEABLE_SAMPLES = 100


class Memoizer:
    """Wraps `function` in a least-recently-used cache of results. Calls that print are not cached."""

    __slots__ = ("_executor", "_function", "_in_flight", "_results", "_uncacheable_count", "hit_count")

    def __init__(self, executor: Executor, function: Callable[..., Any]) -> None:
        self._executor = executor
        self._function = function
        # Least recently used first. The key includes the height only if the call made a read.
        self._results: OrderedDict[str | HeightKey, Any] = OrderedDict()
        # The greenlet of each call that has started and not returned.
        self._in_flight: dict[HeightKey, object] = {}
        self._uncacheable_count = 0
        self.hit_count = 0

    @property
    def is_disabled(self) -> bool:
        return not self.hit_count and len(self._results) >= MAX_RESULTS_WITHOUT_HIT

    def call(self, *arguments: Any) -> Any:
        """Returns a copy of the cached result, or calls the function.

        `arguments` must be plain data, so that their repr identifies them exactly.
        """
        if self.is_disabled:
            return self._function(*arguments)
        results = self._results
        arguments_key = repr(arguments)
        if arguments_key in results:
            return self._copy_cached_result(arguments_key)

        executor = self._executor
        height, _, _ = executor.get_call_counters()
        height_key = (arguments_key, height)
        if height_key in self._in_flight:
            self._wait_for_duplicate(height_key)
            if arguments_key in results:
                return self._copy_cached_result(arguments_key)
        if height_key in results:
            executor.increment_read_count()
            return self._copy_cached_result(height_key)

        self._in_flight[height_key] = getcurrent()
        _, reads_before, output_size_before = executor.get_call_counters()
        start_time = perf_counter()
        try:
            result = self._function(*arguments)
        finally:
            self._in_flight.pop(height_key, None)
        if perf_counter() - start_time > MIN_CACHED_CALL_SECONDS and len(arguments_key) <= MAX_REPR_LENGTH:
            _, reads_after, output_size_after = executor.get_call_counters()
            if output_size_after == output_size_before:
                self._store_result(arguments_key if reads_after == reads_before else height_key, result)
        else:
            self._uncacheable_count += 1
        return result

    def call_while_sampling(self, *arguments: Any) -> Any:
        """Like `call`, but bypasses the cache once the first calls have all been uncacheable."""
        if self._uncacheable_count < MAX_UNCACHEABLE_SAMPLES or self._results:
            return self.call(*arguments)
        return self._function(*arguments)

    def _wait_for_duplicate(self, key: HeightKey) -> None:
        """Waits for the in-flight call with `key`, unless the current call is nested in it or cannot be suspended."""
        duplicate = self._in_flight[key]
        if duplicate is getcurrent():
            return
        while self._in_flight.get(key) is duplicate and self._executor.wait_for_reads():
            pass

    def _copy_cached_result(self, key: str | HeightKey) -> Any:
        self.hit_count += 1
        self._results.move_to_end(key)
        return copy_plain_data(self._results[key])

    def _store_result(self, key: str | HeightKey, result: Any) -> None:
        try:
            copy = copy_plain_data(result)
        except TypeError:
            return
        if len(repr(copy)) <= MAX_REPR_LENGTH:
            self._results[key] = copy
            if len(self._results) > MAX_CACHED_RESULTS:
                self._results.popitem(last=False)
