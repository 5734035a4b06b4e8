"""The runtime's bounded caches evict only their least recently used entry."""

from collections import OrderedDict

import pytest

from blockx_runtime import evm, memo

CONTRACT = "0x" + "11" * 20


class FakeExecutor:
    def __init__(self):
        self.read_count = 0

    def get_call_counters(self):
        return 1, self.read_count, 0

    def increment_read_count(self):
        self.read_count += 1


@pytest.mark.parametrize("makes_read", [False, True])
def test_memoizer_evicts_least_recently_used_result(monkeypatch, makes_read):
    monkeypatch.setattr(memo, "MAX_CACHED_RESULTS", 2)
    monkeypatch.setattr(memo, "MIN_CACHED_CALL_SECONDS", -1)
    executor = FakeExecutor()
    executed_keys = []

    def record_call(key):
        executor.read_count += makes_read
        executed_keys.append(key)
        return key

    memoizer = memo.Memoizer(executor, record_call)
    assert [memoizer.call(key) for key in "abacab"] == list("abacab")
    assert executed_keys == list("abcb")


def test_signature_cache_evicts_least_recently_used_signature(monkeypatch):
    monkeypatch.setattr(evm, "_MAX_CACHED_SIGNATURES", 2)
    monkeypatch.setattr(evm, "_signature_cache", OrderedDict())
    for name in "abac":
        evm.Call(CONTRACT, f"{name}()(uint8)")
    assert list(evm._signature_cache) == ["a()(uint8)", "c()(uint8)"]
